"""The time from the scan that raises an alarm to the interlock's stop, and the interlock's CPU.

    python -m bench.interlock

A live radar drives at 9 km/h past a mine every 3 m. The interlock is a separate process, and its
sentences arrive over UDP on loopback.
"""

import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from tests.support.daemon import TIMEOUT_S, Daemon, build_environment
from tests.support.vehicle import MINES_ONLY, STEP_M, simulate_road

from sapper.state import read_journal_lanes

LENGTH_M = 60
SCAN_INTERVAL_S = STEP_M / 2.5


def drive_road(daemon, controller):
    """Return when each scan was sent, and when each stop for an alarm began."""
    road = simulate_road([(along_m, 1.5) for along_m in range(6, LENGTH_M - 1, 3)], LENGTH_M, 1)
    scans, send_times, stop_times, was_stopped = road.scans(), [], [], False
    with (
        daemon.create_sender(road.recording(), "live") as sender,
        daemon.connect_console() as client,
    ):
        start_time = time.time()
        for index in range(len(scans)):
            send_times.append(time.time())
            sender.send(scans[index : index + 1])
            while (remaining_s := start_time + (index + 1) * SCAN_INTERVAL_S - time.time()) > 0:
                controller.settimeout(remaining_s)
                try:
                    is_stopped = b"STOP,alarm" in controller.recv(200)
                except TimeoutError:
                    break
                if is_stopped and not was_stopped:
                    stop_times.append(time.time())
                was_stopped = is_stopped
            for message in client.poll(0):
                if message.type == "alarm" and message.settled:
                    client.acknowledge(message.id)
    return np.array(send_times), np.array(stop_times)


def measure_interlock():
    with (
        tempfile.TemporaryDirectory() as directory,
        Daemon(Path(directory), settings=MINES_ONLY) as daemon,
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as controller,
    ):
        controller.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{controller.getsockname()[1]}"
        command = [sys.executable, "-m", "sapper", "interlock", "--udp", address]
        environment = build_environment(SAPPER_ADDRESS=daemon.address)
        with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
            try:
                controller.settimeout(TIMEOUT_S)
                controller.recv(200)
                start_cpu_s = sum(process.cpu_times()[:2])
                send_times, stop_times = drive_road(daemon, controller)
                cpu_s = sum(process.cpu_times()[:2]) - start_cpu_s
            finally:
                process.terminate()
        (lane,) = read_journal_lanes(daemon.state_dir)
    scan_times = np.sort(
        [send_times[round(s.alarm.raised_at_m / STEP_M)] for s in lane.alarms.values()]
    )
    # An alarm that is raised while another is open begins no stop.
    delays_ms = 1e3 * (stop_times - scan_times[np.searchsorted(scan_times, stop_times) - 1])
    return {
        "stops": len(delays_ms),
        "scan to stop, median (ms)": np.median(delays_ms),
        "scan to stop, worst (ms)": delays_ms.max(),
        "interlock's CPU (% of a core)": 100 * cpu_s / np.ptp(send_times),
    }


if __name__ == "__main__":
    for name, value in measure_interlock().items():
        print(f"{name:<32}{value:8.3g}")
