"""Merges the alarms of several passes into one row for each object, by their coordinates."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sapper.exports.coordinates import Benchmark
from sapper.exports.features import build_wire_line
from sapper.exports.passes import SAME_PASS_M, compute_cartesian_m, find_passes
from sapper.exports.rows import Row, build_alarm_row, build_missed_mine_row
from sapper.state import UNDUG_STATUSES, LaneState, Location
from sapper_daemon.fusion.cot_events import Marker, build_alarm_marker, build_missed_mine_marker
from sapper_daemon.storage.alarm_register import format_record_state
from sapper_protocol.outbound import Dig
from sapper_workers.records import F64, Alarm

MERGED_COLUMNS = ("passes_alarmed", "passes_examined", "passes_degraded", "members")
MIN_RADIUS_M = 0.5
"""Alarms of two passes within this distance are one object, however exact their coordinates."""
MAX_RADIUS_M = 10.0
MAX_DISMISSAL_RADIUS_M = 1.0
"""With less certain coordinates, a dig that found no mine says nothing of another pass's alarm."""
_STATUS_PRIORITY = ("mine", "missed", "other", "false_alarm", "marked", "acknowledged", "open")


class Finding(NamedTuple):
    """An alarm, or a mine that was reported where there was none."""

    lane: LaneState
    marker: Marker

    @property
    def location(self) -> Location | None:
        position = self.marker.position
        if position.latitude is None or position.longitude is None:
            return None
        return Location(position.latitude, position.longitude, position.uncertainty_m)

    def build_row(self, benchmark: Benchmark | None) -> Row:
        if isinstance(position := self.marker.position, Dig):
            return build_missed_mine_row(self.lane, position, benchmark)
        return build_alarm_row(self.lane, self.lane.alarms[position.id], benchmark)


def list_findings(lane: LaneState) -> list[Finding]:
    findings = [Finding(lane, build_alarm_marker(state)) for state in lane.list_alarms()]
    for dig in lane.missed_mines:
        location = lane.locate_dig(dig)
        located = dig.model_copy(update=location._asdict()) if location else dig
        findings.append(Finding(lane, build_missed_mine_marker(located)))
    return findings


def merge_findings(
    findings: Sequence[Finding], lanes: Sequence[LaneState], benchmark: Benchmark | None
) -> list[tuple[Finding, Row]]:
    """Return, for each object, the finding that represents it and its row."""
    groups = _group_findings(findings)
    leaders = [_choose_representative(group) for group in groups]
    located = {index: leader.location for index, leader in enumerate(leaders) if leader.location}
    passes: list[list[tuple[LaneState, float, float]]] = [
        [(f.lane, f.marker.position.along_m, f.marker.position.across_m) for f in group]
        for group in groups
    ]
    for lane in lanes:
        indices = [index for index in located if _is_same_ground(leaders[index].lane, lane)]
        for number, along_m, across_m in find_passes(lane, [located[index] for index in indices]):
            passes[indices[number]].append((lane, along_m, across_m))
    merged = []
    for number, (group, leader, spots) in enumerate(zip(groups, leaders, passes, strict=True), 1):
        states = _count_pass_states(spots)
        is_open = any(finding.lane.is_open for finding in group)
        is_incomplete = any(lane.is_incomplete for lane, _, _ in spots)
        row = {
            "object": number,
            **leader.build_row(benchmark),
            "lane_state": format_record_state(is_open, is_incomplete),
            "passes_alarmed": sum(isinstance(f.marker.position, Alarm) for f in group),
            "passes_examined": states["examined"],
            "passes_degraded": states["degraded"],
            "members": "; ".join(f"{f.lane.id}/{f.marker.key} {f.marker.status}" for f in group),
        }
        if len(group) > 1 and leader.marker.kind != "wire":
            row["uncertainty_m"] = _compute_spread_m(leader, group)
        merged.append((leader, row))
    return merged


