"""From odometer and across-track position to latitude and longitude.

Fixes are kept against the odometer, not the clock. The path's slope against the odometer points
forward whichever way the vehicle moves, and a stop adds nothing to it, so the heading is right in
reverse and at rest.
"""

import math
from array import array
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sapper_config.position import PositionSettings
from sapper_workers.position.fixes import Fix, JumpDetector
from sapper_workers.position.pose_fit import (
    COLUMNS,
    MIN_REACH_M,
    Poses,
    create_unknown_poses,
    fit_poses,
    get_ellipsoid,
)
from sapper_workers.records import F64, Alarm, Geometry

__all__ = ["Coordinates", "Fix", "Track"]

MIN_FIX_SPACING_M = 0.25
"""The minimum distance between the fixes that are kept."""
DETECTOR_ERROR_M = 0.08
"""RMS error of an alarm's position under the array."""


class Coordinates(NamedTuple):
    latitude: float
    longitude: float
    uncertainty_m: float
    """The radius that holds the point 95 times in 100."""


@dataclass
class _Leg:
    """Fixes over which the odometer ran one way and the receiver never lost its fix."""

    rows: array[float] = field(default_factory=lambda: array("d"))  # COLUMNS for each fix
    direction: int = 0
    limits_m: list[float] = field(default_factory=list)  # where it turned or had no fix

    def __len__(self) -> int:
        return len(self.rows) // COLUMNS

    def compute_span_m(self, reach_m: float) -> tuple[float, float]:
        """Return the range of odometer readings for which this leg gives coordinates."""
        low, high = sorted((self.rows[0], self.rows[-COLUMNS]))
        middle = (low + high) / 2
        below = [limit for limit in self.limits_m if limit < middle]
        above = [limit for limit in self.limits_m if limit > middle]
        return max([low - reach_m, *below]), min([high + reach_m, *above])


