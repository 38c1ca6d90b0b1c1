"""Writes the journal. What it cannot take goes to the spill file, and is merged in later.

If the spill file fails too, events stay in memory, and loss markers say so until they are stored.
Reads see all three.
"""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sapper_config.base import InputError
from sapper_daemon.storage import salvage, schema
from sapper_daemon.storage.backlog import Backlog
from sapper_daemon.storage.history import read_history_page
from sapper_daemon.storage.lifecycle import connect_journal
from sapper_daemon.storage.reader import JournalReader
from sapper_daemon.storage.sync_thread import SyncThread
from sapper_daemon.storage.transaction import Transaction, TransactionWriter
from sapper_daemon.storage.view import JournalView
from sapper_protocol.codec import encode
from sapper_protocol.outbound import Alarm, Event, Evidence

RETRY_S = 1.0
SALVAGE_RETRY_S = 30.0
SALVAGE_WAIT_S = 0.3
"""How long the caller waits for a salvage. A longer one goes on in the background."""


class Journal:
    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.salvage_count = 0
        self._view = JournalView(state_dir)
        self._reader = JournalReader(state_dir, self._view)
        self._writer: TransactionWriter | None = None
        self._transaction = Transaction()
        self._syncer = SyncThread()
        self._salvager: threading.Thread | None = None
        self._failure: str | None = None
        self._retry_at = self._salvage_at = 0.0
        self._reconnect()
        self.backlog = Backlog(self._view)
        self._retry_at = 0.0
        self.retry()

    @property
    def fault(self) -> str | None:
        if not self._failure:
            return self._syncer.error and f"the journal cannot be synced: {self._syncer.error}"
        if self.backlog.has_volatile_events:
            return f"{self._failure}; events are held only in memory, and are lost on exit"
        return f"{self._failure}; events are held in the spill file"

    def add_event(self, event: Event, frame: bytes) -> None:
        self._transaction.events.append((event, frame))

    def add_evidence(self, evidence: Evidence) -> None:
        self._transaction.evidence.append((evidence.id, encode(evidence)))

    def add_fixes(self, lane: str, data: bytes) -> None:
        self._transaction.fixes.append((lane, data))

    def set_progress(self, lane: str, published: int, origin_m: float) -> None:
        self._transaction.progress.append((lane, published, origin_m))

    def save(self, durably: bool = False) -> bool:
        """Commit what was added. With `durably`, sync it too, or discard it and return False."""
        transaction, self._transaction = self._transaction, Transaction()
        if not transaction:
            return True
        if self._writer and not self._failure:
            writer = self._writer
            if self._attempt(lambda: writer.write(transaction), durably):
                self.backlog.record_numbers(transaction)
                return True
        return self.backlog.add_transaction(transaction, durably)

    def sync(self) -> None:
        log_path = self.state_dir / f"{schema.FILE}-wal"
        self._syncer.request_sync(self.backlog.path if self._failure else log_path)

    def retry(self) -> None:
        """Try, at most once in `RETRY_S`, to move the backlog into the journal."""
        if self._salvager:
            if self._salvager.is_alive():
                return
            self._salvager, self._retry_at = None, 0.0
        if not (self._failure or self._view.has_pending) or time.monotonic() < self._retry_at:
            return
        if not self._writer:
            self._reconnect()
        if (writer := self._writer) and self._attempt(
            lambda: self.backlog.merge_into(writer.database), durably=True
        ):
            self._failure = None

    def close(self) -> None:
        self.save()
        self._retry_at = 0.0
        self.retry()
        self._syncer.stop()
        self.backlog.close()
        self._view.close()
        if self._writer:
            self._writer.database.close()

    def read[T](self, query: Callable[[JournalReader], T]) -> T | None:
        """Run `query` on everything that has been saved. Return None if that is unreadable."""
        for _ in range(2):
            if self._salvager and not self._salvager.is_alive():
                self.retry()
            try:
                return query(self._reader)
            except schema.DamagedJournalError as error:
                self._start_salvage(str(error))
            except InputError:
                break
        return None

    def get_alarm(self, alarm_id: int) -> Alarm | None:
        return self._get_last_event("id = ?", alarm_id)  # type: ignore[no-any-return]

    def get_event(self, seq: int) -> Event | None:
        return self._get_last_event("seq = ?", seq)  # type: ignore[no-any-return]

    def find_request(self, request_id: str) -> Event | None:
        """Return the event that the command with `request_id` produced, if it has been recorded."""
        condition = "seq = (SELECT seq FROM requests WHERE request_id = ?)"
        return self._get_last_event(condition, request_id)  # type: ignore[no-any-return]

    def get_events(self, type: str, lane: str | None = None) -> list[Any]:
        return self.read(lambda reader: reader.read_events(type, lane)) or []

    def get_evidence(self, alarm_id: int) -> Evidence | None:
        return self.read(lambda reader: reader.read_evidence_message(alarm_id))

    def get_history(self, after: int, last_seq: int, session: str) -> tuple[list[Event], int]:
        """Return a page of the events after `after`, and the number that it runs through."""
        page = self.read(lambda reader: read_history_page(reader, after, last_seq, session))
        # An empty page that makes no progress keeps the console in `catching_up`.
        return ([], after) if page is None or self._salvager else page

    def _get_last_event(self, condition: str, value: object) -> Any:
        clause = f"{condition} ORDER BY seq DESC LIMIT 1"
        events = self.read(lambda reader: reader.select_events(clause, value))
        return events[0] if events else None

    def _reconnect(self) -> None:
        def connect() -> None:
            self._writer = TransactionWriter(connect_journal(self.state_dir))

        self._attempt(connect)
        if not self._salvager:
            with contextlib.suppress(InputError):  # the view then holds the backlog alone
                self._view.attach_journal(self._view.path)

    def _attempt(self, write: Callable[[], None], durably: bool = False) -> bool:
        database = self._writer.database if self._writer and durably else None
        try:
            if database:
                database.execute("PRAGMA synchronous = FULL")
            write()
            if database:
                database.execute("PRAGMA synchronous = NORMAL")
        except (sqlite3.Error, OSError) as error:
            self._failure = f"the journal cannot be written: {error}"
            self._retry_at = time.monotonic() + RETRY_S
            if isinstance(error, sqlite3.Error) and schema.is_corruption(error):
                self._start_salvage(self._failure)
            return False
        return True

    def _start_salvage(self, failure: str) -> None:
        def run_salvage() -> None:
            try:
                salvage.salvage_journal(self.state_dir)
                self.salvage_count += 1
            except OSError, sqlite3.Error:
                self._salvage_at = time.monotonic() + SALVAGE_RETRY_S

        self._failure = failure
        self._view.detach_journal()
        if self._writer:
            self._writer.database.close()
            self._writer = None
        if not self._salvager and time.monotonic() >= self._salvage_at:
            self._salvager = threading.Thread(target=run_salvage, daemon=True)
            self._salvager.start()
            self._salvager.join(SALVAGE_WAIT_S)