def _group_findings(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Cluster by complete linkage, nearest pairs first, so that no chain joins two objects."""
    groups = {index: [index] for index in range(len(findings))}
    group_ids = list(groups)
    distances_m = _find_matches(findings)
    for first, second in sorted(distances_m, key=distances_m.__getitem__):
        kept, absorbed = sorted((group_ids[first], group_ids[second]))
        pairs = ((min(a, b), max(a, b)) for a in groups[kept] for b in groups[absorbed])
        if kept != absorbed and all(pair in distances_m for pair in pairs):
            for index in groups[absorbed]:
                group_ids[index] = kept
            groups[kept] += groups.pop(absorbed)
    return [[findings[index] for index in sorted(group)] for group in groups.values()]


def _find_matches(findings: Sequence[Finding]) -> dict[tuple[int, int], float]:
    """Return the distance of each pair of findings that may be one object, by their indices."""
    from scipy.spatial import KDTree

    located = [(index, f.location) for index, f in enumerate(findings) if f.location]
    if not located:
        return {}
    indices, locations = zip(*located, strict=True)
    centres = compute_cartesian_m(np.array([location[:2] for location in locations]))
    segments = [_build_segment(findings[i], c) for i, c in zip(indices, centres, strict=True)]
    # The finding with the larger uncertainty and length finds the other.
    reaches_m = [
        _compute_radius_m(findings[index], findings[index]) + math.dist(*segment)
        for index, segment in zip(indices, segments, strict=True)
    ]
    matches = {}
    for a, neighbours in enumerate(KDTree(centres).query_ball_point(centres, reaches_m)):
        for b in neighbours:
            first, second = findings[indices[a]], findings[indices[b]]
            if a == b or not _may_be_one_object(first, second):
                continue
            distance_m = math.dist(centres[a], centres[b])
            if first.marker.kind == "wire":  # two passes can see different parts of a wire
                distance_m = _measure_to_segment(centres[b], segments[a])
            if distance_m <= _compute_radius_m(first, second):
                matches[min(indices[a], indices[b]), max(indices[a], indices[b])] = distance_m
    return matches


def _build_segment(finding: Finding, centre: F64) -> F64:
    position = finding.marker.position
    line = build_wire_line(finding.lane, position) if isinstance(position, Alarm) else None
    return np.array([centre, centre]) if line is None else compute_cartesian_m(line[:, ::-1])


def _measure_to_segment(point: F64, segment: F64) -> float:
    direction = segment[1] - segment[0]
    fraction = (point - segment[0]) @ direction / max(direction @ direction, 1e-12)
    return math.dist(point, segment[0] + np.clip(fraction, 0, 1) * direction)


def _is_same_ground(first: LaneState, second: LaneState) -> bool:
    return (first.source == "simulation") == (second.source == "simulation")


def _may_be_one_object(first: Finding, second: Finding) -> bool:
    """Two findings of one pass are two objects, and a wire is never a mine."""
    separation_m = abs(first.marker.position.along_m - second.marker.position.along_m)
    same_pass_m = SAME_PASS_M + 2 * _compute_radius_m(first, second)
    return (
        _is_same_ground(first.lane, second.lane)
        and (first.marker.kind == "wire") == (second.marker.kind == "wire")
        and (first.lane is not second.lane or separation_m > same_pass_m)
    )


def _compute_radius_m(first: Finding, second: Finding) -> float:
    uncertainties_m = (f.marker.position.uncertainty_m or 0.0 for f in (first, second))
    return min(max(math.hypot(*uncertainties_m), MIN_RADIUS_M), MAX_RADIUS_M)


def _choose_representative(group: list[Finding]) -> Finding:
    """Return the finding whose status, and position, the object takes."""
    undug = [finding for finding in group if finding.marker.status in UNDUG_STATUSES]
    eligible = [
        finding
        for finding in group
        if finding.marker.status not in ("false_alarm", "other")
        or all(_is_dismissed(alarm, finding) for alarm in undug)
    ]
    return min(
        eligible,
        key=lambda finding: (
            _STATUS_PRIORITY.index(finding.marker.status),
            finding.marker.kind != "mine",
            finding.marker.position.uncertainty_m or 0.0,
        ),
    )


def _is_dismissed(undug: Finding, dug: Finding) -> bool:
    """An alarm that was raised after the dig may be of a mine that was laid since."""
    alarm, dig = undug.marker.position, dug.marker.status_event
    assert isinstance(alarm, Alarm) and dig
    is_earlier = (undug.lane.alarms[alarm.id].raised_time or 0.0) < dig.time
    return is_earlier and _compute_radius_m(undug, dug) <= MAX_DISMISSAL_RADIUS_M


def _compute_spread_m(leader: Finding, group: list[Finding]) -> float:
    """Return an uncertainty that also reaches each pass's position for the object."""
    locations = [finding.location[:2] for finding in (leader, *group) if finding.location]
    origin, *points = compute_cartesian_m(np.array(locations))
    distances_m = (math.dist(origin, point) for point in points)
    return round(max(leader.marker.position.uncertainty_m or 0.0, *distances_m), 2)


def _count_pass_states(spots: list[tuple[LaneState, float, float]]) -> Counter[str]:
    """Count the coverage states at (lane, along_m, across_m), once for each pass."""
    counted: list[tuple[LaneState, float]] = []
    states: Counter[str] = Counter()
    for lane, along_m, across_m in spots:
        same_pass_m = SAME_PASS_M + MAX_RADIUS_M
        if not any(lane is other and abs(along_m - at_m) <= same_pass_m for other, at_m in counted):
            counted.append((lane, along_m))
            states[lane.coverage.get_state_at(along_m, across_m)] += 1
    return states
