"""Derives each alarm's status from alarm, acknowledgement, dig and withdrawal events.

`sapper.state.LaneState` and the daemon's Cursor-on-Target feed both use this one derivation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self

from sapper_daemon.storage.schema import convert_to_alarm_record
from sapper_protocol import outbound
from sapper_protocol.outbound import Acknowledgement, Dig
from sapper_workers.records import Alarm

type Status = Literal["open", "acknowledged", "marked", "mine", "false_alarm", "other", "missed"]
"""`missed` is the status of a mine that was reported where there was no alarm."""

UNDUG_STATUSES: tuple[Status, ...] = ("open", "acknowledged", "marked")


def format_record_state(is_open: bool, is_incomplete: bool) -> str:
    """Return the `lane_state` of exports and markers."""
    return ", ".join(["open"] * is_open + ["incomplete"] * is_incomplete) or "closed"


def format_utc_time(time: float | None) -> str | None:
    """Return seconds since 1970 in ISO 8601 form."""
    return None if time is None else f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"


def build_status_fields(
    status: Status, event: Acknowledgement | Dig | None
) -> dict[str, str | float | None]:
    """Return the fields with which exports and markers give a status and the event that set it."""
    dig = event if isinstance(event, Dig) else None
    return {
        "status": status,
        "status_time": format_utc_time(event.time) if event else None,
        "status_by": event.by or None if event else None,
        "status_note": event.note or None if event else None,
        "found": dig.found or None if dig else None,
        "found_depth_m": dig.depth_m if dig else None,
    }


@dataclass(frozen=True)
class AlarmState:
    """The latest revision of an alarm, with the operators' responses to it."""

    alarm: Alarm
    raised_time: float | None = None
    """Seconds since 1970; None for an alarm that was detected in a recording."""
    acknowledgement: Acknowledgement | None = None
    """The first one that still applies."""
    marking: Acknowledgement | None = None
    """The first acknowledgement that says that the position is marked on the ground."""
    digs: tuple[Dig, ...] = ()
    """Not withdrawn, oldest first, including those of the alarms that this one superseded."""
    is_superseded: bool = False

    @property
    def status_event(self) -> Acknowledgement | Dig | None:
        """The event that determines `status`. A mine that was found outranks any later dig."""
        mines = [dig for dig in self.digs if dig.verdict == "mine"]
        return (mines or self.digs)[-1] if self.digs else self.marking or self.acknowledgement

    @property
    def status(self) -> Status:
        match self.status_event:
            case Dig(verdict=verdict):
                return verdict
            case Acknowledgement(marked=marked):
                return "marked" if marked else "acknowledged"
        return "open"

    @property
    def has_conflicting_digs(self) -> bool:
        return len({dig.verdict for dig in self.digs}) > 1


class _Entry(NamedTuple):
    alarm: Alarm
    raised_time: float | None
    escalated_seq: int
    """The `seq` at which the alarm's kind changed to mine, else 0."""
    superseded_seq: int


