"""Viterbi decoding of the three-state hidden Markov models (section 4.3)."""

from typing import NamedTuple

import numpy as np

from sapper_workers.detectors.hmm.emissions import (
    COMPONENTS,
    TERM_COUNT,
    evaluate_blocks,
    tabulate_components,
)
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned
from sapper_workers.kernels.simd import VECTOR_WIDTH
from sapper_workers.layout import FEATURES
from sapper_workers.model.schema import MIXTURES, STATES, Hmm
from sapper_workers.records import F32, F64, I64, U8

__all__ = [
    "COMPONENTS",
    "MIXTURES",
    "STATES",
    "VARIANCE_FLOOR",
    "Hmm",
    "Scorer",
    "compute_emissions",
    "create_scorer",
    "decode_sequences",
    "viterbi",
]

VARIANCE_FLOOR = 0.1
"""Added to every variance: over bare ground, most features are exactly zero."""


class Scorer(NamedTuple):
    """An HMM in the form that the kernels score with."""

    table: F32  # see `emissions`
    chain: F32  # [from, to] log transitions, then a row of log start probabilities


def create_scorer(hmm: Hmm) -> Scorer:
    with np.errstate(divide="ignore"):
        chain = np.log(np.vstack([hmm.transitions, hmm.start]))
    return Scorer(tabulate_components(hmm), chain.astype(np.float32))


@inline_kernel
def viterbi(chain: F32, emissions: F32, last: int, links: U8, path: U8) -> float:
    """Return the log score of the best path through `emissions` [step, state].

    The path ends in the state `last`, or anywhere if that is -1. It is written to `path` unless
    that is empty. `links` [step, state] is scratch.
    """
    a = chain[STATES, 0] + emissions[0, 0]
    b = chain[STATES, 1] + emissions[0, 1]
    c = chain[STATES, 2] + emissions[0, 2]
    for step in range(1, len(emissions)):
        best = (a, b, c)
        for to in range(STATES):
            x, y, z = best[0] + chain[0, to], best[1] + chain[1, to], best[2] + chain[2, to]
            larger = x if x > y else y  # unlike `max`, this compiles to one instruction
            if len(path):
                links[step, to] = (z > larger) * 2 + (z <= larger) * (y > x)
            a, b, c = b, c, (larger if larger > z else z) + emissions[step, to]
    state = last if last >= 0 else (2 if c > max(a, b) else int(b > a))
    score = (a, b, c)[state]
    for step in range(len(path) - 1, -1, -1):
        path[step] = state
        state = links[step, state]
    return float(score)


@lean_kernel
def _decode_all(chain: F32, states: F32, bounds: I64, links: U8, paths: U8, scores: F64) -> None:
    for sequence in range(len(scores)):
        first, stop = bounds[sequence], bounds[sequence + 1]
        scores[sequence] = viterbi(chain, states[first:stop], -1, links, paths[first:stop])


@lean_kernel
def _transpose_blocks(blocks: F32, rows: F32) -> None:
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            rows[row, column] = blocks[row // VECTOR_WIDTH, column, row % VECTOR_WIDTH]


_CHUNK = 2048  # observations whose intermediate results stay in the second-level cache


def _evaluate_table(table: F32, observations: F32, components: F32 | None = None) -> F32:
    """Return log densities [n, state], and fill `components` [n, component] if it is given."""
    observations = np.require(observations, np.float32, ("C", "W")).reshape(-1, FEATURES)
    states = np.empty((len(observations), STATES), np.float32)
    terms = allocate_aligned(TERM_COUNT, VECTOR_WIDTH)
    block_count = -(-min(len(states), _CHUNK) // VECTOR_WIDTH)
    blocks = [allocate_aligned(block_count, size, VECTOR_WIDTH) for size in (COMPONENTS, STATES)]
    for start in range(0, len(states), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        evaluate_blocks(table, observations[chunk], terms, *blocks)
        _transpose_blocks(blocks[1], states[chunk])
        if components is not None:
            _transpose_blocks(blocks[0], components[chunk])
    return states


def compute_emissions(hmm: Hmm, observations: F32) -> tuple[F32, F32]:
    """Return log densities of [n, feature]: weighted [n, state, mixture], and [n, state]."""
    components = np.empty((np.size(observations) // FEATURES, COMPONENTS), np.float32)
    states = _evaluate_table(tabulate_components(hmm), observations, components)
    return components.reshape(-1, STATES, MIXTURES), states


def decode_sequences(hmm: Hmm, observations: F32, lengths: I64) -> tuple[F64, U8]:
    """Return the Viterbi scores of concatenated sequences, and their concatenated paths."""
    if np.sum(lengths) != len(observations) or np.min(lengths, initial=1) < 1:
        raise ValueError("lengths must be positive, and add up to the number of observations")
    table, chain = create_scorer(hmm)
    states = _evaluate_table(table, observations)
    links = np.zeros((np.max(lengths, initial=1), STATES), np.uint8)
    paths, scores = np.empty(len(states), np.uint8), np.empty(len(lengths))
    _decode_all(chain, states, np.r_[0, np.cumsum(lengths)], links, paths, scores)
    return scores, paths
