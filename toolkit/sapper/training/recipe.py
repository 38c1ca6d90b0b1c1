"""Every step from labelled lanes to a model, and its score on lanes left out."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from sapper.evaluation.matching import Matches, pool_matches
from sapper.recording import compute_scans_hash
from sapper.training.corrective import train_hmms
from sapper.training.crops import Group, VariantSampler, draw_simulated_lane
from sapper.training.hybrid import fit_hybrid
from sapper.training.lanes import (
    LabelledRecording,
    PreparedLane,
    Progress,
    evaluate_model,
    prepare_lane,
    prepare_simulation,
    rescore_lane,
)
from sapper.training.materials import fit_materials
from sapper.training.references import with_references
from sapper.training.scales import UNCALIBRATED, fit_score_calibration
from sapper.training.variants import apply_radar, draw_variant, load_source
from sapper.training.wires import WIRE_SEEDS, draw_wire_lane, fit_wires
from sapper_config.detection import DEFAULT_DETECTOR, DetectorSettings, RadarProfile
from sapper_workers.model.file import RATES_PER_M2, Model, Part, load_model

SEQUENCE_DETECTORS = "energy", "hmm", "hybrid"
FOLD_COUNT = 3
OWN_SHARE, PRACTICE_SHARE, SIMULATED_SHARE = 0.12, 0.64, 0.24
"""Of the network's crops: the user's lanes, the practice lanes and new ray-traced lanes."""
VALIDATION_RADAR_COUNT = 3
"""Each validation lane is seen through this many random radars."""
VALIDATION_RATE_PER_M2 = 0.04
"""The false alarms that the default threshold allows on them. They should be harder than usual
ground, and a rate that suits usual ground would lose the small mines of quiet roads."""
_VALIDATION_NOISE_DB = 49, 60
_MIN_SENSITIVITY_STEPS = 500  # fewer hardly move the network, and the refit takes minutes
_HYBRID_VARIANT_COUNT = 3
_MAX_VARIANT_TRACES = 3_000_000  # of all lanes' variants together
_FINE_TUNING_SHARE = 0.1  # of the steps, for each network that starts from a new one

type Trial = tuple[Model, Sequence[PreparedLane]]
"""A model, and lanes that it was not fitted to."""


@dataclass(frozen=True)
class TrainingData:
    lanes: Sequence[LabelledRecording]
    groups: Sequence[Hashable]
    """For each lane. Folds take a third of every group."""
    practice: Sequence[LabelledRecording] = ()
    """They teach only the network, which then starts from `start` or from random weights."""
    validation: Sequence[LabelledRecording] = ()
    """They teach nothing, and set the network's thresholds in place of the folds."""
    profile: RadarProfile | None = None
    start: Model | None = None
    """The model to start from, in place of the shipped one."""


@dataclass(frozen=True)
class TrainingResult:
    model: Model
    held_out: dict[str, Matches]
    """Each detector's results on lanes that it was not fitted to, if there are any."""


def split_folds(groups: Sequence[Hashable]) -> list[list[int]]:
    """Return folds of lane indices: the thirds of each group, so that like lanes stay together."""
    members: dict[Hashable, list[int]] = defaultdict(list)
    for index, group in enumerate(groups):
        members[group].append(index)
    if max(map(len, members.values())) < FOLD_COUNT:
        members = {"all": list(range(len(groups)))}
    thirds = zip(*(np.array_split(group, FOLD_COUNT) for group in members.values()), strict=True)
    folds = [np.concatenate(third).tolist() for third in thirds]
    return [fold for fold in folds if 0 < len(fold) < len(groups)]


def _count_autoencoder_steps(steps: int) -> int:
    from sapper.training.autoencoder import STEPS

    return min(2 * steps, STEPS)


def _count_fine_tuning_steps(data: TrainingData, steps: int) -> int:
    return max(round(steps * _FINE_TUNING_SHARE), 1) if data.practice else steps


