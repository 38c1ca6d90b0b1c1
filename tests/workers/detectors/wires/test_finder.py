from dataclasses import replace

import numpy as np
import pytest
from tests.support.detector import load_fixed_model

import sapper
from sapper.evaluation.wires import score_wires
from sapper.simulator import Radar, Scene, Simulation, item
from sapper.training.lanes import prepare_lane, prepare_simulation
from sapper.training.wires import draw_wire_lane, fit_wires
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.wires.finder import WireFinder
from sapper_workers.model.optional_parts import OPTIONAL_SHAPES

RADAR = Radar(samples=128)


def simulate_lane(*items, length_m=12, radar=RADAR):
    return Simulation(length_m, 1, radar, scene=Scene(0, items=items))


def create_wire(along_m=7.0, name="wire", **fields):
    return item(name, along_m, 1.5, **{"radius_m": 0.9, "bearing_deg": 90} | fields)


def find_wires(lane, arrays=None):
    finder = WireFinder(lane.geometry, arrays or load_fixed_model().get_part("wires"))
    return [
        alarm for _, alarm in finder.push(lane.marks, lane.scored.values)[1] if not alarm.candidate
    ]


@pytest.mark.parametrize("bearing_deg", [55, 90, 115])
def test_one_alarm_gives_the_middle_ends_and_bearing(bearing_deg):
    buried = create_wire(bearing_deg=bearing_deg)
    (alarm,) = find_wires(prepare_simulation(simulate_lane(buried)))
    assert (alarm.along_m, alarm.across_m) == pytest.approx((7, 1.5), abs=0.2)
    assert alarm.ends_m == pytest.approx(buried.compute_path_m(2).ravel(), abs=0.3)
    assert alarm.bearing_deg == pytest.approx(bearing_deg, abs=4)
    assert 0 < alarm.raised_at_m - max(alarm.ends_m[::2]) < 2.2


def test_the_middle_of_a_curved_wire_lies_on_it():
    (alarm,) = find_wires(
        prepare_simulation(
            simulate_lane(create_wire(name="curved_wire", radius_m=1.2, bend_deg=70))
        )
    )
    assert alarm.along_m == pytest.approx(7, abs=0.07)
    assert max(alarm.ends_m[::2]) < 6.85


@pytest.mark.parametrize("along_m", [0.5, 11.8])
def test_a_wire_at_either_end_of_the_lane(along_m):
    (alarm,) = find_wires(prepare_simulation(simulate_lane(create_wire(along_m))))
    assert alarm.along_m == pytest.approx(along_m, abs=0.1)


def test_batches_and_channel_order_change_nothing():
    lane, arrays = (
        prepare_simulation(simulate_lane(create_wire(4), create_wire(9, bearing_deg=60))),
        load_fixed_model().get_part("wires"),
    )
    whole = WireFinder(lane.geometry, arrays).push(lane.marks, lane.scored.values)[1]
    assert len(whole) >= 2
    mirrored = replace(lane.geometry, channel_across_m=lane.geometry.channel_across_m[::-1])
    for size in (1, 37):
        finder, found = WireFinder(mirrored, arrays), []
        for at in range(0, len(lane.marks), size):
            part = lane.scored.values[at : at + size, ::-1]
            found += [(at + n, a) for n, a in finder.push(lane.marks[at : at + size], part)[1]]
        assert found == whole


def test_a_dead_channel_does_not_split_a_wire():
    simulation = simulate_lane(create_wire(radius_m=1.2, bearing_deg=75))
    scans = simulation.scans()
    scans[:, 8] = 0
    (alarm,) = find_wires(prepare_lane(replace(simulation.recording(), scans=scans), []))
    assert alarm.ends_m[3] - alarm.ends_m[1] > 1.9


def test_other_arrays():
    dense = Radar(samples=128, channels=40, channel_spacing_m=0.07, staggered=False, step_m=0.04)
    assert len(find_wires(prepare_simulation(simulate_lane(create_wire(), radar=dense)))) == 1
    line = simulate_lane(create_wire(), radar=Radar(samples=128, channels=1)).recording()
    assert "wire" not in [alarm.kind for alarm in sapper.detect(line).alarms]


def test_mines_are_not_wires_and_false_wires_keep_to_one_in_100_m():
    lane = prepare_simulation(Simulation(200, 2, RADAR))
    false = find_wires(lane)
    assert len(false) <= 2
    assert all(
        lane.compute_mine_distance_m()[lane.find_cell(a.along_m, a.across_m)] > 0.35 for a in false
    )


def test_a_wire_is_one_alarm_and_not_a_row_of_mines():
    recording = simulate_lane(create_wire(radius_m=1.2)).recording()
    on_it = [a.kind for a in sapper.detect(recording).alarms if abs(a.along_m - 7) < 0.5]
    assert on_it == ["wire"]
    alarms = sapper.detect(recording, settings=DetectorSettings(wires=False)).alarms
    assert "wire" not in [a.kind for a in alarms]


@pytest.mark.parametrize("name", ["metal_large", "plastic_large", "plastic_medium"])
def test_a_wire_does_not_hide_the_mine_that_it_runs_to(name):
    mine = item(name, 7, 2.4, depth_m=0.05)
    alarms = sapper.detect(simulate_lane(create_wire(), mine).recording()).alarms
    near = [a.kind for a in alarms if np.hypot(a.along_m - 7, a.across_m - 2.4) < 0.35]
    assert "mine" in near and "wire" in [a.kind for a in alarms]


def test_training_on_a_few_lanes_finds_the_wires_of_another():
    simulated = [prepare_simulation(draw_wire_lane(seed)) for seed in range(20)]
    arrays = fit_wires([prepare_simulation(Simulation(30, 5, RADAR))], simulated)
    assert {name: array.shape for name, array in arrays.items()} == OPTIONAL_SHAPES["wires"]
    lane = prepare_simulation(
        simulate_lane(
            create_wire(5),
            create_wire(10, bearing_deg=70),
            create_wire(15, bearing_deg=120),
            length_m=20,
        )
    )
    score = score_wires([(find_wires(lane, arrays), lane.targets)])
    assert (score.found, score.false_wires, score.repeats) == (3, 0, 0)
