"""What the default detector learns from digs.

Each missed mine gets a rectified unit that adds to the score. The false alarms share one unit
that feeds the look-alike head. No score can therefore fall.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter

from sapper_config.detection import DEFAULT_DETECTOR
from sapper_workers.alarms.peaks import SEPARATION_ROWS
from sapper_workers.learning.dig_samples import DigSample
from sapper_workers.learning.labelled_rows import LabelledCells, LabelledRows, score_cells
from sapper_workers.learning.references import attenuate_mines, unpack_references
from sapper_workers.learning.safety import ModelRejectedError
from sapper_workers.learning.units import (
    LayerInputs,
    Unit,
    UnitTarget,
    extract_layer_inputs,
    fit_unit,
    iterate_reflections,
    unpack_mine_bank,
    with_unit,
)
from sapper_workers.model.architecture import LOOKALIKE_HEAD
from sapper_workers.model.file import Model

MARGIN = 1.5
"""The target distance of a false alarm from the threshold, in logits. A missed mine's is half."""
GAINS = (1.0, 0.6)
"""The network was trained on the references, so attenuated copies constrain the fit as well."""
FULL_STRENGTH_REPORTS = 4
"""False alarms take full effect from this many on, so that one mistaken report changes little."""
MAX_PENALTY = 0.1
"""The look-alike unit is weakened until its mean over held-out mines is at most this,"""
MIN_STRENGTH = 0.4
"""and the report is refused if that leaves less than this fraction of it,"""
MAX_DEMOTED = 0.02
"""or if it would rank more than this fraction of the held-out mines under the threshold."""
MAX_RAISED = 0.0005
"""The fraction of held-out background cells that a missed mine may put over the threshold."""
MISSED_WEIGHT = 10.0
MAX_MISSED_MINES = 64
"""Each adds a unit, and so a little to the time of every scan."""
_FOLDS = 2
_MIN_CELLS = 32


def _make_constraint(cells: LayerInputs, side: int, weight: float) -> UnitTarget:
    """Cells on one `side` of the threshold may lose half of their margin beyond 1."""
    margins = side * cells.margins
    bounds = np.asarray(np.maximum(margins - 1, 0) / 2, np.float32)
    return UnitTarget(cells.inputs[margins > -1], bounds[margins > -1], weight)


class NetworkUpdater:
    """Every model is built afresh from `base`, so a dig that is left out leaves no trace."""

    def __init__(self, base: Model, threshold: float) -> None:
        self._base, self._threshold = base, threshold
        self._boosts: dict[int, Unit] = {}

    def fit_model(
        self,
        false_alarms: Sequence[LabelledRows],
        missed: Mapping[int, DigSample],
        confirmed: Sequence[LabelledRows],
    ) -> Model:
        """`missed` is keyed by dig number."""
        if len(missed) > MAX_MISSED_MINES:
            raise ModelRejectedError(
                f"a model learns at most {MAX_MISSED_MINES} missed mines: run sapper adapt instead"
            )
        model = self._base
        for number, sample in sorted(missed.items()):
            if number not in self._boosts:
                self._boosts[number] = self._fit_boost(sample)
            model = with_unit(model, self._boosts[number], 1.0)
        return self._fit_lookalike(model, false_alarms, confirmed) if false_alarms else model

    def _extract_inputs(
        self, patches: Sequence[LabelledRows], cell_count: int, model: Model | None = None
    ) -> LayerInputs:
        reflections = (one for patch in patches for one in iterate_reflections(patch))
        return extract_layer_inputs(reflections, model or self._base, self._threshold, cell_count)

    @cached_property
    def _reference_mines(self) -> LayerInputs:
        references = unpack_references(self._base)
        return self._extract_inputs([attenuate_mines(references, gain) for gain in GAINS], 3)

    @cached_property
    def _reference_false_alarms(self) -> LayerInputs:
        references = unpack_references(self._base)
        labels = [label for label in references.labels if not label.mine]
        return self._extract_inputs([replace(references, labels=labels)], 6)

    def _fit_lookalike(
        self, model: Model, false_alarms: Sequence[LabelledRows], confirmed: Sequence[LabelledRows]
    ) -> Model:
        examples = self._extract_inputs(false_alarms, 8, model)
        high = examples.margins > -2
        if not high.any():
            return model
        target = UnitTarget(
            examples.inputs[high], examples.margins[high] + MARGIN, len(false_alarms)
        )
        constraints = [_make_constraint(self._reference_mines, 1, 0.5)]
        if confirmed:
            constraints.append(_make_constraint(self._extract_inputs(confirmed, 3, model), 1, 1.0))
        # A unit can be fitted around any mines that it is shown. Only its effect on held-out
        # mines predicts its effect on the road.
        bank = unpack_mine_bank(self._base, self._threshold)
        folds, penalties = np.arange(len(bank.margins)) % _FOLDS, np.zeros_like(bank.margins)
        for fold in range(_FOLDS):
            seen = _make_constraint(bank.select(folds != fold), 1, 1.0)
            penalties[folds == fold] = fit_unit(target, [*constraints, seen])(
                bank.inputs[folds == fold]
            )
        margins, penalties = bank.margins[bank.margins >= 0], penalties[bank.margins >= 0]
        safe_strength = MAX_PENALTY / max(float(penalties.mean()), MAX_PENALTY)
        strength = min(safe_strength, len(false_alarms) / FULL_STRENGTH_REPORTS)
        if safe_strength < MIN_STRENGTH or (strength * penalties > margins).mean() > MAX_DEMOTED:
            raise ModelRejectedError("it looks too like a mine: real ones would rank lower too")
        unit = fit_unit(target, [*constraints, _make_constraint(bank, 1, 1.0)])
        return with_unit(model, unit, strength, LOOKALIKE_HEAD)

    def _fit_boost(self, sample: DigSample) -> Unit:
        examples = self._extract_inputs([sample.patch], 1)
        target = UnitTarget(
            examples.inputs[:, 0], MARGIN / 2 - examples.margins[:, 0], MISSED_WEIGHT
        )
        background = self._label_background_cells(sample.surroundings)
        if len(background.labels) < _MIN_CELLS:
            raise ModelRejectedError(
                f"it needs {_MIN_CELLS} traces of the ground around it; "
                f"{len(background.labels)} are stored"
            )
        cells = extract_layer_inputs([background], self._base, self._threshold, 1)
        references = _make_constraint(self._reference_false_alarms, -1, 0.5)
        folds, raised = np.arange(len(cells.margins)) * 8 // len(cells.margins) % _FOLDS, 0
        for fold in range(_FOLDS):
            seen, held_out = cells.select(folds != fold), cells.select(folds == fold)
            unit = fit_unit(target, [_make_constraint(seen, -1, 10.0), references])
            raised += int((held_out.margins + unit(held_out.inputs) >= 0).sum())
        if raised > MAX_RAISED * len(folds):
            raise ModelRejectedError(
                "it looks too like the ground around it, which would be full of alarms"
            )
        return fit_unit(target, [_make_constraint(cells, -1, 10.0), references])

    def _label_background_cells(self, rows: LabelledRows) -> LabelledRows:
        """Label each empty cell, except those around an alarm, which may be a mine."""
        assert rows.empty is not None
        alarmed = score_cells(rows, self._base, DEFAULT_DETECTOR) >= self._threshold
        near_alarm = maximum_filter(alarmed, (2 * SEPARATION_ROWS + 1, 5))
        cells = np.argwhere(rows.empty[: len(alarmed)] & ~near_alarm)
        return replace(rows, labels=[LabelledCells(cell[None], False) for cell in cells])
