"""An evaluation as a text table, with a column for each system."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from sapper.evaluation.roc import Estimate
from sapper.evaluation.summary import GroupResult, Summary
from sapper.evaluation.wires import CROSS_TRACK_TOLERANCE_DEG, WireScore

if TYPE_CHECKING:
    from sapper.evaluation.results import SystemResult

MAX_LISTED_LANES = 30

type Column = list[tuple[str, str]]
"""Rows of a label and a cell."""


def format_table(summaries: Mapping[str, Summary]) -> Iterator[str]:
    """Yield the lines of a table of the main figures."""
    return _align_columns(
        {name: _format_figures(s) + _format_breakdowns(s) for name, s in summaries.items()}
    )


def format_results(results: Mapping[str, SystemResult]) -> Iterator[str]:
    """Yield the lines of the whole table. Differences are from the first system."""
    baseline = next(iter(results))
    wire_scores = [result.scores.wires for result in results.values()]
    columns = {}
    for name, result in results.items():
        summary, secondary = result.summary, result.scores.secondary
        column = _format_figures(summary)
        column += [
            ("With anomaly alarms: PD", _format_cell(secondary.pd_with_anomalies)),
            ("  all false alarms per m2", _format_cell(secondary.rate_with_anomalies, ".3f")),
        ]
        if result.small_mines.mines and (large := result.without_small_mines).mines:
            column += [
                (f"Without small plastic mines ({large.mines})", ""),
                (f"  PD at {summary.rate:g}", _format_cell(large.pd)),
                ("  mean PD", _format_cell(large.mean_pd)),
                ("  PD of the alarms raised", _format_cell(large.raised_pd)),
                ("  PD with anomaly alarms", _format_cell(large.pd_with_anomalies)),
            ]
        if len(results) > 1:
            column += _format_difference(result, baseline)
        column += _format_breakdowns(summary)
        if 1 < len(result.by_lane) <= MAX_LISTED_LANES:
            column.append(("By lane, and its false alarms raised", ""))
            for lane_name, lane in result.by_lane.items():
                label, cell = _format_group(lane_name, GroupResult(*lane[:4]))
                column.append((label, f"{cell}; {lane.false_alarms}"))
        if any(wires.wires or wires.false_wires for wires in wire_scores):
            column += _format_wires(secondary.wires)
        columns[name] = column
    return _align_columns(columns)


def _format_cell(value: Estimate | float, spec: str = ".2f") -> str:
    is_nan = math.isnan(value.value if isinstance(value, Estimate) else value)
    return "-" if is_nan else f"{value:{spec}}"


def _format_figures(summary: Summary) -> Column:
    return [
        (f"PD at {summary.rate:g} false alarms per m2", _format_cell(summary.pd)),
        (f"PD at {summary.rate / 10:g}", _format_cell(summary.strict_pd)),
        (f"Mean PD up to {summary.rate:g}", _format_cell(summary.mean_pd)),
        ("Alarms raised: PD", _format_cell(summary.raised_pd)),
        ("  false alarms per m2", _format_cell(summary.raised_rate, ".3f")),
        ("  position error, median (m)", _format_cell(summary.median_error_m, ".3f")),
        ("  raised past the mine, median (m)", _format_cell(summary.median_latency_m)),
        ("  and 99th percentile (m)", _format_cell(summary.p99_latency_m)),
    ]


def _format_difference(result: SystemResult, baseline: str) -> Column:
    labels = [f"PD at {result.summary.rate:g}", "mean PD", "PD of the alarms raised"]
    labels.append("false alarms raised per m2")
    cells = [""] * len(labels)
    if difference := result.differences.get(baseline):
        specs = ("+.2f", "+.2f", "+.2f", "+.3f")
        cells = list(map(_format_cell, difference, specs, strict=True))
    rows = [(f"  {label}", cell) for label, cell in zip(labels, cells, strict=True)]
    return [(f"Paired difference from {baseline}", ""), *rows]


def _format_breakdowns(summary: Summary) -> Column:
    return [
        (f"By type: PD at {summary.rate:g}, mean PD, raised", ""),
        *(_format_group(name or "no type", group) for name, group in summary.by_type.items()),
        ("By depth", ""),
        *(_format_group(name, group) for name, group in summary.by_depth.items()),
    ]


def _format_group(name: str, group: GroupResult) -> tuple[str, str]:
    return f"  {name} ({group.mines})", ", ".join(map(_format_cell, group[1:]))


def _format_wires(wires: WireScore) -> Column:
    return [
        ("Wires found", f"{wires.found} of {wires.wires}"),
        (
            f"  within {CROSS_TRACK_TOLERANCE_DEG} degrees of cross-track",
            f"{wires.square_found} of {wires.square_wires}",
        ),
        ("  bearing error, median (degrees)", _format_cell(wires.median_bearing_error_deg, ".1f")),
        ("  false wires", str(wires.false_wires)),
    ]


def _align_columns(columns: Mapping[str, Column]) -> Iterator[str]:
    rows = [["", *columns]]
    rows += [[row[0][0], *(cell for _, cell in row)] for row in zip(*columns.values(), strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "   ".join(map(str.ljust, row, widths, strict=True)).rstrip()
