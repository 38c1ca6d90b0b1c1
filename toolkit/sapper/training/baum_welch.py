"""Re-estimating an HMM from sequences that are concatenated."""

from typing import NamedTuple

import numpy as np

from sapper_workers.detectors.hmm.adaptation import create_background_models
from sapper_workers.detectors.hmm.gaussian_hmm import (
    COMPONENTS,
    MIXTURES,
    STATES,
    VARIANCE_FLOOR,
    Hmm,
    compute_emissions,
)
from sapper_workers.kernels.jit import lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned
from sapper_workers.kernels.simd import load, load_broadcast, store
from sapper_workers.layout import FEATURES
from sapper_workers.records import F32, F64, I64

_FLUSH = 512  # observations that are summed in float32 before the sums move to float64


class Expectation(NamedTuple):
    likelihood: float
    start: F64  # [state]: expected counts
    transitions: F64  # [from, to]
    moments: F64  # [component, row, feature]: count, sum, then sum of outer products


@lean_kernel
def _forward_backward(
    hmm: Hmm, ends: F64, emissions: F64, bounds: I64, posteriors: F64, start: F64, transitions: F64
) -> float:
    """Run the scaled recursions over `emissions` [step, state]; return the log likelihood."""
    total = 0.0
    for sequence in range(len(bounds) - 1):
        first, stop = bounds[sequence], bounds[sequence + 1]
        for t in range(first, stop):
            scale = 0.0
            for to in range(STATES):
                predicted = hmm.start[to] if t == first else 0.0
                for state in range(0 if t == first else STATES):
                    predicted += posteriors[t - 1, state] * hmm.transitions[state, to]
                emissions[t, to] *= ends[to] if t == stop - 1 else 1.0
                posteriors[t, to] = predicted * emissions[t, to]
                scale += posteriors[t, to]
            total += np.log(scale)
            for to in range(STATES):
                posteriors[t, to] /= scale
                emissions[t, to] /= scale
        # In the backward pass, `emissions` becomes each emission times its backward variable.
        for t in range(stop - 2, first - 1, -1):
            for state in range(STATES):
                backward = 0.0
                for to in range(STATES):
                    onward = hmm.transitions[state, to] * emissions[t + 1, to]
                    transitions[state, to] += posteriors[t, state] * onward
                    backward += onward
                posteriors[t, state] *= backward
                emissions[t, state] *= backward
        for state in range(STATES):
            start[state] += posteriors[first, state]
    return total


@lean_kernel
def _accumulate(observations: F32, shares: F32, partial: F32, moments: F64) -> None:
    for t in range(len(observations)):
        x = load(observations, t * FEATURES)
        for component in range(COMPONENTS):
            share, sums = shares[t, component], partial[component]
            if share > 1e-7:
                weighted = x * share
                sums[0, 0] += share
                store(sums, FEATURES, load(sums, FEATURES) + weighted)
                for i in range(FEATURES):
                    offset = (2 + i) * FEATURES
                    store(
                        sums,
                        offset,
                        load(sums, offset) + weighted * load_broadcast(observations[t], i),
                    )
        if t % _FLUSH == 0 or t == len(observations) - 1:
            for index in np.ndindex(partial.shape):
                moments[index] += partial[index]
                partial[index] = 0


def compute_expectation(
    hmm: Hmm, observations: F32, lengths: I64, through: bool = False
) -> Expectation:
    """The E step. With `through`, every path ends in the last state."""
    components, states = compute_emissions(hmm, observations)
    top = np.maximum(np.maximum(states[:, 0], states[:, 1]), states[:, 2])[:, None]
    emissions = np.exp(np.maximum(states - top, -200), dtype=np.float64)
    ends = np.array([1e-100, 1e-100, 1.0]) if through else np.ones(STATES)
    posteriors, start = np.empty_like(emissions), np.zeros(STATES)
    transitions, bounds = np.zeros((STATES, STATES)), np.r_[0, np.cumsum(lengths)]
    likelihood = _forward_backward(hmm, ends, emissions, bounds, posteriors, start, transitions)
    shares = np.exp(np.maximum(components - states[..., None], -50))
    shares *= posteriors.astype(np.float32)[..., None]
    moments = np.zeros((COMPONENTS, FEATURES + 2, FEATURES))
    _accumulate(
        observations, shares.reshape(-1, COMPONENTS), allocate_aligned(*moments.shape), moments
    )
    return Expectation(likelihood + float(top.sum(dtype=np.float64)), start, transitions, moments)


def maximise_likelihood(
    expectation: Expectation, shrinkage: float, floor: float = VARIANCE_FLOOR
) -> Hmm:
    """The M step, with covariances drawn toward their diagonals by `shrinkage`, from 0 to 1."""
    moments = expectation.moments.reshape(STATES, MIXTURES, FEATURES + 2, FEATURES)
    counts = moments[:, :, 0, 0] + 1e-6
    means = moments[:, :, 1] / counts[..., None]
    scatter = moments[:, :, 2:] / counts[..., None, None] - means[..., None] * means[..., None, :]
    diagonal = np.eye(FEATURES)
    covariances = scatter * (1 - shrinkage * (1 - diagonal)) + floor * diagonal
    start, transitions, weights = (
        part / part.sum(-1, keepdims=True)
        for part in (expectation.start, expectation.transitions + 1e-6 * np.eye(STATES), counts)
    )
    return Hmm(start, transitions, weights, means, covariances)


def run_baum_welch(
    hmm: Hmm, sequences: list[F32], passes: int, shrinkage: float, through: bool = False
) -> Hmm:
    observations = np.concatenate(sequences, dtype=np.float32)
    lengths = np.array([len(sequence) for sequence in sequences])
    for _ in range(passes):
        hmm = maximise_likelihood(
            compute_expectation(hmm, observations, lengths, through), shrinkage
        )
    return hmm


def reestimate_hmm(hmm: Hmm, sequences: list[F32], passes: int = 3) -> Hmm:
    """Re-estimate `hmm` from `sequences`, with `hmm` itself as a prior of equal weight."""
    observations = np.concatenate(sequences, dtype=np.float32)
    lengths = np.array([len(sequence) for sequence in sequences])
    prior = create_background_models(hmm, 1).prior.astype(np.float64)
    prior *= len(observations) / prior[:, 0, 0].sum()
    transition_counts = hmm.transitions * len(observations) / STATES
    start = hmm.start * len(sequences)
    for _ in range(passes):
        expectation = compute_expectation(hmm, observations, lengths)
        counts = (
            expectation.start + start,
            expectation.transitions + transition_counts,
            expectation.moments + prior,
        )
        hmm = maximise_likelihood(Expectation(expectation.likelihood, *counts), shrinkage=0.0)
    return hmm
