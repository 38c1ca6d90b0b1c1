"""The whole daemon's speed and memory, with the default detector, journal and capture on.

    python -m bench.daemon [throughput latency stop wide memory] [--baseline PYTHON]

The sender and the console run on the same cores. Scans are simulated beforehand. `--baseline` names
the interpreter of another installation of sapper, whose latency is measured in the same run.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache

import numpy as np
import psutil
from bench import daemon_relay
from tests.support.daemon import Daemon, Listener, find_free_ports

import sapper
from sapper.recording import Recording
from sapper.simulator import Radar, Simulation
from sapper_protocol.sender import MESSAGE_BYTES

PERIOD_S = 0.075 / 2.5  # between scans at 9 km/h


@cache
def simulate_road(length_m=150, **radar):
    lane = Simulation(length_m, seed=7, radar=Radar(**radar))
    return Recording(lane.scans(), lane.geometry, "bench")


@contextmanager
def start_daemon(workers=1, settings="", python=sys.executable):
    address = f"tcp://127.0.0.1:{find_free_ports()}"
    with (
        tempfile.TemporaryDirectory() as directory,
        Daemon(directory, workers, settings, address, python=python, cwd=directory) as daemon,
    ):
        yield daemon


def measure_cpu_s(daemon):
    """Return the CPU time of all threads so far, by role."""
    cpu_s = Counter()
    for process in daemon.get_status().processes:
        cpu_s[process.role] += sum(psutil.Process(process.pid).cpu_times()[:2])
    return cpu_s


def measure_memory_mb(daemon):
    """Return the proportional set size, in which a shared page counts once."""
    return sum(process.memory_full_info().pss for process in daemon.list_processes()) / 1e6


def drive_lane(sender, recording, length_m):
    """Send the same road repeatedly, as fast as the daemon takes it."""
    size = MESSAGE_BYTES // recording.scans[0].nbytes
    stop = round(length_m / recording.geometry.scan_spacing_m)
    while sender.count < stop:
        start = sender.count % len(recording.scans)
        sender.send(recording.scans[start : start + min(size, stop - sender.count)])


def send_paced(daemon, recording, period_s, count):
    """Drive a live lane. Return each alarm's delay in ms from sending the scan that decided it."""
    send_times, latencies_ms, alarm_ids = [], [], set()
    with daemon.connect_console() as console, daemon.create_sender(recording, "live") as sender:
        start_time = time.perf_counter()
        for index in range(count):
            while (remaining_s := start_time + index * period_s - time.perf_counter()) > 0:
                for alarm in console.poll(remaining_s):
                    if alarm.type == "alarm" and alarm.id not in alarm_ids:
                        alarm_ids.add(alarm.id)
                        scan = round(alarm.raised_at_m / recording.geometry.scan_spacing_m)
                        send_time = send_times[min(scan, index - 1)]
                        latencies_ms.append(1e3 * (time.perf_counter() - send_time))
            send_times.append(time.perf_counter())
            sender.send(recording.scans[index % len(recording.scans)][None])
    return latencies_ms


def measure_throughput(_baseline, length_m=1200):
    recording, daemon_rates, detector_rates = simulate_road(), [], []
    sapper.detect(recording)
    with start_daemon() as daemon, Listener(daemon.address):
        for _ in range(3):
            cpu_before_s, start_time = measure_cpu_s(daemon), time.perf_counter()
            with daemon.create_sender(recording) as sender:
                drive_lane(sender, recording, length_m)
            daemon_rates.append(sender.count / (time.perf_counter() - start_time))
            cpu_s, start_time = measure_cpu_s(daemon) - cpu_before_s, time.perf_counter()
            sapper.detect(recording)
            detector_rates.append(len(recording.scans) / (time.perf_counter() - start_time))
    size = MESSAGE_BYTES // recording.scans[0].nbytes
    relay_rate = daemon_relay.measure_throughput(recording.scans, sender.count, size)
    return {
        "daemon, x real time": np.median(daemon_rates) * PERIOD_S,
        "detector on one core, x real time": np.median(detector_rates) * PERIOD_S,
        "daemon / detector": np.median(daemon_rates) / np.median(detector_rates),
        "bare relay, x real time": relay_rate * PERIOD_S,
        **{
            f"CPU of {role}, us a scan": cpu_s[role] / sender.count * 1e6
            for role in ("ingest", "worker", "worker-array", "fusion")
        },
        "fusion, % of the daemon's CPU": 100 * cpu_s["fusion"] / cpu_s.total(),
    }


