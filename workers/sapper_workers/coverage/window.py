"""Means of block statistics over a centred window, and the checks for lost information.

Where a fault removes information, an injected echo would still be found although a real one is
lost. These checks therefore need no model: they test that the data changes as ground does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.coverage.statistics import (
    ALONG_2,
    ALONG_4,
    BAND_COUNT,
    BLOCK_ROWS,
    COPY_DISTANCE,
    LOOP_DISTANCE,
    MEAN_SCALE,
    NARROWBAND,
    POWER,
    SHIFT_4,
    STATISTIC_COUNT,
    StatisticsState,
    compute_block_statistics,
    create_statistics_state,
)
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned
from sapper_workers.kernels.simd import VECTOR_WIDTH, load, splat, store
from sapper_workers.records import F32, I64, U8, Geometry, Reason

WINDOW_BLOCKS = 5
WINDOW_LAG = (WINDOW_BLOCKS // 2 + 1) * BLOCK_ROWS - 1
"""Rows from the first of a window's centre block to the one that completes the window."""
OWN, NEIGHBOURS, ARRAY = range(3)
"""The channels that each of a cell's three feature vectors is the mean of."""

_CHECK_BLOCKS = 3
_ECHO_BANDS = 4  # from the air down to the reference mine's echo
_MAX_COPY_DISTANCE = np.log(0.06)
_MAX_LOOP_DISTANCE = np.log(0.02)
_MAX_ARRAY_LOOP_DISTANCE = np.log(0.1)
_MIN_ARRAY_CHANNELS = 4
_FROZEN_ARRAY_FRACTION = 0.7
_MAX_FROZEN_SHIFT = np.log(0.03**2)  # samples squared
_MAX_FROZEN_GROWTH = 0.15  # of the log power of differences, from 2 rows to 4
_MAX_FROZEN_DECAY = 0.4  # of that log power with depth: soil clutter decays, and noise does not
_MIN_TONE_CORRELATION = np.log(0.55)  # of a trace with itself, 2.5 periods later
_MAX_NO_GROUND_SCALE = np.log(0.25**2)
_COPIED, _LOOPED = int(Reason.COPIED), int(Reason.LOOPED)
_FROZEN, _NO_GROUND = int(Reason.FROZEN), int(Reason.NO_GROUND)


class WindowState(NamedTuple):
    block_count: I64  # [1]
    statistics: F32  # [block, channel, statistic]: a ring
    row_counts: I64  # [block, channel]
    faults: U8  # [block, channel]: what the checks found when each block was the newest


class Features(NamedTuple):
    """One entry for each block, which describes the block `WINDOW_BLOCKS // 2` before it."""

    vectors: F32  # [block, channel, (OWN, NEIGHBOURS, ARRAY), statistic]
    valid: NDArray[np.bool_]  # [block, channel]
    faults: U8  # [block, channel] of Reason


@inline_kernel
def has_tone(statistics: F32) -> bool:
    """Whether a narrowband signal dominates the depths of the reference mine's echo."""
    echo_power = 0.5 * (statistics[POWER * BAND_COUNT + 2] + statistics[POWER * BAND_COUNT + 3])
    return bool(statistics[NARROWBAND] - echo_power > _MIN_TONE_CORRELATION)


@inline_kernel
def _check_channel(state: WindowState, newest: int, channel: int) -> int:
    """Return the fault that the newest `_CHECK_BLOCKS` blocks show, or 0."""
    copy_distance, shift, growth, decay, scale = -np.inf, -np.inf, 0.0, 0.0, 0.0
    for age in range(_CHECK_BLOCKS):
        slot = (newest - age) % WINDOW_BLOCKS
        if not state.row_counts[slot, channel]:
            return 0
        statistics = state.statistics[slot, channel]
        # Under a tone, some pair of channels always agrees in phase.
        copy_distance = max(
            copy_distance, 0.0 if has_tone(statistics) else statistics[COPY_DISTANCE]
        )
        shift = max(shift, statistics[SHIFT_4])
        scale += statistics[MEAN_SCALE] / _CHECK_BLOCKS
        changes = statistics[ALONG_4 * BAND_COUNT :]
        decay += (changes[2] - changes[4]) / _CHECK_BLOCKS
        for band in range(_ECHO_BANDS):
            growth += (
                statistics[ALONG_4 * BAND_COUNT + band] - statistics[ALONG_2 * BAND_COUNT + band]
            )
    is_white = (
        growth < _MAX_FROZEN_GROWTH * _CHECK_BLOCKS * _ECHO_BANDS and decay < _MAX_FROZEN_DECAY
    )
    if shift < _MAX_FROZEN_SHIFT and is_white:
        return _NO_GROUND if scale < _MAX_NO_GROUND_SCALE else _FROZEN
    if state.statistics[newest % WINDOW_BLOCKS, channel, LOOP_DISTANCE] < _MAX_LOOP_DISTANCE:
        return _LOOPED
    return _COPIED if copy_distance < _MAX_COPY_DISTANCE else 0


