"""The radar picture behind an alarm as two SVG figures, for the report and for the console.

They hold no text from users, and take their colours from the page's style sheet.
"""

import base64
import io
import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sapper_protocol import outbound
from sapper_workers import records
from sapper_workers.coverage.area import compute_channel_edges_m
from sapper_workers.layout import BOUNCE, TOP
from sapper_workers.records import U8, Geometry

WIDTH, HEIGHT = 250, 196
LEFT, RIGHT, TOP_MARGIN, BOTTOM = 34, 246, 18, 152
ACROSS_COLUMNS = 64
MAX_HALF_WIDTH_M = 3.2  # of a wider array, only this much to either side is shown
HMM_STATES = ("rising", "flat", "falling")

Amplitudes = NDArray[np.floating[Any]]


def convert_to_greyscale(amplitude: Amplitudes) -> U8:
    """Map -1..1 to 1..255, with a gamma that keeps weak echoes visible beside strong ones."""
    level = np.nan_to_num(amplitude).clip(-1, 1)
    return np.asarray(128.5 + 127 * np.sign(level) * np.abs(level) ** 0.6, np.uint8)


def compute_ticks(low: float, high: float, max_count: float) -> list[float]:
    """Return about `max_count` or fewer round numbers from `low` to `high`."""
    min_step = max(high - low, 1e-6) / max_count
    power = 10 ** math.floor(math.log10(min_step))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= min_step)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def render_evidence_figures(
    evidence: records.Evidence | outbound.Evidence,
    alarm: records.Alarm | outbound.Alarm,
    geometry: Geometry,
) -> dict[str, str]:
    """Return the residual along the track, with the HMM's state path, and across the track."""
    # Both figures share a scale, set by the alarm's channel unless that channel is dead.
    strongest = (float(np.abs(np.nan_to_num(x)).max()) for x in (evidence.along, evidence.across))
    full_scale = next(filter(None, strongest), 1.0)
    along, path, step_m = evidence.along, evidence.path, evidence.step_m
    low_m, high_m = sorted(evidence.from_m + step_m * n for n in (-0.5, len(along) - 0.5))
    if step_m < 0:
        along, path = along[::-1], path[::-1]

    edges_m = compute_channel_edges_m(geometry)
    sides_m = (
        max(edges_m.min(), alarm.across_m - MAX_HALF_WIDTH_M),
        min(edges_m.max(), alarm.across_m + MAX_HALF_WIDTH_M),
    )
    # Channels may be out of order and unevenly spaced.
    columns_m = np.linspace(*sides_m, 2 * ACROSS_COLUMNS + 1)[1::2]
    nearest = np.abs(columns_m[:, None] - geometry.channel_across_m).argmin(axis=1)
    time_axis = "".join(_render_time_axis(along.shape[1], evidence.interval_ns))
    return {
        "along": _render_figure(
            f"Along the track, channel {evidence.channel} (m)",
            along / full_scale,
            (low_m, high_m),
            alarm.along_m,
            time_axis + "".join(_render_state_path(path)),
        ),
        "across": _render_figure(
            "Across the track (m)",
            evidence.across[nearest] / full_scale,
            sides_m,
            alarm.across_m,
            time_axis,
        ),
    }


def _render_figure(
    title: str, columns: Amplitudes, span_m: tuple[float, float], pointer_m: float, overlay: str
) -> str:
    def compute_x(position_m: float) -> float:
        return LEFT + (RIGHT - LEFT) * (position_m - span_m[0]) / (span_m[1] - span_m[0])

    png = io.BytesIO()
    Image.fromarray(convert_to_greyscale(columns).T.copy()).save(png, "png", compress_level=1)
    labels = "".join(
        f'<text x="{compute_x(at):.0f}" y="{BOTTOM + 13}" text-anchor="middle">{at:.7g}</text>'
        for at in compute_ticks(*span_m, 4)
        if compute_x(at) < RIGHT - 8
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="evidence" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'role="img" aria-label="{title}"><text class="title" x="{LEFT}" y="12">{title}</text>'
        f'<image x="{LEFT}" y="{TOP_MARGIN}" width="{RIGHT - LEFT}" height="{BOTTOM - TOP_MARGIN}" '
        'preserveAspectRatio="none" '
        f'href="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"/>'
        f'<path class="pointer" d="M{compute_x(pointer_m):.1f} {TOP_MARGIN + 10}l-6 -10h12z"/>'
        f"{labels}{overlay}</svg>"
    )


def _render_time_axis(sample_count: int, interval_ns: float) -> Iterator[str]:
    surface = BOUNCE - TOP + 0.5
    yield f'<text x="{LEFT - 4}" y="{TOP_MARGIN + 6}" text-anchor="end">ns</text>'
    for time_ns in compute_ticks(0, (sample_count - surface - 1) * interval_ns, 4):
        y = TOP_MARGIN + (BOTTOM - TOP_MARGIN) * (surface + time_ns / interval_ns) / sample_count
        yield f'<text x="{LEFT - 4}" y="{y + 4:.0f}" text-anchor="end">{time_ns:.3g}</text>'


def _render_state_path(path: tuple[int, ...]) -> Iterator[str]:
    """Yield each HMM state as a line with that state's slope, under the rows that were in it."""
    x, top, row = float(LEFT), BOTTOM + 21, (RIGHT - LEFT) / max(len(path), 1)
    yield f'<rect class="track" x="{LEFT}" y="{top}" width="{RIGHT - LEFT}" height="20"/>'
    for state, run in groupby(path):
        width = row * len(list(run))
        if 0 <= state < len(HMM_STATES):
            forward = path.index(0) <= path.index(2) if {0, 2} <= set(path) else True
            start, end = ((17, 4), (4, 4), (4, 17))[state if forward else 2 - state]
            yield (
                f'<path class="state" d="M{x:.1f} {top + start}L{x + width:.1f} {top + end}">'
                f"<title>{HMM_STATES[state]}</title></path>"
            )
        x += width
    yield f'<text x="{LEFT - 4}" y="{top + 14}" text-anchor="end">HMM</text>'
    if max(path, default=-1) < 0:
        yield f'<text x="{LEFT + 6}" y="{top + 14}">no state path</text>'
