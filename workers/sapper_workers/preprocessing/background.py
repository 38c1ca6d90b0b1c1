"""Background subtraction: removing the ground's usual echo from each aligned trace.

Every statistic is robust, so that an object's echo hardly enters its own background.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.jit import inline_kernel, inner_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    absolute,
    load,
    maximum,
    minimum,
    reduce_sum,
    splat,
    store,
    where_less,
)
from sapper_workers.layout import (
    BOUNCE,
    DEPTH,
    RESIDUAL_OFFSET,
    SAMPLES_PER_PERIOD,
    SCALE,
    SCALE_DEVIATION,
    SHIFT,
    SHIFT_DEVIATION,
    SPREAD_OFFSET,
    TOP,
)
from sapper_workers.records import F32, U8, UNTRAINABLE, UNUSABLE, Reason

MEDIAN_ROWS = 41
SPREAD_ROWS = 80
MIN_SPREAD = 2e-4
"""As a fraction of the bounce's amplitude. Noise-free data would otherwise whiten to infinity."""
SETTLED_ROWS = 12
SPREAD_CHECK_ROW = 76
"""Just before the end of a lane's shortest warm-up."""
_MIN_SCALE = 0.02
_LEARNING = int(Reason.LEARNING)
_BLOCKS = DEPTH // VECTOR_WIDTH
_GATE_TIMES = (np.arange(VECTOR_WIDTH) + TOP - BOUNCE) / SAMPLES_PER_PERIOD
_GATE = np.exp(-(_GATE_TIMES**4)).astype(np.float32)

_CHANNEL = np.dtype(
    [("row_count", "i8"), ("shift", "f8"), ("shift_variance", "f8"), ("log_scale", "f8")]
)


class BackgroundEstimate(NamedTuple):
    """Each channel's last aligned traces, and their running statistics."""

    channels: NDArray[np.void]  # [channel] of _CHANNEL
    ring: F32  # [channel, row, depth]
    ordered: F32  # [channel, block of depths, rank, lane], with infinity after the last
    slopes: F32  # [channel, depth]: covariance of the residual with the shift
    spreads: F32  # [channel, depth]


def create_background_estimate(channels: int) -> BackgroundEstimate:
    ring = allocate_aligned(channels, MEDIAN_ROWS, DEPTH)
    ordered = allocate_aligned(channels, _BLOCKS, MEDIAN_ROWS + 1, VECTOR_WIDTH)
    ring[...] = ordered[...] = np.inf
    slopes, spreads = allocate_aligned(2, channels, DEPTH)
    return BackgroundEstimate(np.zeros(channels, _CHANNEL), ring, ordered, slopes, spreads)


@inline_kernel
def _update_median(oldest: F32, ordered: F32, trace: F32) -> None:
    """Replace the `oldest` trace with `trace`, keeping each depth's values sorted."""
    for block in range(_BLOCKS):
        index, ranks = block * VECTOR_WIDTH, ordered[block]
        old, new = load(oldest, index), load(trace, RESIDUAL_OFFSET + index)
        store(oldest, index, new)
        current = load(ranks, 0)
        below = minimum(current, new)
        for rank in range(MEDIAN_ROWS):
            above = load(ranks, (rank + 1) * VECTOR_WIDTH)
            kept = where_less(current, old, current, above)
            store(ranks, rank * VECTOR_WIDTH, maximum(below, minimum(kept, new)))
            below, current = kept, above


@inner_kernel
def _deflate_spreads(ordered: F32, spreads: F32) -> None:
    """Replace each spread that an object has inflated with a robust estimate.

    On a short line one mine fills a third of the rows, and would set the spread that it is measured
    against. The shortest interval that holds half of the rows ignores it. That interval is about
    1.1 spreads on plain ground, where the less noisy running estimate is kept. The factors were
    chosen on 1.4 m cuts from the training lanes.
    """
    half = MEDIAN_ROWS // 2 * VECTOR_WIDTH
    for block in range(_BLOCKS):
        shortest, ranks, index = splat(np.inf), ordered[block], block * VECTOR_WIDTH
        for low in range(0, MEDIAN_ROWS * VECTOR_WIDTH - half, VECTOR_WIDTH):
            shortest = minimum(shortest, load(ranks, low + half) - load(ranks, low))
        spread = load(spreads, index)
        limit = maximum(shortest * 2.5 - spread, shortest * 0.55)
        store(spreads, index, minimum(spread, limit))