@inline_kernel
def _check_block(state: WindowState, newest: int, faults: U8) -> None:
    slot, loop_distance, channel_count = newest % WINDOW_BLOCKS, 0.0, 0
    for channel in range(len(faults)):
        if state.row_counts[slot, channel]:
            loop_distance += (
                state.statistics[slot, channel, LOOP_DISTANCE] - _MAX_ARRAY_LOOP_DISTANCE
            )
            channel_count += 1
    array_fault = _LOOPED if channel_count >= _MIN_ARRAY_CHANNELS and loop_distance < 0 else 0
    frozen_count = 0
    for channel in range(len(faults)):
        state.faults[slot, channel] = _check_channel(state, newest, channel)
        frozen_count += state.faults[slot, channel] >= _FROZEN
    if (
        channel_count >= _MIN_ARRAY_CHANNELS
        and frozen_count > _FROZEN_ARRAY_FRACTION * channel_count
    ):
        array_fault = _FROZEN
    for channel in range(len(faults)):
        state.faults[slot, channel] = max(state.faults[slot, channel], array_fault)
        faults[channel] = 0
        for other_slot in range(WINDOW_BLOCKS):  # a fault outlasts the blocks that showed it
            faults[channel] = max(faults[channel], state.faults[other_slot, channel])


@inline_kernel
def _average_blocks(state: WindowState, vectors: F32, valid: NDArray[np.bool_]) -> None:
    for channel in range(len(valid)):
        row_count = 0
        for slot in range(WINDOW_BLOCKS):
            row_count += state.row_counts[slot, channel]
        valid[channel] = row_count > 0
        for offset in range(0, STATISTIC_COUNT, VECTOR_WIDTH):
            total = splat(0.0)
            for slot in range(WINDOW_BLOCKS):
                weight = state.row_counts[slot, channel] / max(row_count, 1)
                total = total + load(state.statistics[slot, channel], offset) * weight
            store(vectors[channel, OWN], offset, total)


@inline_kernel
def _average_channels(partners: I64, vectors: F32, valid: NDArray[np.bool_]) -> None:
    for offset in range(0, STATISTIC_COUNT, VECTOR_WIDTH):
        total, valid_count = splat(0.0), 0
        for channel in range(len(valid)):
            total = total + load(vectors[channel, OWN], offset)
            valid_count += valid[channel]
        for channel in range(len(valid)):
            beside = splat(0.0)
            for side in range(2):
                other = partners[channel, side]
                other = other if other >= 0 and valid[other] else channel
                beside = beside + load(vectors[other, OWN], offset) * 0.5
            store(vectors[channel, NEIGHBOURS], offset, beside)
            store(vectors[channel, ARRAY], offset, total * (1 / max(valid_count, 1)))


@lean_kernel
def _slide_window(
    state: WindowState, partners: I64, statistics: F32, row_counts: I64, out: Features
) -> None:
    for block in range(len(statistics)):
        newest = state.block_count[0]
        state.block_count[0] += 1
        for offset in range(0, statistics[block].size, VECTOR_WIDTH):
            store(state.statistics[newest % WINDOW_BLOCKS], offset, load(statistics[block], offset))
        for channel in range(row_counts.shape[1]):
            state.row_counts[newest % WINDOW_BLOCKS, channel] = row_counts[block, channel]
        _check_block(state, newest, out.faults[block])
        _average_blocks(state, out.vectors[block], out.valid[block])
        _average_channels(partners, out.vectors[block], out.valid[block])


class FeatureExtractor:
    """One lane's stream of sensitivity features."""

    STATE = ("_statistics", "_window")

    def __init__(self, geometry: Geometry) -> None:
        self._statistics: StatisticsState = create_statistics_state(geometry)
        shape = WINDOW_BLOCKS, geometry.channels
        self._window = WindowState(
            block_count=np.zeros(1, np.int64),
            statistics=allocate_aligned(*shape, STATISTIC_COUNT),
            row_counts=np.zeros(shape, np.int64),
            faults=np.zeros(shape, np.uint8),
        )

    def push(self, marks: NDArray[np.void], values: F32, reasons: U8) -> Features:
        """Return the features of the blocks that these rows complete."""
        open_rows = int(self._statistics.counters[0]) % BLOCK_ROWS
        shape = (open_rows + len(marks)) // BLOCK_ROWS, reasons.shape[1]
        statistics = np.empty((*shape, STATISTIC_COUNT), np.float32)
        row_counts = np.empty(shape, np.int64)
        compute_block_statistics(self._statistics, marks, values, reasons, statistics, row_counts)
        vectors = np.empty((*shape, 3, STATISTIC_COUNT), np.float32)
        features = Features(vectors, np.empty(shape, np.bool_), np.empty(shape, np.uint8))
        if shape[0]:
            _slide_window(self._window, self._statistics.partners, statistics, row_counts, features)
        return features
