"""Tracks each peak of a score map from its first rise until the array has passed it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors.interface import DetectorOutput, DetectorSpec
from sapper_workers.kernels.jit import lean_kernel
from sapper_workers.kernels.row_buffer import RowBuffer
from sapper_workers.records import F32, F64, I64, U8, UNUSABLE, Geometry
from sapper_workers.state import State, capture_state, decode_json, encode_json, restore_state

SEPARATION_ROWS = 6
SEPARATION_M = 0.42
"""Peaks nearer than both, along and across, are one object unless a valley parts them."""
RESOLUTION_M = 0.28
"""Peaks nearer than this are one object in any case."""
_LOCAL_MAXIMUM_ROWS = 2
_CENTROID_ROWS = 3
_CENTROID_M = 0.26
NO_SCORE = -1e4
"""The score of a cell that stands for no examined ground."""


@dataclass(eq=False)
class Peak:
    row: int
    channel: int
    score: float
    along_m: float
    across_m: float
    auxiliary: dict[str, float]
    """The detector's other outputs at this cell."""
    is_raised: bool = False


class PeakEvent(NamedTuple):
    row: int
    """The newest row that the event depends on."""
    phase: Literal["rise", "settle"]
    peak: Peak
    overtaken: tuple[Peak, ...] = ()
    """Lower peaks that a rise has shown to be parts of the same object."""


@lean_kernel
def mask_scores(scores: F32, marks: NDArray[np.void], reasons: U8) -> bool:
    """Blank the rows with no ground or no usable trace; return whether all others are finite.

    A lone unusable cell keeps the score that its neighbours gave it.
    """
    for row in range(len(scores)):
        is_usable = False
        for channel in range(scores.shape[1]):
            is_usable |= reasons[row, channel] < UNUSABLE
        for channel in range(scores.shape[1]):
            if np.isnan(marks[row]["along_m"]) or not is_usable:
                scores[row, channel] = NO_SCORE
            elif not np.isfinite(scores[row, channel]):
                return False
    return True


@lean_kernel
def _find_rises(
    scores: F32, window_rows: int, is_near: NDArray[np.bool_], floor: float, rises: I64
) -> int:
    """List the cells that exceed all near them, in their row and the `window_rows` before."""
    count = 0
    for row in range(window_rows, len(scores)):
        for channel in range(scores.shape[1]):
            score = scores[row, channel]
            is_highest = score >= floor and score > NO_SCORE
            for other in range(scores.shape[1] if is_highest else 0):
                if is_near[channel, other]:
                    beside = scores[row, other]
                    is_highest &= beside < score or (beside == score and other >= channel)
                    for earlier in range(row - window_rows, row):
                        is_highest &= scores[earlier, other] < score
            if is_highest:
                rises[count, 0], rises[count, 1] = row - window_rows, channel
                count += 1
    return count


@lean_kernel
def _compute_centroid(
    scores: F32, marks: NDArray[np.void], across_m: F64, channel: int, softness: float
) -> tuple[float, float]:
    """Return the softmax-weighted mean position of the cells around a peak."""
    top, weight_sum, along_sum, across_sum = scores[_CENTROID_ROWS, channel], 0.0, 0.0, 0.0
    for row in range(len(scores)):
        for other in range(len(across_m)):
            is_near = abs(across_m[other] - across_m[channel]) < _CENTROID_M
            if is_near and NO_SCORE < scores[row, other] <= top:  # a higher one is a neighbour's
                weight = np.exp((scores[row, other] - top) / softness)
                weight_sum += weight
                along_sum += weight * marks[row]["along_m"]
                across_sum += weight * across_m[other]
    return along_sum / weight_sum, across_sum / weight_sum


