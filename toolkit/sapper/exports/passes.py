"""Finds where a lane's array passed over given coordinates."""

from collections.abc import Iterator, Sequence

import numpy as np

from sapper.state import LaneState, Location
from sapper_workers.position.pose_fit import get_ellipsoid
from sapper_workers.records import F64

SAME_PASS_M = 5.0
"""Positions of one lane that are closer than this by the odometer belong to one pass."""
_GRID_STEP_M = 1.0


def compute_cartesian_m(coordinates: F64) -> F64:
    """Return Earth-centred [point, (x, y, z)] for [point, (latitude, longitude)] in WGS 84."""
    ellipsoid, (latitude, longitude) = get_ellipsoid(), np.radians(coordinates).T
    radius_m = ellipsoid.a / np.sqrt(1 - ellipsoid.es * np.sin(latitude) ** 2)
    x, y = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude)
    return np.asarray(radius_m * np.array([x, y, (1 - ellipsoid.es) * np.sin(latitude)])).T


def find_passes(
    lane: LaneState, locations: Sequence[Location]
) -> Iterator[tuple[int, float, float]]:
    """Yield (index into `locations`, along_m, across_m) for each time that the array was near."""
    from scipy.spatial import KDTree

    if not lane.track or not locations:
        return
    track, (low_m, high_m) = lane.track, lane.coverage.compute_area().across_m
    along_m, middle_m = track.build_grid_m(_GRID_STEP_M), (low_m + high_m) / 2
    poses = track.compute_poses(along_m)
    is_known = poses["heading_error"] < 1
    if not is_known.any():
        return
    along_m, poses = along_m[is_known], poses[is_known]
    centres = track.compute_coordinates(poses, middle_m)[:, :2]
    coordinates = np.array([location[:2] for location in locations])
    targets, vertices = compute_cartesian_m(coordinates), compute_cartesian_m(centres)
    reach_m = (high_m - low_m) / 2 + _GRID_STEP_M
    side = 1 if track.settings.across_grows == "right" else -1
    neighbours = KDTree(vertices).query_ball_point(targets, reach_m, return_sorted=True)
    for index in np.flatnonzero(list(map(len, neighbours))).tolist():
        nearby = np.array(neighbours[index])
        for run in np.split(nearby, np.flatnonzero(np.diff(along_m[nearby]) > SAME_PASS_M) + 1):
            nearest = run[np.linalg.norm(vertices[run] - targets[index], axis=1).argmin()]
            ends = *centres[nearest, ::-1].tolist(), *coordinates[index, ::-1].tolist()
            bearing_deg, _, distance_m = get_ellipsoid().inv(*ends)
            angle = np.radians(bearing_deg) - poses["heading"][nearest]
            ahead_m, right_m = distance_m * np.cos(angle), distance_m * np.sin(angle)
            yield index, float(along_m[nearest] + ahead_m), float(middle_m + side * right_m)
