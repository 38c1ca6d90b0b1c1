"""Raw scans with their lane positions, in batches and in a bounded buffer."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.records import F64, I64

MAX_BUFFERED_SAMPLES = 32_000_000
_MIN_SCAN_COST = 4096  # samples: bounds the number of very small scans too


class ScanBatch(NamedTuple):
    """Consecutive scans in the radar's own number type."""

    scans: NDArray[Any]  # [scan, channel, sample]
    positions_m: F64  # [scan]: the corrected odometer
    numbers: I64  # [scan]: index among the scans pushed
    estimated: NDArray[np.bool_]  # [scan]: whether the odometer was faulty

    def select(self, index: slice | NDArray[Any]) -> ScanBatch:
        return ScanBatch._make(column[index] for column in self)


def compute_max_scans(scan_size: int) -> int:
    """Return how many scans of `scan_size` samples a buffer may hold."""
    return max(1, MAX_BUFFERED_SAMPLES // max(scan_size, _MIN_SCAN_COST))


class ScanBuffer:
    """The newest `capacity` scans. It holds views of the caller's arrays until `copy_views`."""

    def __init__(self, capacity: int) -> None:
        self._entries: deque[tuple[NDArray[Any], float, int, bool]] = deque(maxlen=capacity)
        self._view_count = 0

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_full(self) -> bool:
        return len(self._entries) == self._entries.maxlen

    def get_position_m(self, index: int) -> float:
        return self._entries[index][1]

    def append(self, batch: ScanBatch, index: int) -> None:
        scans, positions_m, numbers, estimated = batch
        entry = scans[index], positions_m.item(index), numbers.item(index), estimated.item(index)
        self._entries.append(entry)
        self._view_count += 1

    def extend(self, batch: ScanBatch) -> None:
        columns = batch.positions_m.tolist(), batch.numbers.tolist(), batch.estimated.tolist()
        self._entries.extend(zip(batch.scans, *columns, strict=True))
        self._view_count += len(batch.scans)

    def copy_views(self) -> None:
        """Call before the appended batches can change."""
        for index in range(-min(self._view_count, len(self._entries)), 0):
            scan, position_m, number, estimated = self._entries[index]
            self._entries[index] = scan.copy(), position_m, number, estimated
        self._view_count = 0

    def keep_newest(self, count: int) -> None:
        while len(self._entries) > count:
            self._entries.popleft()

    def to_batch(self) -> ScanBatch:
        """Return the contents, of which there must be some."""
        return ScanBatch._make(np.array(column) for column in zip(*self._entries, strict=True))

    def get_state(self) -> dict[str, NDArray[Any]]:
        contents = self.to_batch()._asdict() if self._entries else {}
        return {"capacity": np.array(self._entries.maxlen), **contents}

    def set_state(self, state: dict[str, NDArray[Any]]) -> None:
        self._entries = deque(maxlen=int(state["capacity"]))
        if "scans" in state:
            self.extend(ScanBatch._make(state[name] for name in ScanBatch._fields))
        self.copy_views()
