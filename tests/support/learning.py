"""Lanes, dig samples and a fixed model that the tests of learning share."""

from functools import cache
from pathlib import Path

from tests.support.detector import LANES

from sapper.simulator import SOILS, Radar, Scene, Simulation
from sapper.training.lanes import prepare_lane, read_labelled
from sapper_workers.learning.dig_samples import AROUND_ROWS, DigSample
from sapper_workers.model.file import load_model

STORED = Path(__file__).parents[1] / "stored"


@cache
def load_fixed_model():
    """A model whose misses and false alarms on the test roads do not change with training."""
    return load_model(STORED / "model-2.npz")


@cache
def load_prepared_lane(name):
    return prepare_lane(*read_labelled(LANES / f"{name}.npz"))


def simulate_road(seed, length_m=50, soil="dirt", **scene):
    return Simulation(length_m, seed, Radar(samples=128), SOILS[soil], Scene(**scene))


def simulate_slab_road(seed, length_m=50):
    """With mines, and a kind of clutter that always looks the same and much like one."""
    return simulate_road(seed, length_m, extras_per_m2={"slab": 0.07})


def make_dig_sample(lane, target, mine):
    rows = lane.geometry, lane.marks["along_m"], lane.scored
    return DigSample(mine, (target.along_m, target.across_m), *rows).crop(AROUND_ROWS)
