"""A live lane has no blind metres: at its start, at a stop, or in reverse."""

from dataclasses import replace

import numpy as np
import pytest
from tests.support.daemon import (
    Daemon,
    Listener,
    assert_same_alarms,
    find_nearby_alarms,
    read_lane,
    wait_until,
)

import sapper
from sapper.playback import replay_recording
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import Sender
from sapper_workers.coverage.area import compute_coverage_area

STEP_M = 0.075


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    settings = "learn = false\n[limits]\nquiet_s = 2"
    with Daemon(tmp_path_factory.mktemp("live"), 2, settings) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def mine(clean):
    """The strongest alarm that a stop 15 cm past its object would precede."""
    late = (a for a in clean.alarms if a.along_m > 8 and a.raised_at_m > a.along_m + 0.27)
    return max((a for a in late if a.kind == "mine"), key=lambda alarm: alarm.score)


def read_faults(daemon, lane):
    with JournalReader(daemon.state_dir) as reader:
        return reader.read_events("fault_change", lane)


def test_a_stop_just_past_a_mine_raises_its_alarm(daemon, mine):
    scans, stop = read_lane().scans, round((mine.along_m + 0.15) / STEP_M) + 1
    assert mine.raised_at_m > stop * STEP_M
    with Listener(daemon.address) as console, daemon.create_sender(read_lane(), "live") as sender:
        sender.send(scans[:stop])
        status = daemon.wait_for_status(
            lambda s: (
                s.motion == "standing" and (s.decided_m or 0) > mine.along_m and not s.blocking
            ),
            sender,
        )
        assert status.speed_kmh == 0
        (provisional, *_) = wait_until(
            lambda: find_nearby_alarms(mine, console.find_messages("alarm", lane=sender.lane))
        )
        assert not provisional.settled
        coverage = daemon.read_record(sender.lane).coverage + status.provisional_coverage
        assert max(stretch.to_m for stretch in coverage) >= status.along_m
        sender.send(scans[stop:])
    record = daemon.read_record(sender.lane)
    assert [alarm.id for alarm in find_nearby_alarms(mine, record.alarms)] == [provisional.id]

    capture = sapper.read(daemon.state_dir / "captures" / sender.lane)
    assert stop - 1 in capture.flush_after
    assert_same_alarms(record.alarms, sapper.detect(capture).alarms)


def test_the_next_lane_is_scored_from_its_first_scan_even_after_a_restart(tmp_path, mine):
    scans, first = read_lane().scans, round((mine.along_m - 0.9) / STEP_M)
    shifted = replace(mine, along_m=mine.along_m - first * STEP_M)
    with Daemon(tmp_path, settings="learn = false") as daemon:
        with daemon.create_sender(read_lane(), "live") as sender:
            assert not daemon.send_until(sender, scans, 10).calibrated
            assert daemon.send_until(sender, scans, first).calibrated
        assert daemon.stop() == 0
        daemon.start()
        with daemon.create_sender(read_lane(), "live") as sender:
            daemon.wait_for_status(lambda status: status.calibrated, sender)
            sender.send(scans[first : first + 80])
        alarms = daemon.read_record(sender.lane).alarms
        (alarm,) = find_nearby_alarms(shifted, alarms)
        assert alarm.raised_at_m - alarm.along_m < 1.2

        capture = sapper.read(daemon.state_dir / "captures" / sender.lane)
        assert_same_alarms(alarms, sapper.detect(capture).alarms)
        replay = replay_recording(capture, speed_kmh=None, address=daemon.address)
        assert_same_alarms(daemon.read_record(replay).alarms, alarms)


def test_a_sender_can_ask_for_a_flush(daemon, mine):
    stop = round((mine.along_m + 0.15) / STEP_M) + 1
    with daemon.create_sender(read_lane()) as sender:
        sender.send(read_lane().scans[:stop], flush=True)
        sender.send(read_lane().scans[stop:])
    alarms = daemon.read_record(sender.lane).alarms
    assert_same_alarms(alarms, sapper.detect(replace(read_lane(), flush_after=(stop - 1,))).alarms)
    assert find_nearby_alarms(mine, alarms)[0].raised_at_m < mine.raised_at_m


def test_provisional_coverage_reaches_the_decided_position(daemon):
    heartbeats = []
    with daemon.connect_console() as console, daemon.create_sender(read_lane(), "live") as sender:
        daemon.send_until(sender, read_lane().scans, 100)
        while sender.count < 160:
            sender.send(read_lane().scans[sender.count : sender.count + 3])
            messages = wait_until(console.poll)
            heartbeats += [m for m in messages if m.type == "heartbeat" and m.motion == "forward"]
        status = daemon.wait_for_status(lambda s: s.along_m > 11.9, sender)
        journalled = daemon.read_record(sender.lane).coverage
    area = compute_coverage_area(journalled + status.provisional_coverage, read_lane().geometry)
    assert area.along_m[1] >= status.decided_m > 10
    assert "unreported" not in {patch.reason for patch in area.patches}
    assert any(0 < h.decision_lag_m < 2 and 5 < h.safe_speed_kmh < 20 for h in heartbeats)
    assert len(status.sensitivity) == 17 and max(status.sensitivity) > 0.8


def test_reversing_raises_no_fault(daemon):
    with daemon.create_sender(read_lane(), "live") as sender:
        sender.send(read_lane().scans[:200], np.arange(200) * STEP_M)
        for index in range(198, 170, -1):
            sender.send(read_lane().scans[index : index + 1], [index * STEP_M])
            status = daemon.wait_for_status(
                lambda s, index=index: s.along_m == pytest.approx(index * STEP_M), sender
            )
            assert status.motion in ("reverse", "standing")
            assert {state for state, _ in status.channels} != {"not_examined"}
    codes = {fault.code for fault in read_faults(daemon, sender.lane)}
    assert not codes & {"no_usable_channel", "sensitivity", "odometer"}


@pytest.mark.parametrize(
    ("code", "max_delay_m"), [("no_usable_channel", 0.3), ("sensitivity", 1.5)]
)
def test_a_sudden_loss_is_a_journalled_fault(daemon, code, max_delay_m):
    scans = read_lane().scans[:260].astype(np.float32)
    noise = np.random.default_rng(0).normal(0, 0.05 * np.ptp(scans), scans[200:].shape)
    scans[200:] = scans[200:] + noise if code == "sensitivity" else 0
    with Sender(read_lane().geometry, np.float32, "replay", address=daemon.address) as sender:
        for stop in range(200, 241, 2):
            status = daemon.send_until(sender, scans, stop)
    assert status.state == "fault" and status.blocking
    start = next(fault for fault in read_faults(daemon, sender.lane) if fault.blocking)
    assert start.active and 0 <= start.along_m - 15 <= max_delay_m
    assert code in {fault.code for fault in read_faults(daemon, sender.lane)}
    wait_until(lambda: not read_faults(daemon, sender.lane)[-1].active)


def test_a_stuck_odometer_is_a_fault(daemon):
    odometer_m = np.minimum(np.arange(300), 200) * STEP_M
    with daemon.create_sender(read_lane(), "live") as sender:
        sender.send(read_lane().scans[:300], odometer_m)
        status = daemon.wait_for_status(lambda s: "odometer" in s.blocking, sender)
    assert status.along_m > 16, "dead reckoning continues"
