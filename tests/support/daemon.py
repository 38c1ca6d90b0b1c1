"""A real daemon on sockets of its own, and the checks that its tests and benchmarks share."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import psutil
from tests.support.journal import read_lane_record

import sapper
from sapper.cli.dig import LEARNING_TIMEOUT_S
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import Console, NoAnswer, Sender

LANES = Path(__file__).parents[2] / "bench" / "lanes"
TIMEOUT_S = 60


@cache
def read_lane(name="train/dirt-1"):
    return sapper.read(LANES / f"{name}.npz")


def wait_until(condition, timeout_s=TIMEOUT_S):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {condition}")
        time.sleep(0.01)
    return value


def find_free_ports(count=4):
    """The first of several consecutive loopback ports, below those that the system hands out."""
    while True:
        first = 20_000 + int.from_bytes(os.urandom(2)) % 10_000
        try:
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return first


def build_environment(**variables):
    return {k: v for k, v in os.environ.items() if not k.startswith("SAPPER_")} | variables


class Daemon:
    """`settings` is TOML. `key` is the one that this object's own clients use."""

    def __init__(
        self,
        directory,
        workers=1,
        settings="",
        address=None,
        key=None,
        env=None,
        python=sys.executable,
        **popen,
    ):
        self.directory = Path(directory)
        self.directory.mkdir(exist_ok=True)
        self.state_dir = self.directory / "state"
        self._sockets = tempfile.mkdtemp(prefix="sapper-test-")  # a socket's path must be short
        self.address, self.key = address or f"ipc://{self._sockets}/link", key
        self._config = self.directory / "sapper.toml"
        self._config.write_text(f"workers = {workers}\n{settings}")
        self._env, self._popen = {"RUNTIME_DIRECTORY": self._sockets} | (env or {}), popen
        self._log = self.directory / "daemon.log"
        self._python, self.process = python, None

    def start(self):
        command = ["run", "--state-dir", self.state_dir, "--config", self._config]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [self._python, "-m", "sapper", *map(str, command)],
                env=build_environment(SAPPER_ADDRESS=self.address, **self._env),
                **{"stderr": log} | self._popen,
            )
        wait_until(self._is_ready, 3 * TIMEOUT_S)  # the first start ever compiles
        return self

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT_S)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__(True)
            raise

    def __exit__(self, failed, *_):
        if self.process:
            self.stop(signal.SIGKILL)
        shutil.rmtree(self._sockets)
        if failed:
            print(self._log.read_text()[-2500:])

    def connect_console(self):
        return Console(self.address, self.key, timeout_s=TIMEOUT_S)

    def get_status(self):
        """Retries until the daemon answers."""
        return wait_until(lambda: self.request_status(2))

    def create_sender(self, recording, source="replay", **options):
        lane = (recording.geometry, recording.scans.dtype, source, recording.name)
        return Sender(*lane, self.address, self.key, **{"timeout_s": TIMEOUT_S} | options)

    def send_lane(self, recording):
        """Send a whole lane, and return its record from the journal."""
        with self.create_sender(recording) as sender:
            for scans, odometer_m in recording.iter_batches():
                sender.send(scans, odometer_m)
        return self.read_record(sender.lane)

    def send_until(self, sender, scans, stop):
        """Send `scans` up to index `stop`, and wait until fusion has processed them."""
        sender.send(scans[sender.count : stop])
        return self.wait_for_status(lambda s: (s.along_m or 0) > (stop - 1.5) * 0.075, sender)

    def wait_for_status(self, condition, sender=None):
        """Return the first status that meets `condition`, keeping `sender` alive meanwhile."""

        def get_matching_status():
            if sender:
                sender.idle()
            return condition(status := self.get_status()) and status

        return wait_until(get_matching_status)

    def read_record(self, id):
        with JournalReader(self.state_dir) as reader:
            return read_lane_record(reader, id)

    def get_pid(self, role):
        return next(process.pid for process in self.get_status().processes if process.role == role)

    def kill_child(self, role, signal_number=signal.SIGKILL):
        """Signal a child, and wait until it has been restarted."""
        pid = self.get_pid(role)
        os.kill(pid, signal_number)
        wait_until(
            lambda: (now := self.get_status()).ready and pid not in [p.pid for p in now.processes]
        )

    def list_processes(self):
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *supervisor.children()]

    def run_cli(self, *arguments):
        key = {"SAPPER_KEY": str(self.key)} if self.key else {}
        return subprocess.run(
            [sys.executable, "-m", "sapper", *map(str, arguments)],
            env=build_environment(SAPPER_ADDRESS=self.address, **key),
            capture_output=True,
            text=True,
            # These wait for the learner, which runs at low priority beside the other tests.
            timeout=LEARNING_TIMEOUT_S if arguments[0] in ("dig", "models") else TIMEOUT_S,
        )

    def read_logs(self):
        lines = self._log.read_text().splitlines()
        return [json.loads(line) if line.startswith("{") else {"event": line} for line in lines]

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the daemon ended: {self._log.read_text()[-2000:]}")
        return (status := self.request_status(0.2)) and status.ready

    def request_status(self, timeout_s):
        try:
            return Console(self.address, self.key, timeout_s).status()
        except NoAnswer:
            return None


