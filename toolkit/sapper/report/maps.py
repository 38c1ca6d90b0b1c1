"""The layout of the report's two maps: the lane in strips, and the ground with north up."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sapper.exports.features import VERTEX_SPACING_M, build_wire_line, iterate_polygons
from sapper.report.evidence import compute_ticks
from sapper.report.lane import ReportLane
from sapper.state import UNDUG_STATUSES, AlarmState
from sapper_workers.coverage.area import Patch, compute_channel_edges_m
from sapper_workers.position.pose_fit import get_ellipsoid
from sapper_workers.records import F64

WIDTH, LEFT, RIGHT = 1000, 48, 976
TOP, BOTTOM = 12, 124
STRIP_LENGTH_M, MAX_STRIPS = 25, 30
MAX_FULL_SIZE_MARKERS = 80
"""On a map with more markers, they are drawn small and without numbers."""
MIN_GAP_WIDTH = 1.5
"""On the page, however short the gap is on the ground."""
SITE_HEIGHT, SITE_MARGIN = 420, 40
MAX_SITE_PATCHES = 500
"""With more, the north-up map joins the patches of each channel that it cannot resolve."""

SHADES = {
    "examined": "Examined",
    "examined lower": "Examined, sensitivity under 0.9",
    "degraded": "Degraded",
    "degraded lower": "Degraded, sensitivity under 0.4",
    "not_examined": "Not examined",
}
"""The style classes of coverage with their legend entries, in drawing order: gaps go on top."""
_LOWER_SENSITIVITY = {"examined": 0.9, "degraded": 0.4}

SYMBOLS = {
    "mine": "Mine alarm, not dug",
    "anomaly": "Anomaly alarm, not dug",
    "wire": "Wire alarm, not dug",
    "confirmed-mark": "Dug: mine",
    "false_alarm-mark": "Dug: false alarm",
    "other-mark": "Dug: other object",
    "missed-mark": "Mine found with no alarm",
    "truth-mark": "Known mine",
}
"""The ids of the marker symbols, with their legend entries."""


class Marker(NamedTuple):
    symbol: str
    x: float
    y: float
    id: int | None = None


def choose_symbol(state: AlarmState) -> str:
    if state.status in UNDUG_STATUSES:
        return state.alarm.kind
    return f"{'confirmed' if state.status == 'mine' else state.status}-mark"


def choose_shade(patch: Patch) -> str:
    limit = _LOWER_SENSITIVITY.get(patch.state, 0.0)
    is_lower = patch.sensitivity is not None and patch.sensitivity < limit
    return patch.state + " lower" * is_lower


def list_shades(patches: Iterable[Patch]) -> list[str]:
    """Return the legend's shades: each state, and each lower shade that `patches` use."""
    used = set(map(choose_shade, patches))
    return [shade for shade in SHADES if shade in used or not shade.endswith(" lower")]


def list_lane_markers(lane: ReportLane) -> list[Marker]:
    """Return the markers in drawing order, with `along_m` as x and `across_m` as y."""
    targets = lane.truth.targets if lane.truth else ()
    truth = (target for target in targets if target.kind == "mine")
    alarms = ((choose_symbol(state), state.alarm) for state in lane.list_alarms())
    return [
        *(Marker("truth-mark", target.along_m, target.across_m) for target in truth),
        *(Marker(symbol, alarm.along_m, alarm.across_m, alarm.id) for symbol, alarm in alarms),
        *(Marker("missed-mark", dig.along_m, dig.across_m) for dig in lane.state.missed_mines),
    ]


def find_labelled_ids(markers: list[Marker]) -> set[int | None]:
    """Return the ids of the alarms that have space for a number on their right."""

    def is_obstructed(marker: Marker) -> bool:
        width = 18 + 7 * len(str(marker.id))
        others = (other for other in markers if other.symbol != "truth-mark")
        return any(0 < o.x - marker.x < width and abs(o.y - marker.y) < 11 for o in others)

    return {marker.id for marker in markers if not is_obstructed(marker)}


