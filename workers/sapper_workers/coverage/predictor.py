"""A small perceptron from a cell's features to the reference mine's detection probability.

`sapper.training.sensitivity` fits it to the alarms of mines under many soils and radar faults.
It has outputs for each built-in detector, and is stored as the model part `sensitivity`.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError
from sapper_workers.coverage.statistics import STATISTIC_COUNT
from sapper_workers.coverage.window import ARRAY, Features
from sapper_workers.detectors.columns import ENERGY
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.matmul import copy_aligned, dot, multiply_matrix
from sapper_workers.kernels.simd import VECTOR_WIDTH, Vec, load, load_broadcast, maximum, store
from sapper_workers.records import F32, Reason

PART_NAME = "sensitivity"
FALLBACK_PATH = Path(__file__).with_name("fallback_predictor.npz")
"""The part for models that have none, fitted to the model of sapper 0.1."""
FALLBACK_DETECTOR = ENERGY.name
"""The least sensitive detector, whose outputs stand in for one that has none."""
HIDDEN_WIDTH = 2 * VECTOR_WIDTH
CAUSES = (Reason.CLUTTER, Reason.NOISE, Reason.INTERFERENCE, Reason.DISTORTED)

# Outputs. The two slopes pass through softplus, and lower the logit.
LOGIT, DEPTH_SLOPE, THRESHOLD_SLOPE, WRONG_SCALE_LOGIT, FIRST_CAUSE = range(5)
DETECTOR_OUTPUTS = WRONG_SCALE_LOGIT
SHARED_OUTPUTS = 1 + len(CAUSES)
NOVELTY = FIRST_CAUSE + len(CAUSES)
"""Index of the array features' Mahalanobis distance from the training data; 1 is the limit."""

_SHAPES = {
    "weights0": (3 * STATISTIC_COUNT, HIDDEN_WIDTH),
    "bias0": (HIDDEN_WIDTH,),
    "weights1": (HIDDEN_WIDTH, HIDDEN_WIDTH),
    "bias1": (HIDDEN_WIDTH,),
    "shared": (HIDDEN_WIDTH + 1, SHARED_OUTPUTS),  # the last row is the bias
    "novelty_mean": (STATISTIC_COUNT,),
    "novelty_whitening": (STATISTIC_COUNT, STATISTIC_COUNT),
    "max_depth_m": (),
}


class Predictor(NamedTuple):
    weights0: F32
    bias0: F32
    weights1: F32
    bias1: F32
    weights2: F32  # [unit, VECTOR_WIDTH]
    bias2: F32
    novelty_mean: F32
    novelty_whitening: F32
    threshold_excess: float  # of the threshold in use over the fitted one, in the fit's unit
    max_depth_m: float  # of the mines that it was fitted to


@functools.cache
def _load_fallback_part() -> dict[str, NDArray[Any]]:
    with np.load(FALLBACK_PATH) as archive:
        return dict(archive)


def load_predictor(part: Mapping[str, NDArray[Any]], detector: str, threshold: float) -> Predictor:
    """Return the predictor for `detector` at `threshold`. A model's `part` may be empty."""
    part = part or _load_fallback_part()
    is_fitted = f"output-{detector}" in part
    name = detector if is_fitted else FALLBACK_DETECTOR
    own_shapes = {f"output-{name}": (HIDDEN_WIDTH + 1, DETECTOR_OUTPUTS), f"threshold-{name}": (2,)}
    for array_name, shape in (_SHAPES | own_shapes).items():
        if array_name not in part or part[array_name].shape != shape:
            raise InputError(f"the model has no array {PART_NAME}/{array_name} of shape {shape}")
    output = np.zeros((HIDDEN_WIDTH + 1, VECTOR_WIDTH))
    output[:, :NOVELTY] = np.hstack([part[f"output-{name}"], part["shared"]])
    fitted_threshold, unit = part[f"threshold-{name}"].tolist()
    return Predictor(
        weights0=copy_aligned(part["weights0"]),
        bias0=copy_aligned(part["bias0"]),
        weights1=copy_aligned(part["weights1"]),
        bias1=copy_aligned(part["bias1"]),
        weights2=copy_aligned(output[:-1]),
        bias2=copy_aligned(output[-1]),
        novelty_mean=copy_aligned(part["novelty_mean"]),
        novelty_whitening=copy_aligned(part["novelty_whitening"]),
        # A threshold under the fitted range adds only false alarms.
        threshold_excess=max((threshold - fitted_threshold) / max(unit, 1e-6), -1.0)
        if is_fitted
        else 0.0,
        max_depth_m=float(part["max_depth_m"]),
    )


