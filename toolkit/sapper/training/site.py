"""Adapting a model to a site, from calibration lanes whose mines are known."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sapper.evaluation import roc
from sapper.evaluation.matching import Matches, pool_matches
from sapper.training import anomalies
from sapper.training.baum_welch import reestimate_hmm
from sapper.training.corrective import METHODS, Method, run_passes, sample_background_sequences
from sapper.training.lanes import PreparedLane, Progress, evaluate_model
from sapper.training.scales import UNCALIBRATED, fit_score_calibration
from sapper.training.site_calibration import blend_calibration, cap_threshold
from sapper.training.site_labels import FOLD_COUNT, label_lane, select_fold
from sapper.training.site_network import adapt_network
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.columns import ENERGY, HMM, HYBRID
from sapper_workers.detectors.registry import DEFAULT
from sapper_workers.layout import REJECTED
from sapper_workers.learning.labelled_rows import LabelledRows, get_mine_mask, score_labels
from sapper_workers.learning.origin import Origin, with_origin
from sapper_workers.learning.references import unpack_references
from sapper_workers.learning.safety import BY_COUNT, check_references
from sapper_workers.model.file import Model

PASSES = 15
MIN_MINES = 5
"""With fewer, a lane trains only what an empty one does."""
MIN_AREA_M2 = 10
MAX_TRACES = 1_000_000
"""Of all lanes together, on the detector's grid: 4.4 km of a 17-channel array."""
MAX_NETWORK_LOSS = 0.05
MAX_HMM_LOSS = 0.15
"""The loss of cross-validated mean PD at which an update is discarded. One mine in twenty is 0.05,
so a lane can seldom prove a gain; both updates are regularised, and gain on average."""
MAX_THRESHOLD_DROP = 1.0
"""The network's update is also discarded if a known mine then needs a threshold this much lower."""
DETECTORS = DEFAULT.name, HMM.name, HYBRID.name, ENERGY.name
STEPS = 2 * (FOLD_COUNT + 1) + len(DETECTORS)
"""How many times `adapt_model` reports progress."""
_BACKGROUND_SIGNATURES = 4000


class DetectorComparison(NamedTuple):
    """One detector on the site's lanes. `after` is cross-validated."""

    before: Matches
    after: Matches
    thresholds: tuple[float, float]


@dataclass(frozen=True)
class AdaptationResult:
    model: Model
    changes: dict[str, DetectorComparison]
    notes: list[str]
    warnings: list[str]


def _make_settings(name: str) -> DetectorSettings:
    return DetectorSettings(name=name, wires=False, anomalies=False)


def _get_threshold(model: Model, name: str) -> float:
    return float(model.get_part(f"scale-{name}")["threshold"])


def _match_peaks(lanes: Sequence[PreparedLane], model: Model, name: str) -> Matches:
    """Match every peak, however low: training may have shifted the scores."""
    uncalibrated = model.replace_part(f"scale-{name}", UNCALIBRATED)
    return evaluate_model(lanes, uncalibrated, _make_settings(name))


