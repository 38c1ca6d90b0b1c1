"""The journal on a working disk."""

import os
from dataclasses import fields

import pytest
from tests.support.daemon import wait_until
from tests.support.journal import JournalWriter

from sapper_daemon.storage import history, schema
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import outbound
from sapper_protocol.codec import encode
from sapper_protocol.fields import Shape
from sapper_protocol.outbound import Acknowledgement, Coverage
from sapper_workers import records
from sapper_workers.coverage.intervals import merge_stretches
from sapper_workers.records import Stretch


def test_an_event_is_in_the_journal_before_it_is_published(tmp_path):
    writer, stored = JournalWriter(tmp_path), []
    publisher = type(writer.publisher)(
        writer.journal,
        writer.shared,
        lambda _: stored.append(JournalReader(tmp_path).read_last_event("acknowledgement")),
    )
    event = publisher.add_event(Acknowledgement, None, None, id=1, by="", note="")
    publisher.commit()
    assert stored == [event]


def test_an_event_is_synced_to_disk(tmp_path, monkeypatch):
    publisher, synced = JournalWriter(tmp_path).publisher, []
    monkeypatch.setattr(os, "fsync", synced.append)
    publisher.add_event(Acknowledgement, None, None, id=1, by="", note="")
    publisher.commit()
    publisher.sync()
    assert wait_until(lambda: synced)


def test_history_pages_hold_every_event_once_and_all_coverage(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "PAGE_EVENTS", 3)
    monkeypatch.setattr(history, "PAGE_STRETCHES", 2)
    writer, stretches = JournalWriter(tmp_path), []
    for n in range(40):
        second = ("not_examined", "dead") if n % 7 else ("examined", "ok", 0.9, 0.15)
        stretches += [Stretch(0, n, n + 1, "examined", "ok", 0.8), Stretch(1, n, n + 1, *second)]
        messages = schema.convert_stretches(stretches[-2:])
        writer.publisher.add_event(Coverage, "a", "live", stretches=messages)
        if n % 3 == 0:
            writer.publisher.add_event(Acknowledgement, "a", "live", id=n, by="", note="")
        writer.publisher.commit()
    events, expected = writer.read_history(), merge_stretches(stretches)
    assert [e.id for e in events if e.type == "acknowledgement"] == list(range(0, 40, 3))
    served = (s for e in events if e.type == "coverage" for s in e.stretches)
    assert merge_stretches(served) == expected
    reader = JournalReader(tmp_path)
    assert sorted(reader.read_coverage("a"), key=lambda s: (s.channel, s.from_m)) == expected
    assert reader.read_coverage_extent("a") == {0: (0, 40), 1: (0, 40)}
    assert JournalWriter(tmp_path).shared.last_seq == 54


def test_a_lanes_events_come_in_order_without_those_of_other_lanes(tmp_path):
    writer = JournalWriter(tmp_path)
    alarms = writer.drive_lane("b", 3)
    writer.drive_lane("a", 2)
    late = writer.publisher.add_event(Acknowledgement, "b", "live", id=1, by="x", note="")
    writer.publisher.commit()
    reader = JournalReader(tmp_path)
    opened, closed = reader.read_events("lane", "b")
    assert reader.read_lane_events("b") == [opened, *alarms, closed, late]
    assert reader.read_lane_ids() == ["b", "a"]


@pytest.mark.parametrize(
    ("record_type", "message_type"),
    [
        (records.Alarm, outbound.Alarm),
        (records.Stretch, outbound.Stretch),
        (records.Evidence, outbound.Evidence),
        (records.Geometry, Shape),
    ],
)
def test_a_record_and_its_message_have_the_same_fields(record_type, message_type):
    envelope = {"type", *outbound.Numbered.model_fields}
    record_fields = {field.name for field in fields(record_type)} - {"candidate"}
    message_fields = set(message_type.model_fields) - envelope
    assert record_fields | {"id"} == message_fields | {"id"}


def test_an_alarm_with_every_field_set_survives_conversion_and_encoding():
    alarm = records.Alarm(
        1, 2, "wire", 3, 4, 5, 0.6, 7, "m", settled=True, superseded_by=8, scores={"hmm": 9},
        material="metal", depth_m=0.1, velocity_m_per_ns=0.11, ends_m=(1, 2, 3, 4), bearing_deg=12,
        latitude=13, longitude=14, uncertainty_m=15, lookalike=True,
    )  # fmt: skip
    unset = [f.name for f in fields(alarm) if getattr(alarm, f.name) == f.default]
    assert unset == ["candidate"]
    envelope = {"session": "s", "time": 0, "lane": "a", "source": "live", "seq": 1}
    frame = encode(outbound.Alarm(**envelope, **schema.convert_to_alarm_fields(alarm)))
    assert schema.convert_to_alarm_record(schema.decode_event(frame)) == alarm
