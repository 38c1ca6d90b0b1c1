"""Checkpoints, provisional flushes, and the message between the array and association stages."""

import numpy as np
import pytest
from tests.support.detector import PipelineResult, load_fixed_model

from sapper.simulator import Radar, Scene, Simulation, item
from sapper_config.detection import DetectorSettings
from sapper_workers.alarms.array_output import ArrayOutput
from sapper_workers.alarms.association_stage import AssociationStage
from sapper_workers.array_stage import ArrayStage
from sapper_workers.channel_stage import ChannelBank
from sapper_workers.coverage.intervals import merge_stretches
from sapper_workers.grid.gridder import Gridder
from sapper_workers.pipeline import Pipeline
from sapper_workers.records import DetectionUpdate
from sapper_workers.state import (
    StateMismatchError,
    capture_state,
    decode_state,
    encode_state,
    restore_state,
)

MINE = item("metal_large", 5.0, 1.0, depth_m=0.06)
WIRE = item("wire", 8.0, 1.5, radius_m=1.1, bearing_deg=65, depth_m=0.05)
LANE = Simulation(
    13, 1, Radar(samples=128), scene=Scene(0, clutter=0, items=[MINE, WIRE])
).recording()


def create_stages(name="default"):
    model, settings, geometry = load_fixed_model(), DetectorSettings(name=name), LANE.geometry
    bank = ChannelBank(model, settings, geometry.channels)
    return Gridder(geometry), bank, ArrayStage(geometry, model, settings)


def push_scans(stages, start, stop):
    gridder, bank, array_stage = stages
    rows = gridder.push(LANE.scans[start:stop], LANE.odometer_m[start:stop])
    return array_stage.push(rows.marks, bank.push(rows.traces, rows.reasons))


def create_pipeline():
    return Pipeline(LANE.geometry, load_fixed_model(), DetectorSettings())


@pytest.mark.parametrize("name", ["default", "hmm"])
@pytest.mark.parametrize("scan_index", [20, 75, 120], ids=["calibrating", "mine", "wire"])
def test_a_checkpoint_restores_every_later_result(name, scan_index):
    original, restored = create_stages(name), create_stages(name)
    push_scans(original, 0, scan_index)
    for source, target in zip(original, restored, strict=True):
        restore_state(target, decode_state(encode_state(capture_state(source))))
    expected, actual = (push_scans(stages, scan_index, None) for stages in (original, restored))
    assert len(expected.heat)
    for one, other in zip(expected.to_arrays(), actual.to_arrays(), strict=True):
        np.testing.assert_array_equal(one, other)


def test_a_damaged_or_foreign_state_is_refused():
    bank = create_stages()[1]
    data = encode_state(capture_state(bank))
    for damaged in (b"", data[: len(data) // 2], data[:5000] + b"\xff" * 64 + data[5064:]):
        with pytest.raises(StateMismatchError):
            decode_state(damaged)
    with pytest.raises(StateMismatchError, match="shape"):
        restore_state(ChannelBank(load_fixed_model(), DetectorSettings(), 3), decode_state(data))


def test_the_message_loses_nothing():
    output = push_scans(create_stages(), 0, None)
    received = ArrayOutput.from_arrays(output.to_arrays())
    expected, actual = (AssociationStage().push(message) for message in (output, received))
    assert {alarm.kind for alarm in expected.alarms} >= {"mine", "wire"}
    assert (actual.alarms, actual.coverage) == (expected.alarms, expected.coverage)
    assert received.decided_m == output.decided_m
    for alarm_id, evidence in expected.evidence.items():
        np.testing.assert_equal(vars(actual.evidence[alarm_id]), vars(evidence))


def test_ground_is_reported_only_after_the_wire_on_it():
    pipeline, reported_m = create_pipeline(), 0.0
    for scans, odometer_m in LANE.iter_batches(1):
        update = pipeline.push(scans, odometer_m)
        if wires := [alarm for alarm in update.alarms if alarm.kind == "wire"]:
            assert MINE.along_m < reported_m < wires[0].along_m
            return
        reported_m = max([reported_m, *(stretch.to_m for stretch in update.coverage)])
    pytest.fail("the wire raised no alarm")


def test_unexamined_ground_does_not_wait_for_the_wire_detector():
    scans = np.array(LANE.scans[:100])
    scans[80:, 3] = 0
    coverage = create_pipeline().push(scans, LANE.odometer_m[:100]).coverage
    assert max(s.to_m for s in coverage if s.state == "examined") < 6.0
    assert max(s.to_m for s in coverage if s.state == "not_examined") > 6.5


def test_a_flush_alarms_just_past_a_mine_and_changes_no_final_result():
    stop, results = round((MINE.along_m + 0.15) / 0.075) + 1, []
    for is_flushed in (False, True):
        pipeline, total = create_pipeline(), DetectionUpdate()
        total.extend(pipeline.push(LANE.scans[:stop], LANE.odometer_m[:stop]))
        assert not total.alarms
        if is_flushed:
            total.extend(pipeline.flush())
            (alarm,) = total.alarms
            assert (alarm.along_m, alarm.settled) == (pytest.approx(5, abs=0.15), False)
        total.extend(pipeline.push(LANE.scans[stop:], LANE.odometer_m[stop:]))
        total.extend(pipeline.finish())
        alarms = PipelineResult(total.alarms, [], None).alarms
        final = [(a.id, a.along_m, a.across_m, a.score, a.settled) for a in alarms]
        results.append((final, merge_stretches(total.coverage)))
    assert results[0] == results[1]
