"""Fitting the autoencoder, its threshold, and the subspaces of metal and plastic."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import uniform_filter
from tests.support.detector import LANES, load_shipped_model

from sapper.evaluation import roc
from sapper.simulator import SOILS, Radar, Scene, Simulation
from sapper.training.anomalies import match_anomalies, reset_threshold
from sapper.training.background_crops import BackgroundSampler
from sapper.training.lanes import find_candidates, prepare_lane, read_labelled
from sapper.training.materials import fit_materials, get_material
from sapper_config.base import InputError
from sapper_workers.detectors.autoencoder.reconstruction import LAG, Autoencoder
from sapper_workers.detectors.network.planes import compute_planes
from sapper_workers.layout import RESIDUAL
from sapper_workers.records import UNUSABLE


@pytest.fixture(scope="module")
def lanes():
    return [prepare_lane(*read_labelled(path)) for path in sorted(LANES.glob("train/*.npz"))]


@pytest.fixture(scope="module")
def training():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    from sapper.training import autoencoder

    return autoencoder


def simulate_site(length_m=40, seed=1, mines_per_m2=0):
    road = Simulation(length_m, seed, Radar(samples=128), SOILS["gravel"], Scene(mines_per_m2))
    return prepare_lane(road.recording(), road.truth())


def test_blocks_hold_nothing_of_a_mine(lanes):
    values = lanes[0].scored.values.copy()
    values[lanes[0].compute_mine_distance_m() < 0.4, RESIDUAL] = np.nan
    ground = BackgroundSampler(
        [replace(lanes[0], scored=lanes[0].scored._replace(values=values))], 0
    )
    for _ in range(30):
        noisy, clean = ground.draw_batch(168)
        assert np.isfinite(noisy).all()
        assert not np.array_equal(noisy, clean)


def test_the_stream_computes_what_pytorch_does(lanes, training):
    import torch

    lane = lanes[0]
    net = training.AutoencoderModule().load(load_shipped_model().get_part("autoencoder"))
    with torch.no_grad():
        inputs = torch.from_numpy(
            compute_planes(lane.scored.values, lane.scored.reasons < UNUSABLE, 1)
        )
        errors = net(inputs[None])[0].square().sum((2, 3)).numpy() + 1e-3
    expected = np.log(uniform_filter(errors.astype(float), 3))[1:-1]
    streamed = Autoencoder(lane.geometry, net.export()).compute_scores(*lane.scored)[2 * LAG :]
    # They differ by the ground's level, which is the same across a row.
    assert np.ptp(expected, axis=1).max() > 5
    # Rounding to int16 shows only where there is next to no error to score.
    assert np.ptp(streamed - expected, axis=1).max() < 0.5
    loud = np.ma.masked_where(expected < 1, streamed - expected)
    assert (loud.count(axis=1) > 2).sum() > 50
    assert loud.ptp(axis=1).max() < 2e-2


def test_a_short_training_finds_mines_that_it_never_saw(lanes, training):
    bare = (
        load_shipped_model().replace_part("autoencoder", {}).replace_part("scale-autoencoder", {})
    )
    model = training.fit_autoencoder(bare, lanes[::2], steps=150)
    assert roc.compute_pd(match_anomalies(model, lanes[1::2])) > 0.5


def test_a_refit_finds_more_mines_on_the_new_sites_ground(training):
    def compute_pd(model):
        return roc.compute_pd(match_anomalies(model, [mined]), 0.05)

    mined = simulate_site(120, seed=2, mines_per_m2=0.15)
    refitted = training.refit_autoencoder(load_shipped_model(), [simulate_site()], steps=100)
    assert compute_pd(refitted) > compute_pd(load_shipped_model()) + 0.05


def test_a_reset_threshold_gives_the_rate_that_it_promises():
    lane = simulate_site(100)
    model = reset_threshold(load_shipped_model(), [lane])
    old, new = (
        load_shipped_model().get_part("scale-autoencoder"),
        model.get_part("scale-autoencoder"),
    )
    false = match_anomalies(model, [lane]).alarms["score"]
    assert np.sum(false >= new["threshold"]) == pytest.approx(0.01 * lane.area_m2, abs=1)
    assert new["threshold"] != old["threshold"]
    assert new["logistic"] @ (new["threshold"], 1) == pytest.approx(
        old["logistic"] @ (old["threshold"], 1)
    )
    with pytest.raises(InputError, match="too little"):
        reset_threshold(load_shipped_model(), [simulate_site(6)])


def test_a_reset_needs_no_pytorch():
    code = "import sys, sapper.training.anomalies; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_types_and_depths_hold_on_lanes_left_out(lanes):
    model, right, errors_m = (
        load_shipped_model().replace_part("materials", fit_materials(lanes[::2])),
        [],
        [],
    )
    for lane in lanes[1::2]:
        for alarm in (
            a for a in find_candidates(lane, model) if a.kind == "mine" and not a.candidate
        ):
            for mine in lane.mines:
                if np.hypot(alarm.along_m - mine.along_m, alarm.across_m - mine.across_m) < 0.2:
                    right.append(alarm.material == get_material(mine.type))
                    errors_m.append(abs(alarm.depth_m - mine.depth_m))
    assert len(right) > 45
    assert np.mean(right) > 0.9
    assert np.median(errors_m) < 0.03


def test_truth_that_names_one_material_teaches_none(lanes):
    plastic = [replace(x, targets=[m for m in x.mines if "plastic" in m.type]) for x in lanes]
    assert fit_materials(plastic) == fit_materials([]) == {}
