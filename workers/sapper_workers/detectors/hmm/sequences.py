"""Scoring the sequence of observations around each row (sections 4.3.1 and 5.5)."""

from typing import NamedTuple

import numpy as np

from sapper_workers.detectors.hmm.adaptation import BackgroundModels, add_observation
from sapper_workers.detectors.hmm.emissions import COMPONENTS, evaluate_tables, sum_mixtures
from sapper_workers.detectors.hmm.gaussian_hmm import (
    MIXTURES,
    STATES,
    Scorer,
    viterbi,
)
from sapper_workers.detectors.hmm.hybrid import FRAME, Perceptron, compute_logit, summarise_states
from sapper_workers.kernels.jit import inline_kernel, inner_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    load,
    reduce_max,
    reduce_sum,
    store,
    where_less,
)
from sapper_workers.layout import (
    EDGES_OFFSET,
    FEATURES,
    HMM,
    HYBRID,
    PATH_OFFSET,
    REJECTED,
    SEQUENCE,
    SEQUENCE_LAG,
)
from sapper_workers.records import F32, I64, U8, UNTRAINABLE

MIN_STRENGTH = 1.0
"""An observation whose features add up to less is trimmed from a sequence's ends."""
MIN_LENGTH = 5
BACKGROUND_THRESHOLD = -5.0
"""A sequence that scores less trains the background model."""
CENTRE = SEQUENCE // 2
_SLOTS = 64
_LANES = np.arange(VECTOR_WIDTH, dtype=np.float32)


class SequenceState(NamedTuple):
    """Each channel's latest observations. They are moved down their buffers to stay contiguous."""

    ends: I64  # [channel]: the slot after the latest
    trainable_rows: I64  # [channel]: consecutive rows that are fit to train on
    frames: F32  # [channel, slot, FRAME]
    strengths: F32  # [channel, slot]
    mine: F32  # [channel, slot, state] of log densities
    background: F32
    likeliest: U8  # [channel, slot]: background component
    logs: F32  # scratch
    nonzero: I64
    links: U8
    path: U8


class SequenceOptions(NamedTuple):
    trim: bool
    adapt: bool
    hybrid: bool


def create_sequence_state(channels: int) -> SequenceState:
    return SequenceState(
        ends=np.full(channels, SEQUENCE),
        trainable_rows=np.zeros(channels, np.int64),
        frames=allocate_aligned(channels, _SLOTS, FRAME),
        strengths=allocate_aligned(channels, _SLOTS),
        mine=allocate_aligned(channels, _SLOTS, STATES),
        background=allocate_aligned(channels, _SLOTS, STATES),
        likeliest=np.zeros((channels, _SLOTS), np.uint8),
        logs=allocate_aligned(2, VECTOR_WIDTH),
        nonzero=np.zeros(FEATURES + 1, np.int64),
        links=np.zeros((SEQUENCE, STATES), np.uint8),
        path=np.zeros(SEQUENCE, np.uint8),
    )


@lean_kernel
def trim_sequence(strengths: F32) -> tuple[int, int]:
    """Return the bounds of a sequence without its weak ends."""
    first, stop = 0, len(strengths)
    while first < stop and strengths[first] < MIN_STRENGTH:
        first += 1
    while first < stop and strengths[stop - 1] < MIN_STRENGTH:
        stop -= 1
    return first, stop


@lean_kernel
def is_acceptable(first: int, stop: int) -> bool:
    """Whether a trimmed sequence is long enough, and still spans its centre."""
    return stop - first >= MIN_LENGTH and first <= CENTRE < stop


@lean_kernel
def is_centred(strengths: F32, flat: int, falling: int) -> bool:
    """Whether the apex lies within 1.5 rows of a sequence's centre.

    A wide apex has no edges, and the path may put its flat state anywhere in that blank.
    """
    while flat > 0 and strengths[flat - 1] < MIN_STRENGTH:
        flat -= 1
    while falling < len(strengths) and strengths[falling] < MIN_STRENGTH:
        falling += 1
    return abs(flat + falling - 1 - 2 * CENTRE) <= 3


