"""A simulated vehicle whose brakes obey `evaluate_interlock`, on a real daemon.

Time is simulated. While all is well, each step waits for the daemon to report the new position,
so the drive is faster than real time and does not depend on the machine's load. After a failure
the daemon reports nothing, and steps take real time while the vehicle rolls on.
"""

import math
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from tests.support.daemon import TIMEOUT_S
from tests.support.vehicle import STEP_M

from sapper.interlock import InterlockState, evaluate_interlock, poll_subscription
from sapper.interlock.decision import PROGRESS_TIMEOUT_S
from sapper_config.vehicle import Vehicle
from sapper_protocol.outbound import Heartbeat

VEHICLE = Vehicle()
CRUISE_M_S = 2.5
REVERSE_M_S = 2.5
ACCELERATION_M_S2 = 3.0
TIME_STEP_S = 0.03  # one scan at cruising speed
SCANS_PER_MESSAGE = 3  # which adds up to 60 ms of latency, and saves CPU
HEARTBEAT_DISTANCE_M = 0.21
WALL_CLOCK_REASONS = {"no_heartbeat", "catching_up", "stalled", "lagging", "radar_quiet"}
"""A loaded machine causes these by itself. Simulated time waits for them to end."""


@dataclass
class LaneLog:
    """Positions are the lane's own."""

    wheels_m: float = -math.inf
    """The furthest that the wheels have been."""
    decided_m: float = 0.0
    """The furthest ground on which the daemon has decided."""
    acknowledged_at_m: dict[int, float] = field(default_factory=dict)
    """By alarm id, `wheels_m` at its acknowledgement."""


