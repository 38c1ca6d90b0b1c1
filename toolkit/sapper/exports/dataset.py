"""The tables and map layers of one export, independent of the file format."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from sapper.exports import rows
from sapper.exports.coordinates import Benchmark
from sapper.exports.features import build_wire_line, iterate_polygons
from sapper.exports.gaps import GAP_STATES, Section, build_section_rows, list_sections
from sapper.exports.merging import MERGED_COLUMNS, Finding, list_findings, merge_findings
from sapper.exports.rows import Row
from sapper.state import LaneState
from sapper_daemon.fusion.cot_events import format_label
from sapper_workers.records import F64, Alarm

type Content = Literal["alarms", "objects", "coverage"]
"""`objects` are alarms merged over lanes."""

WIRE_COLUMNS = ("alarm", "lane", "status", "lane_name", "source", "lane_state")
_BLANK_SECTION = Section("degraded", 0, 0, 0, 0)


class Table(NamedTuple):
    name: str
    columns: Sequence[str]
    rows: Iterable[Row]


class Feature(NamedTuple):
    label: str
    row: Row
    points: F64 | None
    """[point, (longitude, latitude)]; None where there was no fix."""


class Layer(NamedTuple):
    name: str
    geometry_type: Literal["Point", "LineString", "Polygon"]
    columns: Sequence[str]
    features: Iterable[Feature]


class Dataset:
    """Coverage is generated as it is written, so that a long lane's rows are never all held."""

    def __init__(
        self, lanes: Sequence[LaneState], content: Content, benchmark: Benchmark | None
    ) -> None:
        self.lanes, self.content, self._benchmark = lanes, content, benchmark
        self.warnings = [
            f"the record of lane {lane.id} is incomplete, so alarms may be missing"
            for lane in lanes
            if lane.is_incomplete
        ]

    def add_warning(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    @cached_property
    def findings(self) -> list[tuple[Finding, Row]]:
        """Each alarm and missed mine or, if merged, the one that represents each object."""
        findings = [finding for lane in self.lanes for finding in list_findings(lane)]
        if self.content != "objects":
            return [(finding, finding.build_row(self._benchmark)) for finding in findings]
        if count := sum(finding.location is None for finding in findings):
            self.add_warning(
                f"{count} of {len(findings)} alarms have no coordinates and cannot be merged: "
                "each has a row of its own"
            )
        return merge_findings(findings, self.lanes, self._benchmark)

    def build_main_table(self) -> Table:
        if self.content == "coverage":
            return self.build_stretch_table()
        alarm_rows = [row for _, row in self.findings]
        columns = rows.list_alarm_columns(self._benchmark)
        if self.content == "objects":
            columns = ["object", *columns, *MERGED_COLUMNS]
        scores = sorted({name for row in alarm_rows for name in row}.difference(columns))
        return Table("alarms", [*columns, *scores], alarm_rows)

    def build_stretch_table(self) -> Table:
        benchmark = self._benchmark
        stretches = (r for lane in self.lanes for r in rows.iterate_stretch_rows(lane, benchmark))
        return Table("coverage", rows.list_stretch_columns(benchmark), stretches)

    def build_gap_table(self) -> Table:
        """Return the sections of ground that are not examined or are degraded."""
        (blank_row,) = build_section_rows(LaneState(""), [_BLANK_SECTION], self._benchmark)
        gap_rows = (
            row
            for lane in self.lanes
            for state in GAP_STATES
            for row in build_section_rows(lane, list_sections(lane, state), self._benchmark)
        )
        return Table("gaps", list(blank_row), gap_rows)

    def build_lane_table(self) -> Table:
        columns = list(rows.build_lane_row(LaneState("")))
        return Table("lanes", columns, [rows.build_lane_row(lane) for lane in self.lanes])

    def build_layers(self) -> list[Layer]:
        coverage = Layer("coverage", "Polygon", rows.list_patch_columns(), self._iterate_coverage())
        if self.content == "coverage":
            return [coverage]
        alarms, wires = [], []
        for finding, row in self.findings:
            label, location = format_label(finding.lane.source, finding.marker), finding.location
            point = np.array([[row["longitude"], row["latitude"]]]) if location else None
            alarms.append(Feature(label, row, point))
            alarm = finding.marker.position
            line = build_wire_line(finding.lane, alarm) if isinstance(alarm, Alarm) else None
            if line is not None:
                wire_row = {name: row["id" if name == "alarm" else name] for name in WIRE_COLUMNS}
                wires.append(Feature(label, wire_row, line))
        if count := sum(feature.points is None for feature in alarms):
            self.add_warning(
                f"{count} of {len(alarms)} alarms have no coordinates and cannot show on a map"
            )
        return [
            Layer("alarms", "Point", self.build_main_table().columns, alarms),
            Layer("wires", "LineString", WIRE_COLUMNS, wires),
            coverage,
        ]

    def _iterate_coverage(self) -> Iterator[Feature]:
        """Coverage with no coordinates is listed only in a file of coverage alone."""
        for lane in self.lanes:
            prefix = "SIMULATION " if lane.source == "simulation" else ""
            for patch, ring in iterate_polygons(lane, lane.coverage.compute_area().patches):
                if ring is None:
                    self.add_warning("coverage with no reliable fix nearby cannot show on a map")
                if ring is not None or self.content == "coverage":
                    label = prefix + patch.state.replace("_", " ")
                    yield Feature(label, rows.build_patch_row(lane, patch), ring)
