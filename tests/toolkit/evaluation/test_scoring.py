from dataclasses import replace

import numpy as np
import pytest

from sapper.evaluation import roc
from sapper.evaluation.ground import LaneTruth
from sapper.evaluation.lanes import score_alarms
from sapper.evaluation.matching import (
    compute_lane_area_m2,
    match_alarms,
    match_points,
    pool_matches,
)
from sapper.evaluation.summary import compute_reliability, summarise_matches
from sapper.formats.truth import Target
from sapper_workers.records import Alarm, Geometry


def make_mine(along_m, across_m=0.0, type="metal", kind="mine"):
    return Target(kind, type, along_m, across_m, 0.1, 0.05)


def make_alarm(along_m, score, **changes):
    return replace(Alarm(1, 1, "mine", along_m, 0.0, score, 0.5, along_m + 0.4, "m"), **changes)


def make_random_lane(seed, length_m=100):
    rng = np.random.default_rng(seed)
    truth = [make_mine(along, rng.uniform(-1, 1)) for along in np.arange(2, length_m, 2.0)]
    near = np.array([(t.along_m, t.across_m) for t in truth]).repeat(2, axis=0)
    near += rng.normal(0, 0.2, near.shape)
    points = np.vstack([near, rng.uniform((0, -1.5), (length_m, 1.5), (40, 2))])
    score = np.append(rng.normal(2, 1, len(near)), rng.normal(0, 1, 40)).round(1)  # with ties
    return points, score, truth


def test_a_hit_is_within_a_quarter_metre_of_the_edge():
    found = match_alarms(
        [make_alarm(5.349, 1), make_alarm(10.351, 1)], [make_mine(5), make_mine(10)], 100
    )
    assert found.alarms["mine"].tolist() == [0, -1]
    assert found.mines["error_m"][0] == pytest.approx(0.349)


def test_repeats_are_ignored_and_clutter_is_false():
    alarms = [
        make_alarm(5, 1),
        make_alarm(5.1, 3),
        make_alarm(8, 2),
        make_alarm(20, 9, superseded_by=2),
    ]
    alarms.append(make_alarm(30, 9, kind="wire"))
    found = match_alarms(alarms, [make_mine(5), make_mine(8, kind="clutter")], 100)
    assert found.false_alarms["along_m"].tolist() == [8]
    assert found.mines["score"].tolist() == [3]
    assert found.mines["latency_m"] == pytest.approx([0.4])


@pytest.mark.parametrize("seed", range(3))
def test_figures_match_a_sweep_over_every_threshold(seed):
    points, score, truth = make_random_lane(seed)
    centres = np.array([(t.along_m, t.across_m) for t in truth])
    hits = np.linalg.norm(points[:, None] - centres, axis=2) <= 0.35
    operating_points = [
        ((~hits[score >= level].any(1)).sum() / 300, hits[score >= level].any(0).mean())
        for level in [*score, np.inf]
    ]
    best = lambda rate: max(pd for false, pd in operating_points if false <= rate)  # noqa: E731
    found = match_points(*points.T, score, truth, 300)
    assert roc.compute_pd(found) == pytest.approx(best(0.02))
    rates = (np.arange(600) + 0.5) / 600 * 0.02
    assert roc.compute_mean_pd(found) == pytest.approx(np.mean([best(rate) for rate in rates]))
    pd, rate = roc.estimate_operating_point(found, roc.compute_threshold(found))
    assert pd.value == pytest.approx(best(0.02)) and rate.value <= 0.02


def test_pooled_lanes_share_one_threshold():
    quiet = match_alarms([make_alarm(5, 1)], [make_mine(5)], 10)
    loud = match_alarms([make_alarm(5, 9), make_alarm(7, 5)], [make_mine(5, type="plastic")], 10)
    assert roc.compute_pd(quiet) == roc.compute_pd(loud) == 1
    both = summarise_matches(pool_matches([quiet, loud]))
    assert (both.pd.value, both.area_m2) == (0.5, 20)
    assert {name: result.pd for name, result in both.by_type.items()} == {"metal": 0, "plastic": 1}


def test_candidates_count_on_the_curve_but_were_never_raised():
    summary = summarise_matches(
        match_alarms([make_alarm(5, 1, candidate=True)], [make_mine(5)], 100)
    )
    assert (summary.pd.value, summary.raised_pd.value) == (1, 0)


def test_a_perfect_score_on_few_mines_claims_no_certainty():
    points = np.arange(1.0, 11)
    found = match_alarms([make_alarm(p, 1) for p in points], map(make_mine, points), 100)
    assert roc.estimate_pd(found) == pytest.approx((1, 0.025**0.1, 1))


def test_empty_lanes_and_silent_detectors():
    assert np.isnan(summarise_matches(match_alarms([make_alarm(1, 1)], [], 50)).pd.value)
    assert summarise_matches(match_alarms([], [make_mine(5)], 50)).mean_pd.value == 0


def test_reliability_counts_a_mine_once():
    (only,) = compute_reliability(
        match_alarms([make_alarm(5, 1), make_alarm(5.1, 2), make_alarm(9, 1)], [make_mine(5)], 50)
    )
    assert (only.alarms, only.hits.value) == (2, 0.5)


def test_the_default_array_scores_three_metres():
    geometry = Geometry(128, 0.1, 0.075, tuple((np.arange(17) - 8) * 0.165))
    assert compute_lane_area_m2(geometry, 50) == pytest.approx(150)


def test_anomalies_are_counted_apart_but_for_the_detector_that_raises_nothing_else():
    alarms = [
        make_alarm(5, 1),
        *(make_alarm(along_m, 1, kind="anomaly") for along_m in (10, 15, 20)),
    ]
    truth = LaneTruth([make_mine(n) for n in (5, 10, 15, 30)], area_m2=100)
    scores = score_alarms([alarms], [truth])
    assert (roc.compute_pd(scores.matches), scores.secondary.pd_with_anomalies.value) == (
        0.25,
        0.75,
    )
    assert scores.secondary.rate_with_anomalies.value == pytest.approx(0.01)
    assert roc.compute_pd(score_alarms([alarms], [truth], "anomaly").matches) == 0.5
