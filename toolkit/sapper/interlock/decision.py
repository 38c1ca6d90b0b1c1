"""`evaluate_interlock`: go or stop, as a pure function of the subscriber's state and the time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from sapper.interlock.alarms import NearestAlarm, find_nearest_alarm
from sapper.interlock.path import WheelPath, compute_overhang_m, inspect_wheel_path
from sapper.interlock.state import InterlockState, get_vehicle
from sapper.state import LaneState
from sapper_config.vehicle import (
    KMH_PER_M_S,
    Vehicle,
    compute_safe_speed_kmh,
    compute_stopping_distance_m,
)
from sapper_protocol.outbound import Heartbeat

DEFAULT_DECISION_LAG_M = 1.2
"""Assumed until the daemon has measured it."""
PENDING_TOLERANCE_M = 0.5
"""Coverage is reported in steps, so this much more than the decision lag may be pending."""
PROGRESS_TIMEOUT_S = 0.25
"""Longer than the daemon takes to report that the vehicle has stopped."""
OVERRIDE_TIMEOUT_S = 120.0
OVERRIDABLE_FAULTS = frozenset({"no_usable_channel", "sensitivity", "odometer"})
"""Under any other blocking fault, the distance that limits an override is not being measured."""


@dataclass(frozen=True)
class Decision:
    go: bool
    reason: str
    """A code; docs/interlock.md lists them."""
    detail: str
    lane: str | None = None
    along_m: float | None = None
    """The array's position."""
    speed_kmh: float | None = None
    safe_speed_kmh: float | None = None
    alarm_id: int | None = None
    """The open alarm of a live lane that is nearest the wheels."""
    alarm_distance_m: float | None = None
    override_left_m: float | None = None
    can_override: bool = False
    """Whether an override would turn this stop into go."""


class _StopCause(NamedTuple):
    reason: str
    detail: str
    can_override: bool = True


def evaluate_interlock(state: InterlockState, now: float) -> Decision:
    """Decide whether the vehicle may move forward. `now` is on the clock of `state`."""
    heartbeat, lane = state.heartbeat, state.get_open_lane()
    if link_fault := state.find_link_fault(now):
        return Decision(False, *link_fault)
    if heartbeat and lane and lane.source == "live" and heartbeat.along_m is not None:
        decision = _evaluate_lane(state, lane, heartbeat, now)
    else:
        decision = Decision(False, "no_live_lane", "no live lane is open")
    live_lanes = (other for other in state.survey.lanes.values() if other.source == "live")
    if not (nearest := find_nearest_alarm(state, live_lanes)):
        return decision
    return replace(
        decision,
        go=False,
        reason="alarm",
        detail=_describe_alarm(nearest),
        alarm_id=nearest.alarm.id,
        alarm_distance_m=nearest.distance_m,
        can_override=False,
    )


def _evaluate_lane(
    state: InterlockState, lane: LaneState, heartbeat: Heartbeat, now: float
) -> Decision:
    """Return the decision for the open live lane, apart from its alarms."""
    vehicle = get_vehicle(lane)
    path = inspect_wheel_path(state, lane, heartbeat, vehicle)
    lag_m = DEFAULT_DECISION_LAG_M if heartbeat.decision_lag_m is None else heartbeat.decision_lag_m
    safe_speed_kmh = compute_safe_speed_kmh(vehicle, heartbeat.latency_s, lag_m)
    override_left_m = _compute_override_left_m(lane, heartbeat)
    decision = Decision(
        True,
        "ok",
        "no open alarm, and no unexamined ground in the wheels' path",
        lane.id,
        heartbeat.along_m,
        heartbeat.speed_kmh,
        safe_speed_kmh,
        override_left_m=override_left_m,
    )
    # A heartbeat's position is already as old as the oldest scan that is still being processed.
    position_age_s = max(now - state.progress_time, now - state.heartbeat_time + heartbeat.lag_s)
    causes = (
        _check_faults(heartbeat),
        _check_ground(lane, heartbeat, vehicle, path),
        _check_progress(heartbeat, vehicle, path, lag_m, position_age_s),
    )
    # One that cannot be overridden takes precedence.
    cause = min(filter(None, causes), key=lambda cause: cause.can_override, default=None)
    if cause and not (cause.can_override and override_left_m):
        return replace(decision, go=False, **cause._asdict())
    if cause:
        return replace(decision, reason="override", detail=f"overridden: {cause.detail}")
    if (heartbeat.speed_kmh or 0.0) > safe_speed_kmh:
        detail = f"slow down: over {safe_speed_kmh:.1f} km/h the wheels can reach an alarm"
        return replace(decision, reason="overspeed", detail=detail)
    return decision


