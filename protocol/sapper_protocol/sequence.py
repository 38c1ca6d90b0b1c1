"""Orders and deduplicates events from the live stream and the history. No sockets or clocks."""

from sapper_protocol.outbound import Coverage, Event, History


class EventSequencer:
    """One console's position in the daemon's journal."""

    def __init__(self) -> None:
        self.after = 0
        self._session: str | None = None
        self._last_seq = 0
        self._unchecked = True
        self._anchor: Event | None = None
        self._delivered: dict[str, int] = {}

    @property
    def is_behind(self) -> bool:
        """Whether to ask for the history after `after`."""
        return self._unchecked or self.after < self._last_seq

    def observe_publisher(self, session: str, last_seq: int) -> None:
        """Records the publisher's session and its latest sequence number."""
        if session != self._session and self._session is not None:
            # The journal may be another one, or have lost its end to a power cut. Read again from
            # the last event delivered: if that is still there, so is all before it.
            self.after = self._anchor.seq - 1 if self._anchor else 0
            self._last_seq, self._unchecked = 0, True
        self._session, self._last_seq = session, max(self._last_seq, last_seq)

    def accept_event(self, event: Event) -> list[Event]:
        self.observe_publisher(event.session, event.seq)
        if self._unchecked or event.seq != self.after + 1:
            return []
        self.after = event.seq
        return self._drop_duplicates([event])

    def accept_history(self, page: History) -> list[Event]:
        self.observe_publisher(page.session, page.last_seq)
        if page.after > self.after or (self._unchecked and page.after != self.after):
            return []
        if self._unchecked and self.after and self._anchor not in page.events[:1]:
            self.after = 0
            return []
        self._unchecked = False
        self.after = max(self.after, page.through)
        return self._drop_duplicates(page.events)

    def _drop_duplicates(self, events: list[Event]) -> list[Event]:
        fresh: list[Event] = []
        for event in events:
            if not isinstance(event, Coverage):
                self._anchor = event
                if event.seq <= self._delivered.get(event.session, 0):
                    continue
                self._delivered[event.session] = event.seq
            fresh.append(event)
        return fresh
