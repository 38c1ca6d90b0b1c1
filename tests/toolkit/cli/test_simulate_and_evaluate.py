import json
import subprocess
import sys

import numpy as np
import pytest
from tests.support.daemon import LANES, Daemon, assert_same_alarms

import sapper
from sapper.cli.evaluate import evaluate
from sapper.cli.simulate import simulate
from sapper.formats.truth import read_truth
from sapper.simulator import Simulation
from sapper_config.base import InputError


def run_cli(*arguments):
    command = [sys.executable, "-m", "sapper", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_simulate_writes_a_lane_its_truth_and_its_fixes(tmp_path):
    lane = tmp_path / "a.npz"
    options = ["--length-m", 6, "--mines-per-m2", 0, "--radar", "channels=9,samples=256"]
    run_cli("simulate", lane, *options, "--place", "Plastic_Small,4,1,0.03", "--origin=-12.5,18.2")
    recording = sapper.read(lane)
    assert recording.scans.shape == (80, 9, 256) and not recording.warnings
    assert recording.fixes["latitude"][0] == pytest.approx(-12.5)
    (mine,) = (t for t in read_truth(tmp_path / "a.truth.csv") if t.kind == "mine")
    assert (mine.type, mine.along_m, mine.across_m, mine.depth_m) == ("plastic_small", 4, 1, 0.03)

    simulate(lane, length_m=3, seed=2)
    assert np.array_equal(sapper.read(lane).scans, Simulation(3, 2).scans())
    assert not len(sapper.read(lane).fixes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"soil": "cheese"}, "no soil named 'cheese'"),
        ({"radar": ["channels=0"]}, "--radar channels"),
        ({"radar": ["colour=red"]}, "no radar setting named 'colour'"),
        ({"place": ["wire,1"]}, "TYPE,ALONG,ACROSS"),
        ({"place": ["wire,90,1"]}, "outside the lane"),
        ({"scatter": ["wire"]}, "TYPE=RATE"),
        ({"origin": "95,0"}, "no latitude"),
        ({"length_m": float("inf")}, "inf m"),
        ({"live": True}, "not both"),
    ],
)
def test_simulate_refuses_in_one_line_and_writes_nothing(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause) as error:
        simulate(tmp_path / "a.npz", **options)
    assert "\n" not in str(error.value) and not list(tmp_path.iterdir())


def test_a_live_simulation_gives_the_alarms_of_the_same_lane_in_a_file(tmp_path):
    with Daemon(tmp_path) as daemon, daemon.connect_console() as console:
        sent = daemon.run_cli("simulate", "--live", "--fast", "--length-m", 15, "--origin", "48,37")
        assert sent.returncode == 0, sent.stderr
        record = daemon.read_record(next(m.lane for m in console if m.type == "lane"))
    assert record.source == "simulation"
    assert_same_alarms(record.alarms, sapper.detect(Simulation(15).recording()).alarms)
    assert all(alarm.latitude == pytest.approx(48, abs=1e-3) for alarm in record.alarms)


def test_evaluate_pools_lanes_on_all_cores_and_draws_the_roc(tmp_path, capsys):
    lanes = [LANES / "train" / f"dirt-{n}.npz" for n in (1, 2)]
    both = ["--detector", "default", "--detector", "energy"]
    figures = json.loads(
        run_cli("evaluate", *lanes, *both, "--json", "--roc", tmp_path / "roc.png")
    )
    default, energy = figures["default"], figures["energy"]
    mines = sum(t.kind == "mine" for p in lanes for t in read_truth(p.with_suffix(".truth.csv")))
    assert default["mines"] == mines == sum(t["mines"] for t in default["by_type"].values())
    assert default["area_m2"] == pytest.approx(300, abs=0.2)
    assert default["mean_pd"]["value"] > energy["mean_pd"]["value"] > 0.2
    assert (tmp_path / "roc.png").read_bytes().startswith(b"\x89PNG")

    evaluate([*lanes, lanes[0]], ["energy"], jobs=1)
    assert "{value:.2f} ({low:.2f} to {high:.2f})".format(**energy["mean_pd"]) in (
        capsys.readouterr().out
    )


def test_evaluate_counts_candidates_under_the_threshold(tmp_path, capsys):
    (tmp_path / "deaf.toml").write_text("[detector]\nthreshold = 1000")
    evaluate([LANES / "train" / "dirt-1.npz"], config=tmp_path / "deaf.toml", json=True)
    figures = json.loads(capsys.readouterr().out)["default"]
    assert figures["raised_pd"]["value"] == 0 and figures["pd"]["value"] > 0.8


def test_evaluate_on_an_empty_lane_and_on_truth_that_does_not_fit(tmp_path, capsys):
    simulate(tmp_path / "a.npz", length_m=5, mines_per_m2=0)
    evaluate([tmp_path])
    assert "Mines: 0" in capsys.readouterr().out
    (tmp_path / "a.truth.csv").write_text("kind,along_m,across_m,radius_m\nmine,400,150,0.1\n")
    evaluate([tmp_path])
    assert "off the lane" in capsys.readouterr().err
    (tmp_path / "a.truth.csv").unlink()
    with pytest.raises(InputError, match=r"no a\.truth\.csv"):
        evaluate([tmp_path])
