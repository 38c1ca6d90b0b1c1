"""Coverage correctly reports bad traces, bad numbering and bad messages."""

import os
import signal
from dataclasses import replace

import msgpack
import numpy as np
import pytest
import zmq
from tests.support.daemon import (
    Daemon,
    Listener,
    assert_same_alarms,
    find_coverage_gaps,
    find_nearby_alarms,
    read_lane,
    sum_coverage_m,
    wait_until,
)

import sapper
from sapper_protocol import LinkError, Refused, Sender
from sapper_protocol.codec import encode
from sapper_protocol.fields import MAX_MESSAGE_BYTES
from sapper_protocol.inbound import Scans
from sapper_protocol.transport import Link

END_M = 666 * 0.075
LIMITS = "[limits]\nmax_lag_s = 0.3\nhang_s = 60\nlane_timeout_s = 60"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("ground"), 2, LIMITS) as daemon:
        yield daemon


def get_status_at(record, channel, along_m):
    here = (s for s in record.coverage if s.channel == channel and s.from_m <= along_m < s.to_m)
    return next((s.state, s.reason) for s in here)


def test_faulty_channels_are_reported_and_recover(daemon):
    scans = read_lane().scans.astype(np.float32)
    scans[200:240, 1] = 0
    scans[200:240, 4, 30] = np.nan
    scans[200:240, 7] = (scans[200:240, 7] * 50).clip(-32768, 32767)
    scans[220, 10] = np.random.default_rng(0).normal(0, 20_000, 128)
    scans[200:240, 13] = scans[199, 13]
    scans[200:240, 15] = np.roll(scans[200:240, 15], 60, axis=1)
    faulty = replace(read_lane(), scans=scans)
    record = daemon.send_lane(faulty)
    assert get_status_at(record, 1, 16.5) == ("not_examined", "dead")
    assert get_status_at(record, 4, 16.5) == ("not_examined", "non_finite")
    assert get_status_at(record, 13, 16.5) == ("not_examined", "repeated")
    assert all(get_status_at(record, channel, 16.5)[0] != "examined" for channel in (7, 10, 15))
    assert all(get_status_at(record, channel, 16.5)[0] == "examined" for channel in (0, 5, 12))
    # The measured sensitivity of channel 16 may fall, since its only neighbour is faulty.
    assert get_status_at(record, 16, 16.5)[0] != "not_examined"
    assert all(get_status_at(record, channel, 24)[0] == "examined" for channel in range(17))
    assert not find_coverage_gaps(record.coverage, 17, END_M)
    assert_same_alarms(record.alarms, sapper.detect(faulty).alarms)


def test_a_dead_radar_is_a_fault(daemon):
    with daemon.create_sender(read_lane()) as sender:
        sender.send(read_lane().scans[:100])
        sender.send(np.zeros_like(read_lane().scans[:50]))
        wait_until(lambda: sender.idle() or "no_usable_channel" in daemon.get_status().faults)
        assert daemon.get_status().state == "fault"


def test_missing_duplicate_and_late_scans(daemon):
    scans, before = read_lane().scans, daemon.get_status().counters
    with daemon.create_sender(read_lane()) as sender:
        for start, stop in ((0, 200), (190, 300), (301, 400), (440, 600), (400, 440)):
            sender.send(scans[start:stop], first=start)
        sender.count = len(scans)
    record, after = daemon.read_record(sender.lane), daemon.get_status().counters
    for along_m in (22.5, 30.1, 32.8, 45.1, 49.9):
        assert get_status_at(record, 8, along_m) == ("not_examined", "missing")
    assert sum_coverage_m(record.coverage, 8)["missing"] == pytest.approx(
        (1 + 40 + 67) * 0.075, abs=0.08
    )
    assert not find_coverage_gaps(record.coverage, 17, END_M)
    assert after["scans_missing"] - before["scans_missing"] == 1 + 40 + 67
    assert after["scans_duplicate"] - before["scans_duplicate"] >= 10 + 40


def test_parking_reversing_and_a_second_pass_double_no_alarm(daemon, clean):
    mine = max((a for a in clean.alarms if 15 < a.along_m < 25), key=lambda a: a.score)
    over = round(mine.along_m / 0.075)
    order = np.r_[0:over, [over] * 300, over:400, 400:150:-1, 150:667]
    noise = np.random.default_rng(0).integers(-2, 3, read_lane().scans[order].shape)
    drive = replace(read_lane(), scans=read_lane().scans[order] + noise, odometer_m=order * 0.075)
    record = daemon.send_lane(drive)
    assert_same_alarms(record.alarms, sapper.detect(drive).alarms)
    (again,) = find_nearby_alarms(mine, record.alarms)
    assert again.revision > mine.revision and not find_coverage_gaps(record.coverage, 17, END_M)


