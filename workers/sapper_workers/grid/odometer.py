"""Checks the odometer against the traces and GNSS, and corrects it by dead reckoning.

A lane position is the odometer plus an offset. The offset stays 0 until the odometer sticks,
slips or is reset; it then grows so that new ground gets new positions.
"""

import math

import numpy as np

from sapper_workers.grid.gnss_check import GnssCheck
from sapper_workers.grid.ground_motion import (
    MOTION_WINDOW_SCANS,
    continues_moving,
    is_array_moving,
)
from sapper_workers.grid.scan_buffer import ScanBatch, ScanBuffer, compute_max_scans
from sapper_workers.layout import STEP_M
from sapper_workers.records import F64, Geometry

STANDSTILL_M = 0.05
"""The odometer stands still while it stays within this distance."""
MIN_JUMP_M = 1.0
_CRAWL_STRIDE = 4  # the second time scale at which motion is tested
_TEST_INTERVAL = 2  # buffered scans between two tests
_MIN_BRIEF_STALL_SCANS = 4
_STATE_SCANS = 3  # the state depends on no more moving scans than these
_RESET_MARGIN_M = 0.5  # the ground lost in a reset is unknown, so this much after it is flagged


class OdometerMonitor:
    """One lane's positions."""

    STATE = (
        "_gnss",
        "_stationary",
        "_odometer_m",
        "_offset_m",
        "_direction",
        "_standstill_m",
        "_standstill_scans",
        "_was_moving",
        "_reckoning_step_m",
        "_reckoned_m",
        "_earlier_offset_m",
        "_jump_m",
        "_flagged_m",
    )

    def __init__(self, geometry: Geometry) -> None:
        self._spacing_m = geometry.scan_spacing_m
        self._stride = max(1, round(STEP_M / self._spacing_m))
        self._min_jump_m = max(MIN_JUMP_M, 3 * self._spacing_m)
        self._gnss = GnssCheck()
        capacity = _CRAWL_STRIDE * (MOTION_WINDOW_SCANS - 1) + 2
        scan_size = geometry.channels * geometry.samples
        # The last scan before the standstill, and then every `_stride`th one during it.
        self._stationary = ScanBuffer(min(capacity, compute_max_scans(scan_size)))
        self._odometer_m = self._standstill_m = math.nan
        self._offset_m, self._direction, self._standstill_scans = 0.0, 1.0, 0
        self._was_moving = False  # at the usual speed, just before this standstill
        self._reckoning_step_m = 0.0  # for each scan, while the odometer is stuck
        self._reckoned_m = 0.0
        self._earlier_offset_m = math.nan  # before the last jump or stall, which may be undone
        self._jump_m = 0.0  # by which that jump moved the position
        self._flagged_m = 0.0  # still to flag after a reset

    def correct_batch(self, batch: ScanBatch, fixes: F64 | None) -> list[ScanBatch]:
        """Correct `batch.positions_m` and set `batch.estimated`, in place.

        Return the batch in pieces. Between them are repeats of scans that were passed on as
        stationary before the odometer was found to be stuck, now with dead-reckoned positions.
        """
        pieces: list[ScanBatch] = []
        start = 0
        fix_rows = {} if fixes is None else _index_fixes(fixes)
        first = 0 if fix_rows else self._skip_steady_scans(batch)
        for index, odometer_m in enumerate(batch.positions_m[first:].tolist(), first):
            if (repeat := self._update(batch, index, odometer_m)) is not None:
                pieces += batch.select(slice(start, index)), repeat
                start = index
            if index in fix_rows:
                self._gnss.add_fix(*fix_rows[index], odometer_m)
            if self._offset_m:
                batch.positions_m[index] = odometer_m + self._offset_m
            if self._reckoning_step_m or self._flagged_m > 0 or self._gnss.is_faulty:
                batch.estimated[index] = True
        self._stationary.copy_views()
        return [*pieces, batch.select(slice(start, None))] if pieces else [batch]

    def _skip_steady_scans(self, batch: ScanBatch) -> int:
        """Correct all but the last scans at once if the odometer runs soundly. Return their number.

        The last scans still pass through `_update`, which brings the rest of the state up to date.
        """
        count = len(batch.positions_m) - _STATE_SCANS
        has_fault = self._gnss.is_faulty or self._reckoned_m or self._flagged_m > 0
        if count <= 0 or has_fault or self._standstill_scans:
            return 0
        steps_m = np.abs(np.diff(batch.positions_m, prepend=self._odometer_m))
        if not (steps_m.min() >= STANDSTILL_M and steps_m.max() <= self._min_jump_m):
            return 0
        self._odometer_m = self._standstill_m = batch.positions_m.item(count - 1)
        batch.positions_m[:count] += self._offset_m
        return count

    def _update(self, batch: ScanBatch, index: int, odometer_m: float) -> ScanBatch | None:
        """Update the offset for one scan. Return the earlier scans to repeat before it, if any."""
        step_m, repeat = odometer_m - self._odometer_m, None
        if abs(odometer_m - self._standstill_m) < STANDSTILL_M:
            self._standstill_scans += 1
            if self._standstill_scans % self._stride == 0:
                repeat = self._test_standstill(batch.numbers.item(index))
                self._stationary.append(batch, index)
            if self._reckoning_step_m:
                self._add_reckoned_distance(max(self._reckoning_step_m - abs(step_m), 0.0))
        else:
            if self._standstill_scans and abs(step_m) < 2 * max(STEP_M, self._spacing_m):
                repeat = self._test_brief_stall(batch.numbers.item(index))
            elif abs(step_m) > self._min_jump_m or self._reckoned_m:
                self._handle_jump(odometer_m, step_m)
                step_m = 0.0
            self._restart_standstill(odometer_m)
            self._stationary.append(batch, index)
        if abs(step_m) > 0:
            self._offset_m += (self._gnss.scale - 1) * step_m
            self._flagged_m -= abs(step_m)
        self._odometer_m = odometer_m
        return repeat

    def _restart_standstill(self, odometer_m: float) -> None:
        if abs(travel_m := odometer_m - self._standstill_m) <= self._min_jump_m:
            self._direction = math.copysign(1.0, travel_m)
        self._was_moving = self._standstill_scans < self._stride and len(self._stationary) > 0
        self._standstill_m, self._standstill_scans = odometer_m, 0
        self._reckoning_step_m = self._reckoned_m = 0.0
        self._stationary.keep_newest(1)

    def _test_standstill(self, number: int) -> ScanBatch | None:
        """Start or stop dead reckoning, by whether the buffered scans show motion."""
        scan_count = self._standstill_scans // self._stride
        if scan_count < MOTION_WINDOW_SCANS or scan_count % _TEST_INTERVAL:
            return None
        buffered, was_reckoning = self._stationary.to_batch(), self._reckoning_step_m > 0
        self._reckoning_step_m = 0.0
        for stride in (1, _CRAWL_STRIDE):
            window = buffered.select(slice(-stride * (MOTION_WINDOW_SCANS - 1) - 1, None, stride))
            if len(window.scans) == MOTION_WINDOW_SCANS and is_array_moving(
                window.scans, was_reckoning
            ):
                self._reckoning_step_m = self._spacing_m / stride
                return None if was_reckoning else self._reckon_scans(window, number)
        return None

    def _test_brief_stall(self, number: int) -> ScanBatch | None:
        """Test a standstill that has ended and was too short for `_test_standstill`."""
        scan_count, buffer = self._standstill_scans // self._stride + 1, self._stationary
        if not (self._was_moving and _MIN_BRIEF_STALL_SCANS <= scan_count <= MOTION_WINDOW_SCANS):
            return None
        if len(buffer) <= scan_count or buffer.get_position_m(1) != buffer.get_position_m(-1):
            return None
        buffered = buffer.to_batch()
        if not continues_moving(buffered.scans):
            return None
        return self._reckon_scans(buffered.select(slice(1, None)), number)

    def _reckon_scans(self, window: ScanBatch, number: int) -> ScanBatch:
        """Return `window`, less its first scan, at even steps from the present position."""
        repeat, step_m = window.select(slice(1, None)), self._spacing_m * self._stride
        distances_m = step_m * np.arange(1, len(repeat.scans) + 1)
        positions_m = self._odometer_m + self._offset_m + self._direction * distances_m
        self._add_reckoned_distance(float(distances_m[-1]))
        numbers, estimated = np.full(len(positions_m), number), np.ones(len(positions_m), np.bool_)
        return ScanBatch(repeat.scans, positions_m, numbers, estimated)

    def _add_reckoned_distance(self, distance_m: float) -> None:
        if not self._reckoned_m:
            self._earlier_offset_m, self._jump_m = self._offset_m, 0.0
        self._reckoned_m += distance_m
        self._offset_m += self._direction * distance_m

    def _handle_jump(self, odometer_m: float, step_m: float) -> None:
        """Tell a recovery and a reset from lost scans, which need no correction."""
        self._gnss.restart_leg()
        offset_m, continuous_m = self._offset_m, self._odometer_m + self._offset_m - self._jump_m
        miss_m = abs(odometer_m + self._earlier_offset_m - continuous_m)
        if miss_m < self._min_jump_m or (self._reckoned_m and step_m * self._direction > 0):
            # The odometer has caught up after a stall, or returned from a wild value.
            self._offset_m, self._earlier_offset_m = self._earlier_offset_m, math.nan
            return
        self._earlier_offset_m, self._jump_m = offset_m, step_m
        if step_m * self._direction < 0 and abs(odometer_m) < abs(self._odometer_m):
            self._offset_m += self._direction * self._spacing_m - step_m
            self._jump_m, self._flagged_m = 0.0, _RESET_MARGIN_M


def _index_fixes(fixes: F64) -> dict[int, tuple[float, float, float]]:
    indices = np.flatnonzero(np.isfinite(fixes[:, :2]).all(1))
    return dict(zip(indices.tolist(), map(tuple, fixes[indices].tolist()), strict=True))
