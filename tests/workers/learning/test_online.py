"""What the online learner makes of right and wrong dig reports."""

from dataclasses import replace

import numpy as np
import pytest
from tests.support.learning import (
    load_fixed_model,
    load_prepared_lane,
    make_dig_sample,
    simulate_road,
    simulate_slab_road,
)

from sapper.evaluation import roc
from sapper.training.lanes import evaluate_model, prepare_simulation
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.network.inference import Network
from sapper_workers.learning.offers import subtract_lookalike_head
from sapper_workers.learning.online import OnlineLearner
from sapper_workers.learning.origin import read_origin
from sapper_workers.learning.safety import check_references, compute_margins

DEFAULT = DetectorSettings()


def score_samples(samples, model=None, settings=DEFAULT):
    return compute_margins([s.patch for s in samples], model or load_fixed_model(), settings)


def select_alarmed(samples, settings=DEFAULT):
    margins = score_samples(samples, settings=settings)
    return [sample for sample, margin in zip(samples, margins, strict=True) if margin >= 0]


def apply_reports(samples, settings=DEFAULT):
    """Return the result of each report, in order."""
    model, examples, mines, results = load_fixed_model(), {}, {}, []
    learner = OnlineLearner(model, settings)
    for number, sample in enumerate(samples):
        results.append(result := learner.add_report(model, examples, mines, number, sample))
        model = result.model
        examples |= {number: sample} if result.outcome == "learned" or result.offer else {}
        mines |= {number: sample} if sample.mine else {}
    return results


def compute_outputs(lane, model):
    return Network(lane.geometry, model.get_part("network")).compute_outputs(*lane.scored)


@pytest.fixture(scope="module")
def slab_lane():
    return prepare_simulation(simulate_slab_road(1, 100))


@pytest.fixture(scope="module")
def slabs(slab_lane):
    return [make_dig_sample(slab_lane, t, False) for t in slab_lane.targets if t.type == "slab"]


def test_false_alarms_change_no_score_and_demote_their_lookalikes(slab_lane, slabs):
    slabs = select_alarmed(slabs)
    result = [result for result in apply_reports(slabs[:4]) if result.outcome == "learned"][-1]
    before, after = (compute_outputs(slab_lane, m) for m in (load_fixed_model(), result.model))
    np.testing.assert_array_equal(after["score"], before["score"])
    assert after["lookalike"].min() == 0

    offered, mines = (
        result.offer.model,
        [make_dig_sample(slab_lane, m, True) for m in slab_lane.mines],
    )
    assert offered.name == subtract_lookalike_head(result.model).name
    assert np.median(score_samples(slabs[4:]) - score_samples(slabs[4:], offered)) > 1
    assert np.median(score_samples(mines) - score_samples(mines, offered)) < 0.1
    reported = [slabs[number] for number in read_origin(offered).digs]
    figures = result.offer.figures
    assert figures["false_alarms"] == len(reported)
    assert figures["false_alarms_dropped"] == (score_samples(reported, offered) < 0).sum()
    assert figures["weak_mines"] >= 15


def test_mines_reported_as_false_lose_no_alarm_and_little_rank():
    lane = prepare_simulation(simulate_road(2, 250))  # the training lanes are among the references
    mines = [make_dig_sample(lane, mine, False) for mine in lane.mines]
    model = apply_reports(select_alarmed(mines)[:5])[-1].model
    np.testing.assert_array_equal(score_samples(mines, model), score_samples(mines))
    ranked = score_samples(mines, subtract_lookalike_head(model) or model)
    assert (ranked >= 0).mean() >= (score_samples(mines) >= 0).mean() - 0.05


def test_each_missed_mine_only_raises_scores_and_a_withdrawal_leaves_no_trace():
    lane = prepare_simulation(simulate_road(3, 80, "gravel", mine_types=("plastic_small",)))
    mines = [make_dig_sample(lane, mine, True) for mine in lane.mines]
    margins = score_samples(mines)
    missed = [mines[index] for index in np.argsort(-margins) if margins[index] < -0.3][:3]
    results = apply_reports(missed)
    learned = [number for number, result in enumerate(results) if result.outcome == "learned"]
    assert len(learned) >= 2
    models = [load_fixed_model(), *(result.model for result in results)]
    assert (np.diff([compute_outputs(lane, m)["score"] for m in models], axis=0) > -1e-4).all()
    assert (score_samples([missed[number] for number in learned], models[-1]) >= 0).all()
    origin = read_origin(models[-1])
    assert (origin.base, origin.digs) == (models[0].name, tuple(learned))
    assert OnlineLearner(models[0], DEFAULT).remove_reports(models[-1], {}, {}).model is models[0]


def test_bare_ground_reported_as_a_mine_does_not_fill_the_road_with_alarms():
    reported, later = (prepare_simulation(simulate_road(n, 40, mines_per_m2=0)) for n in (4, 5))
    targets = (replace(load_prepared_lane("train/dirt-1").mines[0], along_m=m) for m in (12, 25))
    model = apply_reports([make_dig_sample(reported, target, True) for target in targets])[-1].model
    before, after = (
        roc.estimate_operating_point(evaluate_model([later], one))[1].value
        for one in (load_fixed_model(), model)
    )
    assert after <= before + 0.02


def test_what_the_hmm_learns_is_only_offered(slabs):
    settings = DetectorSettings(name="hmm")
    slabs = select_alarmed(slabs, settings)
    results = apply_reports(slabs[:2], settings)
    assert all(result.model is load_fixed_model() for result in results)
    offered = [result.offer.model for result in results if result.offer][-1]
    before, after = (score_samples(slabs[2:], model, settings) for model in (None, offered))
    assert after.mean() < before.mean()
    check_references(load_fixed_model(), offered, settings)
