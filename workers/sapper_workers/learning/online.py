"""From operators' dig reports to the next model, which never raises fewer alarms."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from sapper_config.detection import DEFAULT_DETECTOR, DetectorSettings
from sapper_workers.detectors.columns import HMM
from sapper_workers.detectors.registry import calibrate_detector
from sapper_workers.learning.dig_samples import DigSample
from sapper_workers.learning.hmm_update import HmmUpdater
from sapper_workers.learning.network_update import NetworkUpdater
from sapper_workers.learning.offers import Offer, measure_offer, subtract_lookalike_head
from sapper_workers.learning.origin import Origin, with_origin
from sapper_workers.learning.safety import (
    ModelRejectedError,
    check_confirmed,
    check_references,
    compute_margins,
)
from sapper_workers.model.file import Model

type Samples = Mapping[int, DigSample]
"""By dig number."""

_MIN_PENALTY = 0.1
_NO_ALARM_MARGIN = -0.5
"""Reprocessed scans score a little differently, so zero would be too strict."""


class LearningResult(NamedTuple):
    outcome: Literal["learned", "unchanged", "refused"]
    reason: str
    model: Model
    """The model to use from now on."""
    offer: Offer | None = None


class OnlineLearner:
    """Learns models from one `base`.

    The network's updates cannot lower a score, and are applied. The HMMs' can, so they are only
    offered.
    """

    def __init__(self, base: Model, settings: DetectorSettings) -> None:
        self.base, self._settings = base, settings
        self.only_offers = settings.name == HMM.name
        self._threshold = calibrate_detector(base, settings).threshold
        self._updater = (HmmUpdater if self.only_offers else NetworkUpdater)(base, self._threshold)

    def add_report(
        self, current: Model, examples: Samples, mines: Samples, number: int, sample: DigSample
    ) -> LearningResult:
        """`examples` were learned before this report, and `mines` were confirmed before it."""
        if self._settings.name not in (DEFAULT_DETECTOR, HMM.name):
            reason = f"the {self._settings.name} detector does not learn from digs"
            return LearningResult("unchanged", reason, current)
        before = self._compute_margin(current, sample)
        if sample.mine and before >= 0:
            reason = "the model finds this mine, and every later one must"
            return LearningResult("unchanged", reason, current)
        if not sample.mine and before < _NO_ALARM_MARGIN:
            return LearningResult("unchanged", "the model in use raises no alarm there", current)
        examples = {**examples, number: sample}
        mines = {**mines, number: sample} if sample.mine else mines
        # The false alarms are left out if they cannot be told apart from this mine.
        for chosen in [examples, _select_mines(examples)] if sample.mine else [examples]:
            try:
                model = self._fit_model(current, chosen, mines)
                reason = self._describe_effect(model, sample, before)
            except ModelRejectedError as error:
                refusal = str(error)
                continue
            if not self.only_offers:
                return LearningResult("learned", reason, model, self._offer(model, chosen, mines))
            offer = measure_offer(current, model, chosen, self._settings)
            reason = f"HMMs change only if a person selects the offer, in which {reason}"
            return LearningResult("unchanged", reason, current, offer)
        return LearningResult("refused", refusal, current)

    def remove_reports(self, current: Model, examples: Samples, mines: Samples) -> LearningResult:
        """Relearn from the remaining `examples`, leaving out any that are now unsafe."""
        for chosen in () if self.only_offers else (examples, _select_mines(examples)):
            try:
                model = self._fit_model(current, chosen, mines)
            except ModelRejectedError:
                continue
            also = "" if len(chosen) == len(examples) else ", or the other false alarms"
            offer = self._offer(model, chosen, mines)
            return LearningResult("learned", f"learned again without it{also}", model, offer)
        return LearningResult("learned", f"back to the base model {self.base.name}", self.base)

    def _compute_margin(self, model: Model, sample: DigSample) -> float:
        return float(compute_margins([sample.patch], model, self._settings)[0])

    def _describe_effect(self, model: Model, sample: DigSample, before: float) -> str:
        """Raise `ModelRejectedError` if `model` has not learned `sample`."""
        ranking = model if sample.mine or self.only_offers else subtract_lookalike_head(model)
        after = self._compute_margin(ranking or model, sample)
        limit = (
            self._compute_margin(self.base if self.only_offers else model, sample) - _MIN_PENALTY
        )
        if after < 0 if sample.mine else after > limit:
            other = "the ground or its clutter" if sample.mine else "a mine"
            raise ModelRejectedError(f"it looks too like {other} to be told apart safely")
        old, new = before + self._threshold, after + self._threshold
        if ranking is not model:
            return (
                f"it ranks as a score of {new:.1f} instead of {old:.1f}; look-alikes still raise "
                "alarms, with lower confidence"
            )
        return f"its score goes from {old:.1f} to {new:.1f}; the threshold is {self._threshold:.1f}"

    def _offer(self, model: Model, examples: Samples, mines: Samples) -> Offer | None:
        """Offer to drop the look-alikes, unless that drops none or loses a confirmed mine."""
        if model is self.base or not (offered := subtract_lookalike_head(model)):
            return None
        try:
            check_confirmed(model, offered, {n: s.patch for n, s in mines.items()}, self._settings)
        except ModelRejectedError:
            return None
        return measure_offer(model, offered, examples, self._settings)

    def _fit_model(self, current: Model, examples: Samples, mines: Samples) -> Model:
        confirmed = {number: sample.patch for number, sample in mines.items()}
        false_alarms = [sample.patch for sample in examples.values() if not sample.mine]
        missed = {
            number: sample
            for number, sample in mines.items()
            if self._compute_margin(self.base, sample) < 0
            and (number in examples or self._compute_margin(current, sample) >= 0)
        }
        model = self.base
        if false_alarms or missed:
            model = self._updater.fit_model(false_alarms, missed, list(confirmed.values()))
            text = f"digs (false alarms: {len(false_alarms)}, missed mines: {len(missed)})"
            digs = tuple(sorted({*examples, *missed}))
            model = with_origin(model, Origin(text=text, base=self.base.name, digs=digs))
        if self.only_offers:
            check_references(self.base, model, self._settings)
        for old in (self.base, current):
            check_confirmed(old, model, confirmed, self._settings)
        return model


def _select_mines(samples: Samples) -> Samples:
    return {number: sample for number, sample in samples.items() if sample.mine}
