"""Numbers each event, writes it to the journal, publishes it, and then has it synced."""

import math
import secrets
import time
from collections.abc import Callable
from typing import Any

from sapper_daemon.runtime.shared_state import SharedState
from sapper_daemon.storage.journal import Journal
from sapper_daemon.storage.loss_markers import REASONS, remove_loss_marker
from sapper_daemon.storage.sync_thread import SYNC_INTERVAL_S
from sapper_protocol.codec import encode
from sapper_protocol.fields import Source
from sapper_protocol.outbound import Coverage, Event, Incomplete

DAMAGE_FAULT_S = 60.0


class EventPublisher:
    def __init__(
        self, journal: Journal, shared: SharedState, publish: Callable[[bytes], object]
    ) -> None:
        self.journal, self._shared, self._publish = journal, shared, publish
        self.session = secrets.token_hex(6)
        self._frames: list[bytes] = []
        self._sync_at = math.inf
        self._salvage_count = 0
        # Whatever the previous fusion process held only in memory died with it.
        shared.has_lost_events |= shared.has_volatile_events
        stored = journal.read(lambda reader: reader.read_last_numbers()) or (0, 0, 0)
        issued = [stored[:2], journal.backlog.issued[:2], (shared.last_seq, shared.last_id)]
        issued += [(marker.last_seq, marker.last_id) for marker in journal.backlog.read_losses()]
        shared.last_seq, shared.last_id = map(max, zip(*issued, strict=True))
        self._has_losses_to_publish = True
        self.retry()

    def build_envelope(self, lane: str | None, source: Source | None) -> dict[str, Any]:
        """Return the fields that every published message has."""
        return {"session": self.session, "time": time.time(), "lane": lane, "source": source}

    def add_event[E: Event](
        self, event_type: type[E], lane: str | None, source: Source | None, /, **fields: Any
    ) -> E:
        envelope = self.build_envelope(lane, source)
        event: Any = event_type(seq=self._shared.last_seq + 1, **envelope, **fields)
        self._shared.last_seq += 1
        self._frames.append(encode(event))
        self.journal.add_event(event, self._frames[-1])
        # Coverage changes several times a second, so syncing each would wear out a flash card.
        delay_s = SYNC_INTERVAL_S if event_type is Coverage else 0.0
        self._sync_at = min(self._sync_at, time.monotonic() + delay_s)
        return event  # type: ignore[no-any-return]

    def commit(self) -> None:
        self.journal.save()
        self._publish_frames()

    def commit_durably(self) -> bool:
        """Publish the added events only once they are on disk. Otherwise discard them."""
        if is_durable := self.journal.save(durably=True):
            self._publish_frames()
        else:
            self._shared.last_seq -= len(self._frames)
            self._frames.clear()
        return is_durable

    def sync(self) -> None:
        """Start a background sync, if one is due."""
        if time.monotonic() >= self._sync_at:
            self._sync_at = math.inf
            self.journal.sync()

    def retry(self) -> None:
        """Recover from journal failures. Call it regularly, between commits."""
        self.journal.retry()
        self.sync()
        if self._salvage_count != self.journal.salvage_count:
            self._salvage_count, self._has_losses_to_publish = self.journal.salvage_count, True
            text = "the journal was damaged: it was salvaged, and the original is kept beside it"
            self._shared.report_fault("journal_damaged", text, DAMAGE_FAULT_S)
        if self._has_losses_to_publish and not self.journal.fault:
            self._publish_losses()
        self._shared.has_volatile_events = self.journal.backlog.has_volatile_events

    def _publish_frames(self) -> None:
        self._shared.has_volatile_events = self.journal.backlog.has_volatile_events
        for frame in self._frames:
            self._publish(frame)
        self._frames.clear()

    def _publish_losses(self) -> None:
        """Replace the loss markers by `Incomplete` events."""
        markers = self.journal.backlog.read_losses()
        for lane, cause in {m.lane: m.cause for m in markers if m.lane}.items():
            source = next((event.source for event in self.journal.get_events("lane", lane)), None)
            self.add_event(Incomplete, lane, source, reason=REASONS[cause])
        if self.commit_durably():
            self.journal.backlog.reserve_alarm_ids(self._shared.last_id)
            for marker in markers:
                remove_loss_marker(self.journal.state_dir, marker)
            self._has_losses_to_publish = False
