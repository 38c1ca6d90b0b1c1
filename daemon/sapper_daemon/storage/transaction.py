"""A set of changes to the journal, and how it is written to the tables."""

import sqlite3
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple, Self

import msgpack

from sapper_daemon.storage import schema
from sapper_protocol.outbound import Alarm, Coverage, Event

ADJACENCY_TOLERANCE_M = 1e-6

_get_columns = attrgetter(*schema.STRETCH_COLUMNS.split(", "))
_INSERT_COVERAGE = f"""INSERT INTO main.coverage (lane, seq, time, {schema.STRETCH_COLUMNS})
    VALUES (?, ?, ?{", ?" * len(schema.STRETCH_COLUMNS.split())})"""
_EXTEND_COVERAGE = (
    "UPDATE main.coverage SET from_m = ?, to_m = ?, seq = ?, time = ? WHERE rowid = ?"
)


@dataclass
class Transaction:
    events: list[tuple[Event, bytes]] = field(default_factory=list)
    """Each event with its encoded frame."""
    evidence: list[tuple[int, bytes]] = field(default_factory=list)
    fixes: list[tuple[str, bytes]] = field(default_factory=list)
    progress: list[tuple[str, int, float]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.events or self.evidence or self.fixes or self.progress)

    def encode(self) -> bytes:
        frames = [frame for _, frame in self.events]
        data: bytes = msgpack.packb((frames, self.evidence, self.fixes, self.progress))
        return data

    @classmethod
    def decode(cls, data: bytes) -> Self:
        frames, evidence, fixes, progress = msgpack.unpackb(data)
        events = [(schema.decode_event(frame), frame) for frame in frames]
        return cls(events, evidence, fixes, progress)


class _OpenRow(NamedTuple):
    """The coverage row that the next stretch of a channel may extend."""

    row_id: int | None
    status: tuple[object, ...]
    from_m: float
    to_m: float


def insert_event(database: sqlite3.Connection, event: Event, frame: bytes) -> None:
    alarm_id = event.id if isinstance(event, Alarm) else None
    row = (event.seq, event.type, event.lane, alarm_id, frame)
    database.execute("INSERT INTO main.events VALUES (?, ?, ?, ?, ?)", row)
    if request_id := getattr(event, "request_id", None):
        database.execute("REPLACE INTO main.requests VALUES (?, ?)", (request_id, event.seq))


class TransactionWriter:
    """Writes to one database, extending coverage rows where it can, so that they stay few."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self._open_rows: dict[tuple[int, str], _OpenRow] = {}

    def write(self, transaction: Transaction) -> None:
        """Commit all of `transaction`, or raise `sqlite3.Error` and commit nothing."""
        try:
            with self.database as database:
                for event, frame in transaction.events:
                    if isinstance(event, Coverage):
                        self._write_coverage(event)
                    else:
                        insert_event(database, event, frame)
                for statement, rows in (
                    ("REPLACE INTO main.evidence VALUES (?, ?)", transaction.evidence),
                    ("INSERT INTO main.fixes VALUES (?, ?)", transaction.fixes),
                    ("REPLACE INTO main.progress VALUES (?, ?, ?)", transaction.progress),
                ):
                    if rows:
                        database.executemany(statement, rows)
        except sqlite3.Error:
            self._open_rows.clear()
            raise

    def _write_coverage(self, event: Coverage) -> None:
        extended = []
        for stretch in event.stretches:
            # Each state has its own open row, since gaps are published ahead of examined ground.
            key = (stretch.channel, stretch.state)
            status = (event.lane, stretch.reason, stretch.sensitivity, stretch.depth_m)
            row = self._open_rows.get(key)
            if (
                row
                and row.status == status
                and stretch.from_m <= row.to_m + ADJACENCY_TOLERANCE_M
                and row.from_m <= stretch.to_m + ADJACENCY_TOLERANCE_M
            ):
                row_id = row.row_id
                from_m, to_m = min(row.from_m, stretch.from_m), max(row.to_m, stretch.to_m)
                extended.append((from_m, to_m, event.seq, event.time, row_id))
            else:
                from_m, to_m = stretch.from_m, stretch.to_m
                values = (event.lane, event.seq, event.time, *_get_columns(stretch))
                row_id = self.database.execute(_INSERT_COVERAGE, values).lastrowid
            self._open_rows[key] = _OpenRow(row_id, status, from_m, to_m)
        self.database.executemany(_EXTEND_COVERAGE, extended)
