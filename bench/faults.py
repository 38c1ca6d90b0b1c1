"""Seeded drives through process, link, disk and data faults. Exits 1 if anything is lost.

python -m bench.faults [KM FAULTS SEED]

Each of two drives is KM long and has FAULTS faults: one over the protocol, one over a raw link.
Then copies of the first drive's journal are damaged, and a daemon is started on each.
"""

import itertools
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import zmq
from bench.daemon import drive_lane, measure_memory_mb, start_daemon
from bench.fault_checks import compare_with_undisturbed, simulate_road
from bench.faults_raw import measure_raw_link
from tests.support.daemon import Daemon, Listener, wait_until
from tests.support.journal import read_lane_record
from tests.support.relay import Relay

from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import Sender
from sapper_protocol.codec import encode
from sapper_protocol.inbound import Scans
from sapper_protocol.transport import Link

SETTINGS = "[limits]\nrestarts_per_minute = 1000\ncapture_mb = 512"
FAULT_SHARES = {
    "kill": 0.36, "hang": 0.1, "cut link": 0.12, "silent link": 0.04, "bad message": 0.14,
    "full disk": 0.1, "full disk, then stop": 0.03, "damaged capture": 0.08,
    "damaged journal": 0.03,
}  # fmt: skip
ROLES = ("ingest", "worker", "worker-array", "fusion")
PAGE_BYTES = 4096


class FaultInjector:
    def __init__(self, daemon, relay, sender, rng):
        self.daemon, self.relay, self.sender, self.rng = daemon, relay, sender, rng
        self.recovery_times_s = defaultdict(list)

    def inject_fault(self, kind):
        match kind:
            case "kill" | "hang":
                self._signal_process(self.rng.choice(ROLES), kind)
            case "cut link" | "silent link":
                self.relay.cut(silently=kind == "silent link")
            case "bad message":
                self._send_bad_message()
            case "full disk" | "full disk, then stop":
                self._fill_disk(stops_daemon=kind != "full disk")
            case "damaged capture":
                path = max(self.daemon.state_dir.glob("captures/*/*.scans"))
                zero_bytes(path, max(0, path.stat().st_size - self.rng.integers(1 << 20)), 512)
                self._signal_process("ingest", "kill")
            case "damaged journal":
                self._stop_daemon()
                zero_bytes(self.daemon.state_dir / "journal.sqlite", 0, 100)
                self.daemon.start()

    def _stop_daemon(self):
        """Waits for the backlog first, which a busy machine could not drain in time."""
        wait_until(lambda: self.sender.idle() or self.daemon.get_status().lag_s < 0.5, 300)
        assert self.daemon.stop() == 0

    def _signal_process(self, role, kind):
        pid, start = self.daemon.get_pid(role), time.perf_counter()
        os.kill(pid, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
        wait_until(
            lambda: (
                (status := self.daemon.request_status(0.1))
                and status.ready
                and pid not in [process.pid for process in status.processes]
            )
        )
        self.recovery_times_s[kind].append(time.perf_counter() - start)

    def _send_bad_message(self):
        scans, fields = (
            simulate_road().scans,
            {"lane": self.sender.lane, "first": self.sender.count},
        )
        frame = encode(Scans(**fields, scans=scans[:2]))
        frames = [
            frame[: self.rng.integers(len(frame))],
            self.rng.bytes(500),
            encode(Scans(**fields, scans=scans[:2, :3])),
            bytes(17 << 20),
        ]
        with Link(self.daemon.address).connect(zmq.DEALER, "scans") as socket:
            socket.send(frames[self.rng.integers(len(frames))])
            socket.poll(10_000)

    def _fill_disk(self, stops_daemon):
        """A file-size limit of 0 fails every write, with no need for a file system of its own."""
        set_file_size_limit(self.daemon, 0)
        drive_lane(self.sender, simulate_road(), self.sender.count * 0.075 + 30)
        wait_until(lambda: self.sender.idle() or "journal" in self.daemon.get_status().faults)
        if stops_daemon:
            self._stop_daemon()
            self.daemon.start()
        else:
            self._signal_process("fusion", "kill")
            set_file_size_limit(self.daemon, resource.RLIM_INFINITY)


def set_file_size_limit(daemon, limit):
    for process in daemon.list_processes():
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))


def zero_bytes(path, offset, count):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(count), offset)


