"""Model files that earlier releases wrote still open whole, detect and learn."""

import numpy as np
import pytest
from tests.support.learning import STORED, make_dig_sample, simulate_road, simulate_slab_road

from sapper.evaluation import roc
from sapper.training import site
from sapper.training.lanes import evaluate_model, prepare_lane, prepare_simulation
from sapper_config.detection import DetectorSettings
from sapper_workers.learning.online import OnlineLearner
from sapper_workers.learning.origin import read_origin
from sapper_workers.model.file import load_model

NAMES = {"model-1": "537d468e0b", "model-2": "a9e7d65eda", "model-2-adapted": "ca4ab12fe6"}


@pytest.fixture(scope="module")
def road():
    return prepare_simulation(simulate_road(5, 150))


@pytest.mark.parametrize("stem", NAMES)
def test_it_keeps_its_arrays_and_name_and_finds_mines(stem, road, tmp_path):
    load_model(STORED / f"{stem}.npz").save(tmp_path / "migrated.npz")
    model = load_model(tmp_path / "migrated.npz")
    assert model.name == NAMES[stem]
    with np.load(STORED / f"{stem}.npz") as stored:
        for name in set(stored) - {"version"}:
            np.testing.assert_array_equal(model.arrays[name], stored[name], strict=True)
    pd, false_alarms = roc.estimate_operating_point(evaluate_model([road], model))
    assert pd.value >= 0.9
    assert false_alarms.value <= 0.02


def test_an_adapted_model_keeps_its_origin():
    origin = read_origin(load_model(STORED / "model-2-adapted.npz"))
    assert origin.base == NAMES["model-2"] and origin.text.startswith("adapted to")


def test_the_first_format_learns_from_digs_and_from_a_site():
    first, simulation = load_model(STORED / "model-1.npz"), simulate_slab_road(1)
    lane = prepare_lane(simulation.recording("slabs"), simulation.truth())
    slab = next(make_dig_sample(lane, t, False) for t in lane.targets if t.type == "slab")
    result = OnlineLearner(first, DetectorSettings()).add_report(first, {}, {}, 0, slab)
    assert result.outcome == "learned" and result.model.name != first.name
    adapted = site.adapt_model(first, [prepare_simulation(simulate_road(6, 30))], passes=1)
    assert adapted.model.name != first.name
