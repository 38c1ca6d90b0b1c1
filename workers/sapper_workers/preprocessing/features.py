"""Observations for the HMM: derivative (eq. 15), normalisation (eq. 16) and edges (eq. 17-18).

Also the sub-band amplitudes that the hybrid adds, and the energy that is the baseline.
"""

from typing import NamedTuple

import numpy as np

from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned, copy_aligned, multiply_matrix
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    absolute,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    splat,
    sqrt,
    store,
    where_less,
)
from sapper_workers.layout import (
    BANDS_OFFSET,
    DEPTH,
    EDGES_OFFSET,
    ENERGY,
    ENERGY_LAG,
    FEATURE_LAG,
    RESIDUAL_OFFSET,
    SAMPLES_PER_PERIOD,
    SPREAD_OFFSET,
)
from sapper_workers.preprocessing.background import MIN_SPREAD
from sapper_workers.records import F32, I64, U8, UNTRAINABLE, UNUSABLE

_FIRST_DERIVATIVE = np.array([-1, -2, 0, 2, 1]) / 3
TAPS = np.convolve(_FIRST_DERIVATIVE, _FIRST_DERIVATIVE).astype(np.float32)
NORMAL_ROWS = 100
NORMAL_DELAY = 8
"""Rows enter the statistics this late, so that one flank of a mine does not attenuate the other."""
INITIAL_ROWS, INITIAL_DEVIATION_LIMIT = 80, 2.0
"""In a lane's first rows the deviation is at most this many spreads, which are robust there."""
FIRST_BIN, BINS = 10, 32
"""The depths that the edges are taken from."""
SLOPE = 0.75
"""Samples by which a diagonal falls from one row to the next."""
GAP_DECAY = 0.8
"""A row with no trace repeats the one before, by this much. Zeros would cut edges into an echo."""
_RING = 16
_LAST = _RING - 1  # as a mask, it wraps an index
_LANE = np.arange(VECTOR_WIDTH, dtype=np.float32)


class FeatureState(NamedTuple):
    row_counts: I64  # [channel]
    trained_rows: I64  # [channel]: rows in the normalisation's statistics
    trainable_rows: I64  # [channel]: consecutive rows that are fit to train on
    residuals: F32  # [channel, ring, depth]
    whitened: F32  # [channel, ring, depth]
    energies: F32  # [channel, ring]
    derivatives: F32  # [channel, ring, depth]
    normalised: F32  # [channel, ring, depth]: the normalised derivative
    means: F32  # [channel, depth] of the derivative
    deviations: F32
    bands: F32  # matrix from a whitened residual to short-time Fourier terms
    scratch: F32


def create_feature_state(channels: int) -> FeatureState:
    depth = np.arange(DEPTH)[:, None]
    centres = np.repeat([13, 21, 29, 37], 4)
    cycles = np.tile([0.45, 0.8, 1.15, 1.5], 4) / SAMPLES_PER_PERIOD
    window = np.exp(-(((depth - centres) / 5.0) ** 2) + 2j * np.pi * cycles * depth) / 4
    return FeatureState(
        row_counts=np.zeros(channels, np.int64),
        trained_rows=np.zeros(channels, np.int64),
        trainable_rows=np.zeros(channels, np.int64),
        residuals=allocate_aligned(channels, _RING, DEPTH),
        whitened=allocate_aligned(channels, _RING, DEPTH),
        energies=allocate_aligned(channels, _RING),
        derivatives=allocate_aligned(channels, _RING, DEPTH),
        normalised=allocate_aligned(channels, _RING, DEPTH),
        means=allocate_aligned(channels, DEPTH),
        deviations=allocate_aligned(channels, DEPTH),
        bands=copy_aligned(np.c_[window.real, window.imag, np.zeros((DEPTH, 32))]),
        scratch=allocate_aligned(64),
    )


