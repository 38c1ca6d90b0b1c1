"""Finds the open alarm that is nearest the wheels."""

from collections.abc import Iterable
from typing import NamedTuple

from sapper.interlock.state import InterlockState, get_vehicle
from sapper.state import LaneState
from sapper_workers.records import Alarm


class NearestAlarm(NamedTuple):
    lane: LaneState
    alarm: Alarm
    distance_m: float | None
    """Ahead of the wheels, negative once they have passed it. None outside the open lane."""


def find_nearest_alarm(state: InterlockState, lanes: Iterable[LaneState]) -> NearestAlarm | None:
    """Return the open alarm of `lanes` that needs attention first.

    A live lane precedes any other, the open lane a closed one, and a later lane an earlier one.
    """
    open_lane = state.get_open_lane()
    lane = max(
        (lane for lane in lanes if lane.open_alarms),
        key=lambda lane: (lane.source == "live", lane is open_lane, lane.opened_time or 0.0),
        default=None,
    )
    if lane is None:
        return None
    array_m = state.heartbeat.along_m if state.heartbeat and lane is open_lane else None
    end_m = lane.coverage.extent_m[1] if lane.coverage.extent_m else 0.0
    wheels_m = (end_m if array_m is None else array_m) - get_vehicle(lane).wheels_behind_array_m
    alarm = min(
        (entry.alarm for entry in lane.open_alarms.values()),
        key=lambda alarm: abs(_compute_distance_m(alarm, wheels_m)),
    )
    distance_m = None if array_m is None else _compute_distance_m(alarm, wheels_m)
    return NearestAlarm(lane, alarm, distance_m)


def _compute_distance_m(alarm: Alarm, wheels_m: float) -> float:
    """A wire is measured to its nearest point along the lane."""
    extent_m = alarm.ends_m[::2] if alarm.ends_m else (alarm.along_m,)
    return min(max(wheels_m, min(extent_m)), max(extent_m)) - wheels_m
