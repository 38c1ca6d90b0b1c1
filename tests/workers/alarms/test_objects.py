"""Wires, anomalies, type and depth, from scans to alarms."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from tests.support.detector import PipelineResult, load_fixed_model, run_pipeline, run_stages

from sapper.simulator import SOILS, Radar, Scene, Simulation, item
from sapper.training.lanes import prepare_lane, rescore_lane
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.autoencoder.detector import calibrate_autoencoder
from sapper_workers.layout import RESIDUAL
from sapper_workers.model.file import RATES_PER_M2, load_model
from sapper_workers.records import Reason

PARTS = ["wires", "autoencoder", "scale-autoencoder", "materials"]
WIRE = item("wire", 5.0, 1.5, radius_m=1.1, bearing_deg=75, depth_m=0.05)
METAL = item("metal_large", 8.0, 1.0, depth_m=0.12)
PLASTIC = item("plastic_large", 10.0, 2.0, depth_m=0.05)
SHELL = item("shell", 12.5, 1.5, depth_m=0.06)


def simulate_lane(*items, length_m=15, soil="dirt", clutter=0, seed=1, **radar):
    scene = Scene(0, clutter=clutter, items=items)
    return Simulation(length_m, seed, Radar(samples=128, **radar), SOILS[soil], scene)


def score_lane(simulation):
    return rescore_lane(prepare_lane(simulation.recording(), ()), load_fixed_model())


@functools.cache
def get_busy_lane(seed=1):
    return score_lane(simulate_lane(WIRE, METAL, PLASTIC, SHELL, seed=seed))


def get_result(found):
    return PipelineResult(found.alarms, [], None)


def list_kinds(found):
    return [alarm.kind for alarm in sorted(get_result(found).alarms, key=lambda a: a.along_m)]


def create_blind_model():
    """A model whose mine detector rejects everything."""
    return load_fixed_model().replace_part(
        "network", load_fixed_model().get_part("network") | {"output_bias": -1000.0}
    )


def remove_parts(*parts):
    return functools.reduce(
        lambda model, part: model.replace_part(part, {}), parts, load_fixed_model()
    )


def test_each_object_is_one_alarm_with_evidence():
    found = run_stages(get_busy_lane())
    for buried, kind in ((WIRE, "wire"), (METAL, "mine"), (PLASTIC, "mine")):
        assert [
            a.kind for a in get_result(found).find_near(buried.along_m, buried.across_m, 0.4)
        ] == [kind]
    assert list_kinds(found).count("wire") == 1
    assert get_result(found).find_near(SHELL.along_m, SHELL.across_m, 0.45)
    for alarm in get_result(found).alarms:
        evidence = found.evidence[alarm.id]
        assert evidence.from_m + 12 * evidence.step_m == pytest.approx(alarm.along_m, abs=0.2)
        assert alarm.model == load_fixed_model().name


@pytest.mark.parametrize("model", [load_fixed_model, create_blind_model])
def test_ids_revisions_and_evidences_do_not_depend_on_batches(model):
    first, *others = (run_stages(get_busy_lane(), model(), batch) for batch in (1, 29, 10_000))
    assert len(set(list_kinds(first))) >= 2
    for other in others:
        assert other.alarms == first.alarms
        for number, evidence in first.evidence.items():
            np.testing.assert_array_equal(other.evidence[number].along, evidence.along)


def test_anomalies_report_what_the_mine_detector_rejects():
    found = get_result(run_stages(get_busy_lane(), create_blind_model()))
    for buried in (METAL, SHELL):
        (alarm,) = found.find_near(buried.along_m, buried.across_m, 0.45)
        assert (alarm.kind, alarm.settled, alarm.material) == ("anomaly", True, None)
    assert list_kinds(run_stages(get_busy_lane(), create_blind_model(), anomalies=False)) == [
        "wire"
    ]
    assert (
        list_kinds(run_stages(get_busy_lane(), create_blind_model(), anomalies=False, wires=False))
        == []
    )


def test_the_autoencoder_can_be_the_detector():
    found = run_stages(get_busy_lane(), name="autoencoder")
    assert set(list_kinds(found)) == {"anomaly"}
    assert get_result(found).find_near(METAL.along_m, METAL.across_m)
    with pytest.raises(InputError, match="not trained for the autoencoder"):
        run_stages(
            get_busy_lane(), remove_parts("autoencoder", "scale-autoencoder"), name="autoencoder"
        )


@pytest.mark.parametrize("soil", ["gravel", "clay"])
def test_faults_and_plain_ground_are_not_anomalous(soil):
    road = simulate_lane(length_m=25, soil=soil)
    scans = road.scans()
    scans[100:, 4] = scans[150:153] = scans[200, 9] = 0
    assert not [a for a in run_pipeline(scans, road.geometry).alarms if a.kind == "anomaly"]


def test_a_lower_false_alarm_rate_gives_fewer_anomalies():
    def get_threshold(**settings):
        calibration = calibrate_autoencoder(None, load_fixed_model(), DetectorSettings(**settings))
        return calibration.threshold if calibration else np.inf

    rates = [get_threshold(false_alarms_per_m2=rate) for rate in (1, 0.01, 0.004, 0.001)]
    assert get_threshold() == rates[0] == pytest.approx(rates[1])
    assert rates[1] < rates[2] < rates[3] == np.inf
    as_score = (
        load_fixed_model().get_part("scale-default")["thresholds"][RATES_PER_M2 == 0.005].item()
    )
    assert get_threshold(threshold=as_score) == pytest.approx(
        get_threshold(false_alarms_per_m2=0.005)
    )
    assert get_threshold(threshold=1000) == np.inf


def test_a_wire_at_the_very_end_of_a_lane_is_found():
    assert "wire" in list_kinds(
        run_stages(score_lane(simulate_lane(replace(WIRE, bearing_deg=90), length_m=5.6)))
    )


def test_a_row_of_mines_stays_a_row_of_mines():
    mines = [item("plastic_large", 6.0, across_m, depth_m=0.06) for across_m in (0.8, 1.5, 2.2)]
    found = get_result(run_stages(score_lane(simulate_lane(*mines, length_m=9))))
    assert all("mine" in [a.kind for a in found.find_near(6.0, mine.across_m)] for mine in mines)


def test_a_mine_under_a_wire_has_an_alarm_of_its_own():
    found = run_stages(
        score_lane(simulate_lane(WIRE, item("plastic_large", 5.0, 1.5, depth_m=0.08), length_m=9))
    )
    assert {"mine", "anomaly"} & {alarm.kind for alarm in get_result(found).find_near(5.0, 1.5)}


def test_a_restart_keeps_every_id():
    for model in (load_fixed_model(), create_blind_model()):
        known = {alarm.id: alarm for alarm in run_stages(get_busy_lane(), model).alarms}
        assert not run_stages(get_busy_lane(), model, known=known.values()).alarms


def test_parts_can_be_added_and_removed_by_a_change_of_model():
    over_the_wire = get_busy_lane().find_cell(WIRE.along_m, WIRE.across_m)[0]
    gained = run_stages(
        get_busy_lane(), remove_parts(*PARTS), 1, (over_the_wire, create_blind_model())
    )
    assert {"wire", "anomaly"} <= set(list_kinds(gained))
    lost = run_stages(
        get_busy_lane(2), load_fixed_model(), 1, (over_the_wire, remove_parts(*PARTS))
    )
    assert {(a.kind, a.material) for a in lost.alarms} == {("mine", None)}


@pytest.mark.parametrize("dead", [None, 5, 11])
def test_a_settled_mine_has_its_type_and_depth(dead):
    road = simulate_lane(METAL, PLASTIC)
    scans = road.scans()
    if dead:
        scans[:, dead] = 0
    velocity = 0.2998 / SOILS["dirt"].index
    found = run_pipeline(
        scans, road.geometry, model=load_fixed_model(), soil_velocity_m_per_ns=velocity
    )
    for mine, material in ((METAL, "metal"), (PLASTIC, "plastic")):
        (alarm,) = found.find_near(mine.along_m, mine.across_m)
        assert (alarm.material, alarm.velocity_m_per_ns) == (material, velocity)
        assert alarm.depth_m == pytest.approx(mine.depth_m, abs=0.025)


def test_the_evidence_of_a_mine_under_a_dead_channel_is_a_live_ones():
    lane = score_lane(simulate_lane(item("metal_large", 6.0, 1.5), length_m=9))
    lane.scored.reasons[:, 8], lane.scored.values[:, 8, RESIDUAL] = Reason.DEAD, 0
    found = run_stages(lane)
    evidence = found.evidence[get_result(found).find_near(6.0, 1.5)[0].id]
    assert evidence.channel in (7, 9)
    assert evidence.along.any()


def test_depth_is_in_proportion_to_the_velocity_assumed():
    usual, slow = (
        get_result(run_stages(get_busy_lane(), soil_velocity_m_per_ns=velocity)).find_near(
            8.0, 1.0
        )[0]
        for velocity in (None, 0.06)
    )
    assert 0.09 < usual.velocity_m_per_ns < 0.14
    assert slow.depth_m == pytest.approx(usual.depth_m * 0.06 / usual.velocity_m_per_ns, abs=0.002)


def test_an_alarm_on_nothing_has_no_type():
    lane = score_lane(simulate_lane(length_m=6))
    lane.scored.values[..., RESIDUAL] = 0
    assert {alarm.material for alarm in get_result(run_stages(lane, threshold=-1000)).alarms} == {
        "unknown"
    }


@pytest.mark.parametrize("part", PARTS)
def test_every_array_of_a_part_is_checked(part, tmp_path):
    arrays = load_fixed_model().get_part(part)
    assert arrays
    for name, array in arrays.items():
        load_fixed_model().replace_part(part, arrays | {name: array[None]}).save(
            tmp_path / "bad.npz"
        )
        with pytest.raises(InputError, match=f"{part}/{name} of "):
            load_model(tmp_path / "bad.npz")


def test_a_model_may_lack_whole_parts(tmp_path):
    remove_parts(*PARTS).save(tmp_path / "bare.npz")
    assert not load_model(tmp_path / "bare.npz").get_part("wires")
    remove_parts("autoencoder").save(tmp_path / "half.npz")
    with pytest.raises(InputError, match="only one of"):
        load_model(tmp_path / "half.npz")


def add_constant_heads(**biases):
    network = load_fixed_model().get_part("network")
    for name, bias in biases.items():
        network |= {f"head-{name}": 0 * network["output"], f"head-{name}-bias": np.float32(bias)}
    return load_fixed_model().replace_part("network", network)


def test_the_networks_outputs_give_material_depth_and_velocity():
    fitted, predicted = (
        get_result(run_stages(get_busy_lane(), model)).find_near(8.0, 1.0)[0]
        for model in (None, add_constant_heads(depth_m=0.09, metal=-3))
    )
    assert (predicted.material, predicted.depth_m) == ("plastic", 0.09)
    expected = fitted.velocity_m_per_ns * 0.09 / fitted.depth_m
    assert predicted.velocity_m_per_ns == pytest.approx(expected, abs=0.002)


def test_a_lookalike_penalty_lowers_confidence_and_removes_no_alarm():
    plain, penalised = (
        [alarm for alarm in run_stages(get_busy_lane(), model).alarms if alarm.kind == "mine"]
        for model in (None, add_constant_heads(lookalike=30))
    )
    assert plain
    for before, after in zip(plain, penalised, strict=True):
        assert (after.score, before.lookalike, after.lookalike) == (before.score, False, True)
        assert after.confidence < before.confidence
