"""A vehicle that obeys the interlock drives 2 km through stops, reversals and failures.

    python -m bench.closed_loop

It takes about four minutes, and fails if a wheel reaches an open alarm or unexamined ground.
"""

import os
import signal
import tempfile
from pathlib import Path

from bench.closed_loop_vehicle import VEHICLE, ClosedLoopVehicle
from tests.support.daemon import Daemon
from tests.support.vehicle import simulate_road

from sapper.state import read_journal_lanes

LENGTH_M = 2000
MINES = [
    (along_m, 0.4 + 0.37 * (index % 7)) for index, along_m in enumerate(range(13, LENGTH_M - 5, 41))
]


def pause(vehicle):
    vehicle.brake()
    vehicle.wait_for_standstill()


def reverse(vehicle):
    vehicle.brake()
    vehicle.reverse(5)


def cut_link(vehicle):
    vehicle.is_link_up = False
    reason = vehicle.drive_until_stopped(vehicle.wait_for_live_daemon)
    assert reason in ("undecided", "radar_quiet")
    vehicle.reconnect()
    recover(vehicle)


def start_new_lane(vehicle):
    pause(vehicle)
    vehicle.acknowledge_alarms()
    vehicle.sender.close()
    vehicle.open_lane()
    recover(vehicle)


def jam_odometer(vehicle):
    vehicle.is_odometer_stuck = True
    assert vehicle.drive_until_stopped(vehicle.wait_for_live_daemon) == "odometer"
    vehicle.wait_for_standstill()
    assert not vehicle.decision.go
    vehicle.is_odometer_stuck = False
    vehicle.reverse(6, vehicle.wait_for_live_daemon)
    vehicle.wait_for_standstill()
    vehicle.adopt_reported_position()
    recover(vehicle)


def kill_process(role):
    def kill(vehicle):
        pids = {process.role: process.pid for process in vehicle.state.heartbeat.processes}
        os.kill(pids[role], signal.SIGKILL)
        vehicle.wait_for_position = vehicle.wait_real_time
        start_m = vehicle.position_m
        while vehicle.decision.go and vehicle.position_m < start_m + 5:  # a restart can be in time
            vehicle.step(2.5)
        vehicle.brake()
        del vehicle.wait_for_position
        vehicle.wait_until(
            lambda: pids[role] not in [p.pid for p in vehicle.state.heartbeat.processes]
        )
        recover(vehicle)

    return kill


def kill_daemon(vehicle):
    session = vehicle.state.heartbeat.session
    vehicle.daemon.stop(signal.SIGKILL)
    assert vehicle.drive_until_stopped(vehicle.wait_real_time) == "undecided"
    vehicle.daemon.start()
    vehicle.wait_until(lambda: vehicle.state.heartbeat.session != session)
    recover(vehicle)


def recover(vehicle):
    """The vehicle stands, and the interlock must release it with no override."""
    vehicle.wait_until(
        lambda: (
            vehicle.decision.reason in ("ok", "alarm")
            and not vehicle.is_delayed
            and abs((vehicle.decision.along_m or 0.0) - vehicle.lane_position_m) < 0.1
        )
    )


EVENTS = (
    pause, reverse, cut_link, kill_process("worker"), jam_odometer, kill_process("fusion"),
    start_new_lane, reverse, kill_process("worker-array"), cut_link, kill_process("ingest"),
    pause, kill_daemon, reverse,
)  # fmt: skip


def check_drive(directory):
    with Daemon(directory) as daemon:
        vehicle = ClosedLoopVehicle(daemon, simulate_road(MINES, LENGTH_M + 60, seed=18))
        vehicle.wait_until(lambda: vehicle.decision.reason == "calibrating")
        vehicle.client.override(4, "driver", "calibration on known ground")
        vehicle.wait_until(lambda: vehicle.decision.go)
        for index, event in enumerate(EVENTS, 1):
            target_m = index * LENGTH_M / (len(EVENTS) + 1)
            # Midway between two mines, so that the event is what stops the vehicle.
            vehicle.drive_to(max(MINES[0][0] + 41 * (target_m // 41) + 20, vehicle.position_m + 6))
            event(vehicle)
        vehicle.drive_to(LENGTH_M)  # it fails at any stop that is not for an alarm
        pause(vehicle)
        vehicle.acknowledge_alarms()
        vehicle.sender.close()
        vehicle.client.close()

    lanes = read_journal_lanes(daemon.state_dir)
    assert [len(lane.overrides) for lane in lanes] == [1, 0]
    for lane in lanes:
        log = vehicle.logs[lane.id]
        for state in lane.list_alarms():
            alarm = state.alarm
            nearest_m = min(alarm.ends_m[::2]) if alarm.ends_m else alarm.along_m
            assert log.acknowledged_at_m.get(alarm.id, log.wheels_m) < nearest_m, alarm
        for patch in lane.coverage.compute_area(0, log.wheels_m).patches:
            assert (
                patch.state == "examined" or (patch.sensitivity or 0) >= VEHICLE.min_sensitivity
            ), patch
    stops_m = [position_m for _, position_m, _ in vehicle.stop_reasons]
    for along_m, _ in MINES:
        assert any(-0.5 < stop_m - along_m < 2 for stop_m in stops_m), along_m


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        check_drive(Path(temporary_directory))