class Listener(threading.Thread):
    """A console that stores every message except heartbeats."""

    def __init__(self, address, key=None):
        super().__init__(daemon=True)
        self.console, self.messages = Console(address, key), []
        self._stopped = threading.Event()

    def run(self):
        with self.console:
            while not self._stopped.is_set():
                self.messages += [m for m in self.console.poll() if m.type != "heartbeat"]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self.join()

    def find_messages(self, type, **fields):
        result = (m for m in self.messages if m.type == type)
        return [m for m in result if all(getattr(m, k) == v for k, v in fields.items())]

    def wait_for_message(self, type, **fields):
        return wait_until(lambda: self.find_messages(type, **fields))[-1]


def assert_same_alarms(actual, expected, tolerance=1e-3):
    def sort_alarms(alarms):
        return sorted(alarms, key=lambda a: (round(a.along_m, 2), a.across_m, a.kind))

    assert expected and len(actual) == len(expected)
    for a, b in zip(sort_alarms(actual), sort_alarms(expected), strict=True):
        assert a.kind == b.kind and a.settled
        for name in ("along_m", "across_m", "score", "confidence", "raised_at_m"):
            assert abs(getattr(a, name) - getattr(b, name)) <= tolerance, (name, a, b)


def find_nearby_alarms(alarm, others, within_m=0.25):
    def compute_distance_m(other):
        return abs(complex(alarm.along_m - other.along_m, alarm.across_m - other.across_m))

    return [
        o
        for o in others
        if o is not alarm and o.kind == alarm.kind and compute_distance_m(o) < within_m
    ]


def find_coverage_gaps(coverage, channels, to_m, from_m=0.0):
    """Each (channel, position) at which the coverage has a gap or an overlap."""
    reached, result = dict.fromkeys(range(channels), from_m), []
    for s in sorted(coverage, key=lambda s: s.from_m):
        first = reached[s.channel] == from_m
        if s.from_m - reached[s.channel] > 1e-6 or (
            not first and reached[s.channel] - s.from_m > 1e-6
        ):
            result.append((s.channel, reached[s.channel]))
        reached[s.channel] = s.to_m
    return result + [(channel, at) for channel, at in reached.items() if at < to_m - 1e-6]


def sum_coverage_m(coverage, channel=None):
    """By state and by reason, summed over the channels unless one is named."""
    total = defaultdict(float)
    for s in coverage:
        if channel in (None, s.channel):
            total[s.state] += s.to_m - s.from_m
            total[s.reason] += s.to_m - s.from_m
    return total
