"""The journal's tables and migrations, and the conversion between records and messages."""

import sqlite3
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from sapper_config.base import InputError
from sapper_protocol import outbound
from sapper_protocol.codec import Decoder
from sapper_workers import records

FILE = "journal.sqlite"
MIGRATIONS = (
    """
    -- Every numbered message except coverage, as it was published. `id` is an alarm's.
    CREATE TABLE events (seq INTEGER PRIMARY KEY, type TEXT, lane TEXT, id INTEGER, body BLOB);
    CREATE INDEX events_by_type ON events (type, lane);
    CREATE INDEX events_by_alarm ON events (id);
    -- A row is extended while its channel's status is unchanged. `seq` and `time` are those of
    -- its last change.
    CREATE TABLE coverage (
        lane TEXT, channel INTEGER, from_m REAL, to_m REAL, state TEXT, reason TEXT,
        seq INTEGER, time REAL
    );
    CREATE INDEX coverage_by_lane ON coverage (lane);
    CREATE INDEX coverage_by_seq ON coverage (seq);
    -- The scan number from which a restart resumes a lane.
    CREATE TABLE progress (lane TEXT PRIMARY KEY, published INTEGER, origin_m REAL);
    CREATE TABLE evidence (id INTEGER PRIMARY KEY, body BLOB);
    -- Fixes in order of arrival: rows of six float64, named by capture.FIX_FIELDS.
    CREATE TABLE fixes (lane TEXT, body BLOB);
    CREATE INDEX fixes_by_lane ON fixes (lane);
    """,
    """
    ALTER TABLE coverage ADD COLUMN sensitivity REAL;
    ALTER TABLE coverage ADD COLUMN depth_m REAL;
    -- The event that each command produced, so that a resent command is recorded once.
    CREATE TABLE requests (request_id TEXT PRIMARY KEY, seq INTEGER) WITHOUT ROWID;
    -- The generations of the spill file that have been merged into this journal.
    CREATE TABLE merged_spills (generation INTEGER);
    """,
)
"""`MIGRATIONS[n]` turns a version n journal into version n + 1."""
VERSION = len(MIGRATIONS)
DATA_TABLES = ("events", "coverage", "progress", "evidence", "fixes", "requests")
STRETCH_COLUMNS = ", ".join(field.name for field in fields(records.Stretch))

decode_event: Decoder[outbound.Event] = Decoder(outbound.Event)
decode_evidence: Decoder[outbound.Evidence] = Decoder(outbound.Evidence)

ALARM_FIELDS = [field.name for field in fields(records.Alarm) if field.name != "candidate"]
"""Candidates are never published. Every other field must exist in the message."""


class JournalReadError(InputError):
    """SQLite cannot read the journal."""


class DamagedJournalError(JournalReadError):
    """The journal's file is corrupt, as opposed to locked, full or unreadable."""


def is_corruption(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", None)
    if code is None:  # raised by the sqlite3 module itself, for text that is not UTF-8
        return isinstance(error, sqlite3.OperationalError)
    return code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def read_version(database: sqlite3.Connection, path: Path, name: str = "main") -> int:
    """Return the version of the attached database `name`: 0 if it has no tables yet."""
    version: int = database.execute(f"PRAGMA {name}.user_version").fetchone()[0]
    if version > VERSION:
        raise InputError(f"{path} is a version {version} journal: update sapper to use it")
    return version


def migrate_database(database: sqlite3.Connection, version: int) -> None:
    """Bring a journal from `version` to `VERSION` in one transaction."""
    if version < VERSION:
        steps = "".join(MIGRATIONS[version:])
        database.executescript(f"BEGIN; {steps} PRAGMA user_version = {VERSION}; COMMIT;")


def convert_to_alarm_record(message: outbound.Alarm) -> records.Alarm:
    return records.Alarm(**{name: getattr(message, name) for name in ALARM_FIELDS})


def convert_to_alarm_fields(alarm: records.Alarm) -> dict[str, Any]:
    """Return the fields of an `outbound.Alarm`, without its envelope."""
    return {name: getattr(alarm, name) for name in ALARM_FIELDS}


def convert_stretches(stretches: Iterable[records.Stretch]) -> list[outbound.Stretch]:
    return [outbound.Stretch(**vars(stretch)) for stretch in stretches]
