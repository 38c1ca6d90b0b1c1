import os
import socket
import tty

import numpy as np
import pytest
from pydantic import ValidationError
from tests.support.daemon import wait_until
from tests.support.journal import SHAPE
from tests.support.radar_files import format_gga, format_sentence

from sapper_config.position import PositionSettings
from sapper_daemon.ingest import nmea
from sapper_daemon.ingest.scan_marker import ScanMarker
from sapper_daemon.runtime.shared_state import SharedState
from sapper_protocol.inbound import Open, Scans
from sapper_workers.position.fixes import Fix


def test_a_tcp_feed_joins_fragments_skips_binary_data_and_reconnects(monkeypatch):
    monkeypatch.setattr(nmea, "RETRY_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        feed = nmea.NmeaFeed(PositionSettings(nmea=f"tcp://127.0.0.1:{server.getsockname()[1]}"))
        for latitude in (48, 49):
            with server.accept()[0] as link:
                lines = f"{format_gga(latitude, 37)}\r\n{format_sentence(f'GNHDT,{latitude},T')}\n"
                link.sendall(b"\xb5b\x01\xff" * 2000 + lines[:30].encode())
                link.sendall(lines[30:].encode())
                ((_, fix),) = wait_until(feed.take_fixes)
                assert fix.latitude == fix.heading_deg == latitude and feed.fault is None
            wait_until(lambda: feed.fault)
        feed.close()


def test_a_serial_feed_reports_why_it_has_no_fix(monkeypatch):
    monkeypatch.setattr(nmea, "RETRY_S", 0.1)
    receiver, port = os.openpty()
    tty.setraw(port)
    feed = nmea.NmeaFeed(PositionSettings(nmea=os.ttyname(port)))

    def send_fix(quality):
        os.write(receiver, format_gga(-12, 17, quality=quality).encode() + b"\r\n")

    assert wait_until(lambda: send_fix(4) or feed.take_fixes())[0][1][:2] == (-12, 17)
    send_fix(0)
    wait_until(lambda: feed.fault == "the GNSS receiver has no fix")
    send_fix(8)
    wait_until(lambda: "simulated" in feed.fault)
    feed.close()
    os.close(receiver), os.close(port)


@pytest.mark.parametrize("is_from_feed", [True, False])
def test_a_fix_that_is_handed_over_late_keeps_the_position_of_its_arrival(is_from_feed):
    shared, lane = SharedState(), Open(lane="a", source="live", geometry=SHAPE, dtype="int16")
    marker, scan = ScanMarker(lane, shared, None, 0.0), np.zeros((1, 2, 16), np.int16)
    for number in range(21):
        feed_fixes = [(0.625, Fix(48, 37))] * (number == 20 and is_from_feed)
        fixes = [{"latitude": 48, "longitude": 37, "scan": 12.5}] * (
            number == 20 and not feed_fixes
        )
        message = Scans(lane="a", first=number, scans=scan, fixes=fixes)
        block = marker.mark_scans(message, feed_fixes, number * 0.05)
        shared.received_count += 1
    assert block.marks["fix_m"] == pytest.approx([1.25])


@pytest.mark.parametrize("address", ["localhost:10110", "tcp://localhost", "udp://localhost:1", ""])
def test_an_address_of_another_form_is_refused(address):
    with pytest.raises(ValidationError, match="tcp://HOST:PORT"):
        PositionSettings(nmea=address)
