"""The live Cursor-on-Target feed: sends live lanes' markers to the configured address."""

import contextlib
import select
import socket
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from sapper_config.base import InputError
from sapper_config.position import CotSettings, parse_host_and_port
from sapper_daemon.fusion.cot_events import (
    Marker,
    MarkerLane,
    build_alarm_marker,
    build_event,
    build_missed_mine_marker,
    encode_event,
)
from sapper_daemon.storage.alarm_register import AlarmRegister, format_record_state
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import outbound
from sapper_workers.records import Alarm

MAX_MARKERS = 10_000
"""The number of most recent markers that the feed repeats."""
RETRY_INTERVAL_S = 1.0
REPEAT_SPACING_S = 0.005
"""Between two repeated markers, so that repeats cannot flood a radio link."""

_MARKER_EVENT = (
    outbound.Lane
    | outbound.Incomplete
    | outbound.Alarm
    | outbound.Acknowledgement
    | outbound.Dig
    | outbound.Withdrawal
)

type _MarkerId = tuple[str, str]  # lane id, marker key


class MarkerTable:
    """The latest state of the `MAX_MARKERS` most recent markers, and which of them are unsent."""

    def __init__(self) -> None:
        self.markers: dict[_MarkerId, Marker] = {}
        self.unsent: dict[_MarkerId, None] = {}
        self._register = AlarmRegister()
        self._first_times: dict[str, float] = {}
        self._last_seqs: dict[str, int] = {}
        self._descriptions: dict[str, outbound.Lane] = {}
        self._incomplete_lanes: set[str] = set()

    def apply_event(self, event: outbound.Event) -> None:
        """An event that was both read from the journal and published is applied once."""
        lane_id = event.lane
        if lane_id is None or event.seq <= self._last_seqs.get(lane_id, 0):
            return
        if not isinstance(event, outbound.Incomplete):  # the reader may have numbered it
            self._last_seqs[lane_id] = event.seq
        self._first_times.setdefault(lane_id, event.time)
        match event:
            case outbound.Lane():
                self._descriptions[lane_id] = event
            case outbound.Incomplete():
                self._incomplete_lanes.add(lane_id)
            case outbound.Dig(verdict="missed"):
                self._store_marker(lane_id, build_missed_mine_marker(event))
            case outbound.Withdrawal():
                if (dig := self._register.digs.get(event.dig)) and dig.verdict == "missed":
                    marker = build_missed_mine_marker(dig)._replace(is_deleted=True)
                    self._store_marker(lane_id, marker)
        for state in self._register.apply_event(event):
            self._store_marker(lane_id, build_alarm_marker(state))

    def describe_lane(self, lane_id: str) -> MarkerLane:
        event = self._descriptions.get(lane_id)
        is_incomplete = not event or lane_id in self._incomplete_lanes
        state = format_record_state(bool(event and event.state == "open"), is_incomplete)
        name = event.name if event else ""
        return MarkerLane(lane_id, name, "live", state, self._first_times[lane_id])

    def _store_marker(self, lane_id: str, marker: Marker) -> None:
        self.markers[lane_id, marker.key] = marker
        self.unsent[lane_id, marker.key] = None
        if len(self.markers) > MAX_MARKERS:
            oldest = next(iter(self.markers))
            self.unsent.pop(oldest, None)
            if isinstance(position := self.markers.pop(oldest).position, Alarm):
                self._register.remove_alarm(position.id)


