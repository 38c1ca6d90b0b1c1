"""An acquisition box's link, through a real daemon."""

import os
import socket
import struct

import pytest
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

from sapper_daemon.storage.reader import JournalReader

FIELDS = """
    header_bytes = 8
    counter = { offset = 0 }
    odometer = { offset = 4, metres_per_unit = 0.001 }
"""


def create_daemon(tmp_path, source, limits="", fields=""):
    geometry = read_lane().geometry
    settings = f"""{limits}
        [raw]
        source = "{source}"
        samples = {geometry.samples}
        sample_interval_ns = {geometry.sample_interval_ns}
        channel_across_m = {list(geometry.channel_across_m)}
        {fields}
    """
    return Daemon(tmp_path, settings=settings)


@pytest.mark.parametrize("kind", ["tcp", "unix", "fifo"])
def test_a_connection_is_a_lane_and_outlasts_ingest(tmp_path, tmp_path_factory, clean, kind):
    source, data = tmp_path_factory.mktemp("r") / "box", read_lane().scans.tobytes()
    if kind == "fifo":
        os.mkfifo(source)
    elif kind == "unix":
        box = socket.create_server(str(source), family=socket.AF_UNIX)
    else:
        box = socket.create_server(("127.0.0.1", 0))
        source = f"tcp://127.0.0.1:{box.getsockname()[1]}"
    with create_daemon(tmp_path, source) as daemon, Listener(daemon.address) as console:
        console.wait_for_message("fault", code="radar_source", active=True)
        with source.open("wb") if kind == "fifo" else box.accept()[0].makefile("wb") as stream:
            stream.write(data[:500_001])
            stream.flush()
            wait_until(lambda: daemon.get_status().along_m)
            daemon.kill_child("ingest")
            stream.write(data[500_001:] + b"half a frame")
        record = daemon.read_record(console.wait_for_message("lane", reason="finished").lane)
        assert record.source == "live" and not find_coverage_gaps(record.coverage, 17, 49.9)
        assert all(len(find_nearby_alarms(alarm, record.alarms)) == 1 for alarm in clean.alarms)
        assert daemon.get_status().counters["bytes_skipped"] == 12


def test_a_growing_file_is_followed_across_a_pause_and_a_restart(tmp_path, clean):
    path, data = tmp_path / "scans.bin", read_lane().scans.tobytes()
    path.write_bytes(data[:100_001])
    daemon = create_daemon(tmp_path, path, "[limits]\nlane_timeout_s = 1")
    with daemon, Listener(daemon.address) as console:
        id = console.wait_for_message("lane", reason="quiet").lane
        assert "radar_quiet" in wait_until(lambda: daemon.get_status().faults)
        daemon.kill_child("source")
        with path.open("ab") as file:
            file.write(data[100_001:])
        wait_until(lambda: daemon.get_status().counters["scans"] == len(read_lane().scans))
        path.unlink()
        console.wait_for_message("lane", lane=id, reason="finished")
        assert_same_alarms(daemon.read_record(id).alarms, clean.alarms)


def send_frames(link, start, stop, origin=0):
    for n in range(start, stop):
        link.sendall(
            struct.pack("<Ii", n - origin, 75 * (n - origin)) + read_lane().scans[n].tobytes()
        )


def test_a_lane_continues_across_outages_and_stands_while_the_link_is_up(tmp_path):
    def wait_for_position(stop):
        wait_until(lambda: (daemon.get_status().along_m or 0) > (stop - 1.5) * 0.075)

    box = socket.create_server(("127.0.0.1", 0))
    box.settimeout(60)
    source = f"tcp://127.0.0.1:{box.getsockname()[1]}"
    daemon = create_daemon(tmp_path, source, "[limits]\nlane_timeout_s = 3", FIELDS)
    with box, daemon, Listener(daemon.address) as console:
        with box.accept()[0] as link:
            lane_id = console.wait_for_message("lane", state="open").lane  # before any scan
            send_frames(link, 0, 100)
            wait_for_position(100)
            start = daemon.get_status().time
            standing = wait_until(lambda: (s := daemon.get_status()).time > start + 3.5 and s)
            assert standing.lane == lane_id and "radar_quiet" not in standing.faults
        with box.accept()[0] as link:  # a short outage
            send_frames(link, 200, 300)
            wait_for_position(300)
            daemon.kill_child("source")
        with box.accept()[0] as link:
            send_frames(link, 340, 400)
            wait_for_position(400)
            port = box.getsockname()[1]
            box.close()
        console.wait_for_message("lane", lane=lane_id, reason="finished")  # a long outage
        with socket.create_server(("127.0.0.1", port)) as box:
            with box.accept()[0] as link:
                send_frames(link, 460, 560)
                wait_for_position(560)
            with box.accept()[0] as link:  # the box has restarted
                send_frames(link, 560, 660, origin=560)
                wait_until(lambda: daemon.get_status().lane not in (lane_id, None))
        coverage = daemon.read_record(lane_id).coverage
        with JournalReader(daemon.state_dir) as reader:
            assert len(reader.read_lane_ids()) == 2
    assert sum_coverage_m(coverage, 8)["missing"] == pytest.approx(200 * 0.075, abs=0.25)
    assert not find_coverage_gaps(coverage, 17, 559 * 0.075)
