"""Scans in and alarms out, through the commands and real processes."""

import csv
import json
import subprocess
import sys
import urllib.request
from dataclasses import replace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tests.support.daemon import (
    LANES,
    Daemon,
    Listener,
    assert_same_alarms,
    build_environment,
    find_coverage_gaps,
    find_free_ports,
    read_lane,
    sum_coverage_m,
    wait_until,
)

import sapper
from sapper.playback import replay_recording
from sapper.recording import SCAN_FIX, Recording
from sapper.state import read_journal_lanes
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import Pictures
from sapper_workers.coverage.intervals import merge_stretches

PATH = LANES / "train" / "dirt-1.npz"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    port = find_free_ports(5)
    settings, address = f'metrics = "127.0.0.1:{port + 4}"', f"tcp://127.0.0.1:{port}"
    with Daemon(tmp_path_factory.mktemp("main"), 2, settings, address) as daemon:
        daemon.metrics = f"http://127.0.0.1:{port + 4}/metrics"
        yield daemon


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("workers", [1, 2, 17])
def test_alarms_equal_those_of_detect_paced_and_fast(tmp_path, clean, workers):
    with Daemon(tmp_path, workers) as daemon:
        assert [p.role for p in daemon.get_status().processes].count("worker") == workers
        for speed_kmh in (None, 150):
            record = daemon.read_record(
                replay_recording(read_lane(), speed_kmh=speed_kmh, address=daemon.address)
            )
            assert_same_alarms(record.alarms, clean.alarms)
            assert sum_coverage_m(record.coverage) == pytest.approx(sum_coverage_m(clean.coverage))
            assert not find_coverage_gaps(record.coverage, 17, read_lane().odometer_m[-1])
        # Fewer channels than workers, and samples of another type.
        narrow = replace(
            read_lane().geometry, channel_across_m=read_lane().geometry.channel_across_m[4:9]
        )
        other = Recording(read_lane().scans[:, 4:9].astype(np.float32), narrow)
        assert_same_alarms(daemon.send_lane(other).alarms, sapper.detect(other).alarms)
        assert not any(p.restarts for p in daemon.get_status().processes)


def test_replay_watch_ack_status_and_export(daemon, clean, tmp_path):
    replayed = daemon.run_cli("replay", PATH, "--fast")
    assert replayed.returncode == 0, replayed.stderr
    id = replayed.stdout.split()[1].rstrip(":")
    first = daemon.read_record(id).alarms[0].id
    assert daemon.run_cli("ack", first, "--by", "driver").returncode == 0
    missing = daemon.run_cli("ack", 999_999)
    assert missing.returncode and missing.stderr.endswith("there is no alarm 999999\n")

    command, seen = [sys.executable, "-m", "sapper", "watch", "--json"], []
    env = build_environment(SAPPER_ADDRESS=daemon.address)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as watch:
        for line in watch.stdout:
            seen.append(json.loads(line))
            if seen[-1]["type"] == "acknowledgement" and seen[-1]["id"] == first:
                watch.terminate()
                break
    lane_messages = [message for message in seen if message.get("lane") == id]
    assert {message["source"] for message in lane_messages} == {"replay"}
    assert len({m["id"] for m in lane_messages if m["type"] == "alarm"}) >= len(clean.alarms)

    status = daemon.run_cli("status", "--json")
    roles = [process["role"] for process in json.loads(status.stdout)["processes"]]
    assert status.returncode == 0
    assert " ".join(roles) == "supervisor ingest worker worker worker-array fusion learner metrics"

    out, coverage = tmp_path / "alarms.csv", tmp_path / "coverage.csv"
    options = ("--state-dir", daemon.state_dir, "--out", out, "--coverage", coverage, "--lane", id)
    assert daemon.run_cli("export", *options).returncode == 0
    along_m = sorted(float(row["along_m"]) for row in read_rows(out))
    assert along_m == pytest.approx(sorted(a.along_m for a in clean.alarms), abs=1e-2)
    assert str(first) in [row["id"] for row in read_rows(out)], "acknowledging deletes nothing"
    assert {row["channel"] for row in read_rows(coverage)} == set(map(str, range(17)))


def test_a_late_console_receives_the_same_events(daemon):
    with Listener(daemon.address) as early:
        wait_until(lambda: early.console.heartbeat)
        record = daemon.send_lane(read_lane())
        early.wait_for_message("lane", lane=record.name, state="closed")
    with Listener(daemon.address) as late:
        late.wait_for_message("lane", lane=record.name, state="closed")
    assert late.find_messages("alarm") == early.find_messages("alarm")
    for console in (early, late):
        published = merge_stretches(
            s for m in console.find_messages("coverage", lane=record.name) for s in m.stretches
        )
        assert sum_coverage_m(published) == pytest.approx(sum_coverage_m(record.coverage))


