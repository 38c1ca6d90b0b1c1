"""Reads the journal, whether or not a daemon is writing it.

Results include the events in the spill file. A damaged journal is read through a salvaged copy.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from sapper_config.base import InputError
from sapper_daemon.storage import schema, spill
from sapper_daemon.storage.capture import FIX_FIELDS
from sapper_daemon.storage.loss_markers import REASONS, read_loss_markers
from sapper_daemon.storage.view import FollowingView, JournalView
from sapper_protocol import outbound
from sapper_protocol.codec import Malformed
from sapper_protocol.inbound import Open
from sapper_workers.position.track import Fix, Track
from sapper_workers.records import F64, Alarm, Evidence, Stretch


class ResumePoint(NamedTuple):
    """A lane's last journalled state."""

    lane: Open
    reason: str
    """Why it closed, if it did."""
    published: int
    origin_m: float


def add_fixes(track: Track, fixes: F64) -> None:
    """Add rows of `FIX_FIELDS` to `track`."""
    for along_m, time_s, latitude, longitude, *optional in fixes.tolist():
        known = (None if math.isnan(value) else value for value in optional)
        track.add_fix(along_m, Fix(latitude, longitude, *known), time_s)


class JournalReader:
    def __init__(self, state_dir: Path, view: JournalView | None = None) -> None:
        self.path = state_dir / schema.FILE
        if not (view or self.path.is_file() or (state_dir / spill.FILE).is_file()):
            raise InputError(f"{state_dir} holds no journal: is it the daemon's state directory?")
        self._view = view

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._view:
            self._view.close()
        self._view = None

    def query_rows(self, query: str, *values: object) -> list[Any]:
        return self._query(query, values, None)

    def select_events(self, condition: str, *values: object) -> list[Any]:
        """Return the events that meet an SQL condition."""
        query = f"SELECT body FROM events WHERE {condition}"
        return self._query(query, values, schema.decode_event)

    def select_coverage_events(
        self, session: str, condition: str, *values: object
    ) -> list[outbound.Coverage]:
        """Return the coverage rows that meet an SQL condition, as one event for each lane."""
        columns = f"lane, seq, time, {schema.STRETCH_COLUMNS}"
        rows_by_lane = defaultdict(list)
        for row in self.query_rows(f"SELECT {columns} FROM coverage WHERE {condition}", *values):
            rows_by_lane[row[0]].append(row)
        events = []
        for lane, rows in rows_by_lane.items():
            seq, time = max(row[1:3] for row in rows)
            source = next((event.source for event in self.read_events("lane", lane)), None)
            envelope = {"session": session, "time": time, "lane": lane, "source": source}
            stretches = schema.convert_stretches(Stretch(*row[3:]) for row in rows)
            events.append(outbound.Coverage(**envelope, seq=seq, stretches=stretches))
        return events

    def read_events(self, type: str, lane: str | None = None) -> list[Any]:
        if lane is None:
            return self.select_events("type = ? ORDER BY seq", type)
        return self.select_events("type = ? AND lane = ? ORDER BY seq", type, lane)

    def read_last_event(self, type: str) -> Any:
        events = self.select_events("seq = (SELECT max(seq) FROM events WHERE type = ?)", type)
        return events[0] if events else None

    def read_last_numbers(self) -> tuple[int, int, int]:
        """Return the highest event number, alarm id, and number of an event other than coverage."""
        event_seq, coverage_seq, alarm_id = (
            max((value or 0 for (value,) in self.query_rows(query)), default=0)
            for query in (
                "SELECT seq FROM events ORDER BY seq DESC LIMIT 1",
                "SELECT seq FROM coverage ORDER BY seq DESC LIMIT 1",
                "SELECT id FROM events ORDER BY id DESC LIMIT 1",
            )
        )
        return max(event_seq, coverage_seq), alarm_id, event_seq

    def read_lane_ids(self) -> list[str]:
        """Return every lane that has left a trace, in order of opening."""
        query = "SELECT lane FROM events WHERE lane NOT NULL GROUP BY lane ORDER BY min(seq)"
        lanes = [lane for (lane,) in self.query_rows(query)]
        return list(dict.fromkeys([*lanes, *self._read_unjournalled_losses()]))

    def read_lane_events(self, lane: str) -> list[outbound.Event]:
        """Return all events of `lane` except coverage, in order.

        A loss that is not yet in the journal is appended as an `Incomplete` event.
        """
        types = [type for (type,) in self.query_rows("SELECT DISTINCT type FROM events")]
        condition = f"type IN ({', '.join('?' * len(types))}) AND lane = ? ORDER BY seq"
        events: list[outbound.Event] = self.select_events(condition, *types, lane)
        # Damage to the other tables is found only by reading them.
        self.query_rows("SELECT sum(to_m) FROM coverage WHERE lane = ?", lane)
        self.query_rows("SELECT max(body) FROM fixes WHERE lane = ?", lane)
        if reason := self._read_unjournalled_losses().get(lane):
            envelope: dict[str, Any] = {"session": "", "time": 0.0, "source": None, "seq": 0}
            if events:
                envelope = events[-1].model_dump(include=set(envelope))
            envelope["seq"] += 1
            events.append(outbound.Incomplete(**envelope, lane=lane, reason=reason))
        return events

    def read_alarms(self, lane: str) -> list[Alarm]:
        """Return the latest revision of each alarm, superseded or not."""
        latest = "SELECT max(seq) FROM events WHERE type = 'alarm' AND lane = ? GROUP BY id"
        # Converted one at a time: messages take several times the memory of records.
        return self._query(
            f"SELECT body FROM events WHERE seq IN ({latest}) ORDER BY id",
            (lane,),
            lambda body: schema.convert_to_alarm_record(schema.decode_event(body)),  # type: ignore[arg-type]
        )

    def read_coverage(self, lane: str) -> list[Stretch]:
        query = f"SELECT {schema.STRETCH_COLUMNS} FROM coverage WHERE lane = ?"
        return [Stretch(*row) for row in self.query_rows(query, lane)]

    def read_coverage_extent(self, lane: str) -> dict[int, tuple[float, float]]:
        """Return each channel's lowest and highest reported position, without loading the rows."""
        query = "SELECT channel, min(from_m), max(to_m) FROM coverage WHERE lane = ? GROUP BY 1"
        return {channel: (low, high) for channel, low, high in self.query_rows(query, lane)}

    def read_fixes(self, lane: str, latest: int = -1) -> F64:
        """Return [fix, FIX_FIELDS], from all the lane's rows or from the `latest` ones."""
        query = "SELECT body FROM fixes WHERE lane = ? ORDER BY ordinal DESC LIMIT ?"
        data = b"".join(body for (body,) in reversed(self.query_rows(query, lane, latest)))
        return np.frombuffer(data, "<f8").reshape(-1, len(FIX_FIELDS))

    def read_evidence_message(self, alarm_id: int) -> outbound.Evidence | None:
        query = "SELECT body FROM evidence WHERE id = ?"
        messages = self._query(query, (alarm_id,), schema.decode_evidence)
        return messages[-1] if messages else None

    def read_evidence(self, alarm_id: int) -> Evidence | None:
        if not (message := self.read_evidence_message(alarm_id)):
            return None
        return Evidence(**{field.name: getattr(message, field.name) for field in fields(Evidence)})

    def _read_unjournalled_losses(self) -> dict[str, str]:
        markers = read_loss_markers(self.path.parent)
        losses = {marker.lane: REASONS[marker.cause] for marker in markers if marker.lane}
        damaged_lanes = sorted(self._view.damaged_lanes) if self._view else []
        return losses | dict.fromkeys(damaged_lanes, REASONS["damaged"])

    def _query(
        self, query: str, values: tuple[object, ...], decode: Callable[[bytes], Any] | None
    ) -> list[Any]:
        view = self._view = self._view or FollowingView(self.path.parent)
        while True:
            try:
                rows = view.query_rows(query, values)
                return [decode(body) for (body,) in rows] if decode else rows
            except (Malformed, TypeError) as error:
                view.recover(schema.DamagedJournalError(f"{self.path} is damaged: {error}"))
            except schema.JournalReadError as error:
                view.recover(error)


def read_resume_point(state_dir: Path, lane: str) -> ResumePoint | None:
    """Return None for a new lane, and for an unreadable journal, which must not stop a lane."""
    try:
        with JournalReader(state_dir) as reader:
            events = reader.read_events("lane", lane)
            query = "SELECT published, origin_m FROM progress WHERE lane = ? ORDER BY 1 DESC"
            rows = reader.query_rows(query, lane)
    except InputError:
        return None
    if not events:
        return None
    opened = Open(**events[-1].model_dump(include=set(Open.model_fields) - {"type"}))
    published, origin_m = rows[0] if rows else (0, None)
    origin_m = math.nan if origin_m is None else origin_m
    return ResumePoint(opened, events[-1].reason, published, origin_m)
