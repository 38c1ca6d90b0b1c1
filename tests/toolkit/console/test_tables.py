"""What the console's server sends to a page, with no sockets."""

import numpy as np
import pytest
from tests.support.events import LaneBuilder
from tests.support.heartbeats import build_heartbeat

from sapper.console import pictures, tables
from sapper.console.changes import ChangeLog
from sapper.console.health import build_health
from sapper.interlock import InterlockState, SubscriptionUpdate
from sapper.state import SurveyState
from sapper_protocol import outbound
from sapper_workers.records import Geometry

ENVELOPE = {"session": "s", "time": 0.0, "lane": "a", "source": "live"}


def read_tables(events):
    survey, log = SurveyState(), ChangeLog()
    for event in events:
        tables.record_changes(log, survey.apply_event(event))
    return log.get_changes_since(0)


def test_a_page_gets_only_the_latest_value_of_each_changed_key():
    log, rendered = ChangeLog(), []
    for key, value in ("a1", "b1", "c1", "a2", "a3"):
        log.put("table", key, lambda text=key + value: rendered.append(text) or text)
    assert log.get_changes_since(0) == {"table": ["b1", "c1", "a3"]}
    assert log.get_changes_since(3) == {"table": ["a3"]}
    assert log.get_changes_since(log.version) == {}
    assert rendered == ["b1", "c1", "a3"]


def test_ground_between_widely_spaced_channels_is_not_examined():
    lane = LaneBuilder(geometry=Geometry(128, 0.1, 0.075, (0.0, 1.0, 2.0)))
    lane.add_coverage(0, 10)
    (area,) = read_tables(lane.events)["areas"]
    assert area["areaM2"] == pytest.approx({"examined": 10.5, "degraded": 0, "not_examined": 13})


def test_the_ground_before_a_new_alarm_is_a_gap_only_once_the_lane_has_closed():
    lane = LaneBuilder()
    lane.add_coverage(0, 8)
    lane.add_alarm(1, 10)
    assert read_tables(lane.events)["areas"][0]["areaM2"]["not_examined"] == 0
    lane.close_lane("quiet")
    assert read_tables(lane.events)["areas"][0]["areaM2"]["not_examined"] == pytest.approx(2)


def test_an_alarm_is_shown_although_the_journal_lost_its_lane():
    lane = LaneBuilder()
    update = read_tables([lane.add_alarm(1)])
    assert [(row["id"], row["isIncomplete"]) for row in update["lanes"]] == [("a", True)]
    assert [row["status"] for row in update["alarms"]] == ["open"]


def test_a_heartbeat_is_current_only_while_the_link_is():
    lane, state = LaneBuilder(), InterlockState()
    assert build_health(state, 100.0)["state"] == "fault"
    state.apply_update(SubscriptionUpdate([*lane.events, build_heartbeat(lane)]), 100.0)
    assert build_health(state, 100.1)["state"] == "detecting"
    stale = build_health(state, 101.0)
    state.apply_update(SubscriptionUpdate([], is_caught_up=False), 100.1)
    for health in (stale, build_health(state, 100.1)):
        assert health["state"] == "fault" and health["faults"] and "speed_kmh" not in health


def test_pictures_use_bounded_memory_and_report_skipped_rows(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_HEAT_BYTES", 3 * 2 * pictures.TILE_CELLS)
    store = pictures.PictureStore(ChangeLog())
    for first in range(-100, 5000, 100):
        along_m, traces = 0.1 * np.arange(first, first + 100), np.zeros((100, 2, 4), np.float32)
        arrays = {"along_m": along_m, "raw": traces, "preprocessed": traces}
        heat = {"heat_along_m": along_m, "heat": np.tile([0.0, 1.0], (100, 1))}
        store.add_picture(
            "a", outbound.Picture(**ENVELOPE, **arrays, **heat, step_m=0.1, interval_ns=1)
        )
    assert [bool(store.get_tile("a", n)) for n in range(-1, 6)] == [0, 0, 0, 1, 1, 1, 0]
    assert store.get_tile("a", 4)[:2] == bytes([1, 255]) and store.get_tile("a", 4)[-2:] == bytes(2)
    rows, data = store.get_rows_since(store.version - 1)
    assert rows["cells"] == list(range(4900, 5000)) and not rows["skipped"]
    assert len(data) == 100 * 2 * (1 + 8)
    rows, _ = store.get_rows_since(0)
    assert len(rows["cells"]) == pictures.RECENT_ROWS and rows["skipped"]
