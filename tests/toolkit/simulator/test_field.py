"""Field ground and objects, and the split-step solver against the full-wave one."""

import subprocess
import sys

import numpy as np
import pytest

import sapper
from sapper.formats.truth import read_truth
from sapper.simulator import Scene, Simulation, field, item
from sapper.simulator.full_wave import solve
from sapper.simulator.split_step import solve_split_step
from sapper.simulator.yee import CELL_M


def simulate(*arguments):
    command = [sys.executable, "-m", "sapper", "simulate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_split_step_solver_follows_the_full_wave_solver():
    lane = field.draw_validation_lane(5)  # ploughed
    mine = item("plastic_large", 0.3, 0.18, depth_m=0.08)
    radar = lane.radar.model_copy(update={"channels": 2})
    drives = (
        Simulation(0.6, 0, radar, lane.soil, Scene(0, clutter=0, items=items))
        for items in ([], [mine])
    )
    (exact, fast), (exact_mined, fast_mined) = (
        (solve(drive).scans * 1.0, solve_split_step(drive, plan_cell_m=CELL_M).scans * 1.0)
        for drive in drives
    )
    assert np.corrcoef(exact.ravel(), fast.ravel())[0, 1] > 0.9
    exact_echo, fast_echo = (exact_mined - exact).ravel(), (fast_mined - fast).ravel()
    assert np.corrcoef(exact_echo, fast_echo)[0, 1] > 0.6
    assert fast_echo.std() == pytest.approx(exact_echo.std(), rel=0.4)


def test_threats_lie_on_the_surface_flush_shallow_and_deep():
    items = [x for seed in range(80) for x in field.draw_practice_lane(seed).items()]
    depths_m = [x.depth_m for x in items if x.kind == "mine"]
    shares = np.histogram(depths_m, [-1, 0, 0.012, 0.15, 0.3])[0] / len(depths_m)
    np.testing.assert_allclose(shares, [0.13, 0.12, 0.57, 0.18], atol=0.07)


def test_a_reference_lane_is_its_validation_lane_with_more_mines():
    plain, planted = field.draw_validation_lane(3), field.draw_reference_lane(3)
    added = [x for x in planted.items() if x not in list(plain.items()) and x.kind == "mine"]
    assert (planted.soil, planted.radar, planted.seed) == (plain.soil, plain.radar, plain.seed)
    assert len(added) >= 5
    assert {(x.type, x.radius_m) for x in added} == {("plastic_reference", 0.125)}


def test_simulate_writes_a_lane_of_a_terrain(tmp_path):
    lane = tmp_path / "grass.npz"
    done = simulate(
        lane, "--terrain", "grass", "--length-m", 4, "--place", "metal_large,2,1.5,0.05"
    )
    assert done.returncode == 0, done.stderr
    assert any(t.along_m == 2 for t in read_truth(lane.with_suffix(".truth.csv")))
    alarms = sapper.detect(lane).alarms
    assert any(np.hypot(a.along_m - 2, a.across_m - 1.5) < 0.25 for a in alarms)


def test_simulate_replaces_only_its_own_lanes(tmp_path):
    lane, truth = tmp_path / "road.npz", tmp_path / "road.truth.csv"
    assert simulate(lane, "--length-m", 2, "--origin", "56,24").returncode == 0
    assert simulate(lane, "--length-m", 1).returncode == 0
    assert not lane.with_suffix(".nmea").exists()

    np.savez(lane, **dict(np.load(lane)))  # now another program's file
    before = lane.read_bytes(), truth.read_bytes()
    for arguments in ([lane], [tmp_path / "other.npz", "--truth", truth, "--seed", 1]):
        done = simulate(*arguments, "--length-m", 6)
        assert (done.returncode, "--overwrite" in done.stderr) == (1, True)
    assert (lane.read_bytes(), truth.read_bytes()) == before
    assert simulate(lane, "--length-m", 2, "--overwrite").returncode == 0
