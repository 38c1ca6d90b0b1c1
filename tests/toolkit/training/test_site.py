"""Algorithm 1, and `sapper adapt` as users run it."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from tests.support.detector import LANES, load_shipped_model
from tests.support.learning import (
    load_fixed_model,
    load_prepared_lane,
    simulate_road,
    simulate_slab_road,
)

from sapper.evaluation import roc
from sapper.evaluation.matching import match_points, pool_matches
from sapper.formats.lane import write_lane
from sapper.training import corrective, site
from sapper.training.lanes import evaluate_model, prepare_simulation
from sapper.training.scales import UNCALIBRATED
from sapper.training.site_calibration import blend_calibration
from sapper.training.site_labels import FOLD_COUNT, get_fold, label_lane
from sapper.training.site_network import adapt_network
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.hmm.gaussian_hmm import compute_emissions, decode_sequences
from sapper_workers.learning.origin import read_origin
from sapper_workers.learning.safety import check_references
from sapper_workers.model.file import load_model

PLAIN_INSTALL = """
import runpy, sys
class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoTorch())
runpy.run_module("sapper", run_name="__main__")
"""


def run_adapt(*arguments):
    command = [sys.executable, "-c", PLAIN_INSTALL, "adapt", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def list_changed_parts(model):
    differ = (
        n
        for n, a in model.arrays.items()
        if not np.array_equal(a, load_shipped_model().arrays.get(n))
    )
    return {name.partition("/")[0] for name in differ if not name.startswith("scale-")}


def test_algorithm_1_moves_the_likeliest_means_of_a_misclassified_signature_alone():
    library = corrective.collect_signatures(
        load_shipped_model(), [label_lane(load_prepared_lane("train/dirt-1"))]
    )
    hmms = {part: load_shipped_model().get_hmm(part) for part in library}

    def decode_signature(part, signature):
        return decode_sequences(hmms[part], signature, np.array([len(signature)]))

    mine = max(
        library["mine"],
        key=lambda s: decode_signature("mine", s)[0] - decode_signature("background", s)[0],
    )
    same = corrective.apply_corrective_pass(
        load_shipped_model(), {"mine": [mine], "background": []}
    )
    assert not list_changed_parts(same)
    moved = corrective.apply_corrective_pass(
        load_shipped_model(), {"mine": [], "background": [mine]}
    )
    for part, rate in (("mine", -1e-3), ("background", 1e-4)):
        means, densities = hmms[part].means.copy(), compute_emissions(hmms[part], mine)[0]
        for x, state, density in zip(mine, decode_signature(part, mine)[1], densities, strict=True):
            likeliest = means[state, density[state].argmax()]
            likeliest += rate * (x - likeliest)
        np.testing.assert_allclose(moved.get_hmm(part).means, means, atol=1e-12)


def test_a_fold_that_is_left_out_has_no_labels():
    lane = load_prepared_lane("train/dirt-1")
    folds = [label_lane(lane, fold) for fold in range(FOLD_COUNT)]
    assert sum(len(rows.labels) for rows in folds) == (FOLD_COUNT - 1) * len(lane.mines)
    for fold, rows in enumerate(folds):
        assert fold not in get_fold(lane.marks["along_m"][rows.empty.any(1)])


def test_one_lane_of_an_unseen_soil_raises_the_hmms_mean_pd_by_a_tenth():
    soils, runs = ("dirt", "gravel", "loam"), ([], [])
    for soil in soils:
        others = [load_prepared_lane(f"train/{s}-{n}") for s in soils if s != soil for n in (1, 2)]
        base = corrective.with_hmms(load_shipped_model(), others).replace_part(
            "scale-hmm", UNCALIBRATED
        )
        for own, unseen in ((1, 2), (2, 1)):
            passes = corrective.iterate_mce(
                base, [label_lane(load_prepared_lane(f"train/{soil}-{own}"))]
            )
            for run, model in zip(
                runs, (base, corrective.run_passes(passes, site.PASSES, base)), strict=True
            ):
                run.append(
                    evaluate_model(
                        [load_prepared_lane(f"train/{soil}-{unseen}")], model, corrective.HMM_ALONE
                    )
                )
    before, after = (roc.compute_mean_pd(pool_matches(run)) for run in runs)
    assert after >= 1.1 * before


@pytest.mark.parametrize(("count", "direction"), [(0, -1), (3, 0), (12, 1)])
def test_the_threshold_rises_only_for_more_false_alarms_than_chance_explains(count, direction):
    part = load_shipped_model().get_part("scale-default")
    scores = np.full(count, part["threshold"] + 0.5)
    matches = match_points(np.arange(count), np.zeros(count), scores, [], 150.0)
    blended = blend_calibration(part, matches, "default")
    assert np.sign(blended["threshold"] - part["threshold"]) == direction
    assert (np.diff(blended["thresholds"]) <= 0).all()


def test_adapt_needs_no_pytorch_and_keeps_every_detector_safe(tmp_path):
    done = run_adapt(LANES / "train/gravel-1.npz", "--out", tmp_path / "site.npz")
    assert done.returncode == 0, done.stderr
    model = load_model(tmp_path / "site.npz")
    assert "mean PD" in done.stdout and model.name in done.stdout
    assert (
        read_origin(model).base == load_shipped_model().name
        and "gravel-1" in read_origin(model).text
    )
    assert list_changed_parts(model) >= {"mine", "background", "training"}
    for name in ("default", "hmm", "hybrid"):
        check_references(load_shipped_model(), model, DetectorSettings(name=name))
    before, after = (
        evaluate_model([load_prepared_lane("train/gravel-2")], m)
        for m in (load_shipped_model(), model)
    )
    assert roc.compute_mean_pd(after) >= roc.compute_mean_pd(before) - 0.02


def test_one_lane_ranks_the_sites_mines_over_its_recurring_clutter():
    model = load_fixed_model()
    calibration, later = (
        prepare_simulation(simulate_slab_road(*one)) for one in ((21, 60), (22, 150))
    )
    adapted = adapt_network(
        model, model.arrays["scale-default/threshold"], [label_lane(calibration)]
    )
    settings = DetectorSettings(wires=False, anomalies=False)
    before, after = (
        roc.compute_mean_pd(
            evaluate_model([later], one.replace_part("scale-default", UNCALIBRATED), settings)
        )
        for one in (model, adapted)
    )
    assert 1 - after < (1 - before) * 2 / 3


def test_an_empty_lane_trains_the_background_and_thresholds_alone(tmp_path):
    write_lane(
        tmp_path / "bare.npz", simulate_road(5, 30, "clay", mines_per_m2=0).recording("bare")
    )
    refused = run_adapt(tmp_path / "bare.npz", "--out", tmp_path / "site.npz")
    assert refused.returncode == 1 and refused.stderr.strip().endswith("give --empty")
    done = run_adapt(tmp_path / "bare.npz", "--empty", "--out", tmp_path / "site.npz")
    assert done.returncode == 0, done.stderr
    assert list_changed_parts(load_model(tmp_path / "site.npz")) == {
        "background",
        "origin",
        "training",
    }


def test_mines_in_a_lane_called_empty_are_pointed_out_and_raise_no_threshold():
    lane = load_prepared_lane("train/dirt-1")
    result = site.adapt_model(load_shipped_model(), [replace(lane, targets=[])])
    assert any("looks like a mine" in warning for warning in result.warnings)
    before, after = result.changes["default"].thresholds
    assert after <= before


def test_a_truth_from_the_lanes_other_end_is_refused():
    lane = load_prepared_lane("train/dirt-1")
    mirrored = [replace(mine, along_m=50 - mine.along_m) for mine in lane.mines]
    with pytest.raises(InputError, match="origin, direction and units"):
        site.adapt_model(load_shipped_model(), [replace(lane, targets=mirrored)])


def test_adapt_refuses_to_overwrite_its_input_or_to_ignore_listed_mines(tmp_path):
    write_lane(lane := tmp_path / "a.npz", simulate_road(5, 6).recording("a"))
    original = lane.read_bytes()
    assert (
        "is an input" in run_adapt(lane, "--empty", "--out", lane).stderr
        and lane.read_bytes() == original
    )
    write_lane(other := tmp_path / "b.npz", simulate_road(5, 6).recording("b"))
    assert "--overwrite" in run_adapt(lane, "--empty", "--out", other).stderr
    refused = run_adapt(LANES / "train/dirt-1.npz", "--empty", "--out", tmp_path / "site.npz")
    assert "lists mines" in refused.stderr and not (tmp_path / "site.npz").exists()
