"""What every plan view shows over its image: coverage, truth, alarms, a title and a legend."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from sapper.detection import Detection
from sapper.exports.styles import COLOURS
from sapper.exports.summary import CAUTION, format_summary
from sapper.formats.truth import Target
from sapper_config.files import replace_atomically
from sapper_workers.coverage.area import compute_channel_edges_m
from sapper_workers.records import Alarm, State

MARKERS = {"mine": "o", "anomaly": "s", "wire": "D", "candidate": "."}
MAX_LABELS = 80
TRUTH_COLOUR = "#2166ac"
CANDIDATE_COLOUR = "#7b3294"
HATCHES = {"degraded": "\\\\\\", "not_examined": "xxxx"}


def draw_coverage(axes: Axes, result: Detection, states: Sequence[State]) -> None:
    edges_m = compute_channel_edges_m(result.geometry)
    for state in states:
        boxes = [
            [(s.from_m, low), (s.to_m, low), (s.to_m, high), (s.from_m, high)]
            for s in result.coverage
            if s.state == state
            for low, high in [edges_m[s.channel]]
        ]
        # The outline keeps a gap in view when it is narrower than a pixel.
        colour = f"#{COLOURS[state]}"
        if boxes:
            marks = PolyCollection(boxes, facecolor="none", edgecolor=colour, linewidth=0.8)
            marks.set(hatch=HATCHES[state], label=state.replace("_", " "))
            axes.add_collection(marks)


def draw_truth(axes: Axes, truth: Sequence[Target]) -> None:
    for target in truth:
        if target.kind == "mine":
            size = 2 * target.radius_m
            centre = (target.along_m, target.across_m)
            axes.add_artist(Ellipse(centre, size, size, fill=False, color=TRUTH_COLOUR))
            axes.plot(*centre, "+", color=TRUTH_COLOUR, label="true mine")
        elif target.end_along_m is not None and target.end_across_m is not None:
            ends = (target.along_m, target.end_along_m), (target.across_m, target.end_across_m)
            axes.plot(*ends, "--", color=TRUTH_COLOUR, label="true wire")


def draw_alarms(axes: Axes, alarms: Sequence[Alarm]) -> None:
    raised = [alarm for alarm in alarms if not alarm.candidate]
    for kind, marker in MARKERS.items():
        chosen = [a for a in alarms if kind == ("candidate" if a.candidate else a.kind)]
        colour = CANDIDATE_COLOUR if kind == "candidate" else f"#{COLOURS[kind]}"
        size, label = (4, kind) if kind == "candidate" else (12, f"{kind} alarm")
        if chosen:
            points = np.array([(alarm.along_m, alarm.across_m) for alarm in chosen]).T
            axes.plot(*points, marker, ms=size, mfc="none", mew=1.5, color=colour, label=label)
    for alarm in raised:
        colour = f"#{COLOURS[alarm.kind]}"
        if alarm.ends_m:
            axes.plot(alarm.ends_m[::2], alarm.ends_m[1::2], color=colour)
        if len(raised) <= MAX_LABELS:
            point = (alarm.along_m, alarm.across_m)
            axes.annotate(str(alarm.id), point, (8, -3), textcoords="offset points", color=colour)


def save_figure(path: Path, figure: Figure, result: Detection, subtitle: str = "") -> None:
    """Add the title, and the legend of the first axes, and write `figure`."""
    title = "".join(filter(str.isprintable, next(iter(format_summary(result)))))
    figure.suptitle(f"{title}\n{subtitle}".strip(), parse_math=False)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    by_label = dict(zip(labels, handles, strict=True))
    figure.legend(
        list(by_label.values()), list(by_label), loc="outside lower center", ncols=8, title=CAUTION
    )
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
