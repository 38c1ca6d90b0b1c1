"""Statistics of each channel's residual over blocks of rows, from which sensitivity is predicted.

Most are log powers, by band of depth, of the residual and of its differences along the track,
across it and in time. Soil clutter is correlated along and across the track, and noise is not.
Logarithms keep a buried object from dominating a mean over blocks.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.coverage.repetition import (
    ARRAY_LOOP_ROWS,
    CHANNEL_LOOP_ROWS,
    LoopState,
    add_signature,
    clear_signatures,
    close_loop_block,
    create_loop_state,
    find_separate_channels,
    measure_copies,
)
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.kernels.jit import inline_kernel, inner_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned
from sapper_workers.kernels.simd import VECTOR_WIDTH, Vec, load, minimum, reduce_sum, splat, store
from sapper_workers.kernels.vector_math import log
from sapper_workers.layout import DEPTH, RESIDUAL_OFFSET, SCALE, SHIFT, SPREAD_OFFSET
from sapper_workers.records import F32, I64, U8, UNTRAINABLE, UNUSABLE, Geometry

BLOCK_ROWS = 4
BAND_COUNT = 6
# Groups of BAND_COUNT statistics. ALONG_n is the difference over n rows.
POWER, ALONG_1, ALONG_2, ALONG_4, ACROSS_NEAR, ACROSS_FAR, TIME_SLOPE, SPREAD_POWER = range(8)
_GROUP_COUNT = 8
_SCALARS = _GROUP_COUNT * BAND_COUNT
SHIFT_1, SHIFT_4, SHIFT_ACROSS, SHIFT_FAR = range(_SCALARS, _SCALARS + 4)
SCALE_1, SCALE_4, SCALE_ACROSS, MEAN_SCALE = range(_SCALARS + 4, _SCALARS + 8)
CURVATURE, NARROWBAND, LOST_FRACTION, NEIGHBOUR_COUNT = range(_SCALARS + 8, _SCALARS + 12)
LOOP_DISTANCE, COPY_DISTANCE, INTERVAL, STEP = range(_SCALARS + 12, _SCALARS + 16)
STATISTIC_COUNT = _SCALARS + 16

_RING_ROWS = 5
_MARGIN = VECTOR_WIDTH  # zeros on both sides of a residual, for loads that are offset in time
_SHIFT_SLOT, _SCALE_SLOT = 0, 1  # in the leading margin, clear of those loads
_TONE_LAG = 12
_MIN_POWER, _MAX_POWER = 1e-8, 1e4
_MIN_FAR_M = 0.5
_MIN_LOOP_ROWS = 3 * BLOCK_ROWS - 2
_MAX_ARRAY_LOOP_DISTANCE = 0.018
_UPPER_HALF = (np.arange(VECTOR_WIDTH) < VECTOR_WIDTH // 2).astype(np.float32)


class StatisticsState(NamedTuple):
    counters: I64  # rows so far; whether the last one stood for ground
    ring: F32  # [row, channel, margin + depth + margin]
    run_lengths: I64  # [channel]: consecutive usable rows
    changes: F32  # [channel, depth + margin]: the newest row less the fourth before it
    valid: NDArray[np.bool_]  # [channel]: whether all of the ring's rows are usable
    sums: F32  # [channel, group, depth], and one more group for CURVATURE and the tone's lags
    scalars: F32  # [channel, statistic]
    row_counts: I64  # [channel]: valid rows in this block
    copy_distances: F32  # [channel]
    loops: LoopState
    array_loop: LoopState  # of one signature for all channels
    partners: I64  # [channel, (neighbour, other neighbour, far channel)]; -1 for none
    separate: NDArray[np.bool_]


def create_statistics_state(geometry: Geometry) -> StatisticsState:
    count, across_m = geometry.channels, np.array(geometry.channel_across_m)
    order = np.argsort(across_m, kind="stable")
    far = np.empty(count, np.int64)
    far[order] = np.roll(order, count // 2)
    far[np.abs(across_m[far] - across_m) < _MIN_FAR_M] = -1
    return StatisticsState(
        counters=np.zeros(2, np.int64),
        ring=allocate_aligned(_RING_ROWS, count, DEPTH + 2 * _MARGIN),
        run_lengths=np.zeros(count, np.int64),
        changes=allocate_aligned(count, DEPTH + _MARGIN),
        valid=np.zeros(count, np.bool_),
        sums=allocate_aligned(count, _GROUP_COUNT + 1, DEPTH),
        scalars=allocate_aligned(count, STATISTIC_COUNT),
        row_counts=np.zeros(count, np.int64),
        copy_distances=allocate_aligned(count),
        loops=create_loop_state(count, CHANNEL_LOOP_ROWS),
        array_loop=create_loop_state(1, ARRAY_LOOP_ROWS),
        partners=np.ascontiguousarray(np.column_stack([find_neighbours(geometry)[:, ::2], far])),
        separate=find_separate_channels(geometry),
    )


@inline_kernel
def _add_square(sums: F32, offset: int, value: Vec) -> None:
    store(sums, offset, load(sums, offset) + value * value)


@inline_kernel
def _store_trace(state: StatisticsState, row: int, channel: int, columns: F32) -> None:
    trace, oldest = (
        state.ring[row % _RING_ROWS, channel],
        state.ring[(row + 1) % _RING_ROWS, channel],
    )
    changes = state.changes[channel]
    for offset in range(0, DEPTH, VECTOR_WIDTH):
        residual = load(columns, RESIDUAL_OFFSET + offset)
        store(trace, _MARGIN + offset, residual)
        store(changes, offset, residual - load(oldest, _MARGIN + offset))
    trace[_SHIFT_SLOT], trace[_SCALE_SLOT] = columns[SHIFT], columns[SCALE]
    changes[DEPTH + _SHIFT_SLOT] = columns[SHIFT] - oldest[_SHIFT_SLOT]
    changes[DEPTH + _SCALE_SLOT] = columns[SCALE] - oldest[_SCALE_SLOT]


@inline_kernel
def _compute_signature(state: StatisticsState, row: int, channel: int) -> float:
    """Return the ground bounce's change since the last row, which no slow adaptation affects."""
    trace, previous = (
        state.ring[row % _RING_ROWS, channel],
        state.ring[(row - 1) % _RING_ROWS, channel],
    )
    scale_sum = abs(trace[_SCALE_SLOT]) + abs(previous[_SCALE_SLOT]) + 0.01
    scale_change = (trace[_SCALE_SLOT] - previous[_SCALE_SLOT]) / scale_sum
    return float(trace[_SHIFT_SLOT] - previous[_SHIFT_SLOT] + 3 * scale_change)


