"""The association rules between mines, anomalies and wires, on scripted observations."""

import itertools
from dataclasses import replace

import pytest

from sapper_workers.alarms.association import AlarmAssociator
from sapper_workers.alarms.observation import Observation
from sapper_workers.alarms.store import MAX_STORED_ALARMS, AlarmStore
from sapper_workers.records import Alarm, DetectionUpdate

WEAK, STRONG, ECHO_LIMIT = 0.4, 0.95, 0.8


def build_alarm(kind, along_m, across_m, score, **fields):
    """Return a settled alarm whose confidence equals its score."""
    return Alarm(0, 0, kind, along_m, across_m, score, score, 0, "", True, **fields)


class ScriptedLane:
    def __init__(self, known=()):
        self.store, self.update = AlarmStore(1, known), DetectionUpdate()
        self._associator, self._peak_ids = AlarmAssociator(self.store), itertools.count()

    def observe(self, phase, alarm=None, peak_id=-1):
        observation = Observation(
            phase, alarm, None, peak_id, merge_radius_m=0.55, echo_limit=ECHO_LIMIT
        )
        self._associator.associate(observation, self.update)

    def raise_peak(self, *position_and_score):
        alarm, peak_id = build_alarm("mine", *position_and_score), next(self._peak_ids)
        self.observe("rise", replace(alarm, settled=False), peak_id)
        return alarm, peak_id

    def settle_peak(self, peak):
        self.observe("settle", *peak)

    def add_mine(self, *position_and_score):
        self.settle_peak(self.raise_peak(*position_and_score))

    def add_anomaly(self, *position_and_score):
        self.observe("companion", build_alarm("anomaly", *position_and_score))

    def add_provisional(self, *position_and_score):
        self.observe(
            "provisional", replace(build_alarm("mine", *position_and_score), settled=False)
        )

    def add_wire(self, score=12, ends_m=(4, 0.2, 6, 2.8), bearing_deg=52, **fields):
        middle_m = (ends_m[0] + ends_m[2]) / 2, (ends_m[1] + ends_m[3]) / 2
        fields |= {"ends_m": ends_m, "bearing_deg": bearing_deg}
        self.observe("companion", build_alarm("wire", *middle_m, score, **fields))

    @property
    def kinds_by_id(self):
        return {alarm.id: alarm.kind for alarm in self.store if alarm.superseded_by is None}


@pytest.fixture
def lane():
    return ScriptedLane()


