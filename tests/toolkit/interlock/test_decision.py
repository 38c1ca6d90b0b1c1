"""`evaluate_interlock` on states that are built without a daemon."""

import pytest
from tests.support.events import START_TIME, LaneBuilder
from tests.support.heartbeats import build_heartbeat

from sapper.interlock import InterlockState, SubscriptionUpdate, evaluate_interlock
from sapper_config.vehicle import Vehicle, compute_safe_speed_kmh, compute_stopping_distance_m
from sapper_protocol import outbound
from sapper_workers.records import Geometry

GEOMETRY = Geometry(128, 0.1, 0.075, tuple(0.25 * channel for channel in range(12)))
NOW = 100.0


def build_lane(id="a", to_m=9.0, first_seq=1, **options):
    lane = LaneBuilder(id, geometry=GEOMETRY, first_seq=first_seq, **options)
    if to_m:
        lane.add_coverage(0, to_m)
    return lane


def build_state(*lanes, vehicle=None, **fields):
    """The array is at 10 m in the last of `lanes`, and so the wheels are at 7 m."""
    state, heartbeat = InterlockState(), build_heartbeat(lanes[-1], **fields)
    events = [event for lane in lanes for event in lane.events]
    state.apply_update(SubscriptionUpdate([*events, heartbeat]), NOW)
    state.survey.lanes[lanes[-1].state.id].settings["vehicle"] = vehicle or {}
    return state


def get_verdict(*lanes, now=NOW, **fields):
    decision = evaluate_interlock(build_state(*lanes, **fields), now)
    return decision.go, decision.reason


def add_override(lane, from_m, distance_m):
    lane.add_event(outbound.Override, from_m=from_m, distance_m=distance_m, by="A", note="")


def test_the_safe_speed_stops_the_wheels_at_the_margin():
    vehicle = Vehicle(wheels_behind_array_m=4, braking_m_per_s2=2, brake_delay_s=0.4, margin_m=0.5)
    # 2 m/s: 1 m in the 0.5 s of delay, 1 m of braking, the margin, and a lag of 1.5 m.
    assert compute_safe_speed_kmh(vehicle, 0.1, 1.5) == pytest.approx(7.2)
    assert compute_stopping_distance_m(vehicle, 7.2, 0.1) == pytest.approx(2.5)
    assert compute_safe_speed_kmh(vehicle, 0.1, 3.6) == 0
    state = build_state(
        build_lane(), vehicle=vehicle.model_dump(), latency_s=0.1, decision_lag_m=1.5
    )
    decision = evaluate_interlock(state, NOW)
    assert decision.safe_speed_kmh == pytest.approx(7.2)
    assert (decision.go, decision.reason) == (True, "overspeed")


def test_a_state_that_may_be_out_of_date_says_stop():
    assert evaluate_interlock(InterlockState(), NOW).reason == "no_heartbeat"
    assert get_verdict(build_lane(), motion="standing", now=NOW + 0.7) == (True, "ok")
    assert get_verdict(build_lane(), motion="standing", now=NOW + 0.9) == (False, "no_heartbeat")
    state = build_state(build_lane())
    state.apply_update(SubscriptionUpdate([], is_caught_up=False), NOW)
    assert evaluate_interlock(state, NOW).reason == "catching_up"
    state.apply_update(SubscriptionUpdate([], False, "bad frame"), NOW)
    state.apply_update(SubscriptionUpdate([]), NOW)
    assert evaluate_interlock(state, NOW).reason == "unreadable"


def test_only_an_open_live_lane_says_go():
    assert get_verdict(build_lane()) == (True, "ok")
    assert get_verdict(build_lane(), lane=None, along_m=None) == (False, "no_live_lane")
    assert get_verdict(build_lane(source="replay")) == (False, "no_live_lane")
    assert get_verdict(build_lane(), calibrated=False) == (False, "calibrating")


def test_alarms_stop_the_vehicle_from_the_nearest_until_all_are_acknowledged():
    lane = build_lane()
    lane.add_alarm(1, 8.9)
    lane.add_alarm(2, 7.8)
    lane.add_alarm(3, 8.5, kind="wire", ends_m=(9.5, 0.0, 7.5, 2.0))
    lane.add_alarm(4, 2.0)
    for alarm_id, distance_m in ((3, 0.5), (2, 0.8), (1, 1.9), (4, -5.0)):
        decision = evaluate_interlock(build_state(lane), NOW)
        assert (decision.go, decision.reason, decision.alarm_id) == (False, "alarm", alarm_id)
        assert decision.alarm_distance_m == pytest.approx(distance_m)
        lane.acknowledge(alarm_id)
    assert get_verdict(lane) == (True, "ok")


@pytest.mark.parametrize(
    ("source", "go"), [("live", False), ("replay", True), ("simulation", True)]
)
def test_an_earlier_lanes_alarm_holds_the_vehicle_only_if_it_was_live(source, go):
    earlier = build_lane("earlier", source=source, name="North")
    earlier.add_alarm(1)
    earlier.close_lane()
    decision = evaluate_interlock(build_state(earlier, build_lane(first_seq=9)), NOW)
    assert decision.go == go and decision.alarm_distance_m is None
    assert ("lane North" in decision.detail) != go