class AlarmRegister:
    def __init__(self) -> None:
        self.alarms: dict[int, AlarmState] = {}
        """By id, the superseded included."""
        self.open_alarms: dict[int, AlarmState] = {}
        self.digs: dict[int, Dig] = {}
        """By `seq`, missed mines included and the withdrawn excluded."""
        self._entries: dict[int, _Entry] = {}
        self._responses: dict[int, tuple[Acknowledgement | Dig, ...]] = {}
        self._predecessors: dict[int, frozenset[int]] = {}

    def apply_event(self, event: outbound.Event) -> list[AlarmState]:
        """Return the alarms that `event` changed."""
        match event:
            case outbound.Alarm():
                return self.add_revision(convert_to_alarm_record(event), event.time, event.seq)
            case Acknowledgement() | Dig():
                if isinstance(event, Dig):
                    self.digs[event.seq] = event
                if event.id is not None:
                    self._responses[event.id] = (*self._responses.get(event.id, ()), event)
                    return self._update_states(event.id)
            case outbound.Withdrawal():
                if (dig := self.digs.pop(event.dig, None)) and dig.id is not None:
                    return self._update_states(dig.id)
        return []

    def add_revision(
        self, alarm: Alarm, time: float | None = None, seq: int = 0
    ) -> list[AlarmState]:
        """Return the alarms that this revision changed."""
        entry = self._entries.get(alarm.id) or _Entry(alarm, time, 0, 0)
        if alarm.kind == "mine" != entry.alarm.kind:
            entry = entry._replace(escalated_seq=seq)
        if (successor := alarm.superseded_by) is not None:
            entry = entry._replace(superseded_seq=entry.superseded_seq or seq)
            known = self._predecessors.get(successor, frozenset())
            self._predecessors[successor] = known | {alarm.id}
        self._entries[alarm.id] = entry._replace(alarm=alarm)
        return self._update_states(alarm.id, *self._predecessors.get(alarm.id, ()))

    def resolve_alarm(self, alarm_id: int) -> AlarmState | None:
        """Return the alarm that now represents the object that `alarm_id` named."""
        return self.alarms.get(self._resolve_id(alarm_id))

    def remove_alarm(self, alarm_id: int) -> None:
        """Discard all that is held of an alarm, so that a long-lived register stays bounded."""
        for response in self._responses.get(alarm_id, ()):
            self.digs.pop(response.seq, None)
        for table in (self.alarms, self.open_alarms, self._entries):
            table.pop(alarm_id, None)
        self._responses.pop(alarm_id, None)
        self._predecessors.pop(alarm_id, None)

    def copy(self) -> Self:
        duplicate = type(self)()
        vars(duplicate).update({name: dict(table) for name, table in vars(self).items()})
        return duplicate

    def _resolve_id(self, alarm_id: int) -> int:
        """An alarm whose successor is unknown, or is part of a cycle, represents itself."""
        current, visited = alarm_id, {alarm_id}
        while entry := self._entries.get(current):
            successor = entry.alarm.superseded_by
            if successor is None or successor not in self._entries:
                break
            if successor in visited:
                return alarm_id
            visited.add(current := successor)
        return current

    def _update_states(self, *alarm_ids: int) -> list[AlarmState]:
        changed = []
        for alarm_id in dict.fromkeys((*alarm_ids, *map(self._resolve_id, alarm_ids))):
            if alarm_id not in self._entries:
                continue
            state = self._build_state(alarm_id)
            if state != self.alarms.get(alarm_id):
                changed.append(state)
            self.alarms[alarm_id] = state
            if state.status == "open" and not state.is_superseded:
                self.open_alarms[alarm_id] = state
            else:
                self.open_alarms.pop(alarm_id, None)
        return changed

    def _build_state(self, alarm_id: int) -> AlarmState:
        entry = self._entries[alarm_id]
        responses = sorted(self._iterate_responses(entry), key=lambda event: event.seq)
        acknowledgements = [event for event in responses if isinstance(event, Acknowledgement)]
        return AlarmState(
            entry.alarm,
            entry.raised_time,
            next(iter(acknowledgements), None),
            next((event for event in acknowledgements if event.marked), None),
            tuple(event for event in responses if isinstance(event, Dig)),
            is_superseded=self._resolve_id(alarm_id) != alarm_id,
        )

    def _iterate_responses(self, entry: _Entry) -> Iterator[Acknowledgement | Dig]:
        """Yield the responses that apply to `entry`, from itself and from its predecessors.

        A dig always applies. An acknowledgement does not if the object has since become a mine.
        Nor does one that was given to another alarm before that was merged into this one, unless
        it marked the ground: the operator has not seen this alarm.
        """
        family = [entry.alarm.id]
        for alarm_id in family:
            family += self._predecessors.get(alarm_id, frozenset()).difference(family)
            if not (member := self._entries.get(alarm_id)):
                continue
            is_same_kind = member.alarm.kind == entry.alarm.kind
            for event in self._responses.get(alarm_id, ()):
                if isinstance(event, Dig):
                    if event.seq in self.digs:
                        yield event
                elif event.seq > max(entry.escalated_seq, member.escalated_seq) and (
                    member is entry
                    or event.seq > member.superseded_seq
                    or (event.marked and is_same_kind)
                ):
                    yield event
