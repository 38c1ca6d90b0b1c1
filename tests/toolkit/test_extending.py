"""The Python API, and the manual's detector installed through its entry point."""

import json
import os
import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tests.support.daemon import Daemon, assert_same_alarms
from tests.support.detector import LANES, load_fixed_model

import sapper
from sapper.simulator import Radar, Scene, Simulation, item
from sapper_config.base import InputError
from sapper_workers.detectors.registry import get_detector

MANUAL = (Path(__file__).parents[2] / "docs/extending.md").read_text()
SOURCE = re.findall(r"```python\n(.*?)```", MANUAL, re.S)[1]
PROJECT = tomllib.loads(re.findall(r"```toml\n(.*?)```", MANUAL, re.S)[0])["project"]
MINE = item("metal_large", 5.0, 1.0, depth_m=0.06)


def simulate(*items, length_m=8, seed=1, **radar):
    scene = Scene(0, clutter=0, items=items)
    return Simulation(length_m, seed, Radar(samples=128, **radar), scene=scene).recording()


@pytest.fixture
def install_example(tmp_path, monkeypatch):
    """Return a function that writes the files that pip installs for the example's package."""

    def install(source=SOURCE):
        metadata = tmp_path / "amplitude_detector-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {PROJECT['name']}\nVersion: 1.0\n")
        ((group, entries),) = PROJECT["entry-points"].items()
        lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
        (metadata / "entry_points.txt").write_text("\n".join(lines))
        (tmp_path / "amplitude_detector.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    yield install
    get_detector.cache_clear()
    sys.modules.pop("amplitude_detector", None)


def test_the_example_detects_and_keeps_its_state_over_a_flush(install_example):
    install_example()
    assert len(SOURCE.splitlines()) <= 30
    assert "amplitude" in sapper.list_detector_names()
    recording = simulate(MINE)
    plain, flushed = (
        max(sapper.detect(lane, "amplitude").alarms, key=lambda alarm: alarm.score)
        for lane in (recording, replace(recording, flush_after=tuple(range(62, 70))))
    )
    assert (plain.along_m, plain.across_m) == pytest.approx((5, 1), abs=0.2)
    assert plain.scores["amplitude"] == plain.score == flushed.score


def test_the_example_runs_in_evaluate(install_example):
    install_example()
    arguments = ["evaluate", LANES / "train/dirt-1.npz", "--detector", "amplitude", "--json"]
    command = [sys.executable, "-m", "sapper", *arguments]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert "amplitude" in json.dumps(report)


def test_the_example_runs_in_the_daemon(install_example, tmp_path):
    install_example()
    recording = simulate(MINE)
    expected = sapper.detect(recording, "amplitude").alarms
    assert expected
    with Daemon(tmp_path / "daemon", 1, '[detector]\nname = "amplitude"') as daemon:
        assert_same_alarms(daemon.send_lane(recording).alarms, expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numpy as np", "import no_such_module", "failed to load: ModuleNotFoundError"),
        ("lag=1)", "lag=40)", "lag must be 0 to 16; got 40"),
        ("threshold=8.0, ", "", "threshold must be set"),
        (") / 3", ") * np.nan", "not a finite number"),
        (") / 3", ")[:, 0]", "scores of shape"),
    ],
)
def test_a_faulty_detector_is_named_with_its_fault(install_example, old, new, message):
    install_example(SOURCE.replace(old, new))
    with pytest.raises(InputError, match=f"amplitude.*{message}"):
        sapper.detect(simulate(), "amplitude")


def test_score_maps_lie_on_the_cubes_grid_and_hold_the_alarms_scores():
    recording, model = simulate(MINE), load_fixed_model()
    cube, maps = sapper.preprocess(recording), sapper.compute_score_maps(recording, model=model)
    assert set(maps) == set(sapper.list_detector_names())
    assert cube.residual.shape == (len(cube.along_m), len(cube.across_m), len(cube.time_ns))
    for name, scores in maps.items():
        row, channel = np.unravel_index(np.nanargmax(scores), cube.usable.shape)
        assert scores.shape == cube.usable.shape
        assert (cube.along_m[row], cube.across_m[channel]) == pytest.approx((5, 1), abs=0.3)
        alarms = sapper.detect(recording, name, model, all=True).alarms
        assert max(alarm.score for alarm in alarms) == scores[row, channel]


def test_a_background_recording_lets_a_line_of_half_a_metre_alarm():
    lane, model = simulate(MINE), load_fixed_model()
    line, empty = (
        sapper.Recording(lane.scans[s], lane.geometry) for s in (np.s_[63:71], np.s_[:55])
    )
    without, primed = (sapper.detect(line, model=model, background=b).alarms for b in (None, empty))
    assert any(abs(alarm.across_m - 1) < 0.2 for alarm in primed)
    assert max(a.score for a in primed) > max((a.score for a in without), default=-np.inf)
    with pytest.raises(InputError, match=r"background .* has 5 channels"):
        sapper.detect(line, background=simulate(channels=5, length_m=1))