@inline_kernel
def _track_bounce(state: np.void, rate: float, out: F32) -> float:
    """Write the bounce's deviations, update its running means, and return the clipped shift."""
    settled, mean_rate = state["row_count"] > SETTLED_ROWS, max(rate, 2 * (rate > 0) / MEDIAN_ROWS)
    shift_limit = 3 * np.sqrt(state["shift_variance"]) + 1 if settled else np.inf
    scale_limit = 0.3 if settled else np.inf
    log_scale = np.log(max(out[SCALE], np.float32(_MIN_SCALE)))
    state["shift"] += min(max(out[SHIFT] - state["shift"], -shift_limit), shift_limit) * mean_rate
    state["log_scale"] += (
        min(max(log_scale - state["log_scale"], -scale_limit), scale_limit) * mean_rate
    )
    out[SHIFT_DEVIATION] = deviation = out[SHIFT] - state["shift"]
    out[SCALE_DEVIATION] = log_scale - state["log_scale"]
    clipped = min(max(deviation, -shift_limit), shift_limit)
    state["shift_variance"] += (clipped * clipped - state["shift_variance"]) * rate / 2
    return float(clipped)


@inline_kernel
def _subtract_trace(estimate: BackgroundEstimate, channel: int, rate: float, out: F32) -> None:
    state, slopes = estimate.channels[channel], estimate.slopes[channel]
    spreads, count = estimate.spreads[channel], state["row_count"]
    shift = _track_bounce(state, rate, out)
    regressor = shift / (state["shift_variance"] + 0.05) * (count > MEDIAN_ROWS)
    middle = (min(count, MEDIAN_ROWS) - 1) // 2 * VECTOR_WIDTH
    for block in range(_BLOCKS):
        index = block * VECTOR_WIDTH
        median = load(estimate.ordered[channel, block], middle)
        residual = load(out, RESIDUAL_OFFSET + index) - median
        if block == 0:
            bounce = median * load(_GATE, 0)
            excess = reduce_sum(residual * bounce) / (reduce_sum(bounce * bounce) + 1e-9)
            residual = residual - bounce * excess
        slope, spread = load(slopes, index), load(spreads, index)
        coupling = slope * regressor
        residual = residual - coupling
        limit = maximum(spread, MIN_SPREAD) * (3.0 if count > SETTLED_ROWS else 1e6)
        clipped = maximum(minimum(residual, limit), limit * -1.0)
        store(slopes, index, slope + ((clipped + coupling) * shift - slope) * (rate / 2))
        store(spreads, index, spread + (absolute(clipped) * 1.25 - spread) * rate)
        store(out, RESIDUAL_OFFSET + index, residual * (count >= SETTLED_ROWS))


@lean_kernel
def subtract_background(estimate: BackgroundEstimate, reasons: U8, values: F32) -> None:
    """Turn aligned traces into residuals, in place, and write spreads and bounce deviations.

    Three things are subtracted: the running median; a change in the bounce's amplitude
    (eq. 13-14); and the antenna coupling, which is fixed in time and so moves with the shift.
    """
    for channel in range(values.shape[1]):
        state, spreads = estimate.channels[channel], estimate.spreads[channel]
        ordered = estimate.ordered[channel]
        for row in range(values.shape[0]):
            out, reason, rate = values[row, channel], reasons[row, channel], 0.0
            aligned = reason < UNUSABLE and out[SCALE] != 0
            if aligned and reason < UNTRAINABLE:
                _update_median(
                    estimate.ring[channel, state["row_count"] % MEDIAN_ROWS], ordered, out
                )
                state["row_count"] += 1
                rate = 1 / min(state["row_count"], SPREAD_ROWS)
                if state["row_count"] == SPREAD_CHECK_ROW:
                    _deflate_spreads(ordered, spreads)
            if state["row_count"] < SETTLED_ROWS:
                reasons[row, channel] = max(reason, _LEARNING)
            for index in range(0, DEPTH, VECTOR_WIDTH):
                store(out, SPREAD_OFFSET + index, maximum(load(spreads, index), MIN_SPREAD))
            if aligned and state["row_count"]:
                _subtract_trace(estimate, channel, rate, out)
            else:
                for index in range(0, DEPTH, VECTOR_WIDTH):
                    store(out, RESIDUAL_OFFSET + index, 0.0)
