"""Adapting the network to a site, with a linear correction that reads the last layer's inputs.

A calibration lane has few mines, so known mines' echoes are also added to its ground. The
correction is a logistic regression on top of the network's own score. The mine bank keeps it near
zero for mines in general, and it leaves the other heads as they are.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from sapper_workers.learning.implants import implant_mines, synthesise_small_mines
from sapper_workers.learning.labelled_rows import LabelledRows, find_false_peaks, score_cells
from sapper_workers.learning.references import unpack_references
from sapper_workers.learning.units import (
    LayerInputs,
    Unit,
    extract_layer_inputs,
    unpack_mine_bank,
    with_unit,
)
from sapper_workers.model.file import Model
from sapper_workers.records import F64

IMPLANT_COUNT = 300
IMPLANT_WEIGHT = 20.0
"""All implants together count as this many of the site's own mines."""
MIN_IMPLANT_MARGIN = -4.0
"""An implant that scores further under the threshold is invisible, and would only add noise."""
FALSE_PEAKS_PER_CELL = 0.015
MAX_FALSE_PEAKS = 2000
BANK_WEIGHT = 3.0
RIDGE = 20.0
_CELLS = 2
_TEMPERATURE = 0.5


def _mirror(rows: LabelledRows) -> LabelledRows:
    across_m = tuple(-position for position in rows.geometry.channel_across_m)
    return replace(rows, geometry=replace(rows.geometry, channel_across_m=across_m))


def _extract_examples(
    model: Model, threshold: float, lanes: Sequence[LabelledRows]
) -> tuple[LayerInputs, F64]:
    """Return the examples, and their weights: positive for mines and negative for false peaks."""
    real, cell_count = [], sum(lane.scored.reasons.size for lane in lanes)
    for lane in lanes:
        density = min(FALSE_PEAKS_PER_CELL, MAX_FALSE_PEAKS / cell_count)
        count = int(density * lane.scored.reasons.size) + 1
        peaks = find_false_peaks(lane, score_cells(lane, model, "default"), count)
        labelled = replace(lane, labels=[*lane.labels, *peaks])
        real += [labelled, _mirror(labelled)]
    weights = np.array([0.5 if label.mine else -0.5 for rows in real for label in rows.labels])
    donors = unpack_references(model), synthesise_small_mines(IMPLANT_COUNT)
    implanted = (implant_mines(one, lanes, IMPLANT_COUNT // 2, seed=1) for one in donors)
    examples = extract_layer_inputs([*real, *filter(None, implanted)], model, threshold, _CELLS)
    visible = examples.margins[len(weights) :].max(1) > MIN_IMPLANT_MARGIN
    weights = np.r_[weights, visible * IMPLANT_WEIGHT / max(int(visible.sum()), 1)]
    return examples.select(weights != 0), weights[weights != 0]


def fit_correction(examples: LayerInputs, weights: F64, bank: LayerInputs) -> Unit:
    """Return the linear function to add to the score. A label scores as its cells' soft maximum."""
    scale = 1 / np.sqrt(np.square(examples.inputs).mean((0, 1)) + np.square(examples.inputs).mean())
    inputs, anchors = examples.inputs * scale, bank.inputs[:, 0] * scale
    signs, flat = np.sign(weights), inputs.reshape(-1, len(scale))

    def compute_loss(parameters: F64) -> tuple[float, F64]:
        slope, bias = parameters[:-1].astype(np.float32), parameters[-1]
        margins = (examples.margins + inputs @ slope + bias) / _TEMPERATURE
        best = np.logaddexp.reduce(margins, axis=1)
        errors = -signs * best * _TEMPERATURE
        gradients = (-weights * expit(errors))[:, None] * np.exp(margins - best[:, None])
        drift = (anchors @ slope + bias) / np.sqrt(len(anchors) / BANK_WEIGHT)
        loss = np.abs(weights) @ np.logaddexp(0, errors) + drift @ drift
        drift *= 2 / np.sqrt(len(anchors) / BANK_WEIGHT)
        gradient = gradients.ravel().astype(np.float32) @ flat + drift.astype(np.float32) @ anchors
        ridge = RIDGE * parameters[:-1]
        return (
            float(loss + ridge @ parameters[:-1]),
            np.r_[gradient + 2 * ridge, gradients.sum() + drift.sum()],
        )

    start = np.zeros(len(scale) + 1)
    fitted = minimize(compute_loss, start, jac=True, method="L-BFGS-B", tol=1e-6).x
    return Unit(fitted[:-1] * scale, float(fitted[-1]))


def adapt_network(model: Model, threshold: float, lanes: Sequence[LabelledRows]) -> Model:
    examples, weights = _extract_examples(model, threshold, lanes)
    unit = fit_correction(examples, weights, unpack_mine_bank(model, threshold))
    # A linear function is the difference of two rectified units.
    return with_unit(with_unit(model, unit, 1.0), Unit(-unit.weights, -unit.bias), -1.0)
