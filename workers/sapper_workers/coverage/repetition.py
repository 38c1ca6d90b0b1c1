"""Measures how closely a channel repeats its own earlier rows, or another channel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.jit import inline_kernel, inner_kernel
from sapper_workers.kernels.matmul import allocate_aligned
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)
from sapper_workers.records import F32, I64, Geometry

CHANNEL_LOOP_ROWS = 96
ARRAY_LOOP_ROWS = 1024
"""The longest loops that are found: 7.2 m and 77 m at the usual step."""
_LOOP_BLOCKS = 3
_ABSENT = 1e3  # a signature that matches no real one
_MIN_COPY_DISTANCE_M = 0.12  # closer channels see much the same ground
_COPY_OFFSET = 12  # the first residual sample under the ground bounce


class LoopState(NamedTuple):
    signatures: F32  # [channel, 2 * lag]: a ring, newest first, stored twice
    distances: F32  # [block, channel, lag - 1]: squared differences, summed over a block
    counts: I64  # [block, channel]: rows in those sums


def create_loop_state(channel_count: int, lag_count: int) -> LoopState:
    signatures = allocate_aligned(channel_count, 2 * lag_count)
    signatures[:] = _ABSENT
    distances = allocate_aligned(_LOOP_BLOCKS, channel_count, lag_count)
    return LoopState(signatures, distances, np.zeros((_LOOP_BLOCKS, channel_count), np.int64))


def find_separate_channels(geometry: Geometry) -> NDArray[np.bool_]:
    """Return [channel, channel]: whether the two are too far apart to see the same ground."""
    across_m = np.array(geometry.channel_across_m)
    return np.asarray(np.abs(across_m - across_m[:, None]) >= _MIN_COPY_DISTANCE_M)


@inner_kernel
def clear_signatures(state: LoopState) -> None:
    """Call between passes, which may rightly see the same ground."""
    for offset in range(0, state.signatures.size, VECTOR_WIDTH):
        store(state.signatures, offset, _ABSENT)


@inline_kernel
def add_signature(
    state: LoopState, row: int, block: int, channel: int, signature: float, is_valid: bool
) -> None:
    """Compare one row's `signature` with the channel's earlier ones, and store it."""
    ring, lag_count = state.signatures[channel], state.distances.shape[2]
    head = lag_count - 1 - row % lag_count
    if is_valid:
        distances = state.distances[block % _LOOP_BLOCKS, channel]
        state.counts[block % _LOOP_BLOCKS, channel] += 1
        for lag in range(0, lag_count, VECTOR_WIDTH):
            difference = load(ring, head + 1 + lag) - signature
            store(distances, lag, load(distances, lag) + difference * difference)
    ring[head] = ring[head + lag_count] = signature


@inline_kernel
def close_loop_block(state: LoopState, block: int, channel: int, min_rows: int) -> float:
    """Return the least distance at any lag, relative to that at lag 1; 1 with under `min_rows`."""
    one, two, three = (
        state.distances[0, channel],
        state.distances[1, channel],
        state.distances[2, channel],
    )
    adjacent, negated = one[0] + two[0] + three[0], splat(-np.inf)
    for lag in range(0, len(one), VECTOR_WIDTH):
        negated = maximum(negated, (load(one, lag) + load(two, lag) + load(three, lag)) * -1.0)
        store(state.distances[(block + 1) % _LOOP_BLOCKS, channel], lag, 0.0)
    row_count = state.counts[0, channel] + state.counts[1, channel] + state.counts[2, channel]
    state.counts[(block + 1) % _LOOP_BLOCKS, channel] = 0
    return float(-reduce_max(negated) / adjacent) if row_count >= min_rows and adjacent > 0 else 1.0


@inner_kernel
def measure_copies(
    changes: F32, valid: NDArray[np.bool_], separate: NDArray[np.bool_], nearest: F32
) -> None:
    """Fill `nearest` [channel] with 1 less the best correlation of its `changes` with another's."""
    for channel in range(len(valid)):
        nearest[channel] = 1.0
    for channel in range(len(valid)):
        upper = load(changes[channel], _COPY_OFFSET)
        lower = load(changes[channel], _COPY_OFFSET + VECTOR_WIDTH)
        energy = reduce_sum(upper * upper + lower * lower)
        for other in range(channel if valid[channel] else 0):
            if valid[other] and separate[channel, other]:
                a = load(changes[other], _COPY_OFFSET)
                b = load(changes[other], _COPY_OFFSET + VECTOR_WIDTH)
                product = reduce_sum(a * upper + b * lower)
                distance = 1 - abs(product) / np.sqrt(energy * reduce_sum(a * a + b * b) + 1e-30)
                nearest[channel] = min(nearest[channel], distance)
                nearest[other] = min(nearest[other], distance)
