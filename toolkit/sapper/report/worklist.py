"""The report's opening section: what is left to dig, and what must be driven again."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sapper.exports.coordinates import Benchmark
from sapper.exports.gaps import GAP_STATES, build_section_rows, list_sections
from sapper.exports.rows import Row, build_alarm_row, build_missed_mine_row
from sapper.exports.summary import format_channel_ranges, format_sensitivity
from sapper.state import LaneState, Status
from sapper_workers.coverage.area import Patch
from sapper_workers.coverage.reasons import REASON_DESCRIPTIONS
from sapper_workers.records import State


class Worklist(NamedTuple):
    """Rows are those of the exports, with `lane_number` counted from 1."""

    undug_alarms: list[Row]
    missed_mines: list[Row]
    sections: dict[State, list[Row]]
    status_counts: Counter[Status]
    area_m2: dict[State, float]


class ReasonTotal(NamedTuple):
    state: State
    reason: str
    area_m2: float
    sensitivity: str
    description: str


def build_worklist(lanes: Sequence[LaneState], benchmark: Benchmark | None) -> Worklist:
    """Simulated lanes are left out, unless there are no others."""
    sections: dict[State, list[Row]] = {state: [] for state in GAP_STATES}
    worklist = Worklist([], [], sections, Counter(), defaultdict(float))
    has_real_ground = any(lane.source != "simulation" for lane in lanes)
    for number, lane in enumerate(lanes, 1):
        if has_real_ground and lane.source == "simulation":
            continue
        lane_number: Row = {"lane_number": number}
        for alarm in lane.list_undug_alarms():
            worklist.undug_alarms.append(build_alarm_row(lane, alarm, benchmark) | lane_number)
        for dig in lane.missed_mines:
            worklist.missed_mines.append(build_missed_mine_row(lane, dig, benchmark) | lane_number)
        for state, rows in sections.items():
            found = list_sections(lane, state)
            for section, row in zip(found, build_section_rows(lane, found, benchmark), strict=True):
                is_full_width = len(section.channels) == lane.geometry.channels
                channels = "all" if is_full_width else format_channel_ranges(section.channels)
                fields: Row = {"channels": channels or "none", "area_m2": section.area_m2}
                rows.append({**row, **lane_number, **fields})
        worklist.status_counts.update(lane.count_statuses())
        for state, area_m2 in lane.coverage.compute_area().area_m2.items():
            worklist.area_m2[state] += area_m2
    return worklist


def sum_areas_by_reason(lane: LaneState) -> list[ReasonTotal]:
    """Return the area and sensitivity for each state and reason, examined ground first."""
    groups: dict[tuple[State, str], list[Patch]] = defaultdict(list)
    for patch in lane.coverage.compute_area().patches:
        groups[patch.state, patch.reason].append(patch)
    totals = (
        ReasonTotal(
            state,
            reason,
            sum(patch.area_m2 for patch in patches),
            format_sensitivity(patches).removeprefix("sensitivity "),
            REASON_DESCRIPTIONS.get(reason, ""),
        )
        for (state, reason), patches in groups.items()
    )
    return sorted(totals, key=lambda t: (t.state != "examined", t.state, -t.area_m2))
