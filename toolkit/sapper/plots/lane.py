"""A plan view over B-scans, with alarms, coverage and any truth."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sapper.detection import Detection
from sapper.exports.styles import COLOURS
from sapper.formats.truth import Target
from sapper.plots.images import SURFACE, ColumnRaster, LaneImages
from sapper.plots.overlays import draw_alarms, draw_coverage, draw_truth, save_figure
from sapper.recording import Array
from sapper_workers.coverage.area import compute_channel_edges_m
from sapper_workers.layout import DEPTH
from sapper_workers.records import F64, Alarm


def draw_lane(
    path: Path,
    result: Detection,
    images: LaneImages,
    span_m: tuple[float, float],
    truth: Sequence[Target] = (),
) -> None:
    heights = [1.0 if result.geometry.channels > 1 else 0.4] + [1.0, 0.8] * len(images.channels)
    figure = Figure(figsize=(14, 1.2 + 2.5 * sum(heights)), dpi=130, layout="constrained")
    plan, *below = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    alarms = [alarm for alarm in result.alarms if span_m[0] <= alarm.along_m <= span_m[1]]
    _draw_plan_view(plan, result, images.plan)
    draw_truth(plan, truth)
    draw_alarms(plan, alarms)
    for index, channel in enumerate(images.channels):
        recorded, residual = below[2 * index : 2 * index + 2]
        _draw_b_scans(recorded, residual, result, images, index)
        across_m = result.geometry.channel_across_m[channel]
        for alarm in alarms:
            if abs(alarm.across_m - across_m) < 0.35 and not alarm.candidate:
                for axes in (recorded, residual):
                    _draw_alarm_marker(axes, alarm)
    below[-1].set(xlabel="along the lane (m)", xlim=span_m)
    save_figure(path, figure, result)


def _draw_image(
    axes: Axes, columns: ColumnRaster, values: Array, edges: F64, **style: object
) -> None:
    mesh = axes.pcolormesh(columns.edges_m, edges, np.ma.masked_invalid(values.T), rasterized=True)
    mesh.set(**style)


def _draw_plan_view(axes: Axes, result: Detection, columns: ColumnRaster) -> None:
    edges_m = compute_channel_edges_m(result.geometry)
    for channel, sides_m in enumerate(edges_m):
        _draw_image(
            axes, columns, columns.values[:, [channel]], sides_m, cmap="Greys", clim=(0.5, 5)
        )
    draw_coverage(axes, result, ["degraded", "not_examined"])
    axes.set(ylabel="across (m)", ylim=(edges_m.max(), edges_m.min()))
    axes.set_title("Plan view: darker is a stronger echo under the surface", loc="left", size=10)


def _draw_alarm_marker(axes: Axes, alarm: Alarm) -> None:
    colour = f"#{COLOURS[alarm.kind]}"
    axes.plot(alarm.along_m, 0.96, "v", color=colour, transform=axes.get_xaxis_transform())


def _apply_gain(traces: Array) -> Array:
    """Return centred traces over the mean amplitude at each time, so that late echoes show."""
    centred = np.ma.masked_invalid(traces).astype(float)
    centred -= centred.mean(axis=1, keepdims=True)
    window = np.hanning(traces.shape[1] // 8 + 3)
    mean_amplitude = np.convolve(
        np.ma.filled(abs(centred).mean(axis=0), 0), window / window.sum(), "same"
    )
    # The floor keeps noise from being raised to the strength of echoes.
    return np.asarray(
        np.ma.filled(centred, np.nan) / (mean_amplitude + 0.02 * mean_amplitude.max() + 1e-300)
    )


def _draw_b_scans(
    recorded: Axes, residual: Axes, result: Detection, images: LaneImages, index: int
) -> None:
    geometry, channel = result.geometry, images.channels[index]
    name = f"Channel {channel}, {geometry.channel_across_m[channel]:.2f} m across"
    traces = _apply_gain(images.recorded.values[:, index])
    window_ns = geometry.samples * geometry.sample_interval_ns
    times_ns = np.linspace(0, window_ns, traces.shape[1] + 1)
    _draw_image(recorded, images.recorded, traces, times_ns, cmap="gray", clim=(-3, 3))
    recorded.set(ylabel="time (ns)", ylim=(window_ns, 0))
    recorded.set_title(f"{name}, as recorded, with gain", loc="left", size=10)

    interval_ns = result.calibration.interval_ns if result.calibration else 0.2
    times_ns = (np.arange(DEPTH + 1) - SURFACE - 0.5) * interval_ns
    values = images.residual.values[:, index]
    _draw_image(residual, images.residual, values, times_ns, cmap="RdBu_r", clim=(-8, 8))
    residual.set(ylabel="after the bounce (ns)", ylim=(times_ns[-1], times_ns[0]))
    residual.set_title(f"{name}, aligned and with the background removed", loc="left", size=10)