def count_progress_steps(data: TrainingData, steps: int) -> int:
    """Return how many times `train_model` reports progress."""
    model_count = len(split_folds(data.groups)) + 1
    if not steps:
        return model_count
    folded = steps * bool(data.practice) + model_count * _count_fine_tuning_steps(data, steps)
    return model_count + (steps if data.validation else folded) + _count_autoencoder_steps(steps)


def _fit_sequence_models(
    data: TrainingData,
    lanes: Sequence[PreparedLane],
    subsets: Sequence[Sequence[int]],
    seed: int,
    progress: Progress,
) -> list[Model]:
    """Return the shipped model with HMMs and a hybrid from each subset of `lanes`."""
    rng, trace_count = np.random.default_rng(seed), sum(x.scored.reasons.size for x in lanes)
    variant_count = min(_MAX_VARIANT_TRACES // trace_count, _HYBRID_VARIANT_COUNT)
    sources = (load_source(labelled, data.profile) for labelled in data.lanes)
    variants = [[draw_variant(source, rng) for _ in range(variant_count)] for source in sources]
    start, models = data.start or load_model(), []
    for name in SEQUENCE_DETECTORS:
        start = start.replace_part(f"scale-{name}", UNCALIBRATED)
    for subset in subsets:
        model = train_hmms(start, [lanes[index] for index in subset])
        scored = (rescore_lane(x, model) for i in subset for x in (lanes[i], *variants[i]))
        models.append(model.replace_part("hybrid", fit_hybrid(scored)))
        progress()
    return models


def _fit_networks(
    data: TrainingData, subsets: Sequence[Sequence[int]], steps: int, seed: int, progress: Progress
) -> list[Part]:
    """Return a network for each subset of the lanes, or with validation lanes for the first."""
    from sapper.training.network import FINE_TUNING, RETRAINING, fit_network

    own = [load_source(labelled, data.profile) for labelled in data.lanes]
    practice = [load_source(labelled) for labelled in data.practice]
    shared: list[Group] = [(draw_simulated_lane, SIMULATED_SHARE)]
    shared += [(VariantSampler(practice, practice), PRACTICE_SHARE)] if practice else []

    def add_own_lanes(subset: Sequence[int]) -> list[Group]:
        lanes = [own[index] for index in subset]
        return [(VariantSampler(lanes, practice or lanes), OWN_SHARE), *shared]

    model = data.start or (None if practice else load_model())
    start = model.get_part("network") if model else None
    schedule = RETRAINING if practice else FINE_TUNING
    if data.validation:
        return [fit_network(start, add_own_lanes(subsets[0]), schedule, steps, seed, progress)]
    if practice:
        start = fit_network(start, shared, RETRAINING, steps, seed, progress)
    steps = _count_fine_tuning_steps(data, steps)
    return [
        fit_network(start, add_own_lanes(subset), FINE_TUNING, steps, seed, progress)
        for subset in subsets
    ]


def _fit_other_parts(
    model: Model, lanes: Sequence[PreparedLane], steps: int, progress: Progress
) -> Model:
    """Fit what is not a mine detector. A part that `lanes` cannot teach stays as it is."""
    if materials := fit_materials(lanes):
        model = model.replace_part("materials", materials)
    if any(target.kind == "wire" for lane in lanes for target in lane.targets):
        simulated = [prepare_simulation(draw_wire_lane(seed)) for seed in WIRE_SEEDS]
        model = model.replace_part("wires", fit_wires(lanes, simulated))
    if steps:
        from sapper.training.autoencoder import fit_autoencoder

        model = fit_autoencoder(model, lanes, _count_autoencoder_steps(steps), progress=progress)
    return model


def prepare_validation_lanes(labelled: Sequence[LabelledRecording]) -> list[PreparedLane]:
    lanes = []
    for index, source in enumerate(map(load_source, labelled)):
        for radar in range(VALIDATION_RADAR_COUNT):
            rng = np.random.default_rng([index, radar])
            lanes.append(
                prepare_lane(apply_radar(source, rng, _VALIDATION_NOISE_DB), source.targets)
            )
    return lanes


def calibrate_detector(
    model: Model, name: str, trials: Sequence[Trial], rate_per_m2: float | None = None
) -> tuple[Model, Matches]:
    """Set a detector's thresholds and confidence from `trials`, and return its results there.

    `rate_per_m2` replaces the detector's usual rate of false alarms at its default threshold.
    """
    settings = DetectorSettings(name=name, wires=False, anomalies=False)

    def evaluate_trials(scale: Part) -> Matches:
        return pool_matches(
            evaluate_model(lanes, probe.replace_part(f"scale-{name}", scale), settings)
            for probe, lanes in trials
        )

    scale = fit_score_calibration(evaluate_trials(UNCALIBRATED), name)
    if rate_per_m2:
        threshold = np.interp(np.log(rate_per_m2), np.log(RATES_PER_M2), scale["thresholds"])
        scale["threshold"] = np.array(threshold)
    return model.replace_part(f"scale-{name}", scale), evaluate_trials(scale)


def record_training_lanes(model: Model, labelled: Sequence[LabelledRecording]) -> Model:
    """Add the lanes' hashes, so that `sapper evaluate` can warn when it is given one of them."""
    hashes = {compute_scans_hash(recording.scans) for recording, _ in labelled}
    hashes |= {row.tobytes() for row in model.get_part("training").get("lane_hashes", ())}
    table = np.frombuffer(b"".join(sorted(hashes)), np.uint8).reshape(len(hashes), -1)
    return model.replace_part("training", {"lane_hashes": table})


@threadpool_limits.wrap(1)  # type: ignore[untyped-decorator]
def train_model(
    data: TrainingData, steps: int, seed: int = 0, progress: Progress = lambda: None
) -> TrainingResult:
    """Return a model from all the lanes. With no `steps`, it keeps the shipped networks.

    A detector has learned its own training lanes' clutter, so thresholds come from further models
    that each had one fold left out.
    """
    lanes = [prepare_lane(*labelled, profile=data.profile) for labelled in data.lanes]
    folds, indices = split_folds(data.groups), range(len(lanes))
    subsets = [[index for index in indices if index not in fold] for fold in [[], *folds]]
    models = _fit_sequence_models(data, lanes, subsets, seed, progress)
    for index, network in enumerate(
        _fit_networks(data, subsets, steps, seed, progress) if steps else ()
    ):
        models[index] = models[index].replace_part("network", network)
    model = _fit_other_parts(models[0], lanes, steps, progress)

    # Alarms on wires would count as false, and are the wire finder's to explain.
    plain = [i for i in indices if all(t.kind != "wire" for t in lanes[i].targets)] or indices
    held_out = [[lanes[index] for index in fold if index in plain] for fold in folds]
    trials = [trial for trial in zip(models[1:], held_out, strict=True) if trial[1]]
    results: dict[str, Matches] = {}
    seen = [(model, [lanes[index] for index in plain])]
    for name in (*SEQUENCE_DETECTORS, *[DEFAULT_DETECTOR] * bool(steps and not data.validation)):
        model, matches = calibrate_detector(model, name, trials or seen)
        results |= {name: matches} if trials else {}
    if data.validation:
        trials = [(model, prepare_validation_lanes(data.validation))]
        model, results[DEFAULT_DETECTOR] = calibrate_detector(
            model, DEFAULT_DETECTOR, trials, VALIDATION_RATE_PER_M2
        )
    if steps >= _MIN_SENSITIVITY_STEPS:
        from sapper.training.sensitivity.fit import fit_sensitivity

        model = fit_sensitivity(model, data.lanes, seed=seed)
    model = record_training_lanes(model, [*data.lanes, *data.practice])
    return TrainingResult(with_references(model, lanes), results)
