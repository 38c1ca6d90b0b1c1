"""The latest rows of a stream, in one contiguous array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

KEPT_ROWS = 48
CHUNK_ROWS = 128
"""The most rows that can be appended at once."""


class RowBuffer:
    """Rows by their index from the lane's start. Rows before the start hold `blank`."""

    def __init__(self, blank: NDArray[Any]) -> None:
        self._rows = np.empty((KEPT_ROWS + CHUNK_ROWS, *blank.shape), blank.dtype)
        self._rows[:KEPT_ROWS] = blank
        self._first = -KEPT_ROWS
        self.stop = 0

    def append(self, rows: NDArray[Any]) -> None:
        """Afterwards `rows`, and the `KEPT_ROWS` before them, can be read."""
        used = self.stop - self._first
        if used + len(rows) > len(self._rows):
            self._rows[:KEPT_ROWS] = self._rows[used - KEPT_ROWS : used]
            self._first, used = self.stop - KEPT_ROWS, KEPT_ROWS
        self._rows[used : used + len(rows)] = rows
        self.stop += len(rows)

    def get_rows(self, first: int, stop: int) -> NDArray[Any]:
        """Return a view, which is valid until the next `append`."""
        if first < self._first or stop > self.stop:
            raise IndexError(f"rows {first} to {stop} are outside {self._first} to {self.stop}")
        return self._rows[first - self._first : stop - self._first]

    def get_row(self, index: int) -> Any:
        return self.get_rows(index, index + 1)[0]

    def get_state(self) -> dict[str, NDArray[Any]]:
        rows = self.get_rows(self.stop - KEPT_ROWS, self.stop)
        return {"rows": rows.copy(), "stop": np.array(self.stop)}

    def set_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._rows[:KEPT_ROWS], self.stop = state["rows"], int(state["stop"])
        self._first = self.stop - KEPT_ROWS
