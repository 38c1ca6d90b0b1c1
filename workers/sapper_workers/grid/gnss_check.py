"""Compares the odometer with the distance between GNSS fixes."""

import math

import numpy as np

from sapper_workers.records import F64

_EARTH_RADIUS_M = 6_371_000.0
_DEFAULT_ERROR_M = 2.5
_MIN_LEG_M = 1.5
_LEG_SIGMAS = 12.0
_LEG_TOLERANCE = 0.15
_LONG_TOLERANCE = 0.12
_TIMING_TOLERANCE_M = 0.1
_STRAIGHT_LEG_M = 8.0  # a longer leg may follow a bend, so its chord can be much shorter
_LEG_COUNT = 8
_MAX_SCALE = 10.0


def _compute_distance_m(one: list[float], other: list[float]) -> float:
    """Return the distance between two nearby (latitude, longitude, ...) points."""
    east_deg = ((other[1] - one[1] + 180) % 360 - 180) * math.cos(math.radians(one[0]))
    return _EARTH_RADIUS_M * math.radians(math.hypot(other[0] - one[0], east_deg))


class GnssCheck:
    """Divides the drive into legs, each long enough for its fixes' error, and compares lengths."""

    STATE = ("is_faulty", "scale", "_leg_start", "_previous_fix", "_legs_m")

    def __init__(self) -> None:
        self.is_faulty = False
        self.scale = 1.0
        """True metres per odometer metre; 1 unless two legs in a row were faulty."""
        # Both are (latitude, longitude, error_m, odometer_m).
        self._leg_start, self._previous_fix = np.full(4, np.nan), np.full(4, np.nan)
        self._legs_m = np.zeros((_LEG_COUNT, 2))  # (GNSS, odometer), newest last

    def restart_leg(self) -> None:
        """Call when the odometer jumps."""
        self._leg_start[:] = np.nan

    def add_fix(self, latitude: float, longitude: float, error_m: float, odometer_m: float) -> None:
        error_m = error_m if error_m >= 0 else _DEFAULT_ERROR_M
        fix = [latitude, longitude, error_m, odometer_m]
        start, previous = self._leg_start.tolist(), self._previous_fix.tolist()
        self._previous_fix[:] = fix
        max_step_m = 5 + 6 * error_m + 3 * abs(odometer_m - previous[3])
        if math.isnan(start[0]) or _compute_distance_m(previous, fix) > max_step_m:
            self._leg_start[:] = fix  # a jump of the fixes is the receiver's fault
            return
        error_m = max(error_m, start[2])
        gnss_m, travelled_m = _compute_distance_m(start, fix), abs(odometer_m - start[3])
        if max(gnss_m, travelled_m) < max(_MIN_LEG_M, _LEG_SIGMAS * error_m):
            return
        self._leg_start[:] = fix
        if gnss_m > travelled_m / _MAX_SCALE**2:  # and so are fixes that stand still
            self._add_leg(gnss_m, travelled_m, 3 * math.sqrt(2) * error_m + _TIMING_TOLERANCE_M)

    def _add_leg(self, gnss_m: float, travelled_m: float, margin_m: float) -> None:
        def disagree(lengths_m: F64, tolerance: float) -> bool:
            return bool(np.ptp(lengths_m) > tolerance * lengths_m.max() + margin_m)

        if travelled_m > _STRAIGHT_LEG_M and 0.6 * travelled_m < gnss_m < travelled_m:
            gnss_m = travelled_m
        self._legs_m[:] = *self._legs_m[1:], (gnss_m, travelled_m)
        is_leg_faulty = disagree(self._legs_m[-1], _LEG_TOLERANCE)
        was_leg_faulty = disagree(self._legs_m[-2], _LEG_TOLERANCE)
        if was_leg_faulty and abs(gnss_m - travelled_m) < 0.5 * _LONG_TOLERANCE * gnss_m:
            self._legs_m[:-1] = 0  # the fault has ended, and must not linger in the sum
        self.is_faulty = is_leg_faulty or disagree(self._legs_m.sum(0), _LONG_TOLERANCE)
        gnss_m, travelled_m = self._legs_m[-2:].sum(0).tolist()
        has_scale = self.is_faulty and was_leg_faulty and gnss_m < _MAX_SCALE * travelled_m
        self.scale = max(gnss_m / travelled_m, 1 / _MAX_SCALE) if has_scale else 1.0
