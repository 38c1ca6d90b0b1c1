"""What the HMM detector learns from digs: small MCE steps that lose no reference mine."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from sapper_workers.detectors import columns
from sapper_workers.learning.dig_samples import DigSample
from sapper_workers.learning.labelled_rows import (
    LabelledRows,
    fill_sequence_columns,
    find_false_peaks,
    get_mine_mask,
    score_cells,
    score_labels,
)
from sapper_workers.learning.mce import MineMask, compress_scores, iterate_descent
from sapper_workers.learning.references import unpack_references
from sapper_workers.learning.safety import ModelRejectedError
from sapper_workers.model.file import Model
from sapper_workers.records import F64

PASSES = 30
STEP_SCALE = 0.25
MARGIN = 0.25
"""The target distance of an example from the threshold, in compressed scores."""
MAX_DROP = 0.04
"""The most that weak held-out mines may lose on average, in compressed scores."""
REFERENCE_WEIGHT = 10.0
"""The weight of a reference's error against the same error of an example."""
_PEAKS = 40
_MAX_SURROUNDINGS = 4


class HmmUpdater:
    def __init__(self, base: Model, threshold: float) -> None:
        self._base, self._level = base, compress_scores(threshold)

    def fit_model(
        self,
        false_alarms: Sequence[LabelledRows],
        missed: Mapping[int, DigSample],
        confirmed: Sequence[LabelledRows],
    ) -> Model:
        """Return the pass with the least loss in which no other label crosses the threshold."""
        examples = [*false_alarms, *(sample.patch for sample in missed.values())]
        row_sets, count = [*examples, *confirmed, unpack_references(self._base)], len(examples)
        surroundings = [sample.surroundings for sample in missed.values()][-_MAX_SURROUNDINGS:]
        signs = np.where(get_mine_mask(row_sets), 1, -1)
        is_example = np.arange(len(signs)) < count

        def compute_margins(model: Model) -> F64:
            scores = compress_scores(score_labels(row_sets, model, columns.HMM.name))
            return np.asarray(signs * (scores - self._level))

        before = compute_margins(self._base)
        targets = np.where(is_example, MARGIN, before.clip(max=MARGIN + before / 2))
        constrained = ~is_example & (before >= 0)
        # Half of the reference mines have no weight, and show what unseen mines would lose.
        held_out = constrained & (signs > 0) & (np.arange(len(signs))[::-1] % 2 == 0)
        held_out[: count + len(confirmed)] = False
        weak, weights = held_out & (before < 1), REFERENCE_WEIGHT * (constrained & ~held_out)

        def compute_gradient(scores: F64, mine: MineMask) -> F64:
            errors = np.maximum(targets - signs * (scores - self._level), 0)
            return np.asarray(signs * np.where(is_example, errors.clip(max=1), weights * errors))

        best, best_loss, max_alarms = None, np.inf, self._count_alarms(self._base, surroundings) + 1
        models = iterate_descent(self._base, row_sets, compute_gradient, STEP_SCALE)
        for model in islice(models, PASSES):
            margins = compute_margins(model)
            loss = np.maximum(MARGIN - margins[:count], 0).sum()
            drop = np.maximum(before - margins, 0)[weak].sum()
            safe = (margins[constrained] >= 0).all() and drop <= MAX_DROP * weak.sum()
            if safe and loss < best_loss and self._count_alarms(model, surroundings) <= max_alarms:
                best, best_loss = model, loss
        if best is None:
            raise ModelRejectedError(
                "the HMMs cannot learn it without losing a mine or raising false alarms"
            )
        return best

    def _count_alarms(self, model: Model, row_sets: Sequence[LabelledRows]) -> int:
        count = 0
        for rows in row_sets:
            scores = score_cells(
                fill_sequence_columns(rows, model, columns.HMM.name), model, columns.HMM.name
            )
            peaks = [scores[tuple(p.cells.T)].max() for p in find_false_peaks(rows, scores, _PEAKS)]
            count += int((compress_scores(np.array(peaks)) >= self._level).sum())
        return count
