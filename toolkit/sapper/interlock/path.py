"""The coverage of the ground between the wheels and the array."""

from dataclasses import replace
from typing import NamedTuple

from sapper.interlock.state import InterlockState
from sapper.state import LaneState
from sapper_config.vehicle import Vehicle
from sapper_protocol.outbound import Heartbeat
from sapper_workers.coverage.area import Patch, compute_channel_edges_m, compute_coverage_area
from sapper_workers.records import Stretch

TOLERANCE_M = 1e-3


class WheelPath(NamedTuple):
    obstacle: Patch | None
    """The first ground ahead of the wheels that is reported, and is not fit to drive on."""
    pending_m: float
    """How far behind the array the ground that is not yet reported begins."""


def inspect_wheel_path(
    state: InterlockState, lane: LaneState, heartbeat: Heartbeat, vehicle: Vehicle
) -> WheelPath:
    array_m = heartbeat.along_m or 0.0
    wheels_m = array_m - vehicle.wheels_behind_array_m
    provisional = [Stretch(**vars(stretch)) for stretch in heartbeat.provisional_coverage]
    # The array never passes over the ground on which the vehicle stands when a lane opens.
    start_m = min(lane.coverage.extent_m[0], 0.0) if lane.coverage.extent_m else 0.0
    patches = _list_unfit_patches(lane, vehicle, max(wheels_m, start_m), array_m, provisional)
    # Ground that an earlier pass left unexamined is pending again while this pass decides on it.
    decided_m = heartbeat.decided_m if heartbeat.motion == "forward" else None
    obstacles, pending_from_m = [], array_m
    for patch in patches:
        if patch.reason == "unreported" or (
            decided_m is not None and patch.from_m >= decided_m - TOLERANCE_M
        ):
            pending_from_m = min(pending_from_m, patch.from_m)
        else:
            obstacles.append(patch)
    if wheels_m < start_m and (previous := _find_interrupted_lane(state, lane)):
        end_m = previous.coverage.extent_m[1] if previous.coverage.extent_m else 0.0
        inherited = _list_unfit_patches(previous, vehicle, max(end_m + wheels_m, 0.0), end_m, [])
        obstacles += (p._replace(from_m=p.from_m - end_m, to_m=p.to_m - end_m) for p in inherited)
    obstacle = min(obstacles, key=lambda patch: patch.from_m, default=None)
    return WheelPath(obstacle, array_m - pending_from_m)


def compute_overhang_m(lane: LaneState, vehicle: Vehicle) -> float:
    """Return how far the wheels' path extends beyond each edge of the array."""
    low_m, _ = _list_wheel_strips_m(lane, vehicle)[0]
    return max(float(compute_channel_edges_m(lane.geometry).min()) - low_m - TOLERANCE_M, 0.0)


def _list_wheel_strips_m(lane: LaneState, vehicle: Vehicle) -> list[tuple[float, float]]:
    edges_m = compute_channel_edges_m(lane.geometry)
    low_m, high_m = float(edges_m.min()), float(edges_m.max())
    if vehicle.track_m is None:
        return [(low_m, high_m)]
    centres_m = ((low_m + high_m + side * vehicle.track_m) / 2 for side in (-1, 1))
    return [(m - vehicle.tyre_width_m / 2, m + vehicle.tyre_width_m / 2) for m in centres_m]


def _list_unfit_patches(
    lane: LaneState, vehicle: Vehicle, from_m: float, to_m: float, provisional: list[Stretch]
) -> list[Patch]:
    if to_m <= from_m:
        return []
    stretches = [
        replace(stretch, from_m=max(stretch.from_m, from_m), to_m=min(stretch.to_m, to_m))
        for stretch in (*lane.coverage.get_stretches(from_m, to_m), *provisional)
        if stretch.to_m > from_m and stretch.from_m < to_m
    ]
    strips_m = _list_wheel_strips_m(lane, vehicle)
    return [
        patch
        for patch in compute_coverage_area(stretches, lane.geometry, (from_m, to_m)).patches
        if not _is_fit(patch, vehicle)
        and patch.to_m - patch.from_m > TOLERANCE_M
        and any(min(patch.high_m, b) - max(patch.low_m, a) > TOLERANCE_M for a, b in strips_m)
    ]


def _is_fit(patch: Patch, vehicle: Vehicle) -> bool:
    if patch.state == "degraded":
        return (patch.sensitivity or 0.0) >= vehicle.min_sensitivity
    return patch.state == "examined"


def _find_interrupted_lane(state: InterlockState, lane: LaneState) -> LaneState | None:
    """Return the live lane before `lane`, unless its sender finished it.

    After a radar reconnects under a new lane id, the wheels are still on the old lane's ground.
    """
    earlier = (other for other in reversed(state.survey.lanes.values()) if other is not lane)
    previous = next((other for other in earlier if other.source == "live"), None)
    return previous if previous and previous.end_reason != "finished" else None