def test_a_capture_gives_the_same_alarms(daemon, clean):
    captured = sapper.read(daemon.state_dir / "captures" / daemon.send_lane(read_lane()).name)
    assert (captured.scans[:] == read_lane().scans).all()
    assert_same_alarms(sapper.detect(captured).alarms, clean.alarms)


def test_pictures_evidence_and_health_are_live(daemon):
    pictures, seen = Pictures(daemon.address), []
    with daemon.create_sender(read_lane(), "simulation") as sender:
        for scans, odometer_m in read_lane().iter_batches(8):
            sender.send(scans, odometer_m + 1000)
            seen += pictures.poll(0 if seen else 0.1)
        heartbeat = wait_until(
            lambda: sender.idle() or (((b := daemon.get_status()).along_m or 0) > 49.8 and b)
        )
        wait_until(lambda: seen.extend(pictures.poll()) or any(len(p.heat) for p in seen))
    pictures.close()
    assert heartbeat.source == "simulation" and len(heartbeat.channels) == 17
    picture = next(p for p in seen if len(p.heat))
    assert picture.raw.shape[:2] == picture.preprocessed.shape[:2] == (len(picture.along_m), 17)
    assert picture.heat.shape == (len(picture.heat_along_m), 17) and picture.source == "simulation"
    alarm = next(a for a in daemon.read_record(sender.lane).alarms if a.kind == "mine")
    evidence = daemon.connect_console().evidence(alarm.id)
    assert 0 < alarm.along_m - evidence.from_m < len(evidence.along) * evidence.step_m
    with JournalReader(daemon.state_dir) as reader:
        assert (reader.read_evidence(alarm.id).across == evidence.across).all()


def test_fixes_locate_alarms_and_missed_mines(daemon):
    scans = np.arange(0, len(read_lane().scans), 3.3)
    fixes = np.full(len(scans), np.nan, SCAN_FIX)
    fixes["scan"], fixes["time_s"], fixes["error_m"] = scans, scans * 0.03, 0.02
    fixes["past_m"] = 0
    fixes["latitude"], fixes["longitude"] = -12.5 + scans * 0.075 / 110_625, 104.25
    drive = replace(read_lane(), fixes=fixes)
    record = daemon.read_record(replay_recording(drive, speed_kmh=None, address=daemon.address))
    found, expected = (
        sorted((a.latitude, a.longitude) for a in result.alarms)
        for result in (record, sapper.detect(drive))
    )
    assert np.abs(np.subtract(found, expected)).max() < 1e-7
    (lane,) = read_journal_lanes(daemon.state_dir, [record.name])
    console = daemon.connect_console()
    with JournalReader(daemon.state_dir) as reader:
        np.testing.assert_array_equal(
            console.get_fixes(record.name), reader.read_fixes(record.name)
        )
    missed = console.dig("missed", along_m=20.0, across_m=1.0)
    expected = lane.track.locate_point(20.0, 1.0)
    assert (missed.latitude, missed.longitude) == pytest.approx(expected[:2], abs=1e-8, rel=0)


def test_metrics_count_scans_and_ground(daemon):
    def scrape():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        families = text_string_to_metric_families(opener.open(daemon.metrics).read().decode())
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    before, record, after = scrape(), daemon.send_lane(read_lane()), scrape()
    increase = {name: after[name] - before.get(name, 0) for name in after}
    assert increase["sapper_scans_total",] == len(read_lane().scans)
    examined_m = sum_coverage_m(record.coverage)["examined"]
    assert increase["sapper_coverage_metres_total", "examined"] == pytest.approx(examined_m)
    assert increase["sapper_latency_seconds_count",] > 0
    assert after["sapper_ready",] == 1 and after["sapper_restarts_total", "worker"] == 0
    with daemon.create_sender(read_lane()) as sender:
        status = daemon.send_until(sender, read_lane().scans, 200)
        expected = status.sensitivity[8]
        wait_until(lambda: sender.idle() or scrape().get(("sapper_sensitivity", "8")) == expected)
    assert expected > 0.8


@pytest.mark.parametrize("conflict", ["state directory", "cannot listen on tcp"])
def test_a_second_daemon_is_refused(daemon, tmp_path, conflict):
    state_dir = daemon.state_dir if conflict == "state directory" else tmp_path
    second = daemon.run_cli("run", "--state-dir", state_dir)
    assert second.returncode == 1 and conflict in second.stderr and second.stderr.count("\n") == 1
    assert daemon.get_status().ready