def generalise_patches(patches: Iterable[Patch], resolution_m: float) -> dict[str, list[Patch]]:
    """Group `patches` by shade, joining those of one strip that are within `resolution_m`."""
    strips: dict[tuple[str, float, float], list[Patch]] = defaultdict(list)
    for patch in patches:
        strip = strips[choose_shade(patch), patch.low_m, patch.high_m]
        if strip and patch.from_m <= strip[-1].to_m + resolution_m:
            strip[-1] = strip[-1]._replace(to_m=max(patch.to_m, strip[-1].to_m))
        else:
            strip.append(patch)
    shades: dict[str, list[Patch]] = {shade: [] for shade in SHADES}
    for (shade, _, _), strip in strips.items():
        shades[shade] += strip
    return {shade: joined for shade, joined in shades.items() if joined}


@dataclass(frozen=True)
class Strip:
    """One length of the lane, drawn with the vehicle's left at the top."""

    from_m: float
    to_m: float
    across_m: tuple[float, float]
    is_across_growing_left: bool

    def compute_x(self, along_m: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (along_m - self.from_m) / (self.to_m - self.from_m), 1)

    def compute_y(self, across_m: float) -> float:
        fraction = (across_m - self.across_m[0]) / (self.across_m[1] - self.across_m[0])
        fraction = 1 - fraction if self.is_across_growing_left else fraction
        return round(TOP + (BOTTOM - TOP) * fraction, 1)

    def build_paths(self, patches: Iterable[Patch]) -> Iterator[tuple[str, str]]:
        """Yield each shade with the SVG path data of its rectangles."""
        visible = (p for p in patches if p.to_m > self.from_m and p.from_m < self.to_m)
        resolution_m = (self.to_m - self.from_m) / (RIGHT - LEFT) * MIN_GAP_WIDTH
        for shade, joined in generalise_patches(visible, resolution_m).items():
            yield shade, "".join(map(self._format_rectangle, joined))

    def project_markers(self, markers: Iterable[Marker]) -> list[Marker]:
        visible = (marker for marker in markers if self.from_m <= marker.x <= self.to_m)
        return [m._replace(x=self.compute_x(m.x), y=self.compute_y(m.y)) for m in visible]

    def clip_wires(self, alarms: Iterable[AlarmState]) -> Iterator[tuple[str, str]]:
        """Yield the status and the SVG points of the part of each wire that is in this strip."""
        for state in alarms:
            if not (ends_m := state.alarm.ends_m):
                continue
            (a_m, a_across_m), (b_m, b_across_m) = sorted((ends_m[:2], ends_m[2:]))
            if b_m >= self.from_m and a_m <= self.to_m:
                slope = (b_across_m - a_across_m) / max(b_m - a_m, 1e-9)
                low_m, high_m = max(a_m, self.from_m), min(b_m, self.to_m)
                ends = (
                    (low_m, a_across_m + slope * (low_m - a_m)),
                    (high_m, b_across_m + slope * (high_m - b_m)),
                )
                points = ((self.compute_x(x), self.compute_y(y)) for x, y in ends)
                yield state.status, _format_points(points)

    def _format_rectangle(self, patch: Patch) -> str:
        left = self.compute_x(max(patch.from_m, self.from_m))
        width = self.compute_x(min(patch.to_m, self.to_m)) - left
        width = max(width, 0 if patch.state == "examined" else MIN_GAP_WIDTH)
        top, bottom = sorted((self.compute_y(patch.low_m), self.compute_y(patch.high_m)))
        return f"M{left:g} {top:g}h{width:.1f}V{bottom:g}H{left:g}z"


def split_into_strips(lane: ReportLane) -> list[Strip]:
    area = lane.state.coverage.compute_area()
    ends_m = [*area.along_m, *(dig.along_m for dig in lane.state.missed_mines)]
    from_m, to_m = math.floor(min(ends_m) + 0.01), max(ends_m)
    if to_m <= from_m:
        return []
    length_m = STRIP_LENGTH_M * math.ceil((to_m - from_m) / STRIP_LENGTH_M / MAX_STRIPS)
    count = math.ceil((to_m - from_m) / length_m)
    if count <= 2:  # evenly, so that a short lane leaves no strip nearly empty
        length_m = math.ceil((to_m - from_m) / count)
    is_growing_left = lane.state.settings.get("position", {}).get("across_grows") == "left"
    starts_m = (from_m + index * length_m for index in range(count))
    return [Strip(at_m, at_m + length_m, area.across_m, is_growing_left) for at_m in starts_m]


