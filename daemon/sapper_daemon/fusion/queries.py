"""Answers consoles' queries from the journal."""

import numpy as np

from sapper_daemon.fusion.publisher import EventPublisher
from sapper_daemon.storage.capture import FIX_FIELDS
from sapper_protocol.inbound import GetEvidence, GetFixes, GetHistory
from sapper_protocol.outbound import Fixes, History, Refusal, Reply

PAGE_FIX_COUNT = 100_000  # 4.8 MB


def answer_query(
    query: GetHistory | GetEvidence | GetFixes, publisher: EventPublisher, last_seq: int
) -> Reply:
    journal, session = publisher.journal, publisher.session
    match query:
        case GetHistory(after=after):
            events, through = journal.get_history(after, last_seq, session)
            return History(
                session=session, after=after, through=through, last_seq=last_seq, events=events
            )
        case GetEvidence(id=id):
            reason = f"there is no picture of alarm {id}"
            return journal.get_evidence(id) or Refusal(code="not_found", reason=reason)
        case GetFixes(lane=lane, start=start):
            fixes = journal.read(lambda reader: reader.read_fixes(lane))
            if fixes is None:
                fixes = np.empty((0, len(FIX_FIELDS)))
            page = fixes[start : start + PAGE_FIX_COUNT]
            return Fixes(lane=lane, start=start, total=len(fixes), fixes=page)
