"""Journals and logs the start and the end of every fault."""

import structlog

from sapper_daemon.fusion.health import BLOCKING_FAULTS
from sapper_daemon.fusion.publisher import EventPublisher
from sapper_protocol.outbound import FaultChange, Heartbeat

log = structlog.get_logger()


class FaultLog:
    """A fault that outlasts a lane ends on that lane, and starts again on the next."""

    def __init__(self, publisher: EventPublisher) -> None:
        self._publisher = publisher
        # Faults that an earlier fusion process left active. Each lane change ends them all, so
        # they are among the latest events.
        condition = "type = 'fault_change' ORDER BY seq DESC LIMIT 1000"
        events = publisher.journal.read(lambda reader: reader.select_events(condition)) or []
        latest = {(event.lane, event.code): event for event in reversed(events)}
        self._active: dict[tuple[str | None, str], FaultChange] = {
            key: event for key, event in latest.items() if event.active
        }

    def record_changes(self, heartbeat: Heartbeat) -> bool:
        """Publish how the faults of `heartbeat` differ from the last. Return whether they do."""
        keys = {(heartbeat.lane, code) for code in heartbeat.faults}
        if keys == self._active.keys():
            return False
        for lane, code in [key for key in self._active if key not in keys]:
            start = self._active.pop((lane, code))
            along_m = heartbeat.along_m if lane == heartbeat.lane else None
            fields = start.model_dump(include={"code", "text", "blocking"})
            self._publisher.add_event(
                FaultChange, lane, start.source, **fields, active=False, along_m=along_m
            )
            if code not in heartbeat.faults:
                log.info("fault over", code=code)
        for code, text in heartbeat.faults.items():
            if (heartbeat.lane, code) not in self._active:
                self._active[heartbeat.lane, code] = self._publisher.add_event(
                    FaultChange,
                    heartbeat.lane,
                    heartbeat.source,
                    code=code,
                    text=text,
                    active=True,
                    blocking=code in BLOCKING_FAULTS,
                    along_m=heartbeat.along_m,
                )
                log.warning("fault", code=code, text=text, lane=heartbeat.lane)
        self._publisher.commit()
        self._publisher.sync()
        return True