class ClosedLoopVehicle:
    def __init__(self, daemon, road):
        self.daemon, self.client, self.state = daemon, daemon.connect_console(), InterlockState()
        self.position_m = self.speed_m_s = self.time_s = 0.0
        """The array's true position on the road, and its speed."""
        self.logs: dict[str, LaneLog] = {}
        self.decision, self.stop_reasons = evaluate_interlock(self.state, 0.0), []
        self.is_odometer_stuck = False
        self.is_link_up = True
        self._scans, self._recording = road.scans(), road.recording("road")
        self._rng = np.random.default_rng(0)
        self._scan_index = self._furthest_index = -1
        self._backlog = []
        self._verdicts = deque([False] * math.ceil(VEHICLE.brake_delay_s / TIME_STEP_S))
        self._idle_time = self._heartbeat_time = 0.0
        self.open_lane()

    @property
    def log(self):
        return self.logs[self.sender.lane]

    @property
    def is_delayed(self):
        if self.state.heartbeat.lag_s > 0.05:
            return True
        reasons = {self.decision.reason, *self.state.heartbeat.faults}
        return bool(reasons & WALL_CLOCK_REASONS - (set() if self.is_link_up else {"radar_quiet"}))

    def open_lane(self):
        self.sender = self.daemon.create_sender(self._recording, "live")
        self.sender.open()
        self.logs[self.sender.lane] = LaneLog()
        self._odometer_m, self._offset_m, self._reported_m = None, 0.0, 0.0
        self._lane_origin_m = (self._scan_index + 1) * STEP_M
        self.wait_until(lambda: self.decision.lane == self.sender.lane)

    def reconnect(self):
        """Resume the lane on a new connection, and send the scans that were taken meanwhile."""
        count = self.sender.count
        self.sender.abandon()
        self.sender = self.daemon.create_sender(self._recording, "live", lane=self.sender.lane)
        self.sender.open()
        self.sender.count, self.is_link_up = count, True
        self._send_backlog()

    def drive_to(self, target_m):
        """Drive as the interlock allows, stopping to acknowledge each alarm."""
        while self.position_m < target_m or not self._is_cruising():
            decision = self.decision
            if decision.go:
                self.step(CRUISE_M_S)
                continue
            self.stop_reasons.append((decision.reason, self.position_m, decision.detail))
            assert decision.reason == "alarm", (self.position_m, decision)
            self.brake()
            self.acknowledge_alarms()

    def drive_until_stopped(self, step):
        """Keep the throttle open after a failure, and return the interlock's first reason."""
        start_m, reason = self.position_m, None
        while self.speed_m_s or not reason:
            assert self.position_m - start_m < VEHICLE.wheels_behind_array_m + 1, self.decision
            reason = reason or (None if self.decision.go else self.decision.reason)
            self.step(0.0 if reason and not any(self._verdicts) else CRUISE_M_S, step)
        return reason

    def brake(self):
        """After a stop by the interlock, the driver does not react: only the brakes act."""
        while self.speed_m_s:
            self.step(0.0 if self.decision.go else CRUISE_M_S)

    def reverse(self, distance_m, wait=None):
        """The interlock governs forward motion only."""
        target_m = self.position_m - distance_m
        while self.position_m > target_m:
            self.step(-REVERSE_M_S, wait)
        while self.speed_m_s:
            self.step(0.0, wait)

    def acknowledge_alarms(self):
        while (alarm_id := self.decision.alarm_id) is not None:
            self.log.acknowledged_at_m[alarm_id] = self.log.wheels_m
            self.client.acknowledge(alarm_id, "driver")
            self.wait_until(lambda alarm_id=alarm_id: self.decision.alarm_id != alarm_id)
            self.wait_until(lambda: not self.is_delayed)

    def step(self, target_m_s, wait=None):
        self._verdicts.append(self.decision.go)
        if not self._verdicts.popleft() and target_m_s > 0:
            target_m_s = 0.0
        is_braking = abs(target_m_s) < abs(self.speed_m_s)
        limit = TIME_STEP_S * (VEHICLE.braking_m_per_s2 if is_braking else ACCELERATION_M_S2)
        self.speed_m_s += min(max(target_m_s - self.speed_m_s, -limit), limit)
        self.position_m += self.speed_m_s * TIME_STEP_S
        self.time_s += TIME_STEP_S
        self.log.wheels_m = max(
            self.log.wheels_m, self.lane_position_m - VEHICLE.wheels_behind_array_m
        )
        assert self.log.wheels_m <= self.log.decided_m, (self.position_m, self.log, self.decision)
        self._take_scans()
        (wait or self.wait_for_position)()

    @property
    def lane_position_m(self):
        return self.position_m - self._lane_origin_m + self._offset_m

    def wait_for_position(self):
        scan_m = self._scan_index * STEP_M - self._lane_origin_m + self._offset_m
        is_due = not self._backlog and abs(scan_m - self._reported_m) >= HEARTBEAT_DISTANCE_M

        def is_reported():
            along_m = self.decision.along_m
            return along_m is not None and abs(along_m - scan_m) < HEARTBEAT_DISTANCE_M

        self.wait_until(lambda: not self.is_delayed and (not is_due or is_reported()))
        if is_due:
            self._reported_m = self.state.heartbeat.along_m

    def wait_real_time(self):
        end_time = time.monotonic() + TIME_STEP_S
        self.wait_until(lambda: time.monotonic() > end_time)

    def wait_for_live_daemon(self):
        """Real time, extended while a loaded machine delays the daemon."""
        self.wait_real_time()
        self.wait_until(
            lambda: time.monotonic() - self._heartbeat_time < 0.25 and not self.is_delayed
        )

    def wait_for_standstill(self):
        self.wait_until(lambda: self.sender.received == self.sender.count)
        receipt_time = time.time()
        self.wait_until(
            lambda: self.state.heartbeat.time > receipt_time and not self.state.heartbeat.lag_s
        )
        self.wait_until(lambda: self.state.heartbeat.motion == "standing" and not self.is_delayed)
        self._reported_m = self.state.heartbeat.along_m

    def adopt_reported_position(self):
        """After an odometer fault, lane positions include the daemon's dead reckoning."""
        self._offset_m = self._reported_m - (self._scan_index * STEP_M - self._lane_origin_m)

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        self._receive_messages(0)
        while not condition():
            assert time.monotonic() < deadline, (
                self.position_m,
                self.decision,
                self.state.heartbeat,
            )
            self._receive_messages(0.01)

    def _is_cruising(self):
        is_go = self.decision.go and self.state.heartbeat.motion == "forward"
        return is_go and self.speed_m_s == CRUISE_M_S

    def _receive_messages(self, timeout_s):
        if self.is_link_up and time.monotonic() - self._idle_time > 0.1:
            self._idle_time = time.monotonic()
            self.sender.idle()
        update = poll_subscription(self.client, timeout_s)
        messages = list(update.messages)
        for index, message in enumerate(messages):
            if isinstance(message, Heartbeat):  # the daemon measures speed on the wall clock
                messages[index] = message.model_copy(update={"speed_kmh": 3.6 * self.speed_m_s})
                self._heartbeat_time = time.monotonic()
                if log := self.logs.get(message.lane):
                    log.decided_m = max(log.decided_m, message.decided_m or 0.0)
        self.state.apply_update(update._replace(messages=messages), self.time_s)
        if messages or self.time_s - self.state.progress_time > PROGRESS_TIMEOUT_S:
            self.decision = evaluate_interlock(self.state, self.time_s)

    def _take_scans(self):
        while (index := round(self.position_m / STEP_M)) != self._scan_index:
            direction = 1 if index > self._scan_index else -1
            self._scan_index += direction
            scan = self._scans[self._scan_index]
            if self._scan_index <= self._furthest_index:  # a second pass has its own noise
                scan = (scan + self._rng.normal(0, 5, scan.shape)).astype(scan.dtype)
            self._furthest_index = max(self._furthest_index, self._scan_index)
            if self._odometer_m is None:
                self._odometer_m = 1000.0
            elif not self.is_odometer_stuck:
                self._odometer_m += direction * STEP_M
            self._backlog.append((scan, self._odometer_m))
        if self.is_link_up and (len(self._backlog) >= SCANS_PER_MESSAGE or not self.speed_m_s):
            self._send_backlog()

    def _send_backlog(self):
        if self._backlog:
            scans, odometer_m = zip(*self._backlog, strict=True)
            self.sender.send(np.stack(scans), odometer_m)
            self._backlog.clear()
