"""The GNSS antenna's position and the vehicle's heading, from the fixes near an odometer reading.

The path is fitted as a polynomial of the odometer, in metres north (real) and east (imaginary) of
the nearest fix, so that the angle of its slope is a compass bearing.
"""

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_config.position import PositionSettings
from sapper_workers.records import F64

if TYPE_CHECKING:
    from pyproj import Geod

Complex = NDArray[np.complex128]
Poses = NDArray[np.void]
POSE = np.dtype(
    [
        ("latitude", "f8"),
        ("longitude", "f8"),
        ("heading", "f8"),  # radians from north
        ("error_m", "f8"),  # RMS
        ("heading_error", "f8"),  # RMS radians; 1 if the heading is unknown
        ("leg", "f8"),  # which pass over the ground it is from
    ]
)

COLUMNS = 5
ODOMETER, LATITUDE, LONGITUDE, ERROR, HEADING = range(COLUMNS)

WINDOWS = ((6, 3), (6, 2), (14, 2), (48, 2))
"""Fixes and degree of each fit. Exact fixes favour the first, and noisy ones the last."""
UNSEEN_CURVATURE_PER_M = 1 / 100
"""RMS of the steering that may go on between two fixes."""
COMPASS_ERROR = np.radians(0.5)
MIN_REACH_M = 3.0
CHUNK = 4096


class _Fit(NamedTuple):
    position: Complex
    slope: Complex
    curvature: F64
    variance: F64  # of the position
    slope_variance: F64


@cache
def get_ellipsoid() -> Geod:
    from pyproj import Geod

    return Geod(ellps="WGS84")


def create_unknown_poses(count: int) -> Poses:
    return np.full(count, np.nan, POSE)


def fit_poses(fixes: F64, along_m: F64, settings: PositionSettings) -> Poses:
    """`fixes` is [fix, COLUMNS], in rising order of odometer."""
    poses = create_unknown_poses(len(along_m))
    for start in range(0, len(along_m), CHUNK):
        part = slice(start, start + CHUNK)
        poses[part] = _fit_chunk(fixes, along_m[part], settings)
    return poses


