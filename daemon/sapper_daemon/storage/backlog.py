"""The transactions that wait for the journal: in memory, and mirrored in the spill file."""

import contextlib
import os
import sqlite3
from typing import NamedTuple

from sapper_config.base import InputError
from sapper_daemon.storage import spill
from sapper_daemon.storage.loss_markers import (
    LossMarker,
    read_loss_markers,
    remove_loss_marker,
    write_loss_marker,
)
from sapper_daemon.storage.transaction import Transaction
from sapper_daemon.storage.view import JournalView
from sapper_protocol.outbound import Alarm, Coverage

COMPACTION_BYTES = 2 << 20
"""After this many bytes of transactions, a snapshot replaces them. It bounds the time to load."""


class IssuedNumbers(NamedTuple):
    """The highest numbers that have been published."""

    last_seq: int = 0
    last_id: int = 0
    last_event_seq: int = 0


class Backlog:
    def __init__(self, view: JournalView) -> None:
        self.path = view.state_dir / spill.FILE
        self.issued = IssuedNumbers()
        self._view, self._state_dir = view, view.state_dir
        self._own_markers: dict[str, LossMarker] = {}
        self._uncompacted_bytes = 0
        self._spill: spill.SpillWriter | None = None
        with contextlib.suppress(OSError, InputError):
            self._load_spill_file()

    @property
    def has_volatile_events(self) -> bool:
        """Whether some published events exist only in this process's memory."""
        return bool(self._own_markers)

    def read_losses(self) -> list[LossMarker]:
        """Return the markers of events that are lost for good."""
        markers = read_loss_markers(self._state_dir)
        return [marker for marker in markers if marker not in self._own_markers.values()]

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def record_numbers(self, transaction: Transaction) -> None:
        """Note the numbers in `transaction` outside the journal, which may yet be damaged."""
        last_seq, last_id, last_event_seq = self.issued
        for event, _ in transaction.events:
            last_seq = max(last_seq, event.seq)
            if not isinstance(event, Coverage):
                last_event_seq = event.seq
            if isinstance(event, Alarm):
                last_id = max(last_id, event.id)
        if transaction.events:
            self.issued = self.issued._replace(last_seq=last_seq, last_event_seq=last_event_seq)
            self.reserve_alarm_ids(last_id)

    def reserve_alarm_ids(self, last_id: int) -> None:
        self.issued = self.issued._replace(last_id=last_id)
        if self._spill:
            with contextlib.suppress(OSError):
                self._spill.update_header(**self.issued._asdict())

    def add_transaction(self, transaction: Transaction, durably: bool) -> bool:
        """Return False, and keep nothing, if `durably` is set and the spill file fails."""
        region_bytes = self._spill.region_bytes if self._spill else 0
        if self._view.pending_bytes > region_bytes // 4:
            transaction.evidence.clear()  # the remaining space is for alarms and coverage
        data, is_spilled = transaction.encode(), False
        if self._spill:
            with contextlib.suppress(OSError):
                self._spill.append_transaction(data, sync=durably)
                is_spilled = True
        if durably and not is_spilled:
            return False
        self._view.add_pending(transaction)
        self.record_numbers(transaction)
        self._uncompacted_bytes += len(data)
        is_first_failure = not (is_spilled or self._own_markers)
        if is_first_failure or self._uncompacted_bytes > min(COMPACTION_BYTES, region_bytes):
            is_spilled |= self._compact()
        if not is_spilled:
            self._mark_volatile(transaction)
        return True

    def merge_into(self, database: sqlite3.Connection) -> None:
        """Move every pending row to `database`, or raise `sqlite3.Error` and keep them."""
        generation = self._spill.header.generation if self._spill else 0
        with database:
            self._view.copy_pending(database)
            # This row also proves that the journal is writable when nothing is pending.
            database.execute("DELETE FROM merged_spills")
            database.execute("INSERT INTO merged_spills VALUES (?)", (generation,))
        self._view.replace_pending(None)
        self._clear_spill_file()
        self._remove_own_markers()

    def _load_spill_file(self) -> None:
        writer = spill.SpillWriter(self._state_dir)
        header = writer.header
        self.issued = IssuedNumbers(header.last_seq, header.last_id, header.last_event_seq)
        is_merged = self._view.is_merged(header.generation)
        self._spill = writer
        if is_merged:
            self._clear_spill_file()
        elif not self._view.load_spill_records(writer.descriptor, header.start, header.end):
            for lane in self._view.find_recent_lanes():
                write_loss_marker(self._state_dir, LossMarker("damaged", 0, 0, lane))
            self._compact()

    def _clear_spill_file(self) -> None:
        self._uncompacted_bytes = 0
        if self._spill:
            try:
                self._spill.clear_records()
                os.fsync(self._spill.descriptor)
            except OSError:  # records added to a merged generation would be ignored
                self._spill.close()
                self._spill = None

    def _compact(self) -> bool:
        self._uncompacted_bytes = 0
        if not self._spill:
            return False
        try:
            self._spill.replace_records(self._view.serialize_pending())
        except OSError:
            return False
        self._remove_own_markers()
        return True

    def _mark_volatile(self, transaction: Transaction) -> None:
        for lane in {event.lane or "" for event, _ in transaction.events}:
            marker = LossMarker("unwritten", self.issued.last_seq, self.issued.last_id, lane)
            write_loss_marker(self._state_dir, marker, self._own_markers.get(lane))
            self._own_markers[lane] = marker

    def _remove_own_markers(self) -> None:
        while self._own_markers:
            remove_loss_marker(self._state_dir, self._own_markers.popitem()[1])
