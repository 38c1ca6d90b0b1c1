"""Renders the report's template. Jinja escapes all text that comes from users."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import jinja2

from sapper.exports.coordinates import build_grid_fields
from sapper.exports.summary import CAUTION, format_count, format_percentage
from sapper.report import maps
from sapper.report.evidence import compute_ticks, render_evidence_figures
from sapper.report.lane import ReportDetails, ReportLane
from sapper.report.worklist import build_worklist, sum_areas_by_reason
from sapper_workers.layout import REJECTED


def render_report(lanes: Sequence[ReportLane], details: ReportDetails | None = None) -> str:
    details, scoring = details or ReportDetails(), None
    if lanes_with_truth := [lane for lane in lanes if lane.truth is not None]:
        from sapper.report.scoring import score_lanes  # matplotlib takes a second to load

        scoring = score_lanes(lanes_with_truth)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sapper.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_fixed": lambda value, digits=2: "" if value is None else f"{value:z.{digits}f}",
        "format_area": _format_area,
        "format_confidence": lambda fraction: ">99%" if fraction > 0.99 else f"{fraction:.0%}",
        "format_percentage": format_percentage,
        "format_time": lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC",
        "format_count": format_count,
        "format_name": lambda name: name.replace("_", " "),
        "count_kinds": lambda alarms: Counter(s.alarm.kind for s in alarms).most_common(),
    }
    environment.globals |= {
        "maps": maps,
        "details": details,
        "render_evidence_figures": render_evidence_figures,
        "compute_ticks": compute_ticks,
        "build_grid_fields": build_grid_fields,
        "sum_areas_by_reason": sum_areas_by_reason,
        "REJECTED": REJECTED,
    }
    return environment.get_template("report.html").render(
        lanes=lanes,
        worklist=build_worklist([lane.state for lane in lanes], details.benchmark),
        scoring=scoring,
        caution=CAUTION,
        now=time.time(),
        version=version("sapper"),
    )


def _format_area(area_m2: float) -> str:
    """Rounding must not hide a gap."""
    return "<0.01" if 0 < area_m2 < 0.01 else f"{area_m2:,.{2 if 0 < area_m2 < 10 else 1}f}"
