"""Emission densities: three states with three full-covariance Gaussians each (section 4.3).

A Gaussian's log density is a quadratic polynomial of the observation. With a constant 1 appended
to the observation `x`, its terms are `x[i] * x[j]` for `j <= i`. A table holds their coefficients
as [term, lane], with one component in each lane.
"""

import numpy as np

from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    Vec,
    load,
    load_broadcast,
    make_shuffle,
    maximum,
    splat,
    store,
)
from sapper_workers.kernels.vector_math import exp, log
from sapper_workers.layout import FEATURES
from sapper_workers.model.schema import MIXTURES, STATES, Hmm
from sapper_workers.records import F32, I64

COMPONENTS = STATES * MIXTURES
TERM_ROWS, TERM_COLUMNS = np.tril_indices(FEATURES + 1)
TERM_COUNT = len(TERM_ROWS)
LOG_NORMALISER = -0.5 * FEATURES * np.log(2 * np.pi)

_next_in_state = make_shuffle([min(lane - lane % 3 + (lane + 1) % 3, 15) for lane in range(16)])


def tabulate_components(hmm: Hmm) -> F32:
    """Return the table of `hmm`'s weighted components."""
    weights, means, covariances = (
        np.array(part, np.float64).reshape(COMPONENTS, *part.shape[2:]) for part in hmm[2:]
    )
    centring = np.concatenate([np.tile(np.eye(FEATURES), (COMPONENTS, 1, 1)), -means[..., None]], 2)
    form = -centring.swapaxes(1, 2) @ np.linalg.solve(covariances, centring)
    terms = form[:, TERM_ROWS, TERM_COLUMNS] * np.where(TERM_ROWS == TERM_COLUMNS, 0.5, 1)
    log_weights = np.log(np.maximum(weights, 1e-300))
    terms[:, -1] += log_weights + LOG_NORMALISER - 0.5 * np.linalg.slogdet(covariances)[1]
    table = allocate_aligned(TERM_COUNT, VECTOR_WIDTH)
    table[:, :COMPONENTS] = terms.T
    return table


@inline_kernel
def locate_term(row: int, column: int) -> int:
    """Return the offset in a table of the term `x[row] * x[column]`, for `column <= row`."""
    return (row * (row + 1) // 2 + column) * VECTOR_WIDTH


@inline_kernel
def evaluate_tables(one: F32, other: F32, observation: F32, nonzero: I64) -> tuple[Vec, Vec]:
    """Return the log densities of an observation in two tables. `nonzero` is scratch.

    Over bare ground most features are exactly zero, and their terms are skipped.
    """
    count = 0
    for feature in range(FEATURES):
        nonzero[count] = feature
        count += observation[feature] != 0
    linear = locate_term(FEATURES, 0)
    a, b = load(one, locate_term(FEATURES, FEATURES)), load(other, locate_term(FEATURES, FEATURES))
    for i in range(count):
        row, first = nonzero[i], locate_term(nonzero[i], 0)
        c, d = load(one, linear + row * VECTOR_WIDTH), load(other, linear + row * VECTOR_WIDTH)
        for j in range(i + 1):
            x, index = load_broadcast(observation, nonzero[j]), first + nonzero[j] * VECTOR_WIDTH
            c, d = c + x * load(one, index), d + x * load(other, index)
        x = load_broadcast(observation, row)
        a, b = a + x * c, b + x * d
    return a, b


@inline_kernel
def sum_mixtures(logs: Vec) -> Vec:
    """Return each state's log density in all its lanes, from the components' `logs`."""
    second = _next_in_state(logs)
    top = maximum(maximum(logs, second), _next_in_state(second))
    shares = exp(logs - top)
    second = _next_in_state(shares)
    return top + log(shares + second + _next_in_state(second))


@inline_kernel
def _evaluate_state(table: F32, state: int, terms: F32, components: F32, states: F32) -> None:
    a = b = c = splat(0.0)
    for index in range(0, TERM_COUNT * VECTOR_WIDTH, VECTOR_WIDTH):
        term, lane = load(terms, index), index + state * MIXTURES
        a, b = a + term * load_broadcast(table, lane), b + term * load_broadcast(table, lane + 1)
        c = c + term * load_broadcast(table, lane + 2)
    top = maximum(maximum(a, b), c)
    store(states[state], 0, top + log(exp(a - top) + exp(b - top) + exp(c - top)))
    for mixture, logs in enumerate((a, b, c)):
        store(components[state * MIXTURES + mixture], 0, logs)


@lean_kernel
def evaluate_blocks(
    table: F32, observations: F32, terms: F32, components: F32, states: F32
) -> None:
    """Evaluate many `observations` [n, feature], with one observation in each lane.

    `components` and `states` are [block, component or state, lane]; `terms` is scratch.
    """
    linear = terms[TERM_COUNT - FEATURES - 1 :]
    store(linear[FEATURES], 0, 1.0)
    for block in range(-(-len(observations) // VECTOR_WIDTH)):
        for lane in range(min(VECTOR_WIDTH, len(observations) - block * VECTOR_WIDTH)):
            for feature in range(FEATURES):
                linear[feature, lane] = observations[block * VECTOR_WIDTH + lane, feature]
        for i in range(FEATURES):
            x = load(linear, i * VECTOR_WIDTH)
            for j in range(i + 1):
                store(terms, locate_term(i, j), x * load(linear, j * VECTOR_WIDTH))
        for state in range(STATES):
            _evaluate_state(table, state, terms, components[block], states[block])
