"""One SQL view of the stored journal together with the transactions that wait to enter it.

The pending rows are in an in-memory database, `main`. The journal is attached read-only as
`stored`. Temporary views with the tables' own names join the two, so that a query needs to know
nothing of spilling, or of the journal's version.
"""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from sapper_config.base import InputError
from sapper_daemon.storage import salvage, schema, spill
from sapper_daemon.storage.transaction import Transaction, TransactionWriter

_VERSION_1_SELECTS = {
    "coverage": "SELECT *, NULL AS sensitivity, NULL AS depth_m FROM stored.coverage",
    "requests": "SELECT * FROM main.requests WHERE 0",
}
_PENDING_FILTERS = {
    # A reader can run between the merge and the clearing of the spill file.
    "events": "WHERE seq NOT IN (SELECT seq FROM stored.events)",
}


class JournalView:
    """The view of the journal's writer, which adds the pending transactions itself."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.path = state_dir / schema.FILE
        self.has_pending = False
        self.damaged_lanes: set[str] = set()
        """Lanes that lost rows to damage that this view has read past."""
        self._database = sqlite3.connect("file::memory:", uri=True)
        self._database.execute("PRAGMA temp_store = MEMORY")
        schema.migrate_database(self._database, 0)
        self._writer = TransactionWriter(self._database)
        self._stored_version = 0
        self._create_views()

    @property
    def pending_bytes(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._database.execute(query).fetchone()[0])

    def close(self) -> None:
        self._database.close()

    def query_rows(self, query: str, values: tuple[object, ...] = ()) -> list[Any]:
        try:
            return self._database.execute(query, values).fetchall()
        except sqlite3.Error as error:
            self._raise_read_error(error)

    def recover(self, error: InputError) -> None:
        """Make the query that raised `error` worth repeating, or raise."""
        raise error

    def attach_journal(self, path: Path) -> None:
        self.detach_journal()
        try:
            self._database.execute("ATTACH ? AS stored", (f"{path.absolute().as_uri()}?mode=ro",))
            self._stored_version = schema.read_version(self._database, self.path, "stored")
            self._create_views()
        except sqlite3.Error as error:
            self.detach_journal()
            self._raise_read_error(error)

    def detach_journal(self) -> None:
        self._stored_version = 0
        with contextlib.suppress(sqlite3.OperationalError):  # it was not attached
            self._database.execute("DETACH stored")
        self._create_views()

    def add_pending(self, transaction: Transaction) -> None:
        self._writer.write(transaction)
        if not self.has_pending:
            self.has_pending = True
            self._create_views()

    def serialize_pending(self) -> bytes:
        return self._database.serialize()

    def replace_pending(self, snapshot: bytes | None) -> None:
        if snapshot:
            self._database.deserialize(snapshot)
        else:
            with self._database:
                for table in schema.DATA_TABLES:
                    self._database.execute(f"DELETE FROM main.{table}")
        self._writer, self.has_pending = TransactionWriter(self._database), bool(snapshot)
        self._create_views()

    def load_spill_records(self, descriptor: int, start: int, end: int) -> bool:
        """Add the spill file's records to the pending rows. Return False if one is damaged."""
        try:
            for is_snapshot, data in spill.read_records(descriptor, start, end):
                if is_snapshot:
                    self.replace_pending(data)
                else:
                    self.add_pending(Transaction.decode(data))
        except spill.DamagedSpillError:
            return False
        return True

    def copy_pending(self, target: sqlite3.Connection) -> None:
        for table in schema.DATA_TABLES:
            rows = self._database.execute(f"SELECT * FROM main.{table}")
            placeholders = ", ".join("?" * len(rows.description))
            try:
                target.executemany(f"REPLACE INTO {table} VALUES ({placeholders})", rows)
            finally:
                rows.close()

    def is_merged(self, generation: int) -> bool:
        """Whether the stored journal already holds this generation of the spill file."""
        query = "SELECT 1 FROM stored.merged_spills WHERE generation = ?"
        return self._stored_version > 1 and bool(JournalView.query_rows(self, query, (generation,)))

    def find_recent_lanes(self) -> set[str]:
        """Return the lanes that lost spill records may have belonged to."""
        query = """SELECT lane FROM main.events WHERE lane NOT NULL UNION SELECT lane FROM events
                   WHERE seq = (SELECT max(seq) FROM events WHERE type = 'lane')"""
        return {lane for (lane,) in JournalView.query_rows(self, query)}

    def _create_views(self) -> None:
        for table in schema.DATA_TABLES:
            stored, pending = (f"SELECT * FROM {name}.{table}" for name in ("stored", "main"))
            if table == "fixes":  # `ordinal` orders pending rows after stored ones
                stored = "SELECT *, rowid AS ordinal FROM stored.fixes"
                pending = "SELECT *, rowid + (1 << 60) AS ordinal FROM main.fixes"
            if self._stored_version == 1:
                stored = _VERSION_1_SELECTS.get(table, stored)
            if not self._stored_version:
                select = pending
            elif self.has_pending:
                select = f"{stored} UNION ALL {pending} {_PENDING_FILTERS.get(table, '')}"
            else:
                select = stored
            self._database.execute(f"DROP VIEW IF EXISTS temp.{table}")
            self._database.execute(f"CREATE TEMP VIEW {table} AS {select}")

    def _raise_read_error(self, error: sqlite3.Error) -> NoReturn:
        is_damaged = schema.is_corruption(error)
        error_type = schema.DamagedJournalError if is_damaged else schema.JournalReadError
        raise error_type(f"{self.path} cannot be read: {error}") from None


