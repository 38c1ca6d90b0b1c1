"""The newest rows of a lane, which the array stage's detectors and alarm builder share."""

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors.interface import DetectorInput
from sapper_workers.kernels.row_buffer import RowBuffer
from sapper_workers.layout import COLUMNS, SPREAD
from sapper_workers.records import MARK, UNUSABLE, Geometry, Reason, Scored


class RowHistory:
    STATE = ("marks", "values", "reasons")

    def __init__(self, geometry: Geometry) -> None:
        self.across_m = np.array(geometry.channel_across_m)
        self._blank_mark = np.array((np.nan, np.nan, np.nan, 0, 0, 1, 1), MARK)
        self._blank = Scored(
            np.zeros((geometry.channels, COLUMNS), np.float32),
            np.full(geometry.channels, Reason.MISSING, np.uint8),
        )
        self._blank.values[:, SPREAD] = 1
        self.marks = RowBuffer(self._blank_mark)
        self.values = RowBuffer(self._blank.values)
        self.reasons = RowBuffer(self._blank.reasons)

    @property
    def stop(self) -> int:
        """The index of the next row."""
        return self.marks.stop

    def append(self, marks: NDArray[np.void], scored: Scored) -> DetectorInput:
        """Store the rows, and return them as contiguous, writable arrays."""
        self.marks.append(marks)
        self.values.append(scored.values)
        self.reasons.append(scored.reasons)
        return self.get_rows(self.stop - len(marks), self.stop)

    def get_rows(self, first: int, stop: int) -> DetectorInput:
        return DetectorInput(
            self.marks.get_rows(first, stop),
            self.values.get_rows(first, stop),
            self.reasons.get_rows(first, stop),
        )

    def create_padding(self, row_count: int) -> tuple[NDArray[np.void], Scored]:
        """Return blank rows that stand for no ground, to follow the newest row."""
        marks, newest = np.full(row_count, self._blank_mark), self.marks.get_row(self.stop - 1)
        for name in ("needed_m", "step_m", "interval_ns"):
            marks[name] = newest[name]
        return marks, Scored._make(part[None].repeat(row_count, axis=0) for part in self._blank)

    def find_row(self, along_m: float, first: int, stop: int) -> int:
        """Return the row from `first` to `stop` that is nearest to `along_m`."""
        distances_m = np.abs(self.marks.get_rows(first, stop)["along_m"] - along_m)
        return first + int(np.fmin(distances_m, np.inf).argmin())

    def find_channel(self, row: int, across_m: float) -> int:
        """Return the channel nearest to `across_m` that has a usable trace in `row`."""
        is_unusable = self.reasons.get_row(row) >= UNUSABLE
        return int(np.lexsort((np.abs(self.across_m - across_m), is_unusable))[0])