class SiteMap(NamedTuple):
    polygons: list[tuple[str, str]]  # shade, SVG points
    wires: list[tuple[str, str]]  # status, SVG points
    markers: list[Marker]
    scale_m: float
    scale_width: float


def build_site_map(lane: ReportLane) -> SiteMap | None:
    """Return the north-up map; None without satellite fixes."""
    polygons, markers = list(_iterate_site_polygons(lane)), list(_iterate_site_markers(lane))
    if not polygons and len(markers) < 2:
        return None
    lines = ((s.status, build_wire_line(lane.state, s.alarm)) for s in lane.list_alarms())
    shapes = [*polygons, *((status, line) for status, line in lines if line is not None)]
    marker_points = np.array([(marker.x, marker.y) for marker in markers]).reshape(-1, 2)
    points = _project_east_south_m(np.concatenate([*(line for _, line in shapes), marker_points]))
    low, high = points.min(axis=0), points.max(axis=0)
    page = np.array([WIDTH, SITE_HEIGHT])
    units_per_m = float(((page - 2 * SITE_MARGIN) / np.maximum(high - low, 5)).min())
    points = (page / 2 + (points - (low + high) / 2) * units_per_m).round(1)
    *parts, rest = np.split(points, np.cumsum([len(line) for _, line in shapes], dtype=int))
    drawn = [(s[0], _format_points(part.tolist())) for s, part in zip(shapes, parts, strict=True)]
    markers = [m._replace(x=x, y=y) for m, (x, y) in zip(markers, rest.tolist(), strict=True)]
    scale_m = compute_ticks(0, 400 / units_per_m, 4)[1]
    count = len(polygons)
    return SiteMap(drawn[:count], drawn[count:], markers, scale_m, round(scale_m * units_per_m, 1))


def _iterate_site_polygons(lane: ReportLane) -> Iterator[tuple[str, F64]]:
    area, track = lane.state.coverage.compute_area(), lane.state.track
    if not track:
        return
    patches, resolution_m = area.patches, len(track.build_grid_m(1.0)) / WIDTH
    if len(patches) > MAX_SITE_PATCHES:
        edges_m = compute_channel_edges_m(lane.state.geometry).tolist()
        patches = [
            Patch(patch.from_m, patch.to_m, low_m, high_m, *patch[4:])
            for patch in patches
            for low_m, high_m in [edges_m[channel] for channel in patch.channels] or [patch[2:4]]
        ]
    joined = [p for group in generalise_patches(patches, resolution_m).values() for p in group]
    for patch, ring in iterate_polygons(lane.state, joined, max(resolution_m, VERTEX_SPACING_M)):
        if ring is not None:
            yield choose_shade(patch), ring


def _iterate_site_markers(lane: ReportLane) -> Iterator[Marker]:
    """Yield alarms and missed mines, with longitude as x and latitude as y."""
    for state in lane.list_alarms():
        if (alarm := state.alarm).latitude is not None and alarm.longitude is not None:
            yield Marker(choose_symbol(state), alarm.longitude, alarm.latitude, alarm.id)
    for dig in lane.state.missed_mines:
        if location := lane.state.locate_dig(dig):
            yield Marker("missed-mark", location.longitude, location.latitude)


def _project_east_south_m(points: F64) -> F64:
    origin = np.broadcast_to(points[0], points.shape)
    bearing_deg, _, distance_m = get_ellipsoid().inv(*origin.T.copy(), *points.T.copy())
    bearing = np.radians(bearing_deg)
    return np.column_stack([distance_m * np.sin(bearing), -distance_m * np.cos(bearing)])


def _format_points(points: Iterable[Iterable[float]]) -> str:
    return " ".join(f"{x},{y}" for x, y in points)
