"""Detects senders whose ground would otherwise be dropped or reported as standing still."""

import math
from collections import deque

from sapper_daemon.storage.recorder import CaptureRecorder
from sapper_protocol.inbound import Open, Scans
from sapper_workers.position.fixes import Fix, compute_displacement_m

RECHECK_INTERVAL_S = 1.0
CONTENTION_S = 0.3
MIN_MOVEMENT_M = 1.0


class LaneReuseDetector:
    """Tells a resend from a restarted sender that numbers new scans under its old lane id."""

    def __init__(self, recorder: CaptureRecorder) -> None:
        self._recorder = recorder
        self._refused: deque[tuple[bytes, str]] = deque(maxlen=64)
        self._last_checked: tuple[bytes, float] = (b"", -math.inf)

    def is_refused(self, peer: bytes, lane: str) -> bool:
        return (peer, lane) in self._refused

    def check_scans(
        self, peer: bytes, lane: Open, message: Scans, received: int, now: float
    ) -> None:
        """Refuse `peer` if scans numbered below `received` differ from the recorded ones."""
        stale_count = min(len(message.scans), received - message.first)
        if stale_count <= 0 or message.scans.dtype != lane.dtype:
            return
        last_peer, last_time = self._last_checked
        if peer == last_peer and now - last_time < RECHECK_INTERVAL_S:
            return
        self._last_checked = (peer, now)
        matches = [
            self._recorder.compare_scan(lane.lane, message.first + index, message.scans[index])
            for index in {0, stale_count - 1}
        ]
        # With no recording to compare, only a live lane that starts over is taken for a restart.
        starts_over = lane.source == "live" and message.first == 0 and not any(matches)
        if False in matches or starts_over:
            self._refused.append((peer, lane.lane))


class SecondRadarDetector:
    """Tells a second live radar from the first one's successor, which only has to wait."""

    def __init__(self) -> None:
        self._first_request_times: dict[str, float] = {}

    def reset(self) -> None:
        self._first_request_times.clear()

    def is_second_radar(self, lane: str, first_radar_time: float, now: float) -> bool:
        """`first_radar_time` is when the open lane's sender last sent a message."""
        if len(self._first_request_times) > 64:
            self.reset()
        return first_radar_time > self._first_request_times.setdefault(lane, now) + CONTENTION_S


class StandstillChecker:
    """Checks against GNSS that a radar which reports standing still is not being moved."""

    def __init__(self, default_error_m: float) -> None:
        self._default_error_m = default_error_m
        self._first_fix: Fix | None = None

    def reset(self) -> None:
        self._first_fix = None

    def measure_movement_m(self, fix: Fix) -> float:
        """Return the distance from the first fix since `reset`; 0 within their errors."""
        if math.isnan(fix.latitude):
            return 0.0
        first = self._first_fix = self._first_fix or fix
        errors_m = (each.error_m or self._default_error_m for each in (first, fix))
        distance_m = abs(compute_displacement_m(first, fix))
        return distance_m if distance_m > MIN_MOVEMENT_M + 3 * math.hypot(*errors_m) else 0.0