def measure_latency(baseline, duration_s=25):
    recording, count = simulate_road(), round(duration_s / PERIOD_S)
    with start_daemon() as daemon:
        cpu_before_s = measure_cpu_s(daemon)
        latencies_ms = send_paced(daemon, recording, PERIOD_S, count)
        cpu_s = measure_cpu_s(daemon) - cpu_before_s
    relay_ms = 1e3 * np.array(daemon_relay.measure_latencies(recording.scans, PERIOD_S, count // 6))
    figures = {
        "alarms timed": len(latencies_ms),
        "scan to alarm, median ms": np.median(latencies_ms),
        "scan to alarm, maximum ms": max(latencies_ms),
        "bare relay, median ms": np.median(relay_ms),
        "scan to alarm / bare relay": np.median(latencies_ms) / np.median(relay_ms),
        "CPU at 9 km/h, % of a core": 100 * cpu_s.total() / duration_s,
        **{f"  of which {role}": 100 * used_s / duration_s for role, used_s in cpu_s.items()},
    }
    if baseline:
        with start_daemon(python=baseline) as daemon:
            cpu_before_s = measure_cpu_s(daemon)
            baseline_ms = send_paced(daemon, recording, PERIOD_S, count)
            cpu_s = measure_cpu_s(daemon) - cpu_before_s
        figures["baseline scan to alarm, median ms"] = np.median(baseline_ms)
        figures["baseline CPU at 9 km/h, % of a core"] = 100 * cpu_s.total() / duration_s
    return figures


def measure_stop_delay(_baseline, stop_count=20):
    recording, delays_ms = simulate_road(), []
    with (
        start_daemon() as daemon,
        daemon.connect_console() as console,
        daemon.create_sender(recording, "live") as sender,
    ):
        daemon.send_until(sender, recording.scans, 100)
        for _ in range(stop_count):
            for _ in range(10):
                time.sleep(PERIOD_S)
                sender.send(recording.scans[sender.count][None])
            stop_time, stop_m = time.perf_counter(), (sender.count - 1.5) * 0.075
            while not (console.heartbeat and (console.heartbeat.decided_m or 0) > stop_m):
                console.poll()
            delays_ms.append(1e3 * (time.perf_counter() - stop_time))
    return {
        "last scan to decision, median ms": np.median(delays_ms),
        "last scan to decision, maximum ms": max(delays_ms),
    }


def measure_wide_array(_baseline, duration_s=15):
    recording = simulate_road(50, channels=51, channel_spacing_m=0.06, samples=416, step_m=0.05)
    period_s = 0.05 / (60 / 3.6)
    with start_daemon() as daemon:
        cpu_before_s = measure_cpu_s(daemon)
        latencies_ms = send_paced(daemon, recording, period_s, round(duration_s / period_s))
        counters, cpu_s = daemon.get_status().counters, measure_cpu_s(daemon) - cpu_before_s
    return {
        "51 x 416 at 60 km/h, scans processed": counters["scans"] - counters["scans_shed"],
        "  shed or lost": counters["scans_shed"] + counters["scans_missing"],
        "  scan to alarm, median ms": np.median(latencies_ms),
        "  CPU, % of a core": 100 * cpu_s.total() / duration_s,
    }


def measure_memory(_baseline):
    recording, figures = simulate_road(), {}
    for workers, lengths_km in ((2, (1, 10)), (17, (1,))):
        start_time = time.perf_counter()
        with start_daemon(workers, "[limits]\ncapture_mb = 512") as daemon:
            figures[f"{workers} workers, ready after s"] = time.perf_counter() - start_time
            with daemon.create_sender(recording) as sender:
                for km in lengths_km:
                    drive_lane(sender, recording, 1000 * km)
                    alarm_count = daemon.get_status().counters["alarms"]
                    label = f"{workers} workers, MB at {km} km, {alarm_count} alarms"
                    figures[label] = measure_memory_mb(daemon)
    return figures


BENCHMARKS = {
    "throughput": measure_throughput,
    "latency": measure_latency,
    "stop": measure_stop_delay,
    "wide": measure_wide_array,
    "memory": measure_memory,
}


def measure(names=BENCHMARKS, baseline=None):
    """Return each figure by its label."""
    with start_daemon():
        pass  # fills the kernel cache
    return {label: value for name in names for label, value in BENCHMARKS[name](baseline).items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS)
    parser.add_argument("--baseline", metavar="PYTHON")
    arguments = parser.parse_args()
    for label, value in measure(arguments.names or BENCHMARKS, arguments.baseline).items():
        print(f"{label:<42}{value:>10.{0 if value >= 100 or value == int(value) else 2}f}")
