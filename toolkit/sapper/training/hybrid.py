"""Training the hybrid's perceptron on the sequences that the HMM lets through."""

import warnings
from collections.abc import Iterable

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from sapper.training.lanes import PreparedLane
from sapper.training.signatures import UNDER_M, get_frames
from sapper_config.base import InputError
from sapper_workers.detectors.hmm import hybrid
from sapper_workers.detectors.hmm.gaussian_hmm import STATES
from sapper_workers.layout import HMM, PATH, REJECTED, SEQUENCE_LAG
from sapper_workers.model.file import Part
from sapper_workers.records import F32

_CLEAR_M = 0.5
_FALSE_PER_TRUE = 12


def _compute_inputs(lane: PreparedLane, row: int, channel: int) -> F32:
    bounds = lane.scored.values[row + SEQUENCE_LAG, channel, PATH].astype(int)
    path = np.repeat(np.arange(STATES, dtype=np.uint8), np.diff(bounds))
    inputs = np.empty(hybrid.INPUTS, np.float32)
    hybrid.summarise_states(get_frames(lane, row, channel)[bounds[0] : bounds[-1]], path, inputs)
    return inputs


def fit_hybrid(lanes: Iterable[PreparedLane]) -> Part:
    """From lanes scored with the HMMs that it will run beside."""
    random, inputs, labels = np.random.default_rng(0), [], []
    for lane in lanes:
        scores = lane.scored.values[SEQUENCE_LAG:, :, HMM]
        distance_m = lane.compute_mine_distance_m()[:-SEQUENCE_LAG]
        true = np.argwhere((scores > REJECTED) & (distance_m < UNDER_M))
        false = np.argwhere((scores > REJECTED) & (distance_m > _CLEAR_M))
        # The HMM's own false alarms come first, and then a fair sample of the rest.
        order = np.argsort(-scores[tuple(false.T)] - random.exponential(15, len(false)))
        false = false[order[: _FALSE_PER_TRUE * max(len(true), 20)]]
        inputs += [_compute_inputs(lane, *cell) for cell in (*true, *false)]
        labels += [1] * len(true) + [0] * len(false)
    if len(set(labels)) < 2:
        raise InputError("the HMM passes no mine in these lanes, so the hybrid has none to learn")
    classifier = MLPClassifier(
        hybrid.HIDDEN,
        alpha=0.1,
        learning_rate_init=2e-3,
        max_iter=min(max(8, 400_000 // len(labels)), 40),
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        classifier.fit(np.array(inputs), labels)
    (hidden, output), (hidden_bias, output_bias) = classifier.coefs_, classifier.intercepts_
    return {
        "hidden": hidden,
        "hidden_bias": hidden_bias,
        "output": output[:, 0],
        "output_bias": output_bias[0],
    }
