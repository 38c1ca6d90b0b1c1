"""Baum-Welch against hmmlearn, and `sapper train` as users run it."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from tests.support import oracle
from tests.support.detector import LANES, load_shipped_model

import sapper
from sapper.evaluation import roc
from sapper.evaluation.matching import match_points
from sapper.formats.truth import Target
from sapper.training import lanes, scales
from sapper.training.baum_welch import compute_expectation, maximise_likelihood
from sapper.training.crops import VariantSampler, cut_crops
from sapper.training.hmms import fit_hmms
from sapper.training.labels import CLASSES, HIT_M, Label, label_cells
from sapper.training.recipe import split_folds
from sapper.training.variants import load_source, mix_lanes
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.hmm.gaussian_hmm import Hmm, decode_sequences
from sapper_workers.detectors.network.inference import Network
from sapper_workers.detectors.network.planes import compute_planes
from sapper_workers.model.file import load_model
from sapper_workers.records import UNUSABLE


def train(*arguments):
    command = [sys.executable, "-m", "sapper", "train", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_pass_of_baum_welch_matches_hmmlearn():
    random = np.random.default_rng(0)
    start, transitions, weights = random.dirichlet([5] * 3), *random.dirichlet([5] * 3, (2, 3))
    covariances = np.tile(np.eye(16), (3, 3, 1, 1))
    model = Hmm(start, transitions, weights, random.normal(0, 0.5, (3, 3, 16)), covariances)
    lengths = np.array([15, 1, 9] * 40)
    seen = oracle.make_gmmhmm(model, random_state=0).sample(lengths.sum())[0].astype(np.float32)
    peer = oracle.make_gmmhmm(model, n_iter=1)
    found = compute_expectation(model, seen, lengths)
    assert found.likelihood == pytest.approx(peer.score(seen, lengths), rel=1e-6)
    peer.fit(seen.astype(float), lengths)
    ours = maximise_likelihood(found, shrinkage=0.0, floor=0.0)
    theirs = peer.startprob_, peer.transmat_, peer.weights_, peer.means_
    for one, other in zip(ours, theirs, strict=False):
        np.testing.assert_allclose(one, other, atol=1e-4)
    # hmmlearn takes each covariance about the mean that the pass started with.
    moved = ours.means - model.means
    about_old = ours.covariances + moved[..., None] * moved[..., None, :]
    np.testing.assert_allclose(about_old, peer.covars_, atol=1e-3)


def test_folds_keep_like_lanes_together():
    assert split_folds(["a"] * 6 + ["b"] * 3 + ["c"]) == [[0, 1, 6, 9], [2, 3, 7], [4, 5, 8]]
    assert split_folds(["a", "b"]) == [[0], [1]]
    assert split_folds(["a"]) == []


@pytest.mark.parametrize(("detector", "rate"), [("hmm", 0.01), ("default", 0.007)])
def test_thresholds_give_their_rates_and_confidence_is_a_frequency(detector, rate):
    random = np.random.default_rng(0)
    scores = random.normal(0, 3, 4000)
    is_mine = random.random(4000) < 1 / (1 + np.exp(-(1.5 * scores - 3)))
    truth = [Target("mine", "", 2.0 * n, 0, 0.1) for n in np.flatnonzero(is_mine)]
    matches = match_points(2.0 * np.arange(4000), np.zeros(4000), scores, truth, 10_000)
    part = scales.fit_score_calibration(matches, detector)
    assert part["logistic"] == pytest.approx([1.5, -3], rel=0.12)
    false = (matches.false_alarms["score"] >= part["threshold"]).sum()
    assert false / 10_000 == pytest.approx(rate, rel=0.02)


def load_metal_mines(name):
    recording, truth = lanes.read_labelled(LANES / "train" / f"{name}.npz")
    return load_source((recording, [target for target in truth if target.type == "metal_large"]))


def test_labels_follow_the_mines_through_variants_and_crops():
    rng, sampler = np.random.default_rng(0), VariantSampler(*2 * [[load_metal_mines("loam-1")]])
    crops = [crop for _ in range(8) for crop in cut_crops(sampler(rng), 11, rng)]
    planes, labels = map(np.concatenate, zip(*crops, strict=True))
    energy = (planes[:, 6:-6, :, 12:, 1].astype(float) ** 2).sum(-1)
    on, off = labels[..., Label.DISTANCE_M] < HIT_M, labels[..., Label.EMPTY] == 1
    assert np.median(energy[on]) > 5 * np.median(energy[off])
    assert (labels[on, Label.CLASS] == CLASSES.index("metal")).mean() > 0.8
    assert not (on & off).any()


def test_a_mix_carries_the_donors_mines_with_their_echoes():
    donor, ground = load_metal_mines("loam-1"), load_metal_mines("dirt-1")
    ground = replace(
        ground, scans=np.tile(ground.background, (len(ground.scans), 1, 1)), targets=[]
    )
    mixed = mix_lanes(ground, donor, np.random.default_rng(0))
    energy = ((mixed.scans - mixed.background)[..., 40:] ** 2).sum(-1)
    mines = [target for target in mixed.targets if target.type == "metal_large"]
    assert mines
    for mine in mines:
        cell = round(mine.along_m / 0.075), round((mine.across_m - 0.18) / 0.165)
        assert energy[cell] > np.quantile(energy, 0.9)


def test_a_truth_with_no_types_or_depths_still_gives_a_loss():
    torch = pytest.importorskip("torch", reason="the train extra is not installed")
    from sapper.training.network_module import NetworkModule, compute_loss

    labels = label_cells(
        np.arange(32) * 0.075, np.arange(3) * 0.165, [Target("mine", "", 1, 0.1, 0)]
    )
    outputs = torch.zeros((1, 32, 3, NetworkModule().outputs.out_features), requires_grad=True)
    compute_loss(outputs, torch.from_numpy(labels[None])).backward()
    assert outputs.grad.isfinite().all()
    assert outputs.grad[0, 13, 1, 0] < 0 < outputs.grad[0, 0, 1, 0]
    assert not outputs.grad[..., [1, 2, 4]].any()  # depth, metal and radius are unknown


@pytest.mark.parametrize("start", ["random", "shipped", "model-1"])
def test_the_exported_network_computes_what_the_module_does(start):
    torch = pytest.importorskip("torch", reason="the train extra is not installed")
    from sapper.training.network_module import NetworkModule, load_network

    lane = lanes.prepare_lane(*lanes.read_labelled(LANES / "train" / "loam-1.npz"))
    values, reasons = (part[200:260] for part in lane.scored)
    planes = torch.from_numpy(compute_planes(values, reasons < UNUSABLE, 2)[None])
    torch.manual_seed(0)
    if start == "random":
        module = NetworkModule()
        for norm in module.norms:
            norm.momentum = 1
        module(planes)  # sets the statistics of the normalisations
        part = module.eval().export()
    else:
        path = None if start == "shipped" else LANES.parents[1] / f"tests/stored/{start}.npz"
        part = load_model(path).get_part("network")
        module = load_network(part)
    expected = module(planes)[0, ..., 0].detach().numpy()
    for network in (part, module.export()):
        unrotated = network | {"rotated": np.array(0)}
        logits = Network(lane.geometry, unrotated).compute_outputs(values, reasons)["score"]
        np.testing.assert_allclose(logits[12:], expected, atol=0.02 * np.ptp(expected))


def test_training_gives_a_model_that_finds_mines_in_another_lane(tmp_path):
    pytest.importorskip("torch", reason="the train extra is not installed")
    paths = [LANES / "train" / f"{soil}-1.npz" for soil in ("dirt", "loam")]
    done = train(*paths, "--out", tmp_path / "own.npz", "--steps", 40)
    assert done.returncode == 0, done.stderr
    assert "left out" in done.stdout
    model = load_model(tmp_path / "own.npz")
    for name in ("mine/means", "hybrid/hidden", "network/weights0"):
        assert not np.array_equal(model.arrays[name], load_shipped_model().arrays[name])
    other = [lanes.prepare_lane(*lanes.read_labelled(LANES / "train" / "dirt-2.npz"))]
    for name in ("default", "hybrid", "hmm"):
        assert (
            roc.compute_pd(lanes.evaluate_model(other, model, DetectorSettings(name=name)), 0.05)
            > 0.5
        )


def test_one_lane_with_no_steps_keeps_the_network_and_warns(tmp_path):
    lane = LANES / "train" / "gravel-1.npz"
    done = train(lane, "--out", tmp_path / "own.npz", "--steps", 0)
    assert "no lane to leave out" in done.stderr
    model = load_model(tmp_path / "own.npz")
    assert np.array_equal(
        model.arrays["network/weights0"], load_shipped_model().arrays["network/weights0"]
    )
    assert len(sapper.detect(lane, "hmm", model).alarms) > 5


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (None, "lane.truth.csv"),
        ("kind,type,along_m,across_m,radius_m\nclutter,rock,1,1,0.1\n", "0 mine"),
    ],
)
def test_a_lane_that_cannot_teach_is_refused_in_a_line(tmp_path, truth, cause):
    shutil.copy(LANES / "train" / "dirt-1.npz", tmp_path / "lane.npz")
    if truth:
        (tmp_path / "lane.truth.csv").write_text(truth)
    done = train(tmp_path / "lane.npz", "--out", tmp_path / "own.npz", "--steps", 0)
    assert done.returncode == 1
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not (tmp_path / "own.npz").exists()


def test_the_mine_model_also_learns_hyperbolas_in_the_lower_bands():
    prepared = [
        lanes.prepare_lane(*lanes.read_labelled(path))
        for path in sorted(LANES.glob("train/*-1.npz"))
    ]
    mine, background = fit_hmms(prepared)
    deep = np.zeros((9, 4, 4), np.float32)  # [row, kind of edge, band]
    deep[:4, :2, 2:], deep[5:, 2:, 2:] = (2.0, 1.2), (2.0, 1.2)
    odds = (
        decode_sequences(hmm, deep.reshape(9, 16), np.array([9]))[0][0]
        for hmm in (mine, background)
    )
    assert next(odds) > next(odds)


def test_practice_lanes_train_a_new_network_and_validation_lanes_set_its_threshold(tmp_path):
    pytest.importorskip("torch", reason="the train extra is not installed")
    practice = [f"--practice={path}" for path in sorted(LANES.glob("crowded/*.npz"))[1:5]]
    lane, validation = LANES / "train" / "loam-1.npz", LANES / "varied" / "varied-09.npz"
    output = tmp_path / "own.npz"
    done = train(lane, *practice, "--validation", validation, "--out", output, "--steps", 120)
    assert done.returncode == 0, done.stderr
    assert "default" in done.stdout
    other = [lanes.prepare_lane(*lanes.read_labelled(LANES / "train" / "loam-2.npz"))]
    assert roc.compute_pd(lanes.evaluate_model(other, load_model(output)), 0.05) > 0.5


@pytest.mark.parametrize(
    ("options", "cause"), [((), "could not be left out"), (("--steps", 0), "--steps 0 keep")]
)
def test_practice_that_cannot_be_used_is_refused(tmp_path, options, cause):
    pytest.importorskip("torch", reason="the train extra is not installed")
    lane = LANES / "train" / "loam-1.npz"
    done = train(lane, "--practice", lane.parent, "--out", tmp_path / "own.npz", *options)
    assert done.returncode == 1
    assert cause in done.stderr
