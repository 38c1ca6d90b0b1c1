"""Surveyed positions (WGS 84, UTM, or taped from pegs), and where they lie in a lane.

A position in a lane is the complex number `along_m` + i `across_m`.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sapper.formats.positions import C128, project_from_plane, project_to_plane
from sapper.formats.tables import TableRow
from sapper_config.base import InputError
from sapper_workers.position.track import Track
from sapper_workers.records import F64, Geometry

if TYPE_CHECKING:
    from pyproj import Proj

POSITION_COLUMNS = (
    ("along_m", "across_m"),
    ("latitude", "longitude"),
    ("easting_m", "northing_m"),
    ("from_distance_m", "to_distance_m"),
)
REFERENCE_COLUMNS = ("utm_zone", "from_peg", "to_peg", "side")
POSITION_ALIASES = {
    "lat": "latitude",
    **dict.fromkeys(("lon", "long", "lng"), "longitude"),
    "utm_easting_m": "easting_m",
    "utm_northing_m": "northing_m",
    "zone": "utm_zone",
}
MAX_LANE_POSITION_M = 1e7
MIN_DECIMALS = 6
"""Of degrees. With five, positions are rounded to a metre."""
TRACK_STEP_M = 0.25
TAPE_TOLERANCE_M = 0.05


class Geographic(NamedTuple):
    latitude: float
    longitude: float


class Utm(NamedTuple):
    easting_m: float
    northing_m: float
    zone: int | None


class PegOffset(NamedTuple):
    """Metres along the baseline from one peg toward another, and to the right of it."""

    from_peg: str
    to_peg: str
    along_m: float
    right_m: float


class PegDistances(NamedTuple):
    from_peg: str
    to_peg: str
    from_distance_m: float
    to_distance_m: float
    is_right: bool


type Position = complex | Geographic | Utm | PegOffset | PegDistances


def parse_position(row: TableRow, subject: str, prefix: str = "") -> Position:
    """Return the first kind of position that `row` gives, in the columns that have `prefix`."""
    pairs = [(prefix + first, prefix + second) for first, second in POSITION_COLUMNS]
    present = [pair for pair in pairs if pair[0] in row.cells] or pairs
    pair = next((pair for pair in pairs if any(map(row.has_value, pair))), present[0])
    column = pair[0].removeprefix(prefix)
    if column == "latitude":
        return Geographic(
            row.require_degrees(pair[0], "NS", 90), row.require_degrees(pair[1], "EW", 180)
        )
    first, second = (row.require_number(name, subject) for name in pair)
    if column == "easting_m":
        zone = re.fullmatch(r"(?:UTM|ZONE|\s)*(\d\d?)\D*|", row.get_text("utm_zone").upper())
        if not zone or not 1 <= int(zone[1] or 1) <= 60:
            raise InputError(f"utm_zone is {row.get_text('utm_zone')!r}, not a zone such as 35N")
        if not (1e5 <= first <= 9e5 and 0 <= second <= 1e7):
            raise InputError(
                f"{first:.0f}, {second:.0f} is not a UTM easting (100,000 to 900,000) and northing"
            )
        return Utm(first, second, int(zone[1]) if zone[1] else None)
    if max(abs(first), abs(second)) > MAX_LANE_POSITION_M:
        raise InputError(f"{pair[0]} and {pair[1]} must be under {MAX_LANE_POSITION_M:.0f} m")
    pegs = row.get_text("from_peg").casefold(), row.get_text("to_peg").casefold()
    if column == "along_m" and not any(pegs):
        return complex(first, second)
    if not all(pegs):
        raise InputError("a position that is measured from pegs needs from_peg and to_peg")
    side = row.get_text("side").lower()
    if side not in ("left", "right", "l", "r") and (side or column != "along_m"):
        raise InputError(f"side must be left or right, facing from_peg to to_peg; got {side!r}")
    if column == "along_m":
        return PegOffset(*pegs, first, -abs(second) if side.startswith("l") else second)
    return PegDistances(*pegs, first, second, side.startswith("r"))


def check_precision(positions: Sequence[Position]) -> None:
    """Refuse coordinates that a spreadsheet's display format has rounded."""
    degrees = np.array([position for position in positions if isinstance(position, Geographic)])
    if len(degrees) > 1 and np.allclose(degrees, degrees.round(MIN_DECIMALS - 1), 0, 1e-11):
        raise InputError(
            f"its latitudes and longitudes have under {MIN_DECIMALS} decimals, so they are rounded "
            "to a metre or more: save them with 7 or 8"
        )