@inline_kernel
def _apply_layer(
    source: F32, weights: F32, first: int, stop: int, low: Vec, high: Vec
) -> tuple[Vec, Vec]:
    """Add inputs `first` to `stop` of a layer with `HIDDEN_WIDTH` outputs to (`low`, `high`)."""
    odd_low, odd_high = low * 0.0, high * 0.0
    for index in range(first, stop, 2):
        even, odd = load_broadcast(source, index), load_broadcast(source, index + 1)
        offset = index * HIDDEN_WIDTH
        low = low + even * load(weights, offset)
        high = high + even * load(weights, offset + VECTOR_WIDTH)
        odd_low = odd_low + odd * load(weights, offset + 2 * VECTOR_WIDTH)
        odd_high = odd_high + odd * load(weights, offset + 3 * VECTOR_WIDTH)
    return low + odd_low, high + odd_high


@inline_kernel
def _store_rectified(hidden: F32, sums: tuple[Vec, Vec]) -> None:
    store(hidden, 0, maximum(sums[0], 0.0))
    store(hidden, VECTOR_WIDTH, maximum(sums[1], 0.0))


@lean_kernel
def _run_perceptron(predictor: Predictor, vectors: F32, scratch: F32, out: F32) -> None:
    array_start, hidden = ARRAY * STATISTIC_COUNT, scratch[0]
    for block in range(len(vectors)):
        for offset in range(0, STATISTIC_COUNT, VECTOR_WIDTH):
            centred = load(vectors[block, 0, ARRAY], offset) - load(predictor.novelty_mean, offset)
            store(hidden, offset, centred)
        multiply_matrix(predictor.novelty_whitening, hidden, 0, scratch[1])
        novelty = np.sqrt(dot(scratch[1], scratch[1]))
        low, high = load(predictor.bias0, 0), load(predictor.bias0, VECTOR_WIDTH)
        input_count = len(predictor.weights0)
        low, high = _apply_layer(
            vectors[block, 0], predictor.weights0, array_start, input_count, low, high
        )
        for channel in range(vectors.shape[1]):
            source = vectors[block, channel]
            _store_rectified(
                hidden, _apply_layer(source, predictor.weights0, 0, array_start, low, high)
            )
            bias = load(predictor.bias1, 0), load(predictor.bias1, VECTOR_WIDTH)
            _store_rectified(
                hidden, _apply_layer(hidden, predictor.weights1, 0, HIDDEN_WIDTH, *bias)
            )
            outputs = load(predictor.bias2, 0)
            for unit in range(HIDDEN_WIDTH):
                outputs = outputs + load_broadcast(hidden, unit) * load(predictor.weights2[unit], 0)
            store(out[block, channel], 0, outputs)
            out[block, channel, NOVELTY] = novelty


def predict_outputs(predictor: Predictor, features: Features) -> F32:
    """Return [block, channel, output]."""
    out = np.empty((*features.valid.shape, VECTOR_WIDTH), np.float32)
    if len(out):
        _run_perceptron(
            predictor, features.vectors, np.empty((2, STATISTIC_COUNT), np.float32), out
        )
    return out