@inner_kernel
def _rewind_buffers(state: SequenceState, channel: int) -> None:
    """Move the last sequence to the start of the channel's buffers."""
    for slot in range(SEQUENCE):
        old = _SLOTS - SEQUENCE + slot
        for index in range(0, FRAME, VECTOR_WIDTH):
            store(state.frames[channel, slot], index, load(state.frames[channel, old], index))
        state.strengths[channel, slot] = state.strengths[channel, old]
        state.likeliest[channel, slot] = state.likeliest[channel, old]
        for index in range(STATES):
            state.mine[channel, slot, index] = state.mine[channel, old, index]
            state.background[channel, slot, index] = state.background[channel, old, index]
    state.ends[channel] = SEQUENCE


@inline_kernel
def _append_observation(
    state: SequenceState, mine_table: F32, background_table: F32, channel: int, columns: F32
) -> None:
    if state.ends[channel] == _SLOTS:
        _rewind_buffers(state, channel)
    slot, observation = state.ends[channel], columns[EDGES_OFFSET:]
    state.ends[channel] += 1
    for index in range(0, FRAME, VECTOR_WIDTH):
        store(state.frames[channel, slot], index, load(observation, index))
    state.strengths[channel, slot] = reduce_sum(load(observation, 0))
    mine, background = evaluate_tables(mine_table, background_table, observation, state.nonzero)
    store(state.logs[0], 0, sum_mixtures(mine))
    store(state.logs[1], 0, sum_mixtures(background))
    for index in range(STATES):
        state.mine[channel, slot, index] = state.logs[0, index * MIXTURES]
        state.background[channel, slot, index] = state.logs[1, index * MIXTURES]
    lanes = load(_LANES, 0)
    background = where_less(lanes, COMPONENTS, background, -np.inf)
    best = where_less(background, reduce_max(background), 0.0, lanes)
    state.likeliest[channel, slot] = min(reduce_max(best), COMPONENTS - 1)


@inline_kernel
def _score_sequence(
    state: SequenceState,
    chains: tuple[F32, F32],
    perceptron: Perceptron,
    options: SequenceOptions,
    channel: int,
    out: F32,
) -> float:
    """Fill `out` for the channel's latest sequence, and return its log odds even if off-centre."""
    start = state.ends[channel] - SEQUENCE
    strengths = state.strengths[channel, start : start + SEQUENCE]
    first, stop = trim_sequence(strengths) if options.trim else (0, SEQUENCE)
    out[HMM] = out[HYBRID] = REJECTED
    if not is_acceptable(first, stop):
        return REJECTED
    span, path = slice(start + first, start + stop), state.path[: stop - first]
    # Forcing the end changes no path that visits all three states, and rejects none.
    odds = viterbi(chains[0], state.mine[channel, span], STATES - 1, state.links, path)
    odds -= viterbi(chains[1], state.background[channel, span], -1, state.links, path[:0])
    flat = falling = first
    for step in path:
        flat += step < 1
        falling += step < 2
    out[PATH_OFFSET], out[PATH_OFFSET + 1] = first, flat
    out[PATH_OFFSET + 2], out[PATH_OFFSET + 3] = falling, stop
    if is_centred(strengths, flat, falling):
        out[HMM] = max(odds, REJECTED)
        if options.hybrid:
            summarise_states(state.frames[channel, span], path, perceptron.inputs)
            out[HYBRID] = max(compute_logit(perceptron), REJECTED)
    return odds


@lean_kernel
def score_sequences(
    state: SequenceState,
    mine: Scorer,
    backgrounds: BackgroundModels,
    perceptron: Perceptron,
    options: SequenceOptions,
    reasons: U8,
    values: F32,
) -> None:
    """Fill the columns of the HMM's and the hybrid's scores, and of the mine model's path."""
    chains = mine.chain, backgrounds.chain
    for channel in range(values.shape[1]):
        for row in range(values.shape[0]):
            out, trainable = values[row, channel], reasons[row, channel] < UNTRAINABLE
            streak = state.trainable_rows[channel] = (state.trainable_rows[channel] + 1) * trainable
            _append_observation(state, mine.table, backgrounds.tables[channel], channel, out)
            odds = _score_sequence(state, chains, perceptron, options, channel, out)
            if options.adapt and odds < BACKGROUND_THRESHOLD and streak > 2 * SEQUENCE_LAG:
                slot = state.ends[channel] - SEQUENCE + CENTRE
                component, frame = state.likeliest[channel, slot], state.frames[channel, slot]
                add_observation(backgrounds, channel, component, frame)