class Track:
    """One lane's fixes. `keep` bounds how many are held; the oldest are evicted."""

    def __init__(
        self, settings: PositionSettings, geometry: Geometry, keep: int | None = None
    ) -> None:
        self.settings = settings
        self._middle_m = (min(geometry.channel_across_m) + max(geometry.channel_across_m)) / 2
        self._max_fixes = keep
        self._count = 0
        self._jump_detector = JumpDetector()
        self._legs: list[_Leg] = []
        self._spans_m: F64 = np.empty((0, 2))
        self._lost_at_m: float | None = None
        self._arrivals: deque[tuple[float, float]] = deque(maxlen=1024)

    def __len__(self) -> int:
        return self._count

    @property
    def fault(self) -> str | None:
        """Why the latest fixes are not used, if they disagree with the odometer."""
        return self._jump_detector.fault

    @property
    def rejected_fix_count(self) -> int:
        return self._jump_detector.rejected_count

    def add_fix(self, odometer_m: float, fix: Fix, time_s: float = math.nan) -> bool:
        """Add a fix that arrived at `odometer_m` and `time_s`. Return whether it is kept."""
        odometer_m = self._compensate_latency(odometer_m, time_s)
        if not math.isfinite(odometer_m):
            return False
        stated_m = fix.error_m or math.nan
        error_m = min(max(stated_m, 1e-3), 1e4) if stated_m > 0 else self.settings.error_m
        if not (abs(fix.latitude) <= 90 and abs(fix.longitude) <= 180 and any(fix[:2])):
            return self._end_leg(odometer_m)
        if not self._jump_detector.check_fix(fix, error_m, odometer_m, time_s):
            if self._jump_detector.discards_history:
                self._legs, self._count, self._spans_m = [], 0, self._spans_m[:0]
                return False
            return self._end_leg(odometer_m)
        heading_deg = math.nan if fix.heading_deg is None else fix.heading_deg % 360
        row = array("d", (odometer_m, fix.latitude, fix.longitude, error_m, heading_deg))
        if self._lost_at_m is not None or not self._legs:
            get_ellipsoid()  # loaded now, so that the first alarm does not wait for it
            self._legs.append(_Leg(limits_m=[] if self._lost_at_m is None else [self._lost_at_m]))
            self._lost_at_m = None
        elif not self._prepare_leg(row):
            return False
        self._legs[-1].rows.extend(row)
        self._count += 1
        self._evict_old_fixes()
        return True

    def locate_alarm(self, alarm: Alarm) -> Alarm:
        """Return `alarm` with coordinates, or with none if there is no fix near it."""
        direction = 1 if alarm.raised_at_m >= alarm.along_m else -1
        point = self.locate_point(alarm.along_m, alarm.across_m, direction)
        latitude, longitude, uncertainty_m = point or (None, None, None)
        return replace(alarm, latitude=latitude, longitude=longitude, uncertainty_m=uncertainty_m)

    def locate_point(
        self, along_m: float, across_m: float, direction: int = 1
    ) -> Coordinates | None:
        """On ground driven several times, use the latest pass in `direction` (1 or -1)."""
        legs = self._find_legs(along_m, along_m)
        legs.sort(key=lambda leg: (len(leg) > 4, leg.direction == direction))
        passes = [
            self.compute_coordinates(self._fit_leg_poses(leg, np.array([along_m])), across_m)[0]
            for leg in legs[-4:]
        ]
        passes = [point for point in passes if np.isfinite(point).all()]
        if not passes:
            return None
        latitude, longitude, error_m = passes[-1].tolist()
        uncertainty_m = 2 * math.hypot(error_m, DETECTOR_ERROR_M)
        # If another pass took another path, the point may belong to that one.
        for other in passes[:-1]:
            distance_m = get_ellipsoid().inv(longitude, latitude, other[1], other[0])[2]
            if distance_m > 2 * other[2]:
                uncertainty_m = max(uncertainty_m, distance_m + DETECTOR_ERROR_M)
        return Coordinates(latitude, longitude, uncertainty_m)

    def compute_poses(self, along_m: F64) -> Poses:
        """Return the antenna's poses at sorted odometer readings; NaN where there is no fix."""
        best = create_unknown_poses(len(along_m))
        for number, leg in enumerate(self._find_legs(along_m[0], along_m[-1])):
            low, high = leg.compute_span_m(self.settings.max_gap_m)
            part = slice(np.searchsorted(along_m, low), np.searchsorted(along_m, high, "right"))
            poses = self._fit_leg_poses(leg, along_m[part])
            poses["leg"] = number
            new_error, best_error = (p["error_m"] + p["heading_error"] for p in (poses, best[part]))
            # The first pass is kept unless another has under half its error.
            better = (new_error < best_error / 2) | np.isnan(best_error)
            best[part][better] = poses[better]
        return best

    def build_grid_m(self, step_m: float) -> F64:
        """Return odometer readings `step_m` apart, over the ground that has fixes near it."""
        spans = np.array([leg.compute_span_m(MIN_REACH_M) for leg in self._legs]) / step_m
        steps = [np.arange(math.floor(low), math.ceil(high) + 1) for low, high in spans]
        return np.asarray(np.unique(np.concatenate([np.empty(0), *steps])) * step_m)

    def compute_coordinates(self, poses: Poses, across_m: F64 | float) -> F64:
        """Return [point, (latitude, longitude, RMS error in metres)] of ground under the array."""
        side = 1 if self.settings.across_grows == "right" else -1
        right_m = self.settings.array_right_m + side * (np.asarray(across_m) - self._middle_m)
        arm = np.full(len(poses), self.settings.array_ahead_m) + 1j * right_m
        # With no heading, the antenna's own position is the best guess.
        known = poses["heading_error"] < 1
        longitude, latitude, _ = get_ellipsoid().fwd(
            poses["longitude"].copy(),
            poses["latitude"].copy(),
            np.degrees(poses["heading"] + np.angle(arm)),
            abs(arm) * known,
        )
        error_m = np.hypot(poses["error_m"], abs(arm) * poses["heading_error"])
        return np.column_stack([latitude, longitude, error_m])

    def _end_leg(self, odometer_m: float) -> bool:
        """Record that there is no usable fix at `odometer_m`. Return whether that is news."""
        if self._lost_at_m is None and self._legs:
            self._legs[-1].limits_m.append(odometer_m)
        has_moved, self._lost_at_m = odometer_m != self._lost_at_m, odometer_m
        return has_moved

    def _compensate_latency(self, odometer_m: float, time_s: float) -> float:
        """Return the odometer reading one latency earlier; NaN while the speed is unknown."""
        if not self.settings.latency_s or math.isnan(time_s):
            return odometer_m
        arrivals, taken_s = self._arrivals, time_s - self.settings.latency_s
        if arrivals and time_s <= arrivals[-1][0]:
            if time_s < arrivals[-1][0]:
                arrivals.clear()  # another clock
            else:
                arrivals.pop()
        arrivals.append((time_s, odometer_m))
        while len(arrivals) > 2 and arrivals[1][0] <= taken_s:
            arrivals.popleft()
        if len(arrivals) < 2:
            return math.nan
        (t0, s0), (t1, s1) = arrivals[0], arrivals[1]
        return s0 + (s1 - s0) * (taken_s - t0) / (t1 - t0)

    def _prepare_leg(self, row: array[float]) -> bool:
        """Prepare the last leg for `row`. Return False if `row` is redundant."""
        leg = self._legs[-1]
        last = leg.rows[-COLUMNS:]
        moved_m = row[0] - last[0]
        if abs(moved_m) < MIN_FIX_SPACING_M:
            # A receiver's solution converges while the vehicle stands.
            has_converged = row[3] < 0.8 * last[3] and abs(moved_m) < MIN_FIX_SPACING_M / 10
            if has_converged:
                del leg.rows[-COLUMNS:]
                self._count -= 1
            return has_converged
        direction = 1 if moved_m > 0 else -1
        if abs(moved_m) > 2 * self.settings.max_gap_m:
            self._legs.append(_Leg())
            return True
        if leg.direction == -direction:
            turn_m = last[0] - direction * 2 * MIN_FIX_SPACING_M
            leg.limits_m.append(turn_m)
            self._legs.append(_Leg(last, limits_m=[turn_m]))
            self._count += 1
        self._legs[-1].direction = direction
        return True

    def _evict_old_fixes(self) -> None:
        while self._max_fixes and self._count > self._max_fixes:
            oldest = self._legs[0]
            count = min(len(oldest), self._max_fixes // 4 + 1)
            del oldest.rows[: count * COLUMNS]
            self._count -= count
            self._spans_m = self._spans_m[:0]
            if not oldest:
                del self._legs[0]

    def _find_legs(self, from_m: float, to_m: float) -> list[_Leg]:
        # A receiver under trees makes thousands of legs, of which only the last can have grown.
        known = max(len(self._spans_m) - 1, 0)
        fresh = [leg.compute_span_m(self.settings.max_gap_m) for leg in self._legs[known:]]
        self._spans_m = np.concatenate([self._spans_m[:known], np.reshape(fresh, (-1, 2))])
        low, high = self._spans_m.T
        return [self._legs[n] for n in np.flatnonzero((low <= to_m) & (from_m <= high))]

    def _fit_leg_poses(self, leg: _Leg, along_m: F64) -> Poses:
        fixes = np.frombuffer(leg.rows).reshape(-1, COLUMNS)
        return fit_poses(fixes[:: leg.direction or 1], along_m, self.settings)