def _adapt_background(model: Model, lanes: Sequence[LabelledRows]) -> Model:
    count = -(-_BACKGROUND_SIGNATURES // len(lanes))
    sequences = [one for lane in lanes for one in sample_background_sequences(lane, count)]
    if not sequences:
        return model
    hmm = reestimate_hmm(model.get_hmm("background"), sequences)
    return model.replace_part("background", hmm._asdict())


class _Site:
    """The calibration lanes, and the base model's results on them."""

    def __init__(self, base: Model, lanes: Sequence[PreparedLane], progress: Progress) -> None:
        self._base, self._lanes, self._progress = base, lanes, progress
        self.references = unpack_references(base)
        self.labelled = [label_lane(lane) for lane in lanes]
        self.area_m2 = sum(lane.area_m2 for lane in lanes)
        empty = [rows.empty.ravel() for rows in self.labelled if rows.empty is not None]
        if self.area_m2 < MIN_AREA_M2 or np.concatenate(empty).mean() < 0.1:
            raise InputError(
                f"adapting needs {MIN_AREA_M2} m2 of usable ground away from the mines"
            )
        self.mine_count = int(get_mine_mask(self.labelled).sum())
        self.before = {name: _match_peaks(lanes, base, name) for name in DETECTORS}
        self._folds = [[label_lane(lane, fold) for lane in lanes] for fold in range(FOLD_COUNT)]

    def cross_validate(
        self, fit: Callable[[Sequence[LabelledRows]], Model], *names: str
    ) -> tuple[Model, dict[str, Matches]]:
        """Return the model fitted to all the ground, and each detector's held-out results."""
        models = []
        for lanes in (*self._folds, self.labelled):
            models.append(fit(lanes))
            self._progress()
        return models[-1], {
            name: pool_matches(
                select_fold(_match_peaks(self._lanes, models[fold], name), fold)
                for fold in range(FOLD_COUNT)
            )
            for name in names
        }

    def compute_loss(self, results: dict[str, Matches], name: str) -> float:
        return roc.compute_mean_pd(self.before[name]) - roc.compute_mean_pd(results[name])

    def find_max_safe_threshold(self, model: Model, name: str) -> float:
        """Return the highest threshold at which `model` keeps the references and site's mines."""
        threshold = np.inf
        for rows in (self.references, *self.labelled):
            mines = get_mine_mask([rows])
            before, after = (score_labels([rows], one, name)[mines] for one in (self._base, model))
            found = before >= _get_threshold(self._base, name)
            kept = np.sort(after)[::-1][: found.sum()] if name in BY_COUNT else after[found]
            threshold = kept.min(initial=threshold)
        return float(threshold)

    def check_truth(self) -> None:
        """Refuse a shifted or mirrored truth, which would label real mines as false alarms."""
        threshold = _get_threshold(self._base, DEFAULT.name)
        found = score_labels(self.labelled, self._base, DEFAULT.name) >= threshold
        elsewhere = (self.before[DEFAULT.name].false_alarms["score"] >= threshold).sum()
        if len(found) >= MIN_MINES and found.mean() < 0.25 and elsewhere > len(found) / 2:
            raise InputError(
                f"only {found.sum()} of the {len(found)} listed mines raise an alarm, with "
                f"{elsewhere} alarms elsewhere: check the truth's origin, direction and units"
            )

    def describe_unlisted_mines(self) -> Iterator[str]:
        """Yield a warning for each false alarm that outscores the median reference mine."""
        scores = score_labels([self.references], self._base, DEFAULT.name)
        median = np.median(scores[get_mine_mask([self.references])])
        false_alarms = self.before[DEFAULT.name].false_alarms
        for alarm in false_alarms[false_alarms["score"] > median][:10]:
            yield (
                f"{self._lanes[alarm['lane']].name}: something at {alarm['along_m']:.2f} m, "
                f"{alarm['across_m']:.2f} m across looks like a mine that the truth does not list"
            )


def _adapt_hmms(
    site: _Site, base: Model, method: Method, passes: int
) -> tuple[Model, dict[str, Matches]] | None:
    """Return the updated model and its held-out results, or None if the update is discarded."""
    mines = [label for label in site.references.labels if label.mine]
    # The reference mines keep the few of one lane from being overfitted.
    anchors = [replace(site.references, labels=mines)] if method == "mce" else []

    def fit(lanes: Sequence[LabelledRows]) -> Model:
        if site.mine_count < MIN_MINES:
            return _adapt_background(base, lanes)
        return run_passes(METHODS[method](base, [*lanes, *anchors]), passes, base)

    model, results = site.cross_validate(fit, HMM.name, HYBRID.name)
    rejects = any(site.find_max_safe_threshold(model, name) <= REJECTED for name in BY_COUNT)
    loses = site.mine_count >= MIN_MINES and site.compute_loss(results, HMM.name) > MAX_HMM_LOSS
    return None if rejects or loses else (model, results)


def _adapt_network(site: _Site, base: Model) -> tuple[Model, dict[str, Matches]] | None:
    """Like `_adapt_hmms`."""
    threshold = _get_threshold(base, DEFAULT.name)
    model, results = site.cross_validate(
        lambda lanes: adapt_network(base, threshold, lanes), DEFAULT.name
    )
    safe = site.find_max_safe_threshold(model, DEFAULT.name) >= threshold - MAX_THRESHOLD_DROP
    loses = site.compute_loss(results, DEFAULT.name) > MAX_NETWORK_LOSS
    return (model, results) if safe and not loses else None


def adapt_model(
    base: Model,
    lanes: Sequence[PreparedLane],
    method: Method = "mce",
    passes: int = PASSES,
    progress: Progress = lambda: None,
) -> AdaptationResult:
    """Every detector of the result passes the safety check, on the references and site's mines."""
    site, model, notes = _Site(base, lanes, progress), base, []
    site.check_truth()
    warnings, after = list(site.describe_unlisted_mines()), dict(site.before)
    has_mines = site.mine_count >= MIN_MINES
    if hmm_update := _adapt_hmms(site, base, method, passes):
        model, after = hmm_update[0], after | hmm_update[1]
    else:
        notes.append("The HMMs are unchanged: adapting them lost too many mines.")
    if not has_mines:
        count = site.mine_count or "no"
        notes.append(f"With {count} mines, only the background and thresholds are learned.")
    elif network_update := _adapt_network(site, model):
        model, after = network_update[0], after | network_update[1]
    else:
        notes.append("The network is unchanged: adapting it lost mines.")

    changes = {}
    for name in DETECTORS:
        part = base.get_part(f"scale-{name}")
        if name == HMM.name and has_mines and hmm_update:  # its scores have a new scale
            part = fit_score_calibration(after[name], name)
        elif not warnings:  # else its false alarms may be mines
            part = blend_calibration(part, after[name], name)
        part = cap_threshold(part, site.find_max_safe_threshold(model, name))
        model = model.replace_part(f"scale-{name}", part)
        check_references(base, model, _make_settings(name))
        thresholds = _get_threshold(base, name), _get_threshold(model, name)
        changes[name] = DetectorComparison(site.before[name], after[name], thresholds)
        progress()
    if warnings:
        notes.append("No threshold is raised for false alarms that may be mines.")
    elif base.get_part("autoencoder") and site.area_m2 >= anomalies.MIN_AREA_M2:
        model = anomalies.reset_threshold(model, lanes)
    text = f"adapted to {', '.join(lane.name for lane in lanes)[:200]} ({site.mine_count} mines)"
    model = with_origin(model, Origin(text=text, base=base.name))
    return AdaptationResult(model, changes, notes, warnings)
