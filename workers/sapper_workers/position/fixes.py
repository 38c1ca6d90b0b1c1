"""GNSS fixes, and the check that each is consistent with the odometer."""

import math
from typing import NamedTuple

METRES_PER_DEGREE = 111_195.0
ODOMETER_MARGIN = 1.2
STEP_MARGIN = 1.5
MIN_JUMP_M = 1.0
MIN_TRUSTED_M = 1.0
"""Fixes that have agreed with the odometer for less than this do not outweigh later ones."""
DISTRUST_M = 200.0
"""How far fixes are rejected after a jump, unless they jump back or become more accurate."""
FAULT_M = 10.0
"""The fault lasts this far beyond the last rejected fix."""


class Fix(NamedTuple):
    """A receiver's report. A NaN latitude means that it has no fix."""

    latitude: float
    longitude: float
    error_m: float | None = None
    """RMS, horizontal."""
    heading_deg: float | None = None
    """True heading of the vehicle's nose, from a compass: never the course over the ground."""


NO_FIX = Fix(math.nan, math.nan)


def compute_displacement_m(first: Fix, second: Fix) -> complex:
    """Return north + east * 1j, to within 0.5% over a few kilometres."""
    east_deg = (second.longitude - first.longitude + 180) % 360 - 180
    east_deg *= math.cos(math.radians(first.latitude))
    return METRES_PER_DEGREE * complex(second.latitude - first.latitude, east_deg)


class _Sample(NamedTuple):
    fix: Fix
    error_m: float
    odometer_m: float
    time_s: float


class _Step(NamedTuple):
    gnss_m: float
    odometer_m: float
    duration_s: float


class JumpDetector:
    """Rejects fixes that step further than the vehicle can have moved, and those that follow them.

    A step that merely continues the previous one is accepted even if the odometer disagrees:
    then it is the odometer that is stuck or wrongly scaled, which the gridder detects.
    """

    def __init__(self) -> None:
        self.rejected_count = 0
        self.discards_history = False
        """Set by `check_fix` when the fixes before this one are the doubtful ones."""
        self._previous: _Sample | None = None
        self._step = _Step(0.0, math.inf, math.inf)
        self._offset_m = 0j  # the sum of the jumps that are not yet undone
        self._jump_m = self._error_before_m = 0.0
        self._driven_m, self._jumped_at_m, self._rejected_at_m = 0.0, 0.0, -math.inf

    @property
    def fault(self) -> str | None:
        if self._driven_m - self._rejected_at_m > FAULT_M:
            return None
        return f"GNSS fixes jumped {self._jump_m:.1f} m against the odometer, and are not used"

    def check_fix(self, fix: Fix, error_m: float, odometer_m: float, time_s: float) -> bool:
        """Return whether a valid fix can be believed."""
        previous, self.discards_history = self._previous, False
        # A receiver that repeats its last position catches up later, which is no jump.
        if previous and fix[:2] == previous.fix[:2]:
            return not self._offset_m
        self._previous = _Sample(fix, error_m, odometer_m, time_s)
        if previous is None:
            return True
        displacement_m = compute_displacement_m(previous.fix, fix)
        step = _Step(
            abs(displacement_m), abs(odometer_m - previous.odometer_m), time_s - previous.time_s
        )
        tolerance_m = MIN_JUMP_M + 3 * math.hypot(error_m, previous.error_m)
        if step.gnss_m <= self._predict_max_step_m(step) + tolerance_m:
            self._step = step
        elif self._driven_m < MIN_TRUSTED_M and not self.rejected_count:
            self._step, self.discards_history = step, True
        else:
            if not self._offset_m:
                self._jump_m, self._error_before_m = 0.0, previous.error_m
            self._offset_m += displacement_m * (1 - step.odometer_m / step.gnss_m)
            self._jump_m, self._jumped_at_m = max(self._jump_m, abs(self._offset_m)), self._driven_m
        self._driven_m += step.odometer_m
        if (
            abs(self._offset_m) < self._jump_m / 3
            or error_m < self._error_before_m / 2
            or self._driven_m - self._jumped_at_m > DISTRUST_M
        ):
            self._offset_m = 0j
        if self._offset_m:
            self.rejected_count += 1
            self._rejected_at_m = self._driven_m
        return not (self._offset_m or self.discards_history)

    def _predict_max_step_m(self, step: _Step) -> float:
        last = self._step
        scale = max(1.0, step.odometer_m / max(last.odometer_m, 0.1))
        if last.duration_s > 0 and step.duration_s > 0:
            scale = max(scale, step.duration_s / last.duration_s)
        return max(ODOMETER_MARGIN * step.odometer_m, STEP_MARGIN * scale * last.gnss_m)
