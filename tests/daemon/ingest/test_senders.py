"""A sender whose ground the daemon will not examine fails at both ends."""

import pytest
from tests.support.daemon import Daemon, read_lane, wait_until

from sapper_daemon.ingest.sender_checks import StandstillChecker
from sapper_protocol import Refused
from sapper_workers.position.fixes import NO_FIX, Fix


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    limits = "[limits]\nquiet_s = 3\nlane_timeout_s = 60"
    with Daemon(tmp_path_factory.mktemp("senders"), settings=limits) as daemon:
        yield daemon


def send_and_abandon(daemon, scan_count):
    sender = daemon.create_sender(read_lane(), "live")
    sender.send(read_lane().scans[:scan_count])
    wait_until(lambda: sender.idle() or sender.received == scan_count)
    sender.abandon()
    return sender.lane


def test_a_restarted_radar_with_a_new_id_takes_over_without_a_fault(daemon):
    first_lane = send_and_abandon(daemon, 20)
    with daemon.create_sender(read_lane(), "live"):
        assert "second_radar" not in daemon.get_status().faults
    assert daemon.read_record(first_lane).reason == "displaced"


def test_a_second_live_radar_is_refused(daemon):
    with daemon.create_sender(read_lane(), "live") as first:
        second = daemon.create_sender(read_lane(), "live")
        with pytest.raises(Refused, match="serves one radar"):
            wait_until(lambda: first.idle() or second.send(read_lane().scans[:1]))
        second.abandon()
        assert second.lane in daemon.get_status().faults["second_radar"]
    assert daemon.read_record(first.lane).reason == "finished"


def test_a_reused_lane_id_is_refused_but_a_resend_is_not(daemon):
    scans, lane_id = read_lane().scans, send_and_abandon(daemon, 100)
    restarted = daemon.create_sender(read_lane(), "live", lane=lane_id)
    with pytest.raises(Refused, match="needs a new id"):
        restarted.send(scans[300:450])
        restarted.close()
    assert lane_id in daemon.get_status().faults["lane_reused"]
    with daemon.create_sender(read_lane(), "live", lane=lane_id) as resumed:
        assert resumed.received == 100
        resumed.send(scans[:120])
    assert max(s.to_m for s in daemon.read_record(lane_id).coverage) == pytest.approx(9, abs=0.1)


@pytest.mark.parametrize(("error_m", "expected_m"), [(0.02, 2.2), (None, 0)])
def test_movement_while_standing_counts_only_beyond_the_receivers_error(error_m, expected_m):
    checker = StandstillChecker(default_error_m=2.5)
    fixes = [Fix(48, 37, error_m), NO_FIX, Fix(48.000004, 37, error_m), Fix(48.00002, 37, error_m)]
    movements_m = [checker.measure_movement_m(fix) for fix in fixes]
    assert movements_m == pytest.approx([0, 0, 0, expected_m], abs=0.03)