def test_only_blocking_faults_stop_the_vehicle():
    assert get_verdict(build_lane(), state="degraded", faults={"capture": "x"}) == (True, "ok")
    fault = {"state": "fault", "faults": {"odometer": "stuck"}, "blocking": ["odometer"]}
    assert get_verdict(build_lane(), **fault) == (False, "odometer")


@pytest.mark.parametrize(
    ("channel", "from_m", "track_m", "go"),
    [
        (5, 8.0, None, False),
        (5, 8.0, 2.0, True),  # between the wheels
        (1, 8.0, 2.0, False),
        (10, 8.0, 2.0, False),
        (1, 6.7, 2.0, True),  # behind them
    ],
)
def test_unexamined_ground_stops_the_vehicle_only_in_the_wheels_path(channel, from_m, track_m, go):
    lane = build_lane(to_m=from_m)
    lane.add_coverage(from_m, 9, channels=set(range(12)) - {channel})
    lane.add_coverage(from_m, from_m + 0.2, "not_examined", "dead", [channel])
    lane.add_coverage(from_m + 0.2, 9, channels=[channel])
    assert get_verdict(lane, vehicle={"track_m": track_m}) == (go, "ok" if go else "not_examined")
    lane.add_coverage(0, 9)  # a second pass
    assert get_verdict(lane, vehicle={"track_m": track_m}) == (True, "ok")


def test_a_second_pass_may_drive_the_array_over_an_earlier_gap():
    lane = build_lane(to_m=9.2)
    lane.add_coverage(9.2, 12, "not_examined", "odometer")
    assert get_verdict(lane, decided_m=9.0) == (True, "ok")
    assert get_verdict(lane, decided_m=9.3) == (False, "not_examined")
    assert get_verdict(lane, decided_m=9.0, motion="standing") == (False, "not_examined")


def test_wheels_outside_the_array_stop_the_vehicle():
    assert get_verdict(build_lane(), vehicle={"track_m": 2.4}) == (True, "ok")
    assert get_verdict(build_lane(), vehicle={"track_m": 2.5}) == (False, "not_examined")


@pytest.mark.parametrize(("sensitivity", "go"), [(0.7, True), (0.3, False), (None, False)])
def test_degraded_ground_is_judged_by_its_sensitivity_before_it_is_journalled(sensitivity, go):
    fields = {"from_m": 7, "to_m": 9, "state": "degraded", "reason": "noise"}
    stretches = [outbound.Stretch(channel=n, sensitivity=sensitivity, **fields) for n in range(12)]
    verdict = get_verdict(build_lane(to_m=7), provisional_coverage=stretches)
    assert verdict == (go, "ok" if go else "degraded")


def test_the_vehicle_stops_short_of_ground_that_is_not_yet_reported():
    assert get_verdict(build_lane(to_m=8)) == (False, "undecided")
    assert get_verdict(build_lane(to_m=8), speed_kmh=3.0) == (True, "ok")
    assert get_verdict(build_lane(to_m=7.1), speed_kmh=0.0) == (False, "undecided")
    # A dead process leaves the last position in the heartbeat while the vehicle moves on.
    assert get_verdict(build_lane(), now=NOW + 0.2) == (True, "ok")
    assert get_verdict(build_lane(), now=NOW + 0.1, lag_s=0.2) == (False, "undecided")
    assert get_verdict(build_lane(), now=NOW + 0.3) == (False, "undecided")
    assert get_verdict(build_lane(), now=NOW + 0.3, speed_kmh=3.0) == (True, "ok")


@pytest.mark.parametrize(
    ("end_reason", "along_m", "go"),
    [("quiet", 0.5, False), ("quiet", 2.5, True), ("finished", 0.5, True)],
)
def test_an_interrupted_lanes_gap_still_lies_ahead_of_the_wheels(end_reason, along_m, go):
    earlier = build_lane("earlier", to_m=18)
    earlier.add_coverage(18, 19, "not_examined", "missing")
    earlier.add_coverage(19, 20)
    earlier.close_lane(end_reason)
    assert get_verdict(earlier, build_lane(to_m=along_m, first_seq=9), along_m=along_m)[0] == go


def test_an_override_is_limited_in_distance_time_and_scope():
    lane = build_lane(to_m=0)
    lane.add_coverage(0, 20, "not_examined", "dead")
    assert evaluate_interlock(build_state(lane), NOW).can_override
    add_override(lane, 8, 5)
    assert evaluate_interlock(build_state(lane), NOW).override_left_m == 3
    assert get_verdict(lane) == (True, "override")
    assert get_verdict(lane, along_m=13.1, decided_m=12.1) == (False, "not_examined")
    assert get_verdict(lane, along_m=2.9) == (False, "not_examined")
    assert get_verdict(lane, time=START_TIME + 200) == (False, "not_examined")
    assert get_verdict(lane, now=NOW + 0.7) == (False, "undecided")
    faults = {"sensitivity": "noise", "radar_quiet": "no scans"}
    assert get_verdict(lane, state="fault", faults=faults, blocking=["sensitivity"])[0]
    verdict = get_verdict(lane, state="fault", faults=faults, blocking=list(faults))
    assert verdict == (False, "radar_quiet")
    lane.add_alarm(1, 9)
    assert get_verdict(lane) == (False, "alarm")
    lane.acknowledge(1)
    add_override(lane, 10, 0)
    assert get_verdict(lane) == (False, "not_examined")
