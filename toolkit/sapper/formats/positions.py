"""Distance along a line from coordinates that may be noisy, rounded, held or interrupted.

Points in a plane are complex numbers: x + iy, or east + i north.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sapper_workers.position.pose_fit import get_ellipsoid
from sapper_workers.records import F64, I64

type C128 = NDArray[np.complex128]

JUMP_SIGMAS = 8
"""A displacement that departs this far from its neighbours' is a jump, not noise."""
MAX_STRAIGHT_DEVIATION = 0.01
"""A path that stays within this fraction of its length of its chord is straight."""


class MeasuredPath(NamedTuple):
    scan_indices: I64
    along_m: F64
    start_point_m: complex
    direction: complex
    noise_m: float


def project_to_plane(latitude: F64, longitude: F64, origin: tuple[float, float]) -> C128:
    """Return metres east + i north of `origin` (latitude, longitude), at true distance."""
    azimuth_deg, _, distance_m = get_ellipsoid().inv(
        np.full(latitude.shape, origin[1]), np.full(latitude.shape, origin[0]), longitude, latitude
    )
    return np.asarray(distance_m * np.exp(1j * np.radians(90 - np.asarray(azimuth_deg))))


def project_from_plane(points_m: C128, origin: tuple[float, float]) -> tuple[F64, F64]:
    """Return the latitudes and longitudes of points that `project_to_plane` gave."""
    longitude, latitude, _ = get_ellipsoid().fwd(
        np.full(points_m.shape, origin[1]),
        np.full(points_m.shape, origin[0]),
        90 - np.angle(points_m, deg=True),
        np.abs(points_m),
    )
    return np.asarray(latitude), np.asarray(longitude)


def compute_distances(
    scan_indices: I64, points_m: C128, resolution_m: float = 0
) -> MeasuredPath | None:
    """Return the distance travelled at some of `scan_indices`, or None if nothing moves.

    Summing the distances between noisy points overstates the length, so each stretch between
    jumps is smoothed first, over a window that grows with the noise.
    """
    known = np.isfinite(points_m)
    indices, points = scan_indices[known], points_m[known]
    # A receiver's position is repeated until its next fix.
    fresh = (np.diff(points, prepend=np.nan) != 0) & (np.diff(indices, prepend=-np.inf) > 0)
    indices, points = indices[fresh], points[fresh]
    if len(points) < 2:
        return None
    noise_m = max(_estimate_noise(indices, points), resolution_m / math.sqrt(12))
    spacing_m = _estimate_spacing(points, noise_m)
    threshold_m = max(JUMP_SIGMAS * noise_m, spacing_m / 2)
    excess = _compute_excess_displacement(indices, points)
    # A single wrong point jumps out and straight back.
    is_spike = (np.abs(excess[:-1]) > threshold_m) & (
        np.abs(excess[:-1] + excess[1:]) < np.abs(excess[:-1]) / 3
    )
    kept = np.r_[True, ~is_spike, True]
    indices, points = indices[kept], points[kept]
    jumps = np.flatnonzero(np.abs(_compute_excess_displacement(indices, points)) > threshold_m) + 1
    half_window = int((100 * noise_m / spacing_m) ** (2 / 3))
    stretches = zip(np.split(indices, jumps), np.split(points, jumps), strict=True)
    points = np.concatenate([_smooth_stretch(*stretch, half_window) for stretch in stretches])

    chord = complex(points[-1] - points[0])
    direction = chord / abs(chord) if chord else 1
    local = (points - points[0]) / direction
    if np.abs(local.imag).max() <= MAX_STRAIGHT_DEVIATION * abs(chord) + 2 * noise_m:
        along_m = local.real  # signed, so that backing up counts as such
    else:
        along_m = np.r_[0, np.abs(np.diff(points)).cumsum()]
    return MeasuredPath(indices, along_m, complex(points[0]), direction, noise_m)


def _estimate_noise(indices: I64, points: C128) -> float:
    """Return the standard deviation on each axis, from each point's offset from its neighbours."""
    if len(points) < 8:
        return 0.0
    fraction = (indices[1:-1] - indices[:-2]) / (indices[2:] - indices[:-2])
    residual = points[1:-1] - points[:-2] - fraction * (points[2:] - points[:-2])
    return float(np.median(np.abs(residual))) / 1.44  # Rayleigh median 1.177, times sqrt(1.5)


def _estimate_spacing(points: C128, noise_m: float) -> float:
    """Return the typical distance between points, over a lag at which noise is negligible."""
    lag = 1
    while True:
        chord_m = float(np.median(np.abs(points[lag:] - points[:-lag])))
        if chord_m > 20 * noise_m or 4 * lag > len(points):
            return max(chord_m / lag, 1e-9)
        lag *= 2


def _compute_excess_displacement(indices: I64, points: C128) -> C128:
    """Return each displacement, less what the median velocity around it predicts."""
    velocity = np.diff(points) / np.diff(indices)
    windows = sliding_window_view(np.pad(velocity, 4, mode="reflect"), 9)
    typical = np.median(windows.real, axis=1) + 1j * np.median(windows.imag, axis=1)
    return np.asarray((velocity - typical) * np.diff(indices))


def _smooth_stretch(indices: I64, points: C128, half_window: int) -> C128:
    """Return `points` on straight lines fitted against `indices` in a sliding window."""
    if not half_window or len(points) < 3:
        return points
    width = min(2 * half_window + 1, len(points))
    starts = (np.arange(len(points)) - half_window).clip(0, len(points) - width)
    x, y = (indices - indices.mean()).astype(np.longdouble), points - points.mean()

    def average(values: NDArray[np.generic]) -> NDArray[np.clongdouble]:
        sums = np.r_[0, np.cumsum(values, dtype=np.clongdouble)]
        return np.asarray((sums[starts + width] - sums[starts]) / width)

    mean_x, mean_y = average(x), average(y)
    slope = (average(x * y) - mean_x * mean_y) / (average(x * x) - mean_x**2)
    return np.asarray(points.mean() + mean_y + slope * (x - mean_x), np.complex128)
