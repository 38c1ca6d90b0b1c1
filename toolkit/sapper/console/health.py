"""What the page may show as the present state of the daemon and the vehicle. It reads no clock."""

from typing import Any

from sapper.console.tables import serialize_patches
from sapper.interlock import InterlockState, evaluate_interlock
from sapper.interlock.alarms import find_nearest_alarm
from sapper.interlock.decision import OVERRIDABLE_FAULTS
from sapper_workers.coverage.area import compute_coverage_area
from sapper_workers.coverage.reasons import REASON_DESCRIPTIONS
from sapper_workers.records import Stretch

HEARTBEAT_FIELDS = {
    "state", "lane", "source", "channels", "sensitivity", "depth_m", "along_m", "speed_kmh",
    "motion", "calibrated", "position", "model",
}  # fmt: skip


def build_health(state: InterlockState, now: float) -> dict[str, Any]:
    """While the link is in doubt, nothing from the last heartbeat is reported as current."""
    health = {"interlock": evaluate_interlock(state, now), "alarms": _summarize_alarms(state)}
    heartbeat, link_fault = state.heartbeat, state.find_link_fault(now)
    if link_fault or not heartbeat:
        faults = [link_fault[1]] if link_fault else []
        return health | {"state": "fault", "faults": faults, "isLinked": False}
    provisional = []
    if lane := state.get_open_lane():
        stretches = (Stretch(**vars(stretch)) for stretch in heartbeat.provisional_coverage)
        provisional = serialize_patches(compute_coverage_area(stretches, lane.geometry).patches)
    codes = sorted(heartbeat.faults, key=lambda code: code not in heartbeat.blocking)
    reasons = {reason for _, reason in heartbeat.channels}
    return (
        health
        | heartbeat.model_dump(include=HEARTBEAT_FIELDS)
        | {
            "faults": [heartbeat.faults[code] for code in codes],
            "advice": {reason: REASON_DESCRIPTIONS.get(reason, "") for reason in reasons},
            "provisional": provisional,
            "isLinked": True,
            "isTracking": bool(heartbeat.blocking) and {*heartbeat.blocking} <= OVERRIDABLE_FAULTS,
        }
    )


def _summarize_alarms(state: InterlockState) -> dict[str, Any] | None:
    """The banner holds every live lane's open alarms, and a replay's until another lane opens."""
    all_lanes = state.survey.lanes.values()
    latest = state.get_open_lane() or next(reversed(all_lanes), None)
    lanes = [lane for lane in all_lanes if lane.source == "live" or lane is latest]
    if not (nearest := find_nearest_alarm(state, lanes)):
        return None
    count = sum(len(lane.open_alarms) for lane in lanes)
    return {"laneId": nearest.lane.id, "id": nearest.alarm.id, "count": count}