class PeakTracker:
    """Peaks of one detector's score map. Rows are indexed by the ground that they describe."""

    def __init__(
        self, geometry: Geometry, spec: DetectorSpec, marks: RowBuffer, min_settle_rows: int
    ) -> None:
        """`marks` is the lane's buffer, which its owner appends to before each `push`."""
        self._lag, self._softness, self._marks = spec.lag, spec.softness, marks
        self.settle_rows = max(min_settle_rows, spec.lag + SEPARATION_ROWS + 1)
        """A peak settles once the newest row is this far beyond it."""
        self._across_m = np.array(geometry.channel_across_m, np.float64)
        self._min_valley = spec.min_valley
        self._window_rows, window_m = (
            (_LOCAL_MAXIMUM_ROWS, RESOLUTION_M)
            if spec.min_valley
            else (SEPARATION_ROWS, SEPARATION_M)
        )
        self._is_near = np.abs(self._across_m - self._across_m[:, None]) < window_m
        self._scores = RowBuffer(np.full(geometry.channels, NO_SCORE, np.float32))
        self._offset = marks.stop - spec.lag
        self._open: list[Peak] = []

    def get_scores(self, first: int, stop: int) -> F32:
        return self._scores.get_rows(first - self._offset, stop - self._offset)

    def push(self, output: DetectorOutput, floor: float) -> Iterator[PeakEvent]:
        """Append the newest rows' masked scores, and iterate over the events in row order."""
        self._scores.append(output.scores)
        stop = self._marks.stop - self._lag
        first = stop - len(output.scores)
        rises = np.empty((output.scores.size, 2), np.int64)
        scores = self.get_scores(first - self._window_rows, stop)
        count = _find_rises(scores, self._window_rows, self._is_near, floor, rises)
        return self._iterate_events(output, first, rises[:count].tolist())

    def get_state(self) -> State:
        peaks = encode_json([astuple(peak) for peak in self._open])
        return capture_state(self, ("_scores", "_offset")) | {"open": peaks}

    def set_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        restore_state(self, state, ("_scores", "_offset"))
        self._open = [Peak(*fields) for fields in decode_json(state["open"])]

    def _iterate_events(
        self, output: DetectorOutput, first: int, rises: list[list[int]]
    ) -> Iterator[PeakEvent]:
        for index, channel in rises:
            row = first + index
            yield from self._settle_peaks(row + self._lag)
            peak = Peak(
                row,
                channel,
                float(output.scores[index, channel]),
                float(self._marks.get_row(row)["along_m"]),
                float(self._across_m[channel]),
                {name: float(cells[index, channel]) for name, cells in output.auxiliary.items()},
            )
            overtaken = tuple(other for other in self._open if self._are_joined(other, peak))
            if any(other.score >= peak.score for other in overtaken):
                continue
            self._open = [*(other for other in self._open if other not in overtaken), peak]
            yield PeakEvent(row + self._lag, "rise", peak, overtaken)
        yield from self._settle_peaks(self._marks.stop - 1)

    def _are_joined(self, earlier: Peak, later: Peak) -> bool:
        """Whether two peaks belong to one object."""
        row_gap, across_gap_m = later.row - earlier.row, later.across_m - earlier.across_m
        if row_gap > SEPARATION_ROWS or abs(across_gap_m) >= SEPARATION_M:
            return False
        distance_m = math.hypot(later.along_m - earlier.along_m, across_gap_m)
        if not self._min_valley or distance_m < RESOLUTION_M:
            return True
        # The valley is the lowest of the highest cells in each cross-section between the peaks.
        low_m, high_m = sorted((earlier.across_m, later.across_m))
        (channels,) = np.nonzero((self._across_m >= low_m) & (self._across_m <= high_m))
        box = self.get_scores(earlier.row, later.row + 1)[:, channels]
        valley = min(box.max(axis=0).min(), box.max(axis=1).min())
        return bool(valley > min(earlier.score, later.score) - self._min_valley)

    def _settle_peaks(self, newest_row: int) -> Iterator[PeakEvent]:
        while self._open and self._open[0].row + self.settle_rows <= newest_row:
            peak = self._open.pop(0)
            rows = peak.row - _CENTROID_ROWS, peak.row + _CENTROID_ROWS + 1
            cells = self.get_scores(*rows), self._marks.get_rows(*rows), self._across_m
            peak.along_m, peak.across_m = _compute_centroid(*cells, peak.channel, self._softness)
            yield PeakEvent(peak.row + self.settle_rows, "settle", peak)
