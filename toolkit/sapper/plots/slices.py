"""A picture of depth slices, with alarms, coverage and any truth on each."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sapper.detection import Detection
from sapper.formats.truth import Target
from sapper.plots.images import MAX_COLUMNS
from sapper.plots.migration import DepthSlices
from sapper.plots.overlays import draw_alarms, draw_coverage, draw_truth, save_figure
from sapper_workers.coverage.area import compute_channel_edges_m

FIGURE_WIDTH = 14
MIN_CONTRAST = 3.5
"""Black is at least this many times a slice's median, so that an empty slice stays pale."""


def draw_slices(
    path: Path, result: Detection, slices: DepthSlices, truth: Sequence[Target] = ()
) -> None:
    edges_m = compute_channel_edges_m(result.geometry)
    span_m = (slices.along_m[0] - slices.step_m / 2, slices.along_m[-1] + slices.step_m / 2)
    aspect = float(np.ptp(edges_m) / (span_m[1] - span_m[0]))
    column_count = 4 if aspect > 0.5 else 2 if aspect > 0.2 else 1
    row_count = math.ceil(len(slices.amplitude) / column_count)
    shown_aspect = min(max(aspect, 0.07), 2)
    height = 1.4 + row_count * (0.45 + shown_aspect * (FIGURE_WIDTH - 1) / column_count)
    figure = Figure(figsize=(FIGURE_WIDTH, height), dpi=130, layout="constrained")
    panels = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False)
    alarms = [alarm for alarm in result.alarms if span_m[0] <= alarm.along_m <= span_m[1]]

    # Of a long lane, each column shows its strongest row, so that no object disappears.
    starts = np.arange(0, len(slices.along_m), math.ceil(len(slices.along_m) / MAX_COLUMNS))
    column_edges_m = np.append(slices.along_m[starts] - slices.step_m / 2, span_m[1])
    order = np.argsort(edges_m[:, 0])
    for index, (axes, amplitude) in enumerate(zip(panels.flat, slices.amplitude, strict=True)):
        # Rows of NaN between the channels' rows show the ground that lies between them.
        image = np.full((2 * len(order) - 1, len(starts)), np.nan)
        image[::2] = np.fmax.reduceat(amplitude, starts).T[order]
        median, peak = np.nanpercentile(image, [50, 99.5])
        axes.pcolormesh(
            column_edges_m,
            np.maximum.accumulate(edges_m[order].ravel()),
            np.ma.masked_invalid(image),
            cmap="Greys",
            vmin=0,
            vmax=max(peak, MIN_CONTRAST * median),
            rasterized=True,
        )
        draw_coverage(axes, result, ["not_examined"])
        draw_truth(axes, truth)
        draw_alarms(axes, alarms)
        top_cm, bottom_cm = 100 * slices.depth_edges_m[index : index + 2]
        axes.set_title(f"{top_cm:.3g} to {bottom_cm:.3g} cm", loc="left", size=10)
        axes.set(xlim=span_m, ylim=(edges_m.max(), edges_m.min()), box_aspect=shown_aspect)
        axes.set(xlabel="along the lane (m)", ylabel="across (m)")
        axes.label_outer()
    subtitle = (
        f"Migrated at {slices.velocity_m_per_ns:g} m/ns, with the antenna "
        f"{slices.antenna_height_m:g} m up. Darker is stronger; each slice has its own scale"
    )
    save_figure(path, figure, result, subtitle)
