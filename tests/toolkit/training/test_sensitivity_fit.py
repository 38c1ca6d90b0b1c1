"""The predictor of sensitivity is fitted from faults and alarms, and runs as it was fitted."""

import numpy as np
import pytest
from tests.support.detector import load_shipped_model

from sapper.training.sensitivity.examples import Examples, generate_examples
from sapper.training.sensitivity.faults import FAULTS, FaultContext
from sapper.training.sensitivity.lanes import prepare_mine_lane, simulate_lane
from sapper_workers.coverage.predictor import LOGIT, load_predictor, predict_outputs
from sapper_workers.coverage.statistics import STATISTIC_COUNT
from sapper_workers.coverage.window import Features

LANE = simulate_lane(0, length_m=6)


def test_every_fault_changes_the_scans_and_keeps_their_shape():
    lane = prepare_mine_lane([LANE[0]], LANE[1])
    scans = lane.scans[0, :30]
    for fault in FAULTS:
        for seed in range(4):
            changed = fault.apply(scans, FaultContext(np.random.default_rng(seed), lane.periods))
            assert changed.shape == scans.shape, fault
            assert np.isfinite(changed).all(), fault
            assert not np.array_equal(changed, scans), fault


def test_examples_hold_both_found_and_missed_mines():
    model = load_shipped_model()
    examples = generate_examples(model, [LANE], ["default"], drive_count=8)
    found = examples.peaks[:, 0] >= model.get_part("scale-default")["threshold"]
    assert 0.2 < found.mean() < 1
    assert np.isfinite(examples.features).all()


def test_the_kernel_reproduces_a_known_detection_probability(monkeypatch):
    pytest.importorskip("torch")
    from sapper.training.sensitivity import fit

    monkeypatch.setattr(fit, "_STEP_COUNT", 200)
    model, random, count = load_shipped_model(), np.random.default_rng(0), 6000
    threshold, cause = (
        float(model.get_part("scale-default")["threshold"]),
        random.normal(size=count),
    )
    features = (np.outer(cause, random.normal(size=3 * STATISTIC_COUNT)) - 7).astype(np.float32)
    probabilities = 1 / (1 + np.exp(-2 * cause))
    peaks = threshold + np.where(random.random(count) < probabilities, 100, -100)[:, None]
    depths_m, radii_m, zeros = (np.full(count, value, np.float32) for value in (0.1, 0.125, 0))
    examples = Examples(
        features, peaks, peaks * 0 - 200, depths_m, radii_m, zeros.astype(int), zeros
    )
    predictor = load_predictor(
        fit.fit_predictor(examples, model, ["default"]), "default", threshold
    )
    cells = Features(features.reshape(count, 1, 3, -1), np.ones((count, 1), bool), None)
    predicted = 1 / (1 + np.exp(-predict_outputs(predictor, cells)[:, 0, LOGIT]))
    assert np.abs(predicted - probabilities).mean() < 0.04
