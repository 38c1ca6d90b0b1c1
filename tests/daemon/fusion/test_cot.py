import socket
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest
from tests.support.events import LaneBuilder, write_journal

from sapper_config.position import CotSettings
from sapper_daemon.fusion.cot import CotFeed, MarkerTable
from sapper_daemon.fusion.cot_events import build_event, encode_event

LANE_ID = "road-20270104T120000-a1b2c3"
COORDINATES = {"latitude": -0.000012345, "longitude": 137.123456789, "uncertainty_m": 0.2}
NOW = datetime(2027, 1, 4, 12, tzinfo=UTC)


def build_events(lane):
    """Return the feed's event for each marker of `lane`, by the marker's key."""
    table = MarkerTable()
    for event in lane.events:
        table.apply_event(event)
    described = table.describe_lane(lane.state.id)
    events = {key: build_event(described, m, NOW, 24) for (_, key), m in table.markers.items()}
    return {
        key: None if event is None else ElementTree.fromstring(encode_event(event))
        for key, event in events.items()
    }


def receive_until(link, *expected):
    data = b""
    while not all(text.encode() in data for text in expected):
        data += link.recv(4096)
    return data


def test_an_event_has_full_precision_and_user_text_stays_text():
    lane = LaneBuilder(LANE_ID, name='<b>"&\x01')
    lane.add_alarm(7, **COORDINATES)
    root = build_events(lane)["7"]
    assert (root.get("uid"), root.get("type")) == (f"sapper.{LANE_ID}.7", "a-s-G-E-X-M")
    assert root.find(".//b") is None and '<b>"&\ufffd (live, open)' in root.findtext(".//remarks")
    assert (root.get("time"), root.get("stale")[:10]) == ("2027-01-04T12:00:00.000Z", "2027-01-05")
    point = root.find("point").attrib
    assert (point["lat"], point["lon"], point["ce"]) == ("-0.000012345", "137.123456789", "0.20")


def test_two_sites_with_one_lane_id_have_different_uids():
    lanes = [LaneBuilder("FILE____001", first_seq=first_seq) for first_seq in (1, 500)]
    for lane in lanes:
        lane.add_alarm(1, **COORDINATES)
    first, second = (build_events(lane)["1"].get("uid") for lane in lanes)
    lanes[0].add_alarm(1, revision=1, **COORDINATES | {"latitude": 0.001})
    assert second != first == build_events(lanes[0])["1"].get("uid")


def test_markers_follow_digs_supersession_and_withdrawal():
    lane = LaneBuilder(LANE_ID)
    for id in (1, 2, 3):
        lane.add_alarm(id, **COORDINATES)
    lane.add_alarm(4)
    lane.add_alarm(3, superseded_by=2, **COORDINATES)
    lane.report_dig("false_alarm", 1, by="Ana", found="rock", depth_m=0.1)
    lane.report_dig("mine", 3)
    missed, mistaken = (lane.report_dig("missed", **COORDINATES) for _ in range(2))
    lane.withdraw_dig(mistaken)
    events = build_events(lane)
    assert events.pop("4") is None
    assert {key: event.get("type") for key, event in events.items()} == {
        "1": "a-n-G",
        "2": "a-h-G-E-X-M",
        "3": "t-x-d-d",
        f"dig{missed.seq}": "a-h-G-E-X-M",
        f"dig{mistaken.seq}": "t-x-d-d",
    }
    assert events["3"].find("detail/link").get("uid") == f"sapper.{LANE_ID}.3"
    assert "by Ana. Found: rock. Depth: 0.1 m" in events["1"].findtext(".//remarks")


def test_the_table_keeps_only_the_most_recent_markers(monkeypatch):
    monkeypatch.setattr("sapper_daemon.fusion.cot.MAX_MARKERS", 2)
    lane = LaneBuilder()
    for id in (1, 2, 3):
        lane.add_alarm(id, **COORDINATES)
    assert list(build_events(lane)) == ["2", "3"]


def test_there_is_no_default_destination(tmp_path):
    assert CotSettings().address is None
    with pytest.raises(ValueError, match="no Cursor-on-Target address"):
        CotFeed(CotSettings(), tmp_path)


def test_udp_markers_of_live_lanes_are_repeated_in_their_latest_revision(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(30)
        address = f"udp://127.0.0.1:{listener.getsockname()[1]}"
        feed, lane = CotFeed(CotSettings(address=address, repeat_s=0.1), tmp_path), LaneBuilder()
        feed.apply_event(LaneBuilder("b", "simulation").add_alarm(1, latitude=1.0, longitude=1.0))
        feed.apply_event(lane.add_alarm(7, **COORDINATES))
        assert b'ce="0.20"' in listener.recv(4096)
        feed.apply_event(lane.add_alarm(7, revision=1, **COORDINATES | {"uncertainty_m": 0.1}))
        receive_until(listener, 'ce="0.10"')
        assert b'ce="0.10"' in listener.recv(4096)
        feed.close()


def test_each_tcp_connection_gets_every_marker_including_those_before_a_restart(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("sapper_daemon.fusion.cot.RETRY_INTERVAL_S", 0.1)
    lane, replay = LaneBuilder(LANE_ID), LaneBuilder("replay", "replay", first_seq=100)
    lane.add_alarm(7, **COORDINATES), lane.acknowledge(7), replay.add_alarm(9, **COORDINATES)
    write_journal(tmp_path, lane, replay)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(30)
        feed = CotFeed(CotSettings(address=f"tcp://127.0.0.1:{server.getsockname()[1]}"), tmp_path)
        feed.apply_event(lane.add_alarm(8, **COORDINATES))
        server.listen()
        for _ in range(2):
            with server.accept()[0] as link:
                link.settimeout(30)
                assert b"replay" not in receive_until(link, "mine 7 (acknowledged)", "mine 8")
        feed.close()