def measure_protocol_drive(km, fault_count, rng, state_copy):
    road, memories_mb = simulate_road(), []
    positions_m = np.sort(rng.uniform(20, 1000 * km - 200, fault_count))
    kinds = rng.choice(list(FAULT_SHARES), fault_count, p=list(FAULT_SHARES.values()))
    kinds[: len(FAULT_SHARES)] = list(FAULT_SHARES)  # each at least once
    rng.shuffle(kinds)
    with (
        start_daemon(2, SETTINGS) as daemon,
        Relay(int(daemon.address.rpartition(":")[2])) as relay,
        Listener(relay.address) as console,
    ):
        with Sender(
            road.geometry, "int16", "simulation", "", relay.address, timeout_s=60
        ) as sender:
            injector = FaultInjector(daemon, relay, sender, rng)
            for position_m, kind in zip(positions_m, kinds, strict=True):
                drive_lane(sender, road, position_m)
                memories_mb.append(measure_memory_mb(daemon))
                injector.inject_fault(kind)
            drive_lane(sender, road, 1000 * km)
        console.wait_for_message("lane", reason="finished")
        daemon.stop()
        with JournalReader(daemon.state_dir) as reader:
            record, journalled = read_lane_record(reader, sender.lane), reader.read_events("alarm")
        shutil.copytree(daemon.state_dir, state_copy, ignore=shutil.ignore_patterns("captures"))
    received, revisions = console.find_messages("alarm"), defaultdict(list)
    for alarm in received:
        revisions[alarm.id].append(alarm.revision)
    tenth = max(1, fault_count // 10)
    return {
        **{f"faults: {kind}": count for kind, count in Counter(kinds).items()},
        **{f"longest recovery from a {k}, s": max(s) for k, s in injector.recovery_times_s.items()},
        "memory in the second tenth, MB": np.median(memories_mb[tenth : 2 * tenth]),
        "memory in the last tenth, MB": np.median(memories_mb[-tenth:]),
        **compare_with_undisturbed(record, sender.count),
        "FAIL: published revisions not in the journal, or the reverse": sum(
            a != b for a, b in itertools.zip_longest(received, journalled)
        ),
        "FAIL: ids reused, or revisions out of order": sum(
            numbers != list(range(len(numbers))) for numbers in revisions.values()
        ),
    }


def measure_salvage(state_dir, rng):
    with JournalReader(state_dir) as reader:
        (lane_id,), alarms = reader.read_lane_ids(), reader.read_events("alarm")
    data = (state_dir / "journal.sqlite").read_bytes()
    page = data.index(b"raised_at_m", rng.integers(len(data) // 2)) // PAGE_BYTES * PAGE_BYTES
    damaged_files = {
        "a zeroed page": data[:page] + bytes(PAGE_BYTES) + data[page + PAGE_BYTES :],
        "truncation by half": data[: len(data) // 2],
    }
    figures = Counter()
    for damage, contents in damaged_files.items():
        with tempfile.TemporaryDirectory() as directory:
            daemon = Daemon(directory)
            shutil.copytree(state_dir, daemon.state_dir)
            (daemon.state_dir / "journal.sqlite").write_bytes(contents)
            with daemon:
                record = daemon.send_lane(simulate_road())
                with Listener(daemon.address) as late_console:
                    late_console.wait_for_message("lane", lane=record.name, reason="finished")
        old, new = (late_console.find_messages("alarm", lane=i) for i in (lane_id, record.name))
        new_ids = {alarm.id for alarm in new}
        figures[f"revisions salvaged after {damage}, %"] = 100 * len(old) / len(alarms)
        figures["FAIL: lanes not marked incomplete"] += not late_console.find_messages("incomplete")
        figures["FAIL: ids reused"] += len(new_ids & {alarm.id for alarm in alarms})
        figures["FAIL: new alarms not served"] += len({a.id for a in record.alarms} - new_ids)
    return figures


def measure_fault_delays():
    def wait_for_fault(code):
        start = time.perf_counter()
        wait_until(lambda: code in listener.console.faults)
        return time.perf_counter() - start

    with start_daemon() as daemon, Listener(daemon.address) as listener:
        sender = daemon.create_sender(simulate_road(), "live")
        sender.open()
        wait_until(lambda: sender.idle() or listener.find_messages("lane"))
        wait_until(lambda: sender.idle() or "radar_quiet" not in listener.console.faults)
        sender.abandon()
        figures = {"silent radar to fault, s": wait_for_fault("radar_quiet")}
        daemon.process.kill()
        return figures | {"dead daemon to fault, s": wait_for_fault("no_heartbeat")}


def print_figures(title, figures):
    """Returns whether any check failed."""
    print(title)
    for label, value in figures.items():
        digits = 0 if value == int(value) else 2
        print(f"  {label.removeprefix('FAIL: '):<58}{value:>10.{digits}f}", flush=True)
    return any(value for label, value in figures.items() if label.startswith("FAIL"))


def main(km=20, fault_count=220, seed=0):
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as directory:
        state_dir = Path(directory, "state")
        failures = [
            print_figures("Protocol", measure_protocol_drive(km, fault_count, rng, state_dir)),
            print_figures("Raw link", measure_raw_link(km, fault_count, rng)),
            print_figures("Damaged journal", measure_salvage(state_dir, rng)),
            print_figures("Fault delays", measure_fault_delays()),
        ]
    return any(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