@inline_kernel
def _accumulate_along(state: StatisticsState, row: int, channel: int, columns: F32) -> None:
    trace, sums = state.ring[row % _RING_ROWS, channel], state.sums[channel]
    previous = state.ring[(row - 1) % _RING_ROWS, channel]
    second = state.ring[(row - 2) % _RING_ROWS, channel]
    changes, scalars = state.changes[channel], state.scalars[channel]
    curvature = in_phase = quadrature = splat(0.0)
    for offset in range(0, DEPTH, VECTOR_WIDTH):
        residual = load(trace, _MARGIN + offset)
        earlier, later = load(trace, _MARGIN + offset - 1), load(trace, _MARGIN + offset + 1)
        _add_square(sums, POWER * DEPTH + offset, residual)
        _add_square(sums, ALONG_1 * DEPTH + offset, residual - load(previous, _MARGIN + offset))
        _add_square(sums, ALONG_2 * DEPTH + offset, residual - load(second, _MARGIN + offset))
        _add_square(sums, ALONG_4 * DEPTH + offset, load(changes, offset))
        _add_square(sums, TIME_SLOPE * DEPTH + offset, later - earlier)
        _add_square(sums, SPREAD_POWER * DEPTH + offset, load(columns, SPREAD_OFFSET + offset))
        if offset == VECTOR_WIDTH:  # where the reference mine's echo lies
            curvature = earlier + later - residual * 2.0
            in_phase = residual * load(trace, _MARGIN + offset + _TONE_LAG)
            quadrature = residual * load(trace, _MARGIN + offset + _TONE_LAG + 1)
    extra = _GROUP_COUNT * DEPTH
    _add_square(sums, extra, curvature)
    store(sums, extra + VECTOR_WIDTH, load(sums, extra + VECTOR_WIDTH) + in_phase)
    store(sums, extra + 2 * VECTOR_WIDTH, load(sums, extra + 2 * VECTOR_WIDTH) + quadrature)
    scalars[SHIFT_1] += (trace[_SHIFT_SLOT] - previous[_SHIFT_SLOT]) ** 2
    scalars[SHIFT_4] += changes[DEPTH + _SHIFT_SLOT] ** 2
    scalars[SCALE_1] += (trace[_SCALE_SLOT] - previous[_SCALE_SLOT]) ** 2
    scalars[SCALE_4] += changes[DEPTH + _SCALE_SLOT] ** 2
    scalars[MEAN_SCALE] += trace[_SCALE_SLOT] ** 2 + 1e-3


@inline_kernel
def _accumulate_across(state: StatisticsState, channel: int) -> None:
    """A missing partner counts as an uncorrelated one."""
    sums, scalars, changes = state.sums[channel], state.scalars[channel], state.changes[channel]
    for index in range(3):
        partner = state.partners[channel, index]
        has_partner = partner >= 0 and state.valid[partner]
        other = state.changes[partner if has_partner else channel]
        weight = np.float32(1.0 if has_partner else 1 - np.sqrt(2.0))
        group = ACROSS_NEAR if index < 2 else ACROSS_FAR
        for offset in range(0, DEPTH, VECTOR_WIDTH):
            difference = load(changes, offset) - load(other, offset) * weight
            _add_square(sums, group * DEPTH + offset, difference)
        shift, scale = DEPTH + _SHIFT_SLOT, DEPTH + _SCALE_SLOT
        scalars[SHIFT_ACROSS if index < 2 else SHIFT_FAR] += (
            changes[shift] - other[shift] * weight
        ) ** 2
        if index < 2:
            scalars[SCALE_ACROSS] += (changes[scale] - other[scale] * weight) ** 2
            scalars[NEIGHBOUR_COUNT] += 1 + has_partner


