"""Pages of the journal for consoles that catch up."""

from sapper_daemon.storage.reader import JournalReader
from sapper_protocol.outbound import Event

PAGE_EVENTS = 500
PAGE_STRETCHES = 4000


def read_history_page(
    reader: JournalReader, after: int, last_seq: int, session: str
) -> tuple[list[Event], int]:
    """Return the next events after number `after`, and the number that they run through."""
    through = last_seq
    for table, limit in (("events", PAGE_EVENTS), ("coverage", PAGE_STRETCHES)):
        query = f"SELECT seq FROM {table} WHERE seq > ? ORDER BY seq LIMIT 1 OFFSET ?"
        through = min([through, *(seq for (seq,) in reader.query_rows(query, after, limit))])
    condition = "seq > ? AND seq <= ?"
    page: list[Event] = reader.select_events(condition, after, through)
    page += reader.select_coverage_events(session, condition, after, through)
    return sorted(page, key=lambda event: event.seq), through
