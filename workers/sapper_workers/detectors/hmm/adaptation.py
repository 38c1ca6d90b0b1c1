"""Each channel's background HMM, which follows the ground (Algorithm 2)."""

from typing import NamedTuple

import numpy as np

from sapper_workers.detectors.hmm.emissions import COMPONENTS, LOG_NORMALISER, locate_term
from sapper_workers.detectors.hmm.gaussian_hmm import MIXTURES, VARIANCE_FLOOR, Hmm, create_scorer
from sapper_workers.kernels.jit import inline_kernel, inner_kernel
from sapper_workers.kernels.matmul import allocate_aligned, copy_aligned
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    Vec,
    load,
    load_broadcast,
    maximum,
    splat,
    store,
)
from sapper_workers.kernels.vector_math import log
from sapper_workers.layout import FEATURES
from sapper_workers.records import F32, I64

MAX_OBSERVATIONS = 2000.0
"""The limit of a channel's counts: 150 m. In the paper they grow without limit."""
REFIT_INTERVAL = 128
PRIOR_WEIGHT = 0.5
"""The trained model's permanent share of the counts, so that no component's weight vanishes."""
_DECAY = 1 - REFIT_INTERVAL / (MAX_OBSERVATIONS * (1 - PRIOR_WEIGHT))


class BackgroundModels(NamedTuple):
    tables: F32  # [channel, term, lane]: each channel's emission table
    chain: F32
    pending: I64  # [channel]: observations added since the last refit
    moments: F32  # [channel, component, row, feature]: count, sum, then sum of outer products
    prior: F32  # [component, row, feature]: the same for the trained model
    scratch: F32  # [FEATURES + 2, lane]


def create_background_models(hmm: Hmm, channels: int) -> BackgroundModels:
    table, chain = create_scorer(hmm)
    counts = hmm.weights.reshape(COMPONENTS, 1, 1) * MAX_OBSERVATIONS / 3
    means = hmm.means.reshape(COMPONENTS, 1, FEATURES)
    covariances = hmm.covariances.reshape(COMPONENTS, FEATURES, FEATURES)
    products = covariances - VARIANCE_FLOOR * np.eye(FEATURES) + means * means.transpose(0, 2, 1)
    moments = counts * np.concatenate([np.ones_like(means), means, products], axis=1)
    return BackgroundModels(
        tables=copy_aligned(np.tile(table, (channels, 1, 1))),
        chain=chain,
        pending=np.zeros(channels, np.int64),
        moments=copy_aligned(np.tile(moments * (1 - PRIOR_WEIGHT), (channels, 1, 1, 1))),
        prior=copy_aligned(moments * PRIOR_WEIGHT),
        scratch=allocate_aligned(FEATURES + 2, VECTOR_WIDTH),
    )


@inline_kernel
def _estimate_components(moments: F32, prior: F32, table: F32, weights: F32) -> None:
    """Write each component's weight, and the lower triangle of [[covariance, mean], [mean, 0]]."""
    for index in range(0, table.size, VECTOR_WIDTH):
        store(table, index, 0.0)
    store(weights, 0, 1.0)
    for lane in range(COMPONENTS):
        weights[lane] = moments[lane, 0, 0] + prior[lane, 0, 0] + 1e-9
        for i in range(FEATURES):
            means = table[locate_term(FEATURES, i) // VECTOR_WIDTH]
            means[lane] = moments[lane, 1, i] + prior[lane, 1, i]
            row = table[locate_term(i, 0) // VECTOR_WIDTH :]
            for j in range(i + 1):
                row[j, lane] = moments[lane, 2 + i, j] + prior[lane, 2 + i, j]
    scale = splat(1.0) / load(weights, 0)
    for i in range(FEATURES):
        mean = load(table, locate_term(FEATURES, i)) * scale
        store(table, locate_term(FEATURES, i), mean)
        for j in range(i + 1):
            square = load(table, locate_term(i, j)) * scale + VARIANCE_FLOOR * (i == j)
            store(table, locate_term(i, j), square - mean * load(table, locate_term(FEATURES, j)))
    for first in range(0, COMPONENTS, MIXTURES):
        total = weights[first] + weights[first + 1] + weights[first + 2]
        for lane in range(first, first + MIXTURES):
            weights[lane] /= total


@inline_kernel
def _sweep_covariance(table: F32, column: F32) -> Vec:
    """Apply the sweep operator to each feature, and return the covariance's log determinant.

    That turns [[C, m], [m, 0]] into [[-P, P m], [m P, -m P m]], where P is the inverse of C.
    """
    log_determinant = splat(0.0)
    for k in range(FEATURES):
        for i in range(FEATURES + 1):
            store(column[i], 0, load(table, locate_term(max(i, k), min(i, k))))
        pivot = maximum(load(column[k], 0), 1e-12)
        inverse, log_determinant = splat(1.0) / pivot, log_determinant + log(pivot)
        for i in range(FEATURES + 1):
            factor, first = load(column[i], 0) * inverse, locate_term(i, 0)
            for index in range(0, (i + 1) * VECTOR_WIDTH, VECTOR_WIDTH):
                store(
                    table, first + index, load(table, first + index) - factor * load(column, index)
                )
        for i in range(FEATURES + 1):
            store(table, locate_term(max(i, k), min(i, k)), load(column[i], 0) * inverse)
        store(table, locate_term(k, k), inverse * -1.0)
    return log_determinant


@inner_kernel
def _refit_model(models: BackgroundModels, channel: int) -> None:
    moments, table, weights = models.moments[channel], models.tables[channel], models.scratch[-1]
    _estimate_components(moments, models.prior, table, weights)
    log_determinant = _sweep_covariance(table, models.scratch)
    for i in range(FEATURES + 1):
        store(table, locate_term(i, i), load(table, locate_term(i, i)) * 0.5)
    constant = log(load(weights, 0)) - log_determinant * 0.5 + LOG_NORMALISER
    index = locate_term(FEATURES, FEATURES)
    store(table, index, load(table, index) + constant)
    for index in range(0, moments.size, FEATURES):
        store(moments, index, load(moments, index) * _DECAY)


@inline_kernel
def add_observation(
    models: BackgroundModels, channel: int, component: int, observation: F32
) -> None:
    """Add a background observation to its likeliest component."""
    moments, x = models.moments[channel, component], load(observation, 0)
    moments[0, 0] += 1
    store(moments, FEATURES, load(moments, FEATURES) + x)
    for i in range(FEATURES):
        index = (2 + i) * FEATURES
        store(moments, index, load(moments, index) + x * load_broadcast(observation, i))
    models.pending[channel] += 1
    if models.pending[channel] == REFIT_INTERVAL:
        models.pending[channel] = 0
        _refit_model(models, channel)
