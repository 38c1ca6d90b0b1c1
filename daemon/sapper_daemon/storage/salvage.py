"""Detects a damaged journal, and builds a new one from the rows that can still be read."""

import contextlib
import math
import os
import sqlite3
import time
from pathlib import Path
from typing import Any, get_args

from sapper_config.files import sync_directory
from sapper_daemon.storage import schema
from sapper_daemon.storage.capture import FIX_FIELDS
from sapper_daemon.storage.loss_markers import LossMarker, write_loss_marker
from sapper_daemon.storage.sqlite_pages import Value, scan_table_rows
from sapper_daemon.storage.transaction import insert_event
from sapper_protocol.codec import Malformed
from sapper_protocol.outbound import State

SALVAGED_FILE = f"{schema.FILE}.salvaged"

_LANE_INDEXES = {
    "events": "events_by_type",
    "coverage": "coverage_by_lane",
    "fixes": "fixes_by_lane",
}


def connect_read_only(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True))


def is_damaged(path: Path) -> bool:
    """Check every page. A journal that is merely locked or inaccessible is not damaged."""
    try:
        with connect_read_only(path) as database:
            if not schema.read_version(database, path):
                return bool(database.execute("SELECT * FROM sqlite_schema").fetchall())
            page_bytes = database.execute("PRAGMA page_size").fetchone()[0]
            if database.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                return True
            return bool(path.stat().st_size % page_bytes)
    except sqlite3.Error as error:
        return schema.is_corruption(error)


def rebuild_journal(damaged: Path, target: Path) -> set[str]:
    """Write what is readable in `damaged` to `target`. Return the lanes that may have lost rows."""
    target.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(target)) as database:
        database.execute("PRAGMA journal_mode = OFF")
        schema.migrate_database(database, 0)
        with database:
            for row_id, values in scan_table_rows(damaged):
                with contextlib.suppress(Malformed, sqlite3.IntegrityError, OverflowError):
                    _insert_row(database, row_id, values)
    counts = {table: _count_rows_by_lane(target, table) or {} for table in _LANE_INDEXES}
    lanes = {lane for by_lane in counts.values() for lane in by_lane}
    incomplete: set[str] = set()
    for table, recovered in counts.items():
        expected = _count_rows_by_lane(damaged, table)
        if expected is None:
            incomplete |= lanes
        else:
            incomplete |= {lane for lane in expected if recovered.get(lane, 0) < expected[lane]}
    return incomplete


def salvage_journal(state_dir: Path) -> Path:
    """Replace the journal by a rebuilt one. Return the path at which the damaged one is kept."""
    temporary = state_dir / f"{SALVAGED_FILE}.part"
    try:
        for lane in rebuild_journal(state_dir / schema.FILE, temporary):
            write_loss_marker(state_dir, LossMarker("damaged", 0, 0, lane))
        temporary.rename(state_dir / SALVAGED_FILE)
    finally:
        temporary.unlink(missing_ok=True)
    return install_salvaged_journal(state_dir)


def install_salvaged_journal(state_dir: Path) -> Path:
    """The last step of `salvage_journal`, which is repeated if a crash interrupted it."""
    stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
    backup = state_dir / f"journal.damaged-{stamp}-{os.urandom(2).hex()}.sqlite"
    for suffix in ("", "-wal", "-shm"):
        with contextlib.suppress(FileNotFoundError):
            (state_dir / f"{schema.FILE}{suffix}").rename(f"{backup}{suffix}")
    (state_dir / SALVAGED_FILE).rename(state_dir / schema.FILE)
    sync_directory(state_dir)
    return backup


def _count_rows_by_lane(path: Path, table: str) -> dict[str, int] | None:
    """Count from the table or from its index, whichever is intact; None if neither is."""
    if not path.stat().st_size:
        return None
    for access in (f"INDEXED BY {_LANE_INDEXES[table]}", "NOT INDEXED"):
        with contextlib.suppress(sqlite3.Error), connect_read_only(path) as database:
            rows = database.execute(f"SELECT lane, count(*) FROM {table} {access} GROUP BY lane")
            return {lane: count for lane, count in rows if isinstance(lane, str)}
    return None


def _insert_row(database: sqlite3.Connection, row_id: int, values: list[Value]) -> None:
    """Recognise a row's table by the types of its values. Of two versions, keep the later."""
    row: Any = values
    match values:
        case [None, str(), _, _, bytes(frame)]:
            insert_event(database, schema.decode_event(frame), frame)
        case [None, bytes(frame)]:
            evidence_id = schema.decode_evidence(frame).id
            database.execute("REPLACE INTO evidence VALUES (?, ?)", (evidence_id, frame))
        case [str(), bytes(body)] if len(body) % (8 * len(FIX_FIELDS)) == 0:
            database.execute("INSERT INTO fixes (rowid, lane, body) VALUES (?,?,?)", (row_id, *row))
        case [str(lane), int(published), float() | int() | None]:
            outdated = "DELETE FROM progress WHERE lane = ? AND published < ?"
            database.execute(outdated, (lane, published))
            database.execute("INSERT INTO progress VALUES (?, ?, ?)", row)
        case [str(), int(), from_m, to_m, state, str(), int(seq), float() | int(), *added] if (
            state in get_args(State)
            and len(added) in (0, 2)
            and all(isinstance(m, int | float) and math.isfinite(m) for m in (from_m, to_m))
        ):
            database.execute("DELETE FROM coverage WHERE rowid = ? AND seq < ?", (row_id, seq))
            database.execute(
                """INSERT INTO coverage (rowid, lane, channel, from_m, to_m, state, reason, seq,
                   time, sensitivity, depth_m) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
                (row_id, *row, None, None)[:11],
            )
        case [int()]:
            database.execute("INSERT INTO merged_spills VALUES (?)", row)
