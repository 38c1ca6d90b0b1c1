"""Builds a heartbeat's fields from the shared state and the open lane. It reads no clock."""

from typing import Any

from sapper_config.settings import Settings
from sapper_config.vehicle import compute_safe_speed_kmh
from sapper_daemon.fusion.lane_session import LaneSession
from sapper_daemon.runtime.shared_state import PIPELINE_ROLES, SharedState
from sapper_daemon.storage.schema import convert_stretches
from sapper_protocol.outbound import Position, Process
from sapper_workers.kernels import jit

STALL_TIMEOUT_S = 0.6
MAX_LAG_S = 0.5

BLOCKING_FAULTS = frozenset(
    {
        "radar_quiet", "radar_source", "raw_link", "second_radar", "lane_reused", "stalled",
        "lagging", "overload", "no_usable_channel", "sensitivity", "odometer",
    }
)  # fmt: skip
"""Faults that mean that the ground under the array is not being examined."""


class HealthMonitor:
    def __init__(self, shared: SharedState, settings: Settings) -> None:
        self._shared, self._settings = shared, settings

    def build_report(
        self, session: LaneSession | None, fusion_faults: dict[str, str], now: float
    ) -> dict[str, Any]:
        """Return the fields of a `Heartbeat`, apart from those of every published message."""
        shared = self._shared
        faults = self._find_faults(session, now) | fusion_faults
        blocking = sorted(BLOCKING_FAULTS & faults.keys())
        if blocking:
            state = "fault"
        elif not session:
            state = "idle"
        elif faults or any(channel.state != "examined" for channel in session.status.channels):
            state = "degraded"
        else:
            state = "detecting"
        report = {
            "last_seq": shared.last_seq,
            "ready": shared.ready and not shared.draining and "stalled" not in faults,
            "state": state,
            "faults": faults,
            "blocking": blocking,
            "channels": [],
            "along_m": None,
            "speed_kmh": None,
            "position": None,
            "lag_s": shared.lag_s,
            "model": shared.get_model_name(session.lane.source if session else "live"),
            "processes": [
                Process(role=slot.role.decode(), pid=slot.pid, restarts=slot.restarts)
                for slot in shared.get_process_slots()
            ],
            "counters": shared.get_counters(),
        }
        if session:
            report |= self._build_lane_report(session, now)
            if "radar_quiet" in faults:  # without the radar, its odometer is unknown too
                report |= {"motion": None, "speed_kmh": None}
        return report

    def _find_faults(self, session: LaneSession | None, now: float) -> dict[str, str]:
        shared = self._shared
        faults = shared.get_faults(now)
        if jit.faults:
            faults["kernel_cache"] = jit.faults[-1]
        for slot in shared.get_process_slots() if shared.ready else ():
            if (
                now - slot.progress_time > STALL_TIMEOUT_S
                and (role := slot.role.decode()) in PIPELINE_ROLES
            ):
                faults.setdefault("stalled", f"the {role} process is not responding")
        if session:
            faults |= session.status.faults
            if session.track.fault:
                faults.setdefault("position", session.track.fault)
            if (quiet_s := now - shared.last_message_time) > self._settings.limits.quiet_s:
                faults["radar_quiet"] = f"no scans for {quiet_s:.1f} s"
            if shared.lag_s > MAX_LAG_S and session.lane.source == "live":
                faults["lagging"] = f"alarms are {shared.lag_s:.1f} s behind the radar"
        return faults

    def _build_lane_report(self, session: LaneSession, now: float) -> dict[str, Any]:
        status, across_m = session.status, session.lane.geometry.channel_across_m
        centre = session.track.locate_point(status.along_m, (min(across_m) + max(across_m)) / 2)
        latency_s = max(status.latency_s, self._shared.lag_s)
        safe_speed_kmh = None
        if status.decision_lag_m is not None:
            vehicle = self._settings.vehicle
            safe_speed_kmh = compute_safe_speed_kmh(vehicle, latency_s, status.decision_lag_m)
        return {
            "channels": [(channel.state, channel.reason) for channel in status.channels],
            "sensitivity": [channel.sensitivity for channel in status.channels],
            "depth_m": [channel.depth_m for channel in status.channels],
            "along_m": status.along_m,
            "speed_kmh": status.get_speed_kmh(now),
            "motion": status.get_motion(now),
            "position": Position(**centre._asdict()) if centre else None,
            "calibrated": status.is_calibrated,
            "decided_m": status.decided_m,
            "decision_lag_m": status.decision_lag_m,
            "provisional_coverage": convert_stretches(session.get_provisional_coverage()),
            "latency_s": latency_s,
            "safe_speed_kmh": safe_speed_kmh,
        }
