from dataclasses import replace

import numpy as np
import pytest
from tests.support.events import GEOMETRY, START_TIME, LaneBuilder

from sapper.state import BLOCK_LENGTH_M, SurveyState
from sapper_protocol import outbound
from sapper_workers.coverage.area import compute_coverage_area
from sapper_workers.records import Stretch


def get_statuses(lane):
    statuses = {state.alarm.id: state.status for state in lane.state.list_alarms()}
    assert set(lane.state.open_alarms) == {id for id in statuses if statuses[id] == "open"}
    return statuses


def test_status_follows_acknowledgement_marking_dig_and_withdrawal():
    lane = LaneBuilder()
    lane.add_alarm(1)
    assert get_statuses(lane) == {1: "open"}
    first = lane.acknowledge(1, by="Ana")
    lane.acknowledge(1, by="Ben")
    assert get_statuses(lane) == {1: "acknowledged"}
    assert lane.state.alarms[1].status_event == first
    lane.acknowledge(1, marked=True)
    assert get_statuses(lane) == {1: "marked"}
    dig = lane.report_dig("other", 1, found="shell fragment")
    lane.add_alarm(1, revision=1, score=2.0)
    assert get_statuses(lane) == {1: "other"}
    lane.withdraw_dig(dig)
    assert get_statuses(lane) == {1: "marked"}
    assert (lane.changes.digs, lane.state.digs) == ([dig.seq], {})


@pytest.mark.parametrize("verdicts", [("mine", "false_alarm"), ("false_alarm", "mine")])
def test_a_found_mine_outranks_a_conflicting_dig(verdicts):
    lane = LaneBuilder()
    lane.add_alarm(1)
    for verdict in verdicts:
        lane.report_dig(verdict, 1)
    assert get_statuses(lane) == {1: "mine"}
    assert lane.state.alarms[1].has_conflicting_digs


def test_an_acknowledged_anomaly_that_becomes_a_mine_is_open_again():
    lane = LaneBuilder()
    lane.add_alarm(1, kind="anomaly")
    lane.acknowledge(1)
    lane.add_alarm(1, kind="mine", revision=1)
    assert get_statuses(lane) == {1: "open"}
    lane.acknowledge(1)
    lane.add_alarm(1, kind="mine", revision=2)
    assert get_statuses(lane) == {1: "acknowledged"}


def test_a_successor_inherits_digs_but_not_an_earlier_acknowledgement():
    lane = LaneBuilder()
    for id in (1, 2, 3):
        lane.add_alarm(id)
    lane.acknowledge(3)
    lane.add_alarm(3, superseded_by=2)
    lane.add_alarm(2, superseded_by=1)
    assert get_statuses(lane) == {1: "open"}
    lane.acknowledge(3)
    assert get_statuses(lane) == {1: "acknowledged"}
    lane.report_dig("mine", 3)
    assert get_statuses(lane) == {1: "mine"}
    assert lane.state.resolve_alarm(3) in lane.changes.alarms


def test_an_alarm_stays_listed_until_its_successor_is_known():
    lane = LaneBuilder()
    lane.add_alarm(1, superseded_by=2)
    assert get_statuses(lane) == {1: "open"}
    lane.add_alarm(2)
    assert get_statuses(lane) == {2: "open"}
    lane.add_alarm(2, superseded_by=1)
    assert get_statuses(lane)


def test_incremental_area_equals_the_area_of_all_stretches():
    random = np.random.default_rng(0)
    lane = LaneBuilder(geometry=replace(GEOMETRY, channel_across_m=(0.0, 1.0, 1.2)))
    labels = [("examined", "ok"), ("degraded", "clipped"), ("not_examined", "dead")]
    stretches, blocks = [], {}
    for _ in range(60):
        from_m = random.uniform(-60, 200)
        span_m, channels = (from_m, from_m + random.uniform(2, 30)), [int(random.integers(3))]
        event = lane.add_coverage(*span_m, *labels[random.integers(3)], channels)
        stretches += [Stretch(**vars(stretch)) for stretch in event.stretches]
        coverage = lane.state.coverage
        blocks |= {block: coverage.get_block_area(block) for block in lane.changes.coverage_blocks}
        expected_m2 = compute_coverage_area(stretches, lane.state.geometry).area_m2
        drawn_m2 = {key: sum(area.area_m2[key] for area in blocks.values()) for key in expected_m2}
        for area_m2 in (coverage.get_area_m2(), coverage.compute_area().area_m2, drawn_m2):
            assert area_m2 == pytest.approx(expected_m2, abs=1e-4)


def test_an_odometer_jump_changes_a_bounded_number_of_blocks():
    lane = LaneBuilder()
    lane.add_coverage(0, 10)
    lane.add_coverage(10, 1e9, "not_examined", "missing")
    assert len(lane.changes.coverage_blocks) < 1000
    assert lane.changes.coverage_blocks[-1] == 1e9 / BLOCK_LENGTH_M
    assert lane.state.coverage.get_area_m2()["not_examined"] == pytest.approx(1e9 - 10)


def test_fault_changes_are_paired_into_intervals():
    lane = LaneBuilder()
    lane.change_fault("cot", False, 1.0)
    start = lane.change_fault("odometer", True, 4.0)
    lane.change_fault("odometer", True, 5.0)
    end = lane.change_fault("odometer", False, 9.0)
    lane.change_fault("odometer", True, 12.0)
    earlier, ended, active = lane.state.faults
    assert (earlier.start_time, earlier.to_m) == (None, 1.0)
    assert (ended.start_time, ended.end_time) == (start.time, end.time)
    assert (ended.from_m, ended.to_m, active.from_m, active.end_time) == (4.0, 9.0, 12.0, None)


def test_record_state_and_warnings():
    lane = LaneBuilder()
    assert lane.state.record_state == "open" and "still open" in lane.state.warnings[0]
    assert (lane.close_lane().record_state, lane.state.warnings) == ("closed", [])
    lane.add_event(outbound.Incomplete, reason="the disk was full")
    assert lane.state.record_state == "incomplete" and "disk was full" in lane.state.warnings[0]


def test_a_lane_whose_opening_was_lost_keeps_its_alarms_and_coverage():
    lane, survey = LaneBuilder(), SurveyState()
    lane.add_alarm(4), lane.add_coverage(0, 10), lane.close_lane()
    for event in lane.events[1:-1]:
        survey.apply_event(event)
    state = survey.find_alarm_lane(4)
    assert state.is_incomplete and list(state.open_alarms) == [4]
    assert state.opened_time == START_TIME + 2
    state.coverage.get_area_m2()
    survey.apply_event(lane.events[-1])
    assert state.coverage.get_area_m2()["examined"] == pytest.approx(10)


def test_a_copy_is_not_changed_by_later_events():
    lane = LaneBuilder()
    lane.add_alarm(1), lane.add_coverage(0, 10)
    snapshot = lane.state.copy()
    lane.report_dig("mine", 1), lane.add_coverage(10, 20), lane.change_fault("stalled", True)
    assert (snapshot.alarms[1].status, snapshot.digs, snapshot.faults) == ("open", {}, [])
    assert snapshot.coverage.get_area_m2()["examined"] == pytest.approx(10)
