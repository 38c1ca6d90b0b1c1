"""A damaged journal is set aside, and what is readable goes into a new one."""

import os
import shutil
import sqlite3

import pytest
from tests.support.journal import JournalWriter, read_incomplete_reason

from sapper_config.base import InputError
from sapper_daemon.storage import schema, spill
from sapper_daemon.storage.lifecycle import finalize_journal
from sapper_daemon.storage.reader import JournalReader
from sapper_daemon.storage.sqlite_pages import scan_table_rows

PAGE_BYTES = 4096


def write_two_lanes(state_dir, length_m=30, is_finalized=True):
    state_dir.mkdir(exist_ok=True)
    writer = JournalWriter(state_dir)
    alarms = writer.drive_lane("a", length_m) + writer.drive_lane("b", length_m)
    if is_finalized:
        writer.journal.close()
        finalize_journal(state_dir)
    return alarms


def zero_bytes(state_dir, offset, count):
    with (state_dir / schema.FILE).open("r+b") as file:
        os.pwrite(file.fileno(), bytes(count), offset)


def read_contents(state_dir):
    """Returns each lane's events, coverage and fixes, and the lanes marked incomplete."""
    with JournalReader(state_dir) as reader:
        contents = {
            lane: (
                [event for event in reader.read_lane_events(lane) if event.type != "incomplete"],
                reader.read_coverage(lane),
                reader.read_fixes(lane).tobytes(),
            )
            for lane in ("a", "b")
        }
        return contents, [lane for lane in "ab" if read_incomplete_reason(reader, lane)]


def test_the_page_scanner_reads_what_sqlite_wrote(tmp_path):
    rows = [
        (None, 0, 1),
        (-1, 300, -(1 << 40)),
        (0.5, "é", b""),
        (1 << 62, "x" * 9000, b"y" * 4061),
    ]
    database = sqlite3.connect(tmp_path / "a")
    database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a, b, c)")
    for is_in_log in (True, False):
        with database:
            database.executemany("REPLACE INTO t (rowid, a, b, c) VALUES (?, ?, ?, ?)", [
                (1000**n, *row) for n, row in enumerate(rows)
            ])  # fmt: skip
        if not is_in_log:
            database.close()
        found = dict(scan_table_rows(tmp_path / "a"))
        assert found == {1000**n: list(row) for n, row in enumerate(rows)}


def test_whichever_page_is_zeroed_a_lane_is_whole_or_marked(tmp_path):
    alarms = write_two_lanes(tmp_path / "intact", length_m=12)
    expected, _ = read_contents(tmp_path / "intact")
    page_count = (tmp_path / "intact" / schema.FILE).stat().st_size // PAGE_BYTES
    marked_counts = []
    for page in range(page_count):
        state_dir = shutil.copytree(tmp_path / "intact", tmp_path / str(page))
        zero_bytes(state_dir, page * PAGE_BYTES, PAGE_BYTES)
        for is_restarted in (False, True):
            if is_restarted:
                writer = JournalWriter(state_dir)
                assert writer.shared.last_id == len(alarms) and not writer.journal.fault
                writer.journal.close()
            contents, incomplete = read_contents(state_dir)
            assert all(contents[lane] == expected[lane] or lane in incomplete for lane in "ab")
        marked_counts.append(len(incomplete))
    assert 1 in marked_counts and marked_counts.count(0) > page_count / 2


@pytest.mark.parametrize("has_spill_file", [True, False])
@pytest.mark.parametrize(
    ("damage", "min_share"), [("header", 1.0), ("truncated", 0.3), ("page", 0.7), ("garbage", 0)]
)
def test_a_damaged_journal_is_salvaged_at_the_start(tmp_path, damage, min_share, has_spill_file):
    alarms, path = write_two_lanes(tmp_path), tmp_path / schema.FILE
    data = path.read_bytes()
    if damage == "header":
        zero_bytes(tmp_path, 0, 100)
    elif damage == "page":
        zero_bytes(tmp_path, data.rindex(b"raised_at_m") // PAGE_BYTES * PAGE_BYTES, PAGE_BYTES)
    else:
        path.write_bytes(data[: len(data) // 2 + 77] if damage == "truncated" else b"junk" * 999)
    if not has_spill_file:  # as the first release left it
        (tmp_path / spill.FILE).unlink()
    damaged = path.read_bytes()
    writer = JournalWriter(tmp_path)
    (backup,) = tmp_path.glob("journal.damaged-*.sqlite")
    assert backup.read_bytes() == damaged and backup.name in writer.damage
    salvaged = JournalReader(tmp_path).read_events("alarm")
    assert all(alarm in alarms for alarm in salvaged) and len(salvaged) >= min_share * len(alarms)
    new_alarms = writer.drive_lane("c", 5)
    assert new_alarms[0].id > alarms[-1].id and not writer.journal.fault
    assert [e for e in writer.read_history() if e.type == "alarm"] == salvaged + new_alarms
    assert not read_incomplete_reason(JournalReader(tmp_path), "c")


@pytest.mark.parametrize("contents", [b"junk" * 1024, b""], ids=["overwritten", "emptied"])
def test_the_write_ahead_log_is_salvaged_too(tmp_path, contents):
    alarms = write_two_lanes(tmp_path / "running", is_finalized=False)
    state_dir = shutil.copytree(tmp_path / "running", tmp_path / "copy")
    log = state_dir / f"{schema.FILE}-wal"
    assert b"raised_at_m" in log.read_bytes()
    (state_dir / schema.FILE).write_bytes(contents)
    log.write_bytes(bytes(32) + log.read_bytes()[32:])
    JournalWriter(state_dir)
    assert JournalReader(state_dir).read_events("alarm") == alarms


def test_a_journal_truncated_to_nothing_is_reported_and_its_ids_are_not_reused(tmp_path):
    alarms = write_two_lanes(tmp_path, length_m=3)
    (tmp_path / schema.FILE).write_bytes(b"")
    writer = JournalWriter(tmp_path)
    assert writer.damage and writer.shared.last_id == len(alarms)


def test_damage_while_running_is_salvaged_when_a_console_reads_it(tmp_path):
    alarms = write_two_lanes(tmp_path)
    writer = JournalWriter(tmp_path)
    data = (tmp_path / schema.FILE).read_bytes()
    zero_bytes(tmp_path, data.index(b"raised_at_m\xcb@4") // PAGE_BYTES * PAGE_BYTES, PAGE_BYTES)
    new_alarms = writer.drive_lane("c", 5)
    served = [event for event in writer.read_history() if event.type == "alarm"]
    assert served[-5:] == new_alarms and len(alarms) - 15 < len(served) < len(alarms) + 5
    writer.publisher.retry()
    assert "journal_damaged" in writer.shared.get_faults(0) and not writer.journal.fault
    assert "a" in {event.lane for event in JournalReader(tmp_path).read_events("incomplete")}


def test_reading_changes_no_file_and_refuses_a_file_with_nothing_to_salvage(tmp_path):
    write_two_lanes(tmp_path, length_m=3)
    zero_bytes(tmp_path, 0, 100)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with JournalReader(tmp_path) as reader:
        assert [len(reader.read_alarms(lane)) for lane in "ab"] == [3, 3]
        assert all(read_incomplete_reason(reader, lane) for lane in "ab")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    (tmp_path / schema.FILE).write_bytes(b"junk" * 999)
    with pytest.raises(InputError, match="not a database"), JournalReader(tmp_path) as reader:
        reader.read_lane_ids()