@pytest.mark.parametrize("kind", ["mine", "anomaly"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_wire_supersedes_no_single_object_on_it(lane, kind, order):
    add_object = lane.add_mine if kind == "mine" else lane.add_anomaly
    for step in [lambda: add_object(5, 1.5, WEAK), lane.add_wire][::order]:
        step()
    assert sorted(lane.kinds_by_id.values()) == [kind, "wire"]


def test_a_wire_supersedes_a_row_of_faint_anomalies_also_after_a_restart(lane):
    def add_objects(lane):
        lane.add_anomaly(4.2, 0.45, WEAK)
        lane.add_mine(4.6, 1.0, WEAK)
        lane.add_anomaly(5.0, 1.5, STRONG)  # stronger than any wire's echo
        lane.add_anomaly(5.0, 2.2, WEAK)  # beside the wire
        lane.add_anomaly(5.8, 2.55, WEAK)
        lane.add_wire()

    add_objects(lane)
    assert lane.kinds_by_id == {2: "mine", 3: "anomaly", 4: "anomaly", 6: "wire"}
    assert sorted((a.id, a.superseded_by) for a in lane.update.alarms[-2:]) == [(1, 6), (5, 6)]
    add_objects(restarted := ScriptedLane(known=lane.store))
    assert not restarted.update.alarms


def test_a_candidate_wire_is_listed_and_not_raised(lane):
    lane.add_wire(candidate=True)
    assert not lane.update.alarms
    assert [alarm.kind for alarm in lane.update.candidates] == ["wire"]


def test_a_repeated_wire_keeps_its_id_and_a_crossing_one_gets_its_own(lane):
    lane.add_wire()
    lane.add_wire(15, (5, 1.5, 6, 2.8))
    assert [(a.id, a.revision, a.score) for a in lane.update.alarms] == [(1, 0, 12), (1, 1, 15)]
    assert lane.store[1].ends_m == (4, 0.2, 6, 2.8)
    lane.add_wire(15, (6, 1.5, 5, 2.8), bearing_deg=128)
    assert lane.kinds_by_id == {1: "wire", 2: "wire"}


def test_collinear_pieces_are_one_wire_and_a_parallel_piece_is_another(lane):
    lane.add_wire(5, (2, 1, 4, 1), 0)
    lane.add_wire(5, (7, 1, 9, 1), 0)
    lane.add_wire(3, (4.5, 1, 6.5, 1), 0)
    lane.add_wire(5, (4, 1.8, 6, 1.8), 0)
    assert lane.kinds_by_id == {1: "wire", 3: "wire"}
    assert (lane.store[1].ends_m, lane.store[1].along_m) == ((2, 1, 9, 1), 5.5)


def test_a_restart_raises_no_wire_or_anomaly_twice(lane):
    lane.add_anomaly(5, 1.5, WEAK)
    lane.add_wire()
    restarted = ScriptedLane(known=lane.store)
    restarted.add_anomaly(5, 1.5, WEAK)
    restarted.add_wire()
    assert not restarted.update.alarms


def test_a_peak_that_rose_before_a_restart_settles_under_its_id(lane):
    peak = lane.raise_peak(5, 1.5, STRONG)
    restarted = ScriptedLane(known=lane.store)
    restarted.settle_peak(peak)
    assert [(a.id, a.revision, a.settled) for a in restarted.update.alarms] == [(1, 1, True)]


def test_resolved_neighbours_keep_their_own_ids_on_a_second_pass(lane):
    for _ in range(2):
        for peak in [lane.raise_peak(5, 1.5, STRONG), lane.raise_peak(5, 1.85, WEAK)]:
            lane.settle_peak(peak)
        assert [(a.id, a.across_m) for a in lane.store] == [(1, 1.5), (2, 1.85)]


def test_a_provisional_alarm_is_revised_if_confirmed_and_settled_if_not(lane):
    lane.add_provisional(5, 1.5, STRONG)
    lane.add_provisional(5, 2.5, WEAK)
    lane.add_provisional(5, 2.5, WEAK)
    lane.add_mine(5.1, 1.5, WEAK)
    lane.observe("expire")
    revisions = [(a.id, a.along_m, a.settled) for a in lane.update.alarms]
    assert revisions == [(1, 5, False), (2, 5, False), (1, 5.1, True), (2, 5, True)]


def test_the_oldest_alarm_can_be_revised_as_the_store_fills(lane):
    for along_m in range(MAX_STORED_ALARMS):
        lane.add_mine(along_m, 0.5, WEAK)
    oldest = lane.raise_peak(0, 0.5, STRONG)
    lane.add_mine(0, 2.5, WEAK)
    lane.settle_peak(oldest)
    assert (lane.update.alarms[-1].id, lane.update.alarms[-1].score) == (1, STRONG)
    assert len(lane.kinds_by_id) == MAX_STORED_ALARMS


def test_an_anomaly_is_raised_only_where_no_mine_is(lane):
    lane.add_mine(5, 1.5, WEAK)
    lane.add_anomaly(5.4, 1.5, STRONG)
    lane.add_anomaly(7, 1.5, STRONG)
    lane.add_anomaly(7.5, 1.5, WEAK)
    assert lane.kinds_by_id == {1: "mine", 2: "anomaly"}
    assert [alarm.id for alarm in lane.update.alarms] == [1, 1, 2]


def test_an_anomaly_becomes_a_mine_under_the_same_id(lane):
    lane.add_anomaly(5, 1.5, STRONG)
    lane.add_mine(5.1, 1.5, WEAK)
    lane.add_anomaly(5, 1.5, STRONG)
    assert [(a.id, a.kind) for a in lane.update.alarms] == [
        (1, "anomaly"),
        (1, "mine"),
        (1, "mine"),
    ]
