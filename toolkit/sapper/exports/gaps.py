"""Groups ground that is not examined into sections that a crew can drive again."""

from collections import Counter
from dataclasses import dataclass, field

from sapper.exports.coordinates import Benchmark, build_grid_fields
from sapper.exports.rows import END_COLUMNS, Row, build_lane_fields, round_value
from sapper.state import LaneState
from sapper_workers.records import State

GAP_STATES: tuple[State, ...] = ("not_examined", "degraded")
JOIN_DISTANCE_M = 2.0
"""Patches that are closer than this along the lane form one section."""


@dataclass
class Section:
    """The bounding rectangle of neighbouring patches in one state."""

    state: State
    from_m: float
    to_m: float
    low_m: float
    high_m: float
    channels: set[int] = field(default_factory=set)
    reason_areas_m2: dict[str, float] = field(default_factory=dict)

    @property
    def area_m2(self) -> float:
        """That of its patches, which need not fill the rectangle."""
        return sum(self.reason_areas_m2.values())

    @property
    def reasons(self) -> list[str]:
        """Largest area first."""
        return [reason for reason, _ in Counter(self.reason_areas_m2).most_common()]


def list_sections(lane: LaneState, state: State) -> list[Section]:
    """Return the sections of `state`, in order along the lane.

    A strip between channels runs the whole lane, so it is kept apart from the other patches.
    """
    sections: list[Section] = []
    latest: dict[float | None, Section] = {}
    for patch in lane.coverage.compute_area().patches:
        if patch.state != state:
            continue
        key = None if patch.channels else patch.low_m
        section = latest.get(key)
        if section is None or patch.from_m > section.to_m + JOIN_DISTANCE_M:
            section = latest[key] = Section(state, *patch[:4])
            sections.append(section)
        section.to_m = max(section.to_m, patch.to_m)
        section.low_m = min(section.low_m, patch.low_m)
        section.high_m = max(section.high_m, patch.high_m)
        section.channels.update(patch.channels)
        areas_m2 = section.reason_areas_m2
        areas_m2[patch.reason] = areas_m2.get(patch.reason, 0.0) + patch.area_m2
    return sections


def build_section_rows(
    lane: LaneState, sections: list[Section], benchmark: Benchmark | None
) -> list[Row]:
    """Return a row for each section. Its grid and benchmark columns are those of its start."""
    along_m = [end_m for section in sections for end_m in (section.from_m, section.to_m)]
    across_m = [(section.low_m + section.high_m) / 2 for section in sections for _ in range(2)]
    ends = lane.locate_points(along_m, across_m)[:, :2].reshape(-1, len(END_COLUMNS)).tolist()
    rows: list[Row] = []
    for section, end in zip(sections, ends, strict=True):
        coordinates = [round_value(value, 9) for value in end]
        rows.append(
            {
                "lane": lane.id,
                "from_m": round_value(section.from_m),
                "to_m": round_value(section.to_m),
                "state": section.state,
                "reason": ", ".join(section.reasons),
                "low_across_m": round_value(section.low_m),
                "high_across_m": round_value(section.high_m),
                "area_m2": round_value(section.area_m2),
                **dict(zip(END_COLUMNS, coordinates, strict=True)),
                **build_grid_fields(coordinates[0], coordinates[1], benchmark),
                **build_lane_fields(lane),
            }
        )
    return rows
