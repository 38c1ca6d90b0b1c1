"""Fitting one rectified unit of the last layer to fire on a few examples, and on nothing else.

The last layer's outputs encode little more than "mine" or "not", so no linear function of them
separates one kind of clutter from the mines. Its inputs do, and a rectified unit that reads them
changes nothing wherever it does not fire.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from sapper_config.base import InputError
from sapper_config.detection import DEFAULT_DETECTOR
from sapper_workers.detectors.network.inference import Network
from sapper_workers.detectors.network.last_layer import LastLayer
from sapper_workers.learning.labelled_rows import (
    PATCH_ROWS,
    ROWS_BEFORE,
    LabelledCells,
    LabelledRows,
    score_cells,
)
from sapper_workers.model.file import Model, Part
from sapper_workers.records import F32, F64, Scored

CONSTRAINT_WEIGHT = 300.0
"""The weight of all the cells where the unit must not fire, against one example."""
RIDGE = 1.0
_GAP = 1.0
_STEPS = 63


class LayerInputs(NamedTuple):
    """What the last layer reads at the highest-scoring cells of some labels, unrotated."""

    inputs: F32  # [label, cell, input]
    margins: F32  # [label, cell]: the score minus the threshold

    def select(self, chosen: NDArray[np.bool_]) -> LayerInputs:
        return LayerInputs(self.inputs[chosen], self.margins[chosen])


class UnitTarget(NamedTuple):
    """Cells, with a lower or an upper bound on the unit's output at each."""

    inputs: F32  # [cell, input]
    bounds: F32
    weight: float
    """Of all the cells together."""


class Unit(NamedTuple):
    weights: F64
    bias: float

    def __call__(self, inputs: F32) -> F32:
        return np.asarray(inputs @ self.weights.astype(np.float32) + self.bias).clip(min=0)


def iterate_reflections(patches: LabelledRows) -> Iterator[LabelledRows]:
    """Yield `patches` as they are, mirrored across the track, reversed along it, and both."""
    values, reasons = patches.scored
    forward = np.arange(len(values))
    backward = forward.reshape(-1, PATCH_ROWS).copy()
    backward[:, : 2 * ROWS_BEFORE + 1] = backward[:, 2 * ROWS_BEFORE :: -1].copy()
    across = np.array(patches.geometry.channel_across_m)
    for rows in (forward, backward.ravel()):
        scored = Scored(values[rows], reasons[rows])
        labels = [
            LabelledCells(np.c_[rows[label.cells[:, 0]], label.cells[:, 1]], label.mine)
            for label in patches.labels
        ]
        for side in (across, -across):
            geometry = replace(patches.geometry, channel_across_m=tuple(side.tolist()))
            yield LabelledRows(geometry, scored, labels)


def extract_layer_inputs(
    row_sets: Iterable[LabelledRows], model: Model, threshold: float, cell_count: int
) -> LayerInputs:
    inputs, margins = [], []
    for labelled in (labelled for labelled in row_sets if labelled.labels):
        scores, best = score_cells(labelled, model, DEFAULT_DETECTOR), []
        for label in labelled.labels:
            order = np.argsort(-scores[tuple(label.cells.T)], kind="stable")
            best.append(label.cells[np.resize(order, cell_count)])
        chosen = np.concatenate(best)
        network = Network(labelled.geometry, model.get_part("network"))
        inputs.append(network.collect_last_layer_inputs(*labelled.scored, chosen))
        margins.append(scores[tuple(chosen.T)] - threshold)
    margin = np.concatenate(margins).reshape(-1, cell_count)
    return LayerInputs(np.concatenate(inputs).reshape(*margin.shape, -1), margin)


def pack_mine_bank(mines: LayerInputs) -> Part:
    """Return the model's part "crowd": many more mines than the references, one cell each.

    They are valid only for the network that computed them, but take a thirtieth of the space.
    """
    top = mines.inputs[:, 0].max(0) + 1e-9
    steps = np.rint(np.sqrt(mines.inputs[:, 0] / top) * _STEPS)
    return {"inputs": steps.astype(np.uint8), "top": top}


def unpack_mine_bank(model: Model, threshold: float) -> LayerInputs:
    part, layer = model.get_part("crowd"), LastLayer(model.get_part("network"))
    missing = np.empty(0)
    shapes = part.get("inputs", missing).shape[1:], part.get("top", missing).shape
    if set(shapes) != {(layer.input_count,)}:
        raise InputError(f"the model {model.name} has no mine bank (part crowd) for its network")
    inputs = ((part["inputs"] / _STEPS) ** 2 * part["top"]).astype(np.float32)
    return LayerInputs(inputs[:, None], layer.compute_logits(inputs)[:, None] - threshold)


def fit_unit(target: UnitTarget, constraints: Sequence[UnitTarget]) -> Unit:
    """Return a unit that reaches the bounds of `target`, and stays under those of `constraints`.

    The loss on `target` is linear in large errors, so one wrong example cannot dominate.
    """
    constraints = [constraint for constraint in constraints if len(constraint.bounds)]
    negatives = np.concatenate([constraint.inputs for constraint in constraints])
    bounds = np.concatenate([constraint.bounds for constraint in constraints])
    costs = np.concatenate([np.full(len(c.bounds), c.weight / len(c.bounds)) for c in constraints])
    # The directions in which the negatives vary least are the safest to learn along.
    shares = (costs / costs.sum()).astype(np.float32)
    mean = shares @ negatives
    variances, axes = np.linalg.eigh((negatives - mean).T * shares @ (negatives - mean))
    whitener = axes / np.sqrt(variances + variances.mean() + 1e-9)
    negatives, positives = (
        np.c_[(x - mean) @ whitener, np.ones(len(x), "f4")] for x in (negatives, target.inputs)
    )
    ridge, example_weight = np.r_[np.full(len(mean), RIDGE), 0], target.weight / len(positives)

    def compute_loss(weights: F64) -> tuple[float, F64]:
        single = weights.astype(np.float32)
        excess = np.maximum(negatives @ single - bounds + _GAP, 0)
        deficit = np.maximum(target.bounds - positives @ single, 0)
        huber, weighted = np.sqrt(1 + deficit**2), CONSTRAINT_WEIGHT * costs * excess
        loss = weighted @ excess + example_weight * (huber - 1).sum(dtype=np.float64)
        gradient = 2 * weighted.astype(np.float32) @ negatives
        gradient -= example_weight * (deficit / huber) @ positives
        return float(loss + ridge @ weights**2), gradient + 2 * ridge * weights

    fitted = minimize(compute_loss, np.zeros(len(ridge)), jac=True, method="L-BFGS-B", tol=1e-6).x
    weights = whitener @ fitted[:-1]
    return Unit(weights, float(fitted[-1] - mean @ weights))


def with_unit(model: Model, unit: Unit, gain: float, head: str | None = None) -> Model:
    """Return `model` with `unit` added, times `gain`, to the mine logit or else to `head`."""
    part = LastLayer(model.get_part("network")).add_unit(*unit, gain, head)
    return model.replace_part("network", part)
