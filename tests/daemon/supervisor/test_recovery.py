"""Processes crash and hang, disks fill and connections drop; no alarm is lost or doubled."""

import math
import os
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from tests.support.daemon import (
    Daemon,
    Listener,
    assert_same_alarms,
    find_coverage_gaps,
    find_free_ports,
    find_nearby_alarms,
    read_lane,
    sum_coverage_m,
    wait_until,
)
from tests.support.relay import Relay

import sapper_workers
from sapper_daemon.ingest.dispatcher import CHECKPOINT_SCANS
from sapper_daemon.runtime.shared_state import PIPELINE_ROLES
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import Refused
from sapper_workers.model.file import load_model

END_M = 666 * 0.075
POISON = """
from sapper_workers.grid.gridder import Gridder

push = Gridder.push
Gridder.push = lambda self, scans, *rest: 1 / int(12345 not in scans) and push(self, scans, *rest)
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(
        tmp_path_factory.mktemp("recovery"), 2, "[limits]\nrestarts_per_minute = 99"
    ) as daemon:
        yield daemon


def assert_lane_complete(daemon, id, clean, console=None, closed_at_m=math.inf):
    """Alarms within 1.5 m of `closed_at_m` were settled early, so only their positions count."""
    record = daemon.read_record(id)
    actual, expected = (
        [alarm for alarm in result.alarms if abs(alarm.along_m - closed_at_m) > 1.5]
        for result in (record, clean)
    )
    assert_same_alarms(actual, expected)
    assert all(find_nearby_alarms(alarm, record.alarms, 0.1) for alarm in clean.alarms)
    assert len(record.alarms) == len(clean.alarms)
    assert not find_coverage_gaps(record.coverage, 17, END_M)
    assert (
        sum_coverage_m(record.coverage)["not_examined"]
        <= sum_coverage_m(clean.coverage)["not_examined"] + 1e-6
    )
    if console:
        console.wait_for_message("lane", lane=id, reason="finished")
        with JournalReader(daemon.state_dir) as reader:
            assert console.find_messages("alarm") == reader.read_events("alarm")


def erase_scans(capture_directory, count):
    frame_bytes = read_lane().scans[0].nbytes
    with min(capture_directory.glob("*.scans")).open("r+b") as segment:
        segment.seek(frame_bytes)
        segment.write(bytes(frame_bytes * (count - 1)))


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
@pytest.mark.parametrize("role", PIPELINE_ROLES)
def test_a_restarted_process_gives_the_same_alarms(daemon, clean, role, signal_number):
    with Listener(daemon.address) as console:
        with daemon.create_sender(read_lane(), can_wait=False) as sender:
            # Just after an alarm is raised, and past the first checkpoint.
            daemon.send_until(sender, read_lane().scans, CHECKPOINT_SCANS + 10)
            raised_m = min(a.raised_at_m for a in clean.alarms if a.raised_at_m > 27)
            daemon.send_until(sender, read_lane().scans, round(raised_m / 0.075) + 2)
            wait_until(
                lambda: any(
                    stretch.to_m > 23
                    for event in console.find_messages("coverage", lane=sender.lane)
                    for stretch in event.stretches
                )
            )
            wait_until(lambda: list(daemon.state_dir.glob(f"checkpoints/{sender.lane}/*/array*")))
            # Without the scans before the checkpoint, only the checkpoint gives equal scores.
            erase_scans(daemon.state_dir / "captures" / sender.lane, CHECKPOINT_SCANS - 10)
            pid = daemon.get_pid(role)
            os.kill(pid, signal.SIGSTOP)
            sender.send(read_lane().scans[sender.count : 560])  # these die with it
            os.kill(pid, signal_number)
            sender.send(read_lane().scans[560:])
        assert daemon.get_pid(role) != pid
        assert_lane_complete(daemon, sender.lane, clean, console)


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"]
)
def test_a_lane_and_a_console_survive_a_restart_of_the_daemon(tmp_path, clean, signal_number):
    with Daemon(tmp_path) as daemon, Listener(daemon.address) as console:
        with daemon.create_sender(read_lane()) as sender:
            last = max(clean.alarms, key=lambda alarm: alarm.raised_at_m * (alarm.along_m < 35))
            daemon.send_until(sender, read_lane().scans, round(last.raised_at_m / 0.075) + 1)
            processes = daemon.list_processes()
            code = daemon.stop(signal_number)
            wait_until(lambda: not any(map(is_running, processes)))
            console.wait_for_message("fault", code="no_heartbeat", active=True)
            if signal_number == signal.SIGTERM:
                record = daemon.read_record(sender.lane)
                assert (
                    code == 0
                    and record.reason == "shutdown"
                    and find_nearby_alarms(last, record.alarms)
                )
                assert all(alarm.settled for alarm in record.alarms)
                assert not find_coverage_gaps(record.coverage, 17, (sender.count - 1) * 0.075)
                assert daemon.run_cli("status").returncode == 1
            else:  # as a power cut would leave it
                with next(daemon.state_dir.glob("captures/*/*")).open("ab") as capture:
                    capture.write(bytes(6000))
            daemon.start()
            sender.open()
            sender.send(read_lane().scans[sender.count :])
        closed_at_m = last.raised_at_m if signal_number == signal.SIGTERM else math.inf
        assert_lane_complete(daemon, sender.lane, clean, console, closed_at_m)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_systemd_is_notified_and_restarts_are_capped(tmp_path):
    name = f"sapper-test-{os.getpid()}"
    limits = "[limits]\nrestarts_per_minute = 2\nhang_s = 60"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        with Daemon(tmp_path, settings=limits, env={"NOTIFY_SOCKET": f"@{name}"}) as daemon:
            assert systemd.recv(999).startswith(b"READY=1\n")
            assert systemd.recv(999) == b"WATCHDOG=1"
            events = [entry["event"] for entry in daemon.read_logs()]
            assert events.index("testing the detector") < events.index("ready")
            processes = daemon.list_processes()
            os.kill(daemon.get_pid("worker"), signal.SIGSTOP)
            systemd.settimeout(1.5)
            with pytest.raises(TimeoutError):  # the supervisor is healthy, but the pipeline is not
                for _ in range(60):
                    systemd.recv(999)
            daemon.kill_child("worker")
            systemd.settimeout(60)
            assert systemd.recv(999) == b"WATCHDOG=1"
            daemon.kill_child("ingest")
            os.kill(daemon.get_pid("fusion"), signal.SIGKILL)
            assert daemon.process.wait(60) == 1
            assert "giving up after 3 failures" in daemon.read_logs()[-1]["event"]
            assert not any(map(is_running, processes))


def test_a_cut_link_and_a_stalled_console_lose_nothing(tmp_path, clean):
    port = find_free_ports()
    with Daemon(tmp_path, address=f"tcp://127.0.0.1:{port}") as daemon, Relay(port) as relay:
        stalled = daemon.connect_console()
        stalled.poll()
        with Listener(relay.address) as console:
            direct, daemon.address = daemon.address, relay.address
            sender, daemon.address = daemon.create_sender(read_lane(), can_wait=False), direct
            with sender:
                daemon.send_until(sender, read_lane().scans, 200)
                relay.cut(silently=True)
                sender.send(read_lane().scans[200:400])
                console.wait_for_message("fault", code="no_heartbeat", active=True)
                daemon.send_until(sender, read_lane().scans, 500)
                relay.cut()
                sender.send(read_lane().scans[500:])
            assert_lane_complete(daemon, sender.lane, clean, console)
        assert_same_alarms(daemon.read_record(sender.lane).alarms, clean.alarms)
        received = []
        wait_until(
            lambda: (
                received.extend(stalled.poll())
                or any(m.type == "lane" and m.reason for m in received)
            )
        )
        assert [
            message for message in received if message.type == "alarm"
        ] == console.find_messages("alarm")


def test_a_full_disk_stops_no_alarm_and_the_journal_catches_up(tmp_path, clean):
    with Daemon(tmp_path) as daemon, Listener(daemon.address) as console:
        writers = [daemon.get_pid("ingest"), daemon.get_pid("fusion")]
        for pid in writers:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        with daemon.create_sender(read_lane(), can_wait=False) as sender:
            daemon.send_until(sender, read_lane().scans, 667)
            wait_until(
                lambda: sender.idle() or {"capture", "journal"} <= daemon.get_status().faults.keys()
            )
        console.wait_for_message("lane", reason="finished")
        assert all(
            find_nearby_alarms(alarm, console.find_messages("alarm")) for alarm in clean.alarms
        )
        with Listener(daemon.address) as late:
            late.wait_for_message("lane", reason="finished")
        assert late.find_messages("alarm") == console.find_messages("alarm")
        for pid in writers:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_until(lambda: "journal" not in daemon.get_status().faults)
        assert_lane_complete(daemon, sender.lane, clean, console)


def test_ground_that_cannot_be_replayed_is_not_examined(daemon):
    with daemon.create_sender(read_lane()) as sender:
        daemon.send_until(sender, read_lane().scans, 200)
        os.kill(pid := daemon.get_pid("worker"), signal.SIGSTOP)
        sender.send(read_lane().scans[200:400])
        wait_until(lambda: sender.idle() or sender.received == 400)
        shutil.rmtree(daemon.state_dir / "captures" / sender.lane)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: sender.idle() or daemon.get_pid("worker") != pid)
        sender.send(read_lane().scans[400:])
    coverage = daemon.read_record(sender.lane).coverage
    assert sum_coverage_m(coverage, 8)["missing"] >= 14.9 and not find_coverage_gaps(
        coverage, 17, END_M
    )


def test_scans_that_crash_the_pipeline_each_time_are_skipped(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(POISON)
    scans = read_lane().scans.copy()
    scans[300, 0, 0] = 12345
    with Daemon(tmp_path, env={"PYTHONPATH": str(tmp_path)}) as daemon:
        with daemon.create_sender(read_lane()) as sender:
            daemon.send_until(sender, read_lane().scans, 300)
            wait_until(lambda: sender.idle() or daemon.read_record(sender.lane).coverage)
            sender.send(scans[300:310])
            wait_until(lambda: sender.idle() or daemon.get_status().counters["scans_shed"])
            sender.send(scans[310:])
        coverage = daemon.read_record(sender.lane).coverage
        assert [p.restarts for p in daemon.get_status().processes if p.role == "ingest"] == [3]
    assert (
        sum_coverage_m(coverage, 8)["missing"] > 0.7
        and sum_coverage_m(coverage, 8)["examined"] > 25
    )
    assert not find_coverage_gaps(coverage, 17, END_M)


@pytest.mark.parametrize("writable", [True, False])
def test_a_damaged_kernel_cache_and_journal_stop_no_alarm(tmp_path, clean, writable):
    def forbid_writes():  # permissions would not bind root
        if not writable:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    package = Path(sapper_workers.__file__).parent
    copy = shutil.copytree(package, tmp_path / "site" / package.name)
    for file in copy.glob("grid/__pycache__/decimation.*.nbi"):
        file.write_bytes(file.read_bytes()[:40])
    env = {"PYTHONPATH": str(copy.parent), "NUMBA_CACHE_DIR": ""}
    daemon = Daemon(tmp_path, env=env, preexec_fn=forbid_writes)
    daemon.state_dir.mkdir()
    if writable:
        (daemon.state_dir / "journal.sqlite").write_bytes(b"not a database" * 99)
    with daemon, Listener(daemon.address) as console:
        with daemon.create_sender(read_lane()) as sender:
            sender.send(read_lane().scans)
        console.wait_for_message("lane", reason="finished")
        assert all(
            find_nearby_alarms(alarm, console.find_messages("alarm")) for alarm in clean.alarms
        )
        assert {
            "kernel_cache",
            "journal_damaged" if writable else "journal",
        } <= daemon.get_status().faults.keys()


def test_a_newer_journal_is_refused(daemon, tmp_path):
    sqlite3.connect(tmp_path / "journal.sqlite").execute("PRAGMA user_version = 99").close()
    address = ("--address", f"tcp://127.0.0.1:{find_free_ports()}")
    for command in (("run", *address), ("export", "--out", tmp_path / "a.csv")):
        result = daemon.run_cli(*command, "--state-dir", tmp_path)
        assert result.returncode == 1 and "version 99 journal" in result.stderr


def test_the_model_changes_between_two_scans_and_stays_changed(tmp_path, clean):
    shipped = load_model(None)
    other = shipped.replace_part("unused", {"note": np.zeros(1)})
    with Daemon(tmp_path, 2) as daemon:
        console = daemon.connect_console()
        with pytest.raises(Refused, match="no model"):
            console.use_model(other.name)
        other.save(daemon.state_dir / "models" / f"{other.name}.npz")
        with daemon.create_sender(read_lane()) as sender:
            daemon.send_until(sender, read_lane().scans, 330)
            assert console.use_model(other.name).previous == shipped.name
            sender.send(read_lane().scans[330:])
        assert_lane_complete(daemon, sender.lane, clean)
        alarms = daemon.read_record(sender.lane).alarms
        assert {a.model for a in alarms if a.raised_at_m < 21} == {shipped.name}
        assert {a.model for a in alarms if a.raised_at_m > 25} == {other.name}
        daemon.stop()
        assert daemon.start().get_status().model == other.name
        console.use_model(shipped.name)
        assert daemon.get_status().model == shipped.name


def test_without_any_storage_commands_are_refused_and_the_daemon_exits_with_an_error(tmp_path):
    forbid_writes = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (0, 0))
    daemon = Daemon(tmp_path, preexec_fn=forbid_writes, stderr=subprocess.PIPE, text=True)
    with daemon, Listener(daemon.address) as console:
        with daemon.create_sender(read_lane()) as sender:
            sender.send(read_lane().scans[:200])
        with pytest.raises(Refused, match="not recorded"):
            daemon.connect_console().acknowledge(console.wait_for_message("alarm").id)
        assert daemon.stop() == 1
        assert "events could not be stored" in daemon.process.communicate()[1]
    assert not console.find_messages("acknowledgement")


def test_damaged_checkpoints_fall_back_on_relearning_the_background(daemon, clean):
    with daemon.create_sender(read_lane(), can_wait=False) as sender:
        for stop in (CHECKPOINT_SCANS + 10, 560):
            daemon.send_until(sender, read_lane().scans, stop)
        paths = list(daemon.state_dir.glob(f"checkpoints/{sender.lane}/*/array.npz"))
        for path in paths:
            path.write_bytes(path.read_bytes()[:1000])
        daemon.kill_child("worker-array")
        sender.send(read_lane().scans[560:])
    record = daemon.read_record(sender.lane)
    assert paths and not find_coverage_gaps(record.coverage, 17, END_M)
    assert np.mean([bool(find_nearby_alarms(a, record.alarms)) for a in clean.alarms]) >= 0.95
    assert len(record.alarms) <= len(clean.alarms) + 1