class CotFeed:
    """Works in its own thread, so that an unreachable map delays nothing else."""

    def __init__(self, settings: CotSettings, state_dir: Path) -> None:
        if settings.address is None:
            raise ValueError("no Cursor-on-Target address is set")
        self._settings, self._address, self._state_dir = settings, settings.address, state_dir
        self._table = MarkerTable()
        self._queue: list[outbound.Event] = []
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self.fault: str | None = None
        """Why markers are not being delivered, if they are not."""
        self._thread = threading.Thread(target=self._run, name="cot", daemon=True)
        self._thread.start()

    def apply_event(self, event: outbound.Event) -> None:
        """Take any published event. Only those of live lanes affect the markers."""
        if event.source == "live" and isinstance(event, _MARKER_EVENT):
            with self._changed:
                self._queue.append(event)
                self._changed.notify()

    def close(self) -> None:
        """Send the unsent markers if the map is reachable, and stop."""
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._thread.join(2 * RETRY_INTERVAL_S)

    def _run(self) -> None:
        # A journal that cannot be read has a fault of its own, and must not stop new markers.
        with contextlib.suppress(InputError):
            self._load_journalled_markers()
        while True:
            try:
                return self._connect_and_send()
            except OSError as error:
                self.fault = f"no markers are reaching {self._address}: {error}"
            self._apply_queued_events(timeout_s=0)
            if self._closing.wait(RETRY_INTERVAL_S):
                return None

    def _load_journalled_markers(self) -> None:
        """Load the most recent live lanes, so that a restart keeps their markers in the feed."""
        with JournalReader(self._state_dir) as reader:
            live_lanes = [e.lane for e in reader.read_events("lane") if e.source == "live"]
            counts_query = "SELECT lane, count(DISTINCT id) FROM events GROUP BY lane"
            alarm_counts = dict(reader.query_rows(counts_query))
            selected: list[str] = []
            for lane_id in dict.fromkeys(reversed(live_lanes)):
                if sum(alarm_counts.get(id, 0) for id in selected) < MAX_MARKERS:
                    selected.append(lane_id)
            for lane_id in reversed(selected):
                for event in reader.read_lane_events(lane_id):
                    self._table.apply_event(event)
        self._table.unsent.clear()  # they go out as paced repeats, behind any new marker

    def _apply_queued_events(self, timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing.is_set(), timeout_s)
            events, self._queue = self._queue, []
        for event in events:
            self._table.apply_event(event)

    def _connect_and_send(self) -> None:
        is_stream, table = self._address.lower().startswith("tcp"), self._table
        family, socket_type, _, _, peer = socket.getaddrinfo(
            *parse_host_and_port(self._address, ("udp", "tcp")),
            type=socket.SOCK_STREAM if is_stream else socket.SOCK_DGRAM,
        )[0]
        with socket.socket(family, socket_type) as link:
            link.settimeout(5 * RETRY_INTERVAL_S)
            if is_stream:
                link.connect(peer)
            self.fault = None
            next_repeat_s = 0.0  # a new connection gets every marker
            repeats: list[_MarkerId] = []
            while True:
                if not repeats and time.monotonic() >= next_repeat_s:
                    repeats = list(table.markers)
                    next_repeat_s = time.monotonic() + self._settings.repeat_s
                idle_s = min(RETRY_INTERVAL_S, self._settings.repeat_s)
                is_closing = self._closing.is_set()
                self._apply_queued_events(REPEAT_SPACING_S if repeats else idle_s)
                if is_closing and not table.unsent:
                    return
                due = list(table.unsent) or ([repeats.pop()] if repeats else [])
                table.unsent.clear()
                if is_stream:
                    _discard_input(link)
                for data in filter(None, map(self._encode_marker, due)):
                    link.sendall(data) if is_stream else link.sendto(data, peer)

    def _encode_marker(self, marker_id: _MarkerId) -> bytes | None:
        if not (marker := self._table.markers.get(marker_id)):
            return None
        lane = self._table.describe_lane(marker_id[0])
        event = build_event(lane, marker, datetime.now(UTC), self._settings.stale_hours)
        return None if event is None else encode_event(event)


def _discard_input(link: socket.socket) -> None:
    """Discard what a server relays, and raise if it has closed the connection."""
    if select.select([link], [], [], 0)[0] and not link.recv(1 << 20):
        raise ConnectionError("the connection was closed")
