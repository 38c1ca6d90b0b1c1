import json

import numpy as np
import pytest
from tests.support.events import GEOD, LaneBuilder

from sapper.exports import write_alarms

ORIGIN = 37.8, -12.5
MIDDLE_M = 0.375


def drive_pass(number, is_reversed=False, source="live", error_m=0.02, north_m=0):
    """Return a pass over the 30 m east of `ORIGIN`. A higher `number` is a later pass."""
    lane = LaneBuilder(f"pass{number}", source, first_seq=100 * number)
    start = GEOD.fwd(*GEOD.fwd(*ORIGIN, 0, north_m)[:2], 90, 30 * is_reversed)[:2]
    lane.set_straight_track(30, *start, 270 if is_reversed else 90, error_m=error_m)
    return lane


@pytest.fixture
def merge(tmp_path):
    def merge_lanes(*lanes):
        write_alarms(tmp_path / "merged.json", [lane.state for lane in lanes], merge=True)
        return json.loads((tmp_path / "merged.json").read_text())

    return merge_lanes


def get_counts(rows):
    return [(row["passes_alarmed"], row["passes_examined"], row["passes_degraded"]) for row in rows]


def test_passes_are_counted_by_coordinates_in_either_direction(merge):
    east, west, blind = drive_pass(1), drive_pass(2, is_reversed=True), drive_pass(3)
    beside, simulation = drive_pass(4, north_m=1.2), drive_pass(5, source="simulation")
    for lane in (east, beside, simulation):
        lane.add_coverage(0, 30)
    west.add_coverage(0, 30, channels=(0, 1, 3))
    west.add_coverage(0, 15, "not_examined", "dead", [2]), west.add_coverage(15, 30, channels=[2])
    blind.add_coverage(0, 8, "degraded", "noise"), blind.add_coverage(8, 30, "not_examined", "dead")
    east.add_alarm(1, 5, 0.7), west.add_alarm(4, 25.1, 0.05)
    east.add_alarm(2, 20, 0.25)  # under the channel that was dead on the way back
    east.add_alarm(3, 20, 0.55)
    simulation.add_alarm(5, 5, 0.7)
    rows = merge(east, west, blind, beside, simulation)
    assert get_counts(rows) == [(2, 2, 1), (1, 1, 0), (1, 2, 0), (1, 1, 0)]
    assert rows[0]["members"] == "pass1/1 open; pass2/4 open"


def test_neighbouring_objects_stay_apart_when_coordinates_are_poor(merge):
    lanes = [drive_pass(number, error_m=1.0) for number in (1, 2, 3)]
    for number, lane in enumerate(lanes):
        lane.add_alarm(2 * number, 10 + 0.2 * number), lane.add_alarm(2 * number + 1, 11.5)
    assert [row["passes_alarmed"] for row in merge(*lanes)] == [3, 3]


def test_a_lane_that_crosses_a_spot_twice_counts_as_two_passes(merge):
    lane = drive_pass(1)
    returning = drive_pass(2, is_reversed=True).fixes
    returning[:, 0] += 100
    lane.state.set_fixes(np.concatenate([lane.fixes, returning]))
    lane.add_coverage(0, 130)
    lane.add_alarm(1, 5, MIDDLE_M), lane.add_alarm(2, 125, MIDDLE_M), lane.add_alarm(3, 15)
    assert get_counts(merge(lane)) == [(2, 2, 0), (1, 2, 0)]


def test_a_dig_settles_the_alarms_of_earlier_passes_only(merge):
    first, second, third = drive_pass(1), drive_pass(2), drive_pass(3)
    first.add_alarm(1), second.add_alarm(2), second.report_dig("false_alarm", 2, found="rock")
    assert [(row["status"], row["found"]) for row in merge(first, second)] == [
        ("false_alarm", "rock")
    ]
    third.add_alarm(3)
    assert [row["status"] for row in merge(first, second, third)] == ["open"]
    first.report_dig("mine", 1)
    assert [row["status"] for row in merge(first, second, third)] == ["mine"]


def test_a_wire_is_merged_with_another_part_of_itself_and_never_with_a_mine(merge):
    first, second = drive_pass(1), drive_pass(2)
    first.add_alarm(1, 10, 0.4, "wire", ends_m=(6, 0.4, 14, 0.4))
    second.add_alarm(2, 13, 0.4, "wire", ends_m=(12, 0.4, 14, 0.4)), second.add_alarm(3, 10, 0.4)
    rows = merge(first, second)
    assert [(row["kind"], row["passes_alarmed"]) for row in rows] == [("wire", 2), ("mine", 1)]


def test_missed_mines_and_alarms_without_coordinates_keep_their_rows(merge):
    lane, unlocated = drive_pass(1), LaneBuilder("b")
    lane.add_coverage(0, 30), lane.report_dig("missed"), unlocated.add_alarm(1)
    rows = merge(lane, unlocated)
    assert [row["status"] for row in rows] == ["missed", "open"]
    assert get_counts(rows) == [(0, 1, 0), (1, 0, 0)]