def _fit_chunk(fixes: F64, along_m: F64, settings: PositionSettings) -> Poses:
    count = min(len(fixes), WINDOWS[-1][0])
    after = np.searchsorted(fixes[:, ODOMETER], along_m)
    window = fixes[np.clip(after - count // 2, 0, len(fixes) - count)[:, None] + np.arange(count)]
    order = np.argsort(abs(window[..., ODOMETER] - along_m[:, None]), axis=1, kind="stable")
    window = np.take_along_axis(window, order[..., None], axis=1)  # nearest first
    offsets_m = window[..., ODOMETER] - along_m[:, None]
    nearest = window[:, 0]
    origin = np.broadcast_to(window[:, :1], window.shape)
    bearing, _, distance = get_ellipsoid().inv(
        origin[..., LONGITUDE], origin[..., LATITUDE], window[..., LONGITUDE], window[..., LATITUDE]
    )
    fit = _select_best_fit(
        offsets_m, distance * np.exp(1j * np.radians(bearing)), window[..., ERROR]
    )

    speed = np.maximum(abs(fit.slope), 1e-9)
    # Ahead of the fixed axle, the antenna also moves sideways in a bend.
    slip_angle = np.arcsin(np.clip(settings.antenna_ahead_of_axle_m * fit.curvature, -1, 1))
    heading = np.angle(fit.slope) - slip_angle
    gap_m = abs(offsets_m[:, 0])
    heading_error = np.sqrt(fit.slope_variance / 2) / speed
    compass = np.radians(nearest[:, HEADING]) - fit.curvature * offsets_m[:, 0]
    has_compass = np.isfinite(compass)
    heading = np.where(has_compass, compass, heading)
    heading_error = np.where(has_compass, COMPASS_ERROR, heading_error)
    position, drift_m = fit.position, UNSEEN_CURVATURE_PER_M * gap_m**2 / 2
    if count == 1:
        position = np.where(has_compass, -offsets_m[:, 0] * np.exp(1j * heading), 0)
        drift_m = np.where(has_compass, drift_m, gap_m)

    poses = create_unknown_poses(len(along_m))
    poses["longitude"], poses["latitude"], _ = get_ellipsoid().fwd(
        nearest[:, LONGITUDE], nearest[:, LATITUDE], np.degrees(np.angle(position)), abs(position)
    )
    poses["heading"] = heading
    # A receiver's error drifts slowly, so averaging does not reduce it.
    poses["error_m"] = np.sqrt(nearest[:, ERROR] ** 2 + fit.variance + drift_m**2)
    poses["heading_error"] = np.fmin(np.hypot(heading_error, UNSEEN_CURVATURE_PER_M * gap_m), 1)

    # No pose where the feed is silent, or repeats one position while the wheels turn.
    spacing_m = np.median(np.diff(np.sort(offsets_m[:, :8])), axis=1) if count > 1 else 0
    reach_m = np.minimum(np.maximum(1.5 * spacing_m, MIN_REACH_M), settings.max_gap_m)
    frozen = (abs(fit.slope) < 0.05) & (np.ptp(offsets_m, axis=1) > MIN_REACH_M)
    poses[(gap_m > reach_m) | frozen] = np.nan
    return poses


def _select_best_fit(offsets_m: F64, points: Complex, errors_m: F64) -> _Fit:
    """Return each row's fit with the least predicted error 2 m to the side of the antenna."""
    count = offsets_m.shape[1]
    # The residual variance needs at least two degrees of freedom.
    shapes = {(min(size, count), min(degree, max(count - 3, 1))) for size, degree in WINDOWS}
    if count <= 4:
        shapes = {(count, min(count - 1, 2))}
    fits = [
        _fit_polynomial(offsets_m[:, :size], points[:, :size], errors_m[:, :size], degree)
        for size, degree in sorted(shapes)
    ]
    best = np.argmin([fit.variance + 4 * fit.slope_variance for fit in fits], axis=0)
    return _Fit._make(np.choose(best, values) for values in zip(*fits, strict=True))


def _fit_polynomial(offsets_m: F64, points: Complex, errors_m: F64, degree: int) -> _Fit:
    rows, count = offsets_m.shape
    scale = np.maximum(abs(offsets_m).max(axis=1), 1e-3)
    # Relative to the nearest fix, and bounded so that the matrix can always be inverted.
    weights = np.clip(errors_m[:, :1] / errors_m, 0.02, 50)
    powers = (offsets_m / scale[:, None])[..., None] ** np.arange(degree + 1) * weights[..., None]
    solver = np.linalg.pinv(powers)
    weighted = (points * weights)[..., None]
    terms = solver @ weighted
    freedom = count - degree - 1
    if freedom >= 2:
        # Inflated, since a few fixes can agree by chance.
        residual_variance = (
            (abs(powers @ terms - weighted) ** 2).sum(axis=(1, 2)) / freedom * (1 + 8 / freedom)
        )
    else:
        residual_variance = np.minimum(errors_m[:, 0], 0.1 * np.sqrt(errors_m[:, 0])) ** 2
    variances = residual_variance[:, None] * (solver**2).sum(axis=2)
    padded = np.zeros((rows, 4), np.complex128)
    padded[:, : degree + 1] = terms[..., 0]
    slope: Complex = padded[:, 1] * (1 / scale)
    bend = 2 * padded[:, 2] / scale**2
    curvature = (slope.conj() * bend).imag / np.maximum(abs(slope), 1e-3) ** 3
    slope_variance = variances[:, 1] / scale**2 if degree else np.ones(rows)
    return _Fit(padded[:, 0], slope, curvature, variances[:, 0], slope_variance)
