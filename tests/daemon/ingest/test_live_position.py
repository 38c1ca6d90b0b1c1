"""From a receiver's sentences, through a real daemon, to a map's markers and to exports."""

import json
import socket
import time
from xml.etree import ElementTree

import numpy as np
from pyproj import Geod
from tests.support.daemon import Daemon, assert_same_alarms, read_lane, wait_until
from tests.support.radar_files import format_gga

import sapper
from sapper.simulator.road import Road

ROAD = Road(50, -13.4, -72.0)
SCANS_PER_FIX = 20  # scans from one fix to the next


def measure_error_m(alarm, latitude, longitude):
    true = ROAD.locate(alarm.along_m, alarm.across_m - 1.5)
    return Geod(ellps="WGS84").inv(float(longitude), float(latitude), true[1][0], true[0][0])[2]


def drive_with_fixes(daemon, receiver, recording):
    """Stands at each fix until the daemon has it, so that a slow machine moves no fix."""
    with daemon.create_sender(recording, "live") as sender:
        capture = daemon.state_dir / "captures" / sender.lane
        link = None
        for stop in range(0, 241, SCANS_PER_FIX):
            part, last = slice(max(stop - SCANS_PER_FIX + 1, 0), stop + 1), slice(stop, stop + 1)
            sender.send(recording.scans[part], recording.odometer_m[part])
            wait_until(lambda: sender.attend() or sender.received == sender.count)
            sent_time, latitude = 0, ROAD.locate(recording.odometer_m[stop])[0][0]
            while not np.isclose(sapper.read(capture).fixes["latitude"], latitude, 0, 1e-8).any():
                if time.monotonic() - sent_time > 3:
                    # The feed connects afresh after a silence.
                    link = accept_latest_connection(receiver, link)
                    link.sendall(
                        f"{format_gga(*np.ravel(ROAD.locate(stop * 0.075)), stop)}\r\n".encode()
                    )
                    sent_time = time.monotonic()
                sender.send(recording.scans[last], recording.odometer_m[last])
                wait_until(lambda: sender.attend() or sender.received == sender.count)
    link.close()
    return daemon.read_record(sender.lane), capture


def accept_latest_connection(server, link):
    while True:
        server.settimeout(0.001 if link else 120)
        try:
            link = server.accept()[0]
        except TimeoutError:
            return link


def test_a_live_feed_places_alarms_on_the_map_in_the_journal_and_in_the_capture(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as receiver,
        socket.socket(type=socket.SOCK_DGRAM) as tablet,
    ):
        tablet.bind(("127.0.0.1", 0))
        tablet.settimeout(120)
        settings = f"""
            position.nmea = "tcp://127.0.0.1:{receiver.getsockname()[1]}"
            cot.address = "udp://127.0.0.1:{tablet.getsockname()[1]}"
            limits.max_lag_s = 60
            limits.lane_timeout_s = 120
        """
        with Daemon(tmp_path, settings=settings) as daemon:
            record, capture = drive_with_fixes(daemon, receiver, read_lane())
            assert record.alarms
            assert all(measure_error_m(a, a.latitude, a.longitude) < 0.05 for a in record.alarms)
            unseen = {f"sapper.{record.name}.{alarm.id}": alarm for alarm in record.alarms}
            while unseen:
                event = ElementTree.fromstring(tablet.recv(4096))
                alarm, point = unseen.get(event.get("uid")), event.find("point").attrib
                if alarm and measure_error_m(alarm, point["lat"], point["lon"]) < 0.05:
                    del unseen[event.get("uid")]

    out = tmp_path / "alarms.geojson"
    assert daemon.run_cli("export", "--state-dir", daemon.state_dir, "--out", out).returncode == 0
    kinds = [feature["geometry"]["type"] for feature in json.loads(out.read_text())["features"]]
    assert kinds.count("Point") == len(record.alarms) and "Polygon" in kinds

    again = sapper.detect(capture)
    assert again.name == record.name
    assert_same_alarms(again.alarms, record.alarms)
    assert all(measure_error_m(a, a.latitude, a.longitude) < 0.05 for a in again.alarms)
