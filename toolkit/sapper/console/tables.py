"""Serialises `LaneState` for the page. Every status and area is the one that it derived."""

from functools import partial
from typing import Any

from sapper.console.changes import ChangeLog
from sapper.interlock.state import get_vehicle
from sapper.state import AlarmState, LaneChanges, LaneState
from sapper_protocol import outbound
from sapper_workers.coverage.area import Patch, compute_channel_edges_m
from sapper_workers.coverage.reasons import REASON_DESCRIPTIONS
from sapper_workers.layout import REJECTED

PENDING_WINDOW_M = 5.0
MAX_FAULT_COUNT = 200


def record_changes(log: ChangeLog, changes: LaneChanges) -> None:
    lane = changes.lane
    if changes.description:
        log.put("lanes", lane.id, partial(serialize_lane, lane))
    for state in changes.alarms:
        log.put("alarms", (lane.id, state.alarm.id), partial(_serialize_alarm, lane, state))
    for seq in changes.digs:
        log.put("digs", (lane.id, seq), partial(_serialize_dig, lane, seq))
    for block in changes.coverage_blocks:
        log.put("blocks", (lane.id, block), partial(_serialize_block, lane, block))
    if changes.coverage_blocks or changes.description:
        log.put("areas", lane.id, partial(_serialize_area, lane))


def record_lane_log(log: ChangeLog, lane: LaneState) -> None:
    """Call it after a fault, an override, a learning result or a change of model."""
    log.put("logs", lane.id, partial(_serialize_log, lane))


def serialize_lane(lane: LaneState) -> dict[str, Any]:
    return {
        "id": lane.id,
        "name": lane.name,
        "source": lane.source,
        "openedTime": lane.opened_time,
        "endReason": lane.end_reason,
        "isIncomplete": lane.is_incomplete,
        "warnings": lane.warnings,
        "edgesM": compute_channel_edges_m(lane.geometry).tolist(),
        "acrossGrows": lane.settings.get("position", {}).get("across_grows", "right"),
        "wheelsBehindArrayM": get_vehicle(lane).wheels_behind_array_m,
        "rejectedScore": REJECTED,
    }


def serialize_patches(patches: list[Patch]) -> list[tuple[object, ...]]:
    """Ground that is not yet reported is left out: the page hatches it by default."""
    return [
        (*(round(m, 3) for m in (p.from_m, p.to_m, p.low_m, p.high_m)), p.state, p.sensitivity)
        for p in patches
        if p.reason != "unreported"
    ]


def describe_ground(lane: LaneState, along_m: float, across_m: float) -> dict[str, Any] | None:
    """Return the whole patch that holds a point, with the coordinates of its two ends."""
    for patch in lane.coverage.compute_area().patches:
        if patch.from_m <= along_m <= patch.to_m and patch.low_m <= across_m <= patch.high_m:
            middle_m = (patch.low_m + patch.high_m) / 2
            ends = (lane.locate_point(end_m, middle_m) for end_m in (patch.from_m, patch.to_m))
            return patch._asdict() | {
                "area_m2": patch.area_m2,
                "advice": REASON_DESCRIPTIONS.get(patch.reason, ""),
                "ends": [end._asdict() if end else None for end in ends],
            }
    return None


def _serialize_alarm(lane: LaneState, state: AlarmState) -> dict[str, Any]:
    successor = lane.resolve_alarm(state.alarm.id) if state.is_superseded else None
    return vars(state.alarm) | {
        "laneId": lane.id,
        "raisedTime": state.raised_time,
        "status": state.status,
        "successorId": successor.alarm.id if successor else None,
        "acknowledgements": list(
            {e.seq: e for e in (state.acknowledgement, state.marking) if e}.values()
        ),
        "digSeqs": [dig.seq for dig in state.digs],
        "isDisputed": state.has_conflicting_digs,
    }


def _serialize_dig(lane: LaneState, seq: int) -> tuple[str, int, dict[str, Any] | None]:
    dig = lane.digs.get(seq)
    return lane.id, seq, dict(dig) | {"learning": lane.learning.get(seq)} if dig else None


def _serialize_block(lane: LaneState, block: int) -> tuple[str, int, object]:
    return lane.id, block, serialize_patches(lane.coverage.get_block_area(block).patches)


def _serialize_area(lane: LaneState) -> dict[str, Any]:
    """An alarm precedes the coverage of its ground. In an open lane that ground is not a gap."""
    extent_m, pending_m2 = lane.coverage.extent_m or (0.0, 0.0), 0.0
    if lane.is_open:
        tail = lane.coverage.compute_area(max(extent_m[1] - PENDING_WINDOW_M, extent_m[0]))
        pending_m2 = sum(patch.area_m2 for patch in tail.patches if patch.reason == "unreported")
    area_m2 = lane.coverage.get_area_m2()
    area_m2["not_examined"] = max(area_m2["not_examined"] - pending_m2, 0.0)
    return {"laneId": lane.id, "areaM2": area_m2, "extentM": extent_m}


def _serialize_log(lane: LaneState) -> dict[str, Any]:
    return {
        "laneId": lane.id,
        "faults": lane.faults[-MAX_FAULT_COUNT:],
        "faultCount": len(lane.faults),
        "overrides": lane.overrides,
        "offer": _find_model_offer(lane),
    }


def _find_model_offer(lane: LaneState) -> object:
    """An offer is withdrawn by the next learning result that has none."""
    latest: outbound.Learning | None = next(reversed(lane.learning.values()), None)
    return latest.offer if latest else None