def _check_faults(heartbeat: Heartbeat) -> _StopCause | None:
    if heartbeat.state != "fault":
        return None
    code = min(heartbeat.blocking, key=OVERRIDABLE_FAULTS.__contains__, default="fault")
    detail = heartbeat.faults.get(code) or "; ".join(heartbeat.faults.values())
    return _StopCause(code, detail, code in OVERRIDABLE_FAULTS)


def _check_ground(
    lane: LaneState, heartbeat: Heartbeat, vehicle: Vehicle, path: WheelPath
) -> _StopCause | None:
    if not heartbeat.calibrated:
        return _StopCause("calibrating", "the radar is not calibrated yet, so alarms come late")
    if overhang_m := compute_overhang_m(lane, vehicle):
        detail = f"the wheels' path extends {overhang_m:.2f} m beyond each edge of the array"
        return _StopCause("not_examined", detail)
    if not (patch := path.obstacle):
        return None
    distance_m = patch.from_m - (heartbeat.along_m or 0.0) + vehicle.wheels_behind_array_m
    description = f"{patch.state} ({patch.reason})".replace("_", " ")
    detail = f"ground {max(distance_m, 0.0):.1f} m ahead of the wheels is {description}"
    return _StopCause(patch.state, detail)


def _check_progress(
    heartbeat: Heartbeat, vehicle: Vehicle, path: WheelPath, lag_m: float, position_age_s: float
) -> _StopCause | None:
    """Stop before the wheels can reach ground on which the daemon has not reported.

    A dead process is declared a fault only after 0.6 s or more, which is too late at full speed.
    """
    distance_m = vehicle.wheels_behind_array_m - path.pending_m
    is_stale = heartbeat.motion == "forward" and position_age_s > PROGRESS_TIMEOUT_S
    required_m = vehicle.margin_m
    if is_stale or path.pending_m > lag_m + PENDING_TOLERANCE_M:
        speed_kmh = max(heartbeat.speed_kmh or 0.0, 0.0)
        travelled_m = position_age_s * speed_kmh / KMH_PER_M_S if is_stale else 0.0
        required_m = travelled_m + compute_stopping_distance_m(vehicle, speed_kmh, 0.0)
    if distance_m >= required_m:
        return None
    detail = f"the daemon has not reported on the ground {distance_m:.1f} m ahead of the wheels"
    return _StopCause("undecided", detail, can_override=not is_stale)


def _compute_override_left_m(lane: LaneState, heartbeat: Heartbeat) -> float | None:
    if not lane.overrides or heartbeat.along_m is None:
        return None
    override = lane.overrides[-1]
    left_m = override.distance_m - abs(heartbeat.along_m - override.from_m)
    return left_m if left_m > 0 and heartbeat.time - override.time < OVERRIDE_TIMEOUT_S else None


def _describe_alarm(nearest: NearestAlarm) -> str:
    lane, alarm, distance_m = nearest
    subject = f"{alarm.kind} alarm {alarm.id} is not acknowledged"
    if distance_m is None:
        return f"{subject}, at {alarm.along_m:.1f} m in lane {lane.name or lane.id}"
    direction = "behind" if distance_m < 0 else "ahead of"
    return f"{subject}, {abs(distance_m):.1f} m {direction} the wheels"