class FollowingView(JournalView):
    """The view of any other process. It follows the spill file, and changes no file."""

    def __init__(self, state_dir: Path) -> None:
        super().__init__(state_dir)
        self._header: spill.SpillHeader | None = None
        self._copy: tempfile.TemporaryDirectory[str] | None = None

    def close(self) -> None:
        super().close()
        if self._copy:
            self._copy.cleanup()

    def query_rows(self, query: str, values: tuple[object, ...] = ()) -> list[Any]:
        if not self._stored_version and not self._copy and self.path.exists():
            self.attach_journal(self.path)
        self._follow_spill_file()
        return super().query_rows(query, values)

    def recover(self, error: InputError) -> None:
        """Read a private copy, salvaged if need be.

        SQLite also fails on an intact journal if it has a write-ahead log and its directory is
        full or read-only.
        """
        if self._copy:
            raise error
        try:
            self._copy = tempfile.TemporaryDirectory(prefix="sapper-journal-")
            copy = Path(self._copy.name, schema.FILE)
            for suffix in ("", "-wal"):
                if Path(f"{self.path}{suffix}").exists():
                    shutil.copyfile(f"{self.path}{suffix}", f"{copy}{suffix}")
            if isinstance(error, schema.DamagedJournalError):
                damaged, copy = copy, copy.with_name(salvage.SALVAGED_FILE)
                self.damaged_lanes |= salvage.rebuild_journal(damaged, copy)
        except OSError, sqlite3.Error:
            raise error from None
        self.attach_journal(copy)
        if not self.query_rows("SELECT 1 FROM events LIMIT 1"):
            raise error

    def _follow_spill_file(self) -> None:
        try:
            descriptor = os.open(self.state_dir / spill.FILE, os.O_RDONLY)
        except FileNotFoundError:
            return
        try:
            while header := spill.read_header(descriptor):
                if self._load_new_records(descriptor, header):
                    break
                if spill.read_header(descriptor) == header:  # not a race with the writer
                    self.damaged_lanes |= self.find_recent_lanes()
                    break
                self._header = None
        finally:
            os.close(descriptor)

    def _load_new_records(self, descriptor: int, header: spill.SpillHeader) -> bool:
        previous, self._header = self._header, header
        start = header.end
        if header.start < header.end and not self.is_merged(header.generation):
            start = header.start
            if previous and previous[:2] == header[:2] and previous.end <= header.end:
                return self.load_spill_records(descriptor, previous.end, header.end)
        if self.has_pending:
            self.replace_pending(None)
        return self.load_spill_records(descriptor, start, header.end)