def test_overload_sheds_a_live_radar_and_says_where(daemon):
    scans, worker = read_lane().scans, daemon.get_pid("worker")
    with daemon.create_sender(read_lane(), "live") as sender:
        sender.send(scans[:100])
        wait_until(lambda: sender.idle() or (daemon.get_status().along_m or 0) > 7)
        os.kill(worker, signal.SIGSTOP)
        for at in range(100, 500, 10):
            sender.send(scans[at : at + 10])
            sender.attend()
        sender.send(scans[500:501])
        for _ in range(6):  # more batches than the pipeline holds
            wait_until(lambda: sender.idle() or sender.received == sender.count)
            sender.send(scans[sender.count : sender.count + 10])
        wait_until(lambda: sender.idle() or "overload" in daemon.get_status().faults)
        assert daemon.get_status().state == "fault"
        os.kill(worker, signal.SIGCONT)
        sender.send(scans[sender.count :])
    record, shed = daemon.read_record(sender.lane), daemon.get_status().counters["scans_shed"]
    assert shed and sum_coverage_m(record.coverage, 8)["missing"] == pytest.approx(
        shed * 0.075, abs=0.08
    )
    assert not find_coverage_gaps(record.coverage, 17, END_M)


def test_bad_messages_are_refused_with_a_reason_and_the_lane_goes_on(daemon, clean):
    before = daemon.get_status().counters["messages_refused"]
    with (
        daemon.create_sender(read_lane()) as sender,
        Link(daemon.address).connect(zmq.DEALER, "scans") as raw,
    ):
        sender.send(read_lane().scans[:300])
        one, far = read_lane().scans[:1], 10**9
        bad = {
            "not msgpack": [b"\xc1"],
            "one frame": [b"a", b"b"],
            "the limit": [bytes(MAX_MESSAGE_BYTES + 1)],
            "version 7": [msgpack.packb({"v": 7})],
            "opened for": [encode(Scans(lane=sender.lane, first=300, scans=one[:, :5]))],
            "from the lane's first": [encode(Scans(lane=sender.lane, first=far, scans=one))],
        }
        for said, frames in bad.items():
            raw.send_multipart(frames)
            reply = wait_until(
                lambda: (r := msgpack.unpackb(raw.recv()))["type"] == "refusal" and r
            )
            assert reply["code"] == "malformed" and said in reply["reason"]
        sender.send(read_lane().scans[300:])
    assert_same_alarms(daemon.read_record(sender.lane).alarms, clean.alarms)
    assert daemon.get_status().counters["messages_refused"] - before == len(bad)


def test_an_impossible_geometry_or_a_used_id_is_refused(daemon):
    shape = vars(read_lane().geometry) | {"samples": 3}
    with pytest.raises(Refused, match="3 samples"):
        Sender(shape, "int16", address=daemon.address).open()
    used = daemon.send_lane(read_lane()).name
    with pytest.raises(LinkError, match="needs a new id"):
        daemon.create_sender(read_lane(), lane=used).open()


def test_a_quiet_radar_is_a_fault_and_an_idle_one_is_not(daemon):
    with Listener(daemon.address) as console, daemon.create_sender(read_lane(), "live") as sender:
        sender.send(read_lane().scans[:100])
        assert console.wait_for_message("fault", code="radar_quiet", active=True).source == "live"
        wait_until(
            lambda: (
                sender.idle() or console.find_messages("fault", code="radar_quiet", active=False)
            )
        )


def test_a_live_radar_displaces_a_replay_which_then_goes_on(daemon, clean):
    waits = []
    with daemon.create_sender(read_lane(), on_busy=waits.append) as replay:
        replay.send(read_lane().scans[:300])
        wait_until(lambda: replay.idle() or replay.received == 300)
        with daemon.create_sender(read_lane(), "live") as live:
            assert daemon.read_record(replay.lane).reason == "displaced"
            wait_until(lambda: live.idle() or replay.idle() or waits)
        replay.send(read_lane().scans[300:])
    record = daemon.read_record(replay.lane)
    assert record.reason == "finished" and not find_coverage_gaps(record.coverage, 17, END_M)
    assert all(len(find_nearby_alarms(alarm, record.alarms)) == 1 for alarm in clean.alarms)