@inner_kernel
def _close_block(state: StatisticsState, block: int, out: F32, row_counts: I64) -> None:
    array_distance = close_loop_block(state.array_loop, block, 0, _MIN_LOOP_ROWS)
    # With so many lags, only a near-perfect match is no coincidence.
    array_distance = array_distance if array_distance < _MAX_ARRAY_LOOP_DISTANCE else 1.0
    for channel in range(len(out)):
        sums, scalars, result = state.sums[channel], state.scalars[channel], out[channel]
        row_count = row_counts[channel] = state.row_counts[channel]
        state.row_counts[channel] = 0
        for index in range(_SCALARS // 2):
            powers = load(sums, index * VECTOR_WIDTH) * (2 / VECTOR_WIDTH)
            scalars[2 * index] = reduce_sum(powers * load(_UPPER_HALF, 0))
            scalars[2 * index + 1] = reduce_sum(powers - powers * load(_UPPER_HALF, 0))
        extra = _GROUP_COUNT * DEPTH
        scalars[CURVATURE] = reduce_sum(load(sums, extra)) / VECTOR_WIDTH
        in_phase = reduce_sum(load(sums, extra + VECTOR_WIDTH))
        quadrature = reduce_sum(load(sums, extra + 2 * VECTOR_WIDTH))
        scalars[NARROWBAND] = np.sqrt(in_phase**2 + quadrature**2) / VECTOR_WIDTH
        loop_distance = close_loop_block(state.loops, block, channel, _MIN_LOOP_ROWS)
        scalars[LOOP_DISTANCE] = (min(loop_distance, array_distance) + 1e-3) * row_count
        scalars[COPY_DISTANCE] = (max(state.copy_distances[channel], 0) + 1e-2) * row_count
        for offset in range(0, STATISTIC_COUNT, VECTOR_WIDTH):
            means = load(scalars, offset) * (1 / max(row_count, 1)) + _MIN_POWER
            store(result, offset, log(minimum(means, _MAX_POWER)))
            store(scalars, offset, 0.0)
        for offset in range(0, sums.size, VECTOR_WIDTH):
            store(sums, offset, 0.0)


@lean_kernel
def compute_block_statistics(
    state: StatisticsState,
    marks: NDArray[np.void],
    values: F32,
    reasons: U8,
    out: F32,
    row_counts: I64,
) -> None:
    """Fill `out` [block, channel, statistic] for the blocks that these rows complete.

    `row_counts` [block, channel] gets the number of rows that each entry is based on.
    """
    block_count = 0
    for index in range(len(marks)):
        row, is_ground = state.counters[0], not np.isnan(marks[index]["along_m"])
        if state.counters[1] and not is_ground:
            clear_signatures(state.loops)
            clear_signatures(state.array_loop)
        state.counters[0], state.counters[1] = row + 1, is_ground
        array_signature, has_valid = 0.0, False
        for channel in range(values.shape[1]):
            columns = values[index, channel]
            is_usable = is_ground and reasons[index, channel] < UNUSABLE
            state.run_lengths[channel] = state.run_lengths[channel] + 1 if is_usable else 0
            is_valid = state.valid[channel] = state.run_lengths[channel] >= _RING_ROWS
            if is_usable:
                _store_trace(state, row, channel, columns)
                signature = _compute_signature(state, row, channel)
                add_signature(state.loops, row, row // BLOCK_ROWS, channel, signature, is_valid)
                array_signature += signature if channel % 2 else -signature  # cancels heave
                has_valid |= is_valid
        if is_ground:
            add_signature(state.array_loop, row, row // BLOCK_ROWS, 0, array_signature, has_valid)
        for channel in range(values.shape[1]):
            if state.valid[channel]:
                state.row_counts[channel] += 1
                _accumulate_along(state, row, channel, values[index, channel])
                _accumulate_across(state, channel)
                scalars = state.scalars[channel]
                scalars[LOST_FRACTION] += 1 + 4 * (reasons[index, channel] >= UNTRAINABLE)
                scalars[INTERVAL] += marks[index]["interval_ns"]
                scalars[STEP] += marks[index]["step_m"]
        if row % BLOCK_ROWS == BLOCK_ROWS - 1:
            measure_copies(state.changes, state.valid, state.separate, state.copy_distances)
            _close_block(state, row // BLOCK_ROWS, out[block_count], row_counts[block_count])
            block_count += 1
