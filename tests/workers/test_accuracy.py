"""The shipped model holds the figures that the docs promise."""

import numpy as np
import pytest
from tests.support.detector import LANES, matches, on_antenna
from tests.support.real_files import DISCS, RECORDINGS, rank_known_objects
from tests.support.survey_lines import draw_survey_line, find_pipes

from sapper.evaluation import roc
from sapper.training.lanes import read_labelled

FIELD_MODEL = LANES.parents[1] / "models" / "field.npz"
real = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the real recordings are not here")


def on_test_lanes(detector):
    return matches([*map(read_labelled, sorted(LANES.glob("test/*.npz")))], detector)


def test_the_hmm_beats_energy_and_the_hybrid_beats_both():
    energy, hmm, hybrid = (
        roc.compute_mean_pd(on_test_lanes(name)) for name in ("energy", "hmm", "hybrid")
    )
    assert energy < hmm < hybrid
    assert hmm >= 0.55


def test_the_default_detector():
    found = on_test_lanes("default")
    assert roc.compute_pd(found, 0.02) >= 0.97
    assert roc.compute_mean_pd(found) >= 0.95
    pd, false = roc.estimate_operating_point(found)
    assert pd.value >= 0.95
    assert false.value <= 0.02
    assert np.nanmedian(found.mines["latency_m"]) <= 0.55
    assert np.nanpercentile(found.mines["latency_m"], 99) <= 1.1
    assert np.nanmedian(found.mines["error_m"]) < 0.08


def test_the_field_model_finds_more_threats_on_field_ground():
    labelled = [read_labelled(path) for path in sorted(LANES.glob("field/*.npz"))]
    shipped, field = (
        found.select_mines(found.mines["type"] != "plastic_small")
        for found in (matches(labelled, model=path) for path in (None, FIELD_MODEL))
    )
    assert roc.compute_mean_pd(field) >= roc.compute_mean_pd(shipped) + 0.1
    assert roc.estimate_operating_point(field)[0].value >= 0.75
    assert np.isfinite(field.mines["latency_m"][field.mines["depth_m"] < 0]).mean() >= 0.9


def test_the_default_detector_under_a_low_antenna():
    found = matches(on_antenna("low"))
    assert roc.compute_pd(found, 0.02) >= 0.9
    assert roc.estimate_operating_point(found)[1].value <= 0.02


@real
@pytest.mark.parametrize("detector", ["hmm", "default"])
@pytest.mark.parametrize("name", DISCS)
def test_the_block_is_the_strongest_candidate(name, detector):
    ((rank, _),) = rank_known_objects(f"gprmax/{name}", detector)
    assert rank == 1


@real
@pytest.mark.parametrize("detector", ["hmm", "default"])
def test_the_beachs_hyperbolas_are_among_the_five_strongest(detector):
    assert (
        sum(
            hit[0] <= 5
            for hit in rank_known_objects("impulseradar/beach_0022_0.iprb", detector)
            if hit
        )
        >= 2
    )


NO_MINES = pytest.mark.xfail(
    strict=True, reason="the network scores both under its least candidate"
)


@real
@pytest.mark.parametrize("detector", ["hmm", pytest.param("default", marks=NO_MINES)])
def test_the_utilities_are_among_the_five_strongest(detector):
    assert all(
        hit and hit[0] <= 5 for hit in rank_known_objects("mala/utility_example.rd3", detector)
    )


def test_the_hmm_ranks_pipes_at_any_depth_above_stones_and_layers():
    assert find_pipes(map(draw_survey_line, range(1000, 1060)), "hmm").mean() >= 0.78
