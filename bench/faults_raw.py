"""The raw-link part of `bench.faults`: outages, flipped header bits and lost bytes."""

import socket
import struct
from collections import Counter

import numpy as np
from bench.daemon import start_daemon
from bench.fault_checks import compare_with_undisturbed, read_scans, simulate_road
from tests.support.daemon import sum_coverage_m, wait_until
from tests.support.journal import read_lane_record

from sapper_daemon.storage.reader import JournalReader

FAULT_SHARES = {"outage": 0.25, "counter bit": 0.3, "odometer bit": 0.3, "lost bytes": 0.15}
SYNC = bytes.fromhex("a55ac33c")
STEP_MM = 75
WINDOW_SCANS = 400
"""The box cannot be slowed down, so the benchmark keeps it this close to the daemon."""


def format_settings(port):
    geometry = simulate_road().geometry
    return f"""
        limits = {{ max_lag_s = 60, lane_timeout_s = 3, hang_s = 10, capture_mb = 512 }}
        [raw]
        source = "tcp://127.0.0.1:{port}"
        samples = {geometry.samples}
        sample_interval_ns = {geometry.sample_interval_ns}
        channel_across_m = {list(geometry.channel_across_m)}
        header_bytes = 12
        sync = "{SYNC.hex()}"
        counter = {{ offset = 4 }}
        odometer = {{ offset = 8, metres_per_unit = 0.001 }}
    """


def build_frames(start, stop):
    return [
        bytearray(SYNC + struct.pack("<Ii", number, STEP_MM * number) + scan.tobytes())
        for number, scan in enumerate(read_scans(start, stop), start)
    ]


def send_frames(daemon, link, start, stop):
    for first in range(start, stop, WINDOW_SCANS):
        link.sendall(b"".join(build_frames(first, min(first + WINDOW_SCANS, stop))))
        if first > start:
            wait_until(lambda: (daemon.get_status().along_m or 0) > (first - 50) * STEP_MM / 1000)  # noqa: B023


def measure_raw_link(km, fault_count, rng):
    scan_count = round(km * 1e6 / STEP_MM)
    # Each fault has 300 scans to itself.
    numbers = 300 * np.sort(rng.choice(np.arange(1, scan_count // 300 - 1), fault_count, False))
    kinds = rng.choice(list(FAULT_SHARES), fault_count, p=list(FAULT_SHARES.values()))
    sent = lost_count = 0
    with (
        socket.create_server(("127.0.0.1", 0)) as box,
        start_daemon(2, format_settings(box.getsockname()[1])) as daemon,
    ):
        link = box.accept()[0]
        for number, kind in zip(numbers.tolist(), kinds, strict=True):
            send_frames(daemon, link, sent, number)
            frames, sent = build_frames(number, number + 2), number + 2
            if kind == "outage":
                link.close()
                link, sent = box.accept()[0], number + rng.integers(1, 201)
                lost_count += sent - number
                continue
            if kind == "lost bytes":
                del frames[0][100 : 100 + rng.integers(1, 1000)]
                lost_count += 1
            else:
                bit = rng.integers(32)
                frames[0][(4 if kind == "counter bit" else 8) + bit // 8] ^= 1 << bit % 8
            link.sendall(b"".join(frames))
        send_frames(daemon, link, sent, scan_count)
        link.close()
        box.close()
        with JournalReader(daemon.state_dir) as reader:
            wait_until(lambda: reader.read_last_event("lane").reason == "finished")
            lanes = [read_lane_record(reader, lane) for lane in reader.read_lane_ids()]
    missing_m = sum_coverage_m(lanes[0].coverage, 8)["missing"]
    return {
        **{f"faults: {kind}": count for kind, count in Counter(kinds).items()},
        **compare_with_undisturbed(lanes[0], scan_count),
        "metres that the box did not deliver": lost_count * STEP_MM / 1000,
        "FAIL: scans wrongly reported as missing, or not reported": abs(
            round(missing_m * 1000 / STEP_MM) - lost_count
        ),
        "FAIL: extra lanes": len(lanes) - 1,
    }
