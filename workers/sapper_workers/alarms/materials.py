"""Metal or plastic, and how deep: Friedlander's least residual to each class's SVD subspace.

A class's subspace holds its echoes from their top on. So the delay at which the better class fits
is the time to the mine's top and back.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sapper_workers.layout import BOUNCE, TOP
from sapper_workers.records import F32, F64, I64, Material

CLASSES = ("plastic", "metal")
HALF_ROWS = 2
LEAD_SAMPLES, SAMPLES = 5, 14
"""A signature starts `LEAD_SAMPLES` before the top of the echo, and is `SAMPLES` long."""
DELAYS = 28
RANK = 4
SIZE = 3 * SAMPLES
MIN_CLASS_PROBABILITY = 0.65
"""The type is unknown unless one class is at least this likely."""
_STRONG_ECHO = 0.15

Part = Mapping[str, NDArray[Any]]


def extract_signatures(block: F32, channel: int, neighbours: I64, usable: NDArray[np.bool_]) -> F32:
    """Return [delay, SIZE] for residuals [2 * HALF_ROWS + 1, channel, depth] centred on a mine.

    A signature is the apex, the flanks along the track and those across it. `neighbours` is
    from `find_neighbours`, and `usable` is [row, channel].
    """
    rows = np.array([0, 1, 2, 1, 0], "f4")[:, None] * usable
    sides = [
        side for side in neighbours[channel, ::2].tolist() if side >= 0 and rows[:, side].any()
    ]

    def compute_mean(weights: F32, channels: list[int]) -> F32:
        summed = np.einsum("rc,rcd->d", weights[:, channels], block[:, channels])
        return np.asarray(summed / max(weights[:, channels].sum(), 1))

    ends = np.array([1, 0, 0, 0, 1], "f4")[:, None] * usable
    flank = compute_mean(ends, [channel])
    # With no neighbour, a round mine's flank along the track stands in for the one across it.
    traces = np.array(
        [compute_mean(rows, [channel]), flank, compute_mean(rows, sides) if sides else flank]
    )
    first = BOUNCE - TOP - LEAD_SAMPLES
    windows = sliding_window_view(np.arcsinh(traces / _STRONG_ECHO), SAMPLES, axis=1)
    return windows[:, first : first + DELAYS].transpose(1, 0, 2).reshape(DELAYS, SIZE)


def compute_residuals(part: Part, signatures: F32) -> F64:
    """Return [class, delay]: the energy outside each subspace, minus the signature's energy."""
    centred = signatures - part["means"][:, None]
    residuals = (centred**2).sum(-1) - ((centred @ part["bases"]) ** 2).sum(-1)
    return np.asarray(residuals - (signatures**2).sum(-1), np.float64)


def compute_margin(residuals: F64) -> float:
    """Return how much better metal fits than plastic, compressed by arcsinh."""
    plastic, metal = residuals.min(axis=1)
    return float(np.arcsinh(plastic - metal))


def name_material(metal_logit: float) -> Material:
    if abs(metal_logit) < np.log(MIN_CLASS_PROBABILITY / (1 - MIN_CLASS_PROBABILITY)):
        return "unknown"
    return "metal" if metal_logit > 0 else "plastic"


def classify_material(part: Part, signatures: F32) -> tuple[Material, float]:
    """Return the material, and the samples from the ground bounce to the echo of its top."""
    residuals = compute_residuals(part, signatures)
    slope, offset = part["logistic"]
    metal_logit = slope * compute_margin(residuals) + offset
    by_delay = residuals[int(metal_logit > 0)]
    delay = float(best := int(by_delay.argmin()))
    if 0 < best < DELAYS - 1:
        early, middle, late = by_delay[best - 1 : best + 2].tolist()
        delay += 0.5 * (early - late) / (early - 2 * middle + late + 1e-12)
    is_explained = -by_delay[best] >= part["least_explained"]
    return name_material(metal_logit) if is_explained else "unknown", delay
