"""Events outlive a journal that cannot be written."""

import os
import shutil

import pytest
from tests.support.journal import (
    JournalWriter,
    forbid_file_writes,
    read_incomplete_reason,
    read_lane_record,
)

from sapper_daemon.storage import backlog, lifecycle, spill
from sapper_daemon.storage.reader import JournalReader, read_resume_point
from sapper_protocol.outbound import Acknowledgement
from sapper_workers.coverage.intervals import merge_stretches


def assert_lane_is_whole(state_dir, alarms):
    with JournalReader(state_dir) as reader:
        lane = read_lane_record(reader, "a")
        assert reader.read_events("alarm") == alarms and not lane.incomplete
        assert [(s.from_m, s.to_m, s.sensitivity) for s in lane.coverage] == [
            (0, len(alarms), 0.9)
        ] * 2
        assert reader.read_fixes("a")[:, 0].tolist() == list(range(len(alarms)))
    assert read_resume_point(state_dir, "a").published == 10 * len(alarms)


def acknowledge(writer, request_id="r1"):
    fields = {"id": 1, "by": "", "note": "", "request_id": request_id}
    event = writer.publisher.add_event(Acknowledgement, "a", "live", **fields)
    return event if writer.publisher.commit_durably() else None


@pytest.mark.parametrize("compaction_bytes", [1 << 20, 9000], ids=["log", "snapshots"])
@pytest.mark.parametrize("restart", ["none", "fusion", "daemon"])
def test_spilled_events_are_served_and_then_merged(
    tmp_path, monkeypatch, restart, compaction_bytes
):
    monkeypatch.setattr(backlog, "COMPACTION_BYTES", compaction_bytes)
    writer, follower = JournalWriter(tmp_path), JournalReader(tmp_path)
    writer.add_lane_event("a", "open")
    alarms = writer.drive("a", 0, 5)
    with forbid_file_writes():
        alarms += writer.drive("a", 5, 12)
        assert follower.read_events("alarm") == alarms
        if restart != "none":
            writer = JournalWriter(tmp_path, writer.shared if restart == "fusion" else None)
        alarms += writer.drive("a", 12, 20)
        event = acknowledge(writer)
        assert event and writer.journal.find_request("r1") == event
        assert "spill file" in writer.journal.fault and not writer.shared.has_volatile_events
        assert [e for e in writer.read_history() if e.type == "alarm"] == alarms
        assert follower.read_events("alarm") == alarms and follower.read_evidence(19)
        assert_lane_is_whole(tmp_path, alarms)
    assert [alarm.id for alarm in alarms] == list(range(1, 21))
    writer.publisher.retry()
    alarms += writer.drive("a", 20, 22)
    assert writer.journal.fault is None and writer.journal.find_request("r1") == event
    assert follower.read_events("alarm") == alarms
    (tmp_path / spill.FILE).unlink()
    assert_lane_is_whole(tmp_path, alarms)


def test_a_crash_between_the_merge_and_clearing_the_spill_file_doubles_nothing(tmp_path):
    writer = JournalWriter(tmp_path)
    writer.add_lane_event("a", "open")
    with forbid_file_writes():
        alarms = writer.drive("a", 0, 5)
    spilled = (tmp_path / spill.FILE).read_bytes()
    writer.publisher.retry()
    (tmp_path / spill.FILE).write_bytes(spilled)
    assert_lane_is_whole(tmp_path, alarms)
    JournalWriter(tmp_path)
    assert_lane_is_whole(tmp_path, alarms)


@pytest.fixture
def overflowed(tmp_path, monkeypatch):
    """A writer whose spill file has filled up, with the alarms that it published."""
    monkeypatch.setattr(spill, "MAX_BYTES", 16384)
    writer = JournalWriter(tmp_path)
    writer.add_lane_event("a", "open")
    with forbid_file_writes():
        alarms = writer.drive("a", 0, 150)
        assert writer.shared.has_volatile_events and "memory" in writer.journal.fault
        while acknowledge(writer, request_id := f"r{writer.shared.last_seq}"):
            pass
    assert not writer.journal.find_request(request_id)
    assert len(writer.frames) == writer.shared.last_seq, "a refused command is not published"
    assert "could not be written" in read_lane_record(JournalReader(tmp_path), "a").incomplete
    return writer, alarms


def test_events_held_in_memory_are_stored_once_the_disk_allows(tmp_path, overflowed):
    writer, alarms = overflowed
    writer.publisher.retry()
    assert not writer.shared.has_volatile_events and not writer.shared.has_lost_events
    assert_lane_is_whole(tmp_path, alarms)


@pytest.mark.parametrize("restart", ["fusion", "daemon"])
def test_lost_events_mark_the_lane_and_their_ids_are_not_reused(tmp_path, overflowed, restart):
    writer, alarms = overflowed
    (tmp_path / spill.FILE).unlink()
    assert JournalReader(tmp_path).read_lane_events("a")[-1].type == "incomplete"
    writer = JournalWriter(tmp_path, writer.shared if restart == "fusion" else None)
    assert writer.shared.has_lost_events == (restart == "fusion")
    assert not list(tmp_path.glob("incomplete.*"))
    assert [event.lane for event in JournalReader(tmp_path).read_events("incomplete")] == ["a"]
    (alarm,) = writer.drive_lane("b", 1)
    assert alarm.id > alarms[-1].id and alarm.seq > alarms[-1].seq
    assert not read_incomplete_reason(JournalReader(tmp_path), "b")


def test_a_damaged_spill_record_marks_the_lane(tmp_path):
    writer = JournalWriter(tmp_path)
    writer.add_lane_event("a", "open")
    with forbid_file_writes():
        alarms = writer.drive("a", 0, 6)
    with (tmp_path / spill.FILE).open("r+b") as file:
        os.pwrite(file.fileno(), bytes(100), spill.read_header(file.fileno()).end - 200)
    for _ in ("before a restart", "after it"):
        with JournalReader(tmp_path) as reader:
            assert (
                reader.read_events("alarm") == alarms[:5]
                and read_lane_record(reader, "a").incomplete
            )
        assert JournalWriter(tmp_path).shared.last_id == 6


@pytest.mark.parametrize("is_clean", [True, False])
def test_numbers_jump_only_after_a_power_cut(tmp_path, monkeypatch, is_clean):
    writer = JournalWriter(tmp_path)
    writer.drive_lane("a", 3)
    writer.journal.close()
    if is_clean:
        lifecycle.finalize_journal(tmp_path)
    monkeypatch.setattr(spill, "read_boot_id", lambda: b"another boot".ljust(36))
    assert JournalWriter(tmp_path).shared.last_id == (3 if is_clean else 1003)


def test_a_lost_write_ahead_log_marks_the_open_lane_and_reuses_no_id(tmp_path):
    (state_dir := tmp_path / "state").mkdir()
    writer = JournalWriter(state_dir)
    writer.add_lane_event("a", "open")
    writer.journal.close()
    JournalWriter(state_dir).drive("a", 0, 4)
    copy = shutil.copytree(state_dir, tmp_path / "copy", ignore=lambda *_: ["journal.sqlite-wal"])
    assert JournalWriter(copy).shared.last_id == 4
    with JournalReader(copy) as reader:
        assert (
            not merge_stretches(reader.read_coverage("a"))
            and read_lane_record(reader, "a").incomplete
        )