@inline_kernel
def _normalise_derivative(state: FeatureState, channel: int, now: int, columns: F32) -> None:
    """Normalise the derivative over the last rows by its own running mean and deviation."""
    train = state.trainable_rows[channel] >= len(TAPS) + NORMAL_DELAY
    state.trained_rows[channel] += train
    rate = 1 / min(state.trained_rows[channel], NORMAL_ROWS) if train else 0.0
    settled = state.trained_rows[channel] > 8
    residuals, derivatives = state.residuals[channel], state.derivatives[channel]
    means, deviations = state.means[channel], state.deviations[channel]
    for index in range(0, DEPTH, VECTOR_WIDTH):
        derivative = splat(0.0)
        for tap in range(len(TAPS)):
            derivative = derivative + load(residuals[(now - tap) & _LAST], index) * TAPS[tap]
        mean, deviation = load(means, index), load(deviations, index)
        if now < INITIAL_ROWS:
            bound = load(columns, SPREAD_OFFSET + index)
            deviation = minimum(deviation, bound * INITIAL_DEVIATION_LIMIT)
            mean = maximum(minimum(mean, bound), bound * -1.0)
        floored = maximum(deviation, MIN_SPREAD)
        store(
            state.normalised[channel, now & _LAST], index, (derivative - mean) / floored * settled
        )
        store(derivatives[now & _LAST], index, derivative)
        # Clipping outliers, instead of skipping them, lets the statistics follow any new soil.
        limit = floored * (2.5 if settled else 1e6)
        delayed = load(derivatives[(now - NORMAL_DELAY) & _LAST], index)
        clipped = maximum(minimum(delayed - mean, limit), limit * -1.0)
        store(means, index, mean + clipped * rate)
        store(deviations, index, deviation + (absolute(clipped) * 1.25 - deviation) * rate)


@inline_kernel
def _compute_edges(normalised: F32, now: int, out: F32) -> None:
    """Write the rising and falling edges of the positive and negative part, in 4 depth bands."""
    before, middle = normalised[(now - 2) & _LAST], normalised[(now - 1) & _LAST]
    after, lane = normalised[now & _LAST], load(_LANE, 0)
    for half in range(BINS // VECTOR_WIDTH):
        index = FIRST_BIN + half * VECTOR_WIDTH
        for falling in range(2):
            fall = 2 * falling - 1
            a = load(before, index) * (1 - SLOPE) + load(before, index - fall) * SLOPE
            b = load(middle, index)
            c = load(after, index) * (1 - SLOPE) + load(after, index + fall) * SLOPE
            strengths = minimum(minimum(a, b), c), maximum(maximum(a, b), c) * -1.0
            for negative in range(2):
                column = EDGES_OFFSET + 8 * falling + 4 * negative + 2 * half
                out[column] = reduce_max(where_less(lane, 8.0, strengths[negative], 0.0))
                out[column + 1] = reduce_max(where_less(lane, 8.0, 0.0, strengths[negative]))
    # Nothing under one deviation counts. The fourth root keeps metal and plastic on one scale.
    store(out, EDGES_OFFSET, (sqrt(sqrt(maximum(load(out, EDGES_OFFSET), 1.0))) - 1.0) * 4.0)


@inline_kernel
def _append_residual(state: FeatureState, channel: int, now: int, usable: bool, out: F32) -> None:
    """Add the row to the rings, and write the energy column."""
    residuals, energies, squares = state.residuals[channel], state.energies[channel], splat(0.0)
    for index in range(0, DEPTH, VECTOR_WIDTH):
        residual = load(out, RESIDUAL_OFFSET + index)
        whitened = residual / load(out, SPREAD_OFFSET + index)
        if not usable:
            residual = load(residuals[(now - 1) & _LAST], index) * GAP_DECAY
            residual = where_less(absolute(residual), 1e-9, 0.0, residual)  # no denormals
        store(residuals[now & _LAST], index, residual)
        store(state.whitened[channel, now & _LAST], index, whitened)
        squares = squares + whitened * whitened
    energies[now & _LAST], energy = reduce_sum(squares) / DEPTH, 0.0
    for age in range(2 * ENERGY_LAG + 1):
        energy += energies[(now - age) & _LAST]
    out[ENERGY] = np.log(np.float32(energy / (2 * ENERGY_LAG + 1) + 1e-3))


@lean_kernel
def extract_features(state: FeatureState, reasons: U8, values: F32, with_bands: bool) -> None:
    """Fill the columns of edges, bands and energy from those of the residual and its spread."""
    for channel in range(values.shape[1]):
        for row in range(values.shape[0]):
            out, reason, now = (
                values[row, channel],
                reasons[row, channel],
                state.row_counts[channel],
            )
            state.row_counts[channel] += 1
            streak = state.trainable_rows[channel] + 1
            state.trainable_rows[channel] = streak if reason < UNTRAINABLE else 0
            _append_residual(state, channel, now, reason < UNUSABLE, out)
            _normalise_derivative(state, channel, now, out)
            _compute_edges(state.normalised[channel], now, out)
            if with_bands:
                whitened = state.whitened[channel, (now - FEATURE_LAG) & _LAST]
                multiply_matrix(state.bands, whitened, 0, state.scratch)
                re, im = load(state.scratch, 0), load(state.scratch, VECTOR_WIDTH)
                store(out, BANDS_OFFSET, sqrt(sqrt(sqrt(re * re + im * im))) * 2.0 - 2.0)