def uses_coordinates(positions: Sequence[Position]) -> bool:
    return any(isinstance(position, Geographic | Utm) for position in positions)


class _TrackSamples(NamedTuple):
    origin: tuple[float, float]
    along_m: F64
    centres_m: C128
    """The middle of the array, in the plane about `origin`."""
    across_units: C128
    error_m: F64


class LaneFrame:
    """Converts surveyed positions to positions in one lane, through its track."""

    def __init__(self, geometry: Geometry | None = None, track: Track | None = None) -> None:
        across_m = geometry.channel_across_m if geometry else (0.0,)
        self._middle_m = (min(across_m) + max(across_m)) / 2
        self._track = track
        self._right = -1 if track and track.settings.across_grows == "left" else 1

    @property
    def fix_error_m(self) -> float:
        """The median RMS error of the track's coordinates."""
        return float(np.median(self._samples.error_m))

    def locate_positions(
        self, positions: Sequence[Position], pegs: Mapping[str, Position] | None = None
    ) -> C128:
        """Return each of `positions` in the lane; NaN where the lane has no fix beside it."""
        resolved = [self._resolve(position, pegs or {}) for position in positions]
        points = np.array([np.nan if isinstance(x, Geographic) else x for x in resolved], complex)
        if geographic := [x for x in resolved if isinstance(x, Geographic)]:
            plane_m = _project_rows(np.array(geographic), self._samples.origin)
            points[np.isnan(points)] = self._invert_track(plane_m)
        return points

    def interpolate_edge(
        self, start: Position, end: Position, pegs: Mapping[str, Position]
    ) -> list[Position]:
        """Return points from `start` up to `end`: a line on the ground is bent in a curved lane."""
        first, last = self._resolve(start, pegs), self._resolve(end, pegs)
        if not (isinstance(first, Geographic) and isinstance(last, Geographic)):
            return [first]
        (span_m,) = _project_rows(np.array([last]), first)
        fractions = np.linspace(0, 1, min(2000, 1 + int(abs(span_m))), endpoint=False)
        return list(map(Geographic, *project_from_plane(span_m * fractions, first), strict=True))

    def _resolve(self, position: Position, pegs: Mapping[str, Position]) -> complex | Geographic:
        match position:
            case Utm():
                return self._convert_utm(position)
            case PegOffset() | PegDistances():
                return self._resolve_from_pegs(position, pegs)
        return position

    def _convert_utm(self, position: Utm) -> Geographic:
        """The lane's fixes give the hemisphere, since the S of 35S may be a northern band."""
        latitude, longitude = self._samples.origin
        zone = position.zone or int((longitude + 180) // 6) % 60 + 1
        is_south = position.northing_m > 5e6 if abs(latitude) < 1 else latitude < 0
        longitude, latitude = _get_projection(zone, is_south)(*position[:2], inverse=True)
        return Geographic(latitude, longitude)

    def _resolve_from_pegs(
        self, position: PegOffset | PegDistances, pegs: Mapping[str, Position]
    ) -> complex | Geographic:
        names = position.from_peg, position.to_peg
        for name in names:
            if name not in pegs or isinstance(pegs[name], PegOffset | PegDistances):
                raise InputError(f"no row of kind peg gives the position of {name!r}")
        start, end = (self._resolve(pegs[name], {}) for name in names)
        if isinstance(start, Geographic) and isinstance(end, Geographic):
            baseline_m = complex(_project_rows(np.array([end]), start)[0])
            offset_m = _compute_peg_offset(position, abs(baseline_m)).conjugate()
            point_m = np.array([offset_m * baseline_m / abs(baseline_m)])
            return Geographic(*np.ravel(project_from_plane(point_m, start)))
        if isinstance(start, Geographic) or isinstance(end, Geographic):
            raise InputError(f"give pegs {names[0]!r} and {names[1]!r} the same kind of position")
        offset_m = _compute_peg_offset(position, abs(end - start))
        offset_m = complex(offset_m.real, self._right * offset_m.imag)
        return start + offset_m * (end - start) / abs(end - start)

    @cached_property
    def _samples(self) -> _TrackSamples:
        along_m = self._track.build_grid_m(TRACK_STEP_M) if self._track else np.empty(0)
        centres, sides = (self._compute_coordinates(along_m, self._middle_m + x) for x in (0, 1))
        # With no heading, the track gives the antenna's position for every channel.
        known = np.flatnonzero(np.abs(centres - sides)[:, :2].sum(axis=1) > 0)
        if not len(known):
            raise InputError("it has coordinates, but the lane has no GNSS fixes to place them by")
        origin = (centres[known[0], 0], centres[known[0], 1])
        centres_m, sides_m = (_project_rows(x[known], origin) for x in (centres, sides))
        return _TrackSamples(
            origin, along_m[known], centres_m, np.sign(sides_m - centres_m), centres[known, 2]
        )

    def _compute_coordinates(self, along_m: F64, across_m: F64 | float) -> F64:
        if not self._track or not len(along_m):
            return np.empty((0, 3))
        order = np.argsort(along_m)
        poses = self._track.compute_poses(along_m[order])[np.argsort(order)]
        return self._track.compute_coordinates(poses, across_m)

    def _invert_track(self, plane_m: C128) -> C128:
        """Start from the nearest sample of the track, and refine by Newton's method."""
        from scipy.spatial import KDTree

        samples = self._samples
        tree = KDTree(samples.centres_m.view(float).reshape(-1, 2))
        distance_m, nearest = tree.query(plane_m.view(float).reshape(-1, 2))
        across_units = samples.across_units[nearest]

        def rotate_into_lane(offset_m: C128) -> C128:
            local = offset_m / across_units
            return np.asarray(self._right * local.imag + 1j * local.real)

        offset_m = rotate_into_lane(plane_m - samples.centres_m[nearest])
        points = samples.along_m[nearest] + 1j * self._middle_m + offset_m
        near = (np.abs(offset_m.real) < 4 * TRACK_STEP_M) & (distance_m < 10)
        for _ in range(2):
            reached = self._compute_coordinates(points.real, points.imag)
            residual_m = plane_m - _project_rows(reached, samples.origin)
            points += np.where(near, np.nan_to_num(rotate_into_lane(residual_m)), 0)
        is_interior = (points.real > samples.along_m[0]) & (points.real < samples.along_m[-1])
        is_in_gap = is_interior & (np.abs(offset_m.real) > 4 * TRACK_STEP_M) & (distance_m < 1000)
        return np.where(is_in_gap, np.nan, points)


def _project_rows(coordinates: F64, origin: tuple[float, float]) -> C128:
    """Project `coordinates` [point, (latitude, longitude, ...)] onto the plane about `origin`."""
    return project_to_plane(coordinates[:, 0], coordinates[:, 1], origin)


@cache
def _get_projection(zone: int, is_south: bool) -> Proj:
    from pyproj import Proj

    return Proj(proj="utm", zone=zone, south=is_south, datum="WGS84")


def _compute_peg_offset(position: PegOffset | PegDistances, baseline_m: float) -> complex:
    """Return metres along the baseline + i metres to its right."""
    pegs = f"pegs {position.from_peg!r} and {position.to_peg!r}"
    if baseline_m < 0.1:
        raise InputError(f"{pegs} are only {baseline_m:.2f} m apart")
    if isinstance(position, PegOffset):
        return complex(position.along_m, position.right_m)
    first_m, second_m = position.from_distance_m, position.to_distance_m
    slack_m = min(first_m + second_m - baseline_m, baseline_m - abs(first_m - second_m))
    if slack_m < -TAPE_TOLERANCE_M:
        raise InputError(
            f"no point is {first_m:g} and {second_m:g} m from {pegs}, {baseline_m:.2f} m apart"
        )
    along_m = (first_m**2 - second_m**2 + baseline_m**2) / (2 * baseline_m)
    right_m = math.sqrt(max(0, first_m**2 - along_m**2))
    return complex(along_m, right_m if position.is_right else -right_m)
