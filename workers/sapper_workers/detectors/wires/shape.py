"""Following a component across the array, and measuring what tells a wire from a root or mine."""

from typing import NamedTuple

import numpy as np

from sapper_workers.detectors.wires.components import Components
from sapper_workers.detectors.wires.energy_map import (
    FOCUS_LAG,
    OBLIQUE_DEG,
    RING,
    SKEWS_DEG,
    EnergyMap,
)
from sapper_workers.kernels.simd import VECTOR_WIDTH
from sapper_workers.records import F64, I64

FEATURES = ("energy", "size", "length", "level", "evenness", "sharpness", "skew", "depth")
"""The buried-wire study uses the first two."""
CORE_LEVEL = 0.65
END_LEVEL = 0.5
"""An object ends where its echo falls to this share of that of its core."""


class Shape(NamedTuple):
    """An object's apex in each channel that it crosses."""

    across_m: F64
    along_m: F64
    echo: F64
    features: F64


def _trace_ridge(
    energy: EnergyMap, cells: I64, across_m: F64, step_m: float
) -> tuple[F64, I64, float]:
    """Return the ridge's row in every channel, extrapolated past the component's ends."""
    strengths = energy.strength[cells[:, 0] % RING, cells[:, 1]].astype(float)
    # Faint clutter that happens to touch the object would bend its ridge.
    is_strong = strengths >= CORE_LEVEL * strengths.max()
    (rows, channels), weights = cells[is_strong].T, strengths[is_strong] ** 8
    total = np.bincount(channels, weights)
    core = np.flatnonzero(total)
    ridge = np.bincount(channels, weights * rows)[core] / total[core]
    skews = np.bincount(channels, weights * SKEWS_DEG[energy.skew[rows % RING, channels]])[core]
    slopes = np.tan(np.radians(skews / total[core])) / step_m
    before = np.minimum(across_m - across_m[core[0]], 0) * slopes[:3].mean()
    after = np.maximum(across_m - across_m[core[-1]], 0) * slopes[-3:].mean()
    ridge_rows = np.interp(across_m, across_m[core], ridge) + before + after
    return ridge_rows, core, float(skews.sum() / total.sum())


def _find_strongest_run(gains: F64, through: int) -> slice:
    """Return the run of channels that contains `through` and has the greatest sum."""
    left, right = np.cumsum(gains[through::-1]), np.cumsum(gains[through:])
    return slice(through - int(left.argmax()), through + int(right.argmax()) + 1)


def describe_component(
    energy: EnergyMap, components: Components, across_m: F64, step_m: float
) -> Shape:
    """Return the shape of the component that was finished last."""
    row_count, cells = components.counters[0], components.cells[: components.counters[1]]
    ridge_rows, core, skew_deg = _trace_ridge(energy, cells, across_m, step_m)
    channels = np.arange(len(across_m))
    rows = np.rint(ridge_rows).astype(int)[:, None] + np.arange(-3, 4)
    is_known = (
        (rows < row_count - FOCUS_LAG)
        & (rows >= row_count - RING)
        & ~np.isnan(components.along_m[rows % RING])
    )
    focused = energy.focused[rows % RING, channels[:, None], int(abs(skew_deg) > OBLIQUE_DEG)]
    focused = focused * is_known[..., None]  # [channel, row, depth]
    depth = int(focused[core, 3].sum(axis=0).argmax())
    near = focused[:, :, max(depth - 1, 0) : min(depth + 2, VECTOR_WIDTH)].max(axis=2)
    apex = 2 + near[:, 2:5].argmax(axis=1)
    echo = near[channels, apex].astype(float)
    run = _find_strongest_run(echo - END_LEVEL * np.median(echo[core]), core[len(core) // 2])
    kept = channels[run][is_known[channels, apex][run]]
    if not len(kept):
        kept, apex = core, np.full_like(apex, 3)
    echo = echo[kept].clip(0.1)
    along_m = components.along_m[rows[kept, apex[kept]] % RING]

    pitch_m = np.ptp(across_m) / (len(across_m) - 1)
    cosine = np.cos(np.radians(skew_deg))
    strengths = energy.strength[cells[:, 0] % RING, cells[:, 1]]
    low, level = np.sort(echo)[[len(echo) // 5, len(echo) // 2]]
    flanks = focused[kept][:, (0, 1, 5, 6), depth].mean()
    features = (
        np.log(strengths @ strengths * pitch_m * step_m),
        np.log(len(cells) * pitch_m * step_m),
        np.log((np.ptp(across_m[kept]) + pitch_m) / cosine),
        np.log(level),
        low / level,
        flanks / level,
        cosine,
        depth,
    )
    return Shape(across_m[kept], along_m, echo, np.array(features, float))
