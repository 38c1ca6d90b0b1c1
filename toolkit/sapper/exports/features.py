"""Wires and coverage as lines and polygons on the ground."""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper.state import LaneState
from sapper_workers.coverage.area import Patch
from sapper_workers.position.pose_fit import Poses, get_ellipsoid
from sapper_workers.position.track import Track
from sapper_workers.records import F64, Alarm

VERTEX_SPACING_M = 1.0
"""Between a polygon's vertices: a chord then deviates by 1 cm in a bend of 12 m radius."""
MAX_STEP_ERROR = 0.5
"""The fraction by which distance on the ground may exceed distance by the odometer."""
_ERROR_WINDOW_M = 5.0
_BATCH_SIZE = 4096


class Polygon(NamedTuple):
    patch: Patch
    ring: F64 | None
    """[vertex, (longitude, latitude)], closed and anticlockwise; None where there is no fix."""


def build_wire_line(lane: LaneState, alarm: Alarm) -> F64 | None:
    """Return [end, (longitude, latitude)] of a wire; None if either end has no coordinates."""
    if not alarm.ends_m or alarm.latitude is None:
        return None
    ends = [lane.locate_point(*end_m) for end_m in sorted([alarm.ends_m[:2], alarm.ends_m[2:]])]
    points = [(end.longitude, end.latitude) for end in ends if end]
    return _unwrap_longitudes(np.array(points)) if len(points) == len(ends) else None


def iterate_polygons(
    lane: LaneState, patches: list[Patch], vertex_spacing_m: float = VERTEX_SPACING_M
) -> Iterator[Polygon]:
    """Yield `patches` as polygons, split where the track is interrupted."""
    if not lane.track or not patches:
        yield from (Polygon(patch, None) for patch in patches)
        return
    track, spans_m = lane.track, np.array([(patch.from_m, patch.to_m) for patch in patches])
    grid_m = track.build_grid_m(vertex_spacing_m)
    along_m = np.union1d(spans_m, grid_m)
    poses = track.compute_poses(along_m)
    is_drawable = _find_drawable_steps(along_m, poses)
    breaks = np.flatnonzero(np.diff(is_drawable)) + 1
    grid_indices = np.searchsorted(along_m, grid_m)
    pieces = (
        (patch, first, last)
        for patch, span in zip(patches, np.searchsorted(along_m, spans_m).tolist(), strict=True)
        for first, last in _split_span(span[0], span[1], breaks)
    )
    for batch in batched(pieces, _BATCH_SIZE, strict=False):
        drawn = [piece for piece in batch if is_drawable[piece[1]]]
        rings = _build_rings(track, poses, grid_indices, drawn)
        for patch, first, last in batch:
            piece = patch._replace(from_m=float(along_m[first]), to_m=float(along_m[last]))
            yield Polygon(piece, next(rings) if is_drawable[first] else None)


def _find_drawable_steps(along_m: F64, poses: Poses) -> NDArray[np.bool]:
    """Return, for each pair of consecutive poses, whether the ground between them is known.

    It is not across a loss of fix, between two passes that ran apart, or where the vehicle went
    further than its odometer says: a polygon there would cover ground that was never scanned.
    """
    legs = np.where(poses["heading_error"] < 1, poses["leg"], np.nan)
    longitudes, latitudes = poses["longitude"].copy(), poses["latitude"].copy()
    ends = longitudes[:-1], latitudes[:-1], longitudes[1:], latitudes[1:]
    ground_m, step_m = get_ellipsoid().inv(*ends)[2], np.diff(along_m)
    # The fit's error grows at a jump, so the receiver's own error is taken from nearby.
    _, starts, bins = np.unique(along_m // _ERROR_WINDOW_M, return_index=True, return_inverse=True)
    errors_m = np.pad(np.fmin.reduceat(poses["error_m"], starts), 1, "edge")
    tolerance_m = np.fmin.reduce([errors_m[:-2], errors_m[1:-1], errors_m[2:]])[bins[1:]] + 0.05
    is_consistent = ground_m <= (1 + MAX_STEP_ERROR) * step_m + tolerance_m
    return np.asarray((legs[1:] == legs[:-1]) & is_consistent)


def _split_span(first: int, last: int, breaks: NDArray[np.intp]) -> list[tuple[int, int]]:
    inside = breaks[breaks.searchsorted(first, "right") : breaks.searchsorted(last)].tolist()
    return list(zip([first, *inside], [*inside, last], strict=True)) if last > first else []


def _build_rings(
    track: Track, poses: Poses, grid_indices: NDArray[np.intp], pieces: list[tuple[Patch, int, int]]
) -> Iterator[F64]:
    """Yield the ring of each piece, computing the coordinates of all their vertices at once."""
    if not pieces:
        return
    indices: list[int] = []
    across_m: list[float] = []
    ring_ends = []
    for patch, first, last in pieces:
        start, stop = grid_indices.searchsorted(first, "right"), grid_indices.searchsorted(last)
        side = [first, *grid_indices[start:stop].tolist(), last]
        left_m, right_m = patch.low_m, patch.high_m
        if track.settings.across_grows == "left":
            left_m, right_m = right_m, left_m
        indices += [*side, *reversed(side), first]
        across_m += [right_m] * len(side) + [left_m] * len(side) + [right_m]
        ring_ends.append(len(indices))
    points = track.compute_coordinates(poses[indices], np.array(across_m))[:, 1::-1]
    rings = np.split(points, ring_ends[:-1])
    yield from map(_unwrap_longitudes, rings) if np.ptp(points[:, 0]) > 180 else rings


def _unwrap_longitudes(points: F64) -> F64:
    """Make a shape on the 180th meridian extend past it, rather than around the world."""
    points[:, 0] = np.unwrap(points[:, 0], period=360)
    return points
