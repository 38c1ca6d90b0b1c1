"""Decides which lane a raw link's scans belong to.

A lane continues across outages of the link, and restarts of this process or the daemon, for as
long as the box's counter or odometer does. The ground in between is then reported as missing.
"""

import contextlib
import hashlib
import math
import time

import structlog
from pydantic import BaseModel

from sapper_config.raw import RawSettings
from sapper_daemon.ingest.admission import RAW_LANE_PREFIX
from sapper_daemon.ingest.raw_frames import build_raw_geometry, build_scan_runs
from sapper_daemon.ingest.raw_sequence import FrameSequencer, NumberedFrame, SequencePosition
from sapper_daemon.runtime.context import ProcessContext
from sapper_protocol import LinkError, Sender
from sapper_protocol.sender import new_lane_id

STATE_FILE = "raw-link.json"
STATE_BYTES = 512  # padded, so that it can be overwritten on a full disk
SAVE_INTERVAL_S = 1.0
MAX_OUTAGE_S = 3600.0
IDLE_INTERVAL_S = 0.1
OPEN_DELAY_S = 0.5
"""How long a silent link must stay up before a lane is opened for it."""
STANDING_SCANS = 10
"""So many scans in a row at one odometer reading show that the box is triggered by a clock."""

log = structlog.get_logger()


class _SavedState(BaseModel):
    layout: str
    lane: str
    time: float
    position: SequencePosition
    is_finished: bool


class RawLane:
    def __init__(self, context: ProcessContext, raw: RawSettings) -> None:
        self._context, self._shared, self._raw = context, context.shared, raw
        self._path = context.settings.state_dir / STATE_FILE
        self._layout = hashlib.sha256(repr(raw).encode()).hexdigest()[:16]
        self._sender: Sender | None = None
        self._lane: str | None = None
        """The last lane that has scans."""
        self._is_finished = self._has_scans = False
        self._offset = 0  # the sequencer's number of the lane's first scan
        self._last_scan_time = self._save_time = self._idle_time = -math.inf
        self._link_up_time = self._link_down_time = math.inf
        self._is_time_triggered = raw.trigger == "time"
        self._standing_count, self._last_ticks = 0, math.nan
        self.sequencer = FrameSequencer(raw, self._load_state())

    def send_frames(self, frames: list[NumberedFrame]) -> None:
        if not self._has_scans:
            self._select_lane(frames[0].position.number)
            self._has_scans = True
            self._shared.clear_fault("radar_source")
        assert self._sender
        for first, scans, odometer_m in build_scan_runs(self._raw, frames):
            self._sender.send(scans, odometer_m, first=first - self._offset)
        self._link_down_time, self._last_scan_time = math.inf, time.time()
        if self._raw.odometer:
            self._detect_time_trigger(frames)
        if time.monotonic() >= self._save_time + SAVE_INTERVAL_S:
            self._save_state()

    def handle_pause(self) -> None:
        """The link is up and silent: for a box triggered by distance, the vehicle stands."""
        now = time.monotonic()
        self._link_up_time = min(self._link_up_time, now)
        if self._is_time_triggered:
            if self._sender:
                self._sender.attend()
        elif self._has_scans or now - self._link_up_time > OPEN_DELAY_S:
            self._link_down_time = math.inf
            if now - self._idle_time >= IDLE_INTERVAL_S:
                if not self._sender:
                    self._sender = self._create_sender(self._get_unfinished_lane())
                self._idle_time = now
                self._sender.idle()
                self._shared.clear_fault("radar_source")

    def handle_outage(self) -> None:
        """Finish the lane once the link has been down for long, or at once if it cannot resume."""
        now = time.monotonic()
        if not self.sequencer.continuation:
            self._has_scans = False
        self._link_up_time, self._link_down_time = math.inf, min(self._link_down_time, now)
        if not self._sender:
            return
        can_resume = self._raw.counter or self._raw.odometer or self._has_scans
        timeout_s = 0.8 * self._context.settings.limits.lane_timeout_s if can_resume else 0
        if now - self._link_down_time >= timeout_s:
            self._finish_lane()
        else:
            try:
                self._sender.attend()
            except LinkError:
                self.abandon()

    def abandon(self) -> None:
        """After a refusal, send the next scans as a new lane."""
        if self._sender:
            self._sender.abandon()
        self._sender, self._lane, self._has_scans = None, None, False
        self.sequencer.restart_numbering()

    def _get_unfinished_lane(self) -> str | None:
        return None if self._is_finished or self._has_expired() else self._lane

    def _has_expired(self) -> bool:
        return abs(time.time() - self._last_scan_time) > MAX_OUTAGE_S

    def _select_lane(self, first_number: int) -> None:
        continuation = self.sequencer.continuation
        is_open = self._sender and self._sender.lane == self._lane
        resumes = continuation == "gap" or (continuation == "seamless" and not self._is_finished)
        lane = self._lane if resumes and (is_open or not self._has_expired()) else None
        # A lane that was opened while the link was silent has no scans yet, and serves as new.
        if self._sender and (self._sender.lane != lane if lane else is_open):
            self._finish_lane()
        self._sender = self._sender or self._create_sender(lane)
        if not lane:
            self._offset = first_number
        elif continuation == "gap":
            text = f"the link to {self._raw.source} was down, and ground was passed unexamined"
            self._shared.report_fault("raw_link", text, 3.0)
        self._lane, self._is_finished, self._save_time = self._sender.lane, False, -math.inf

    def _create_sender(self, lane: str | None) -> Sender:
        name = self._raw.source.removeprefix("tcp://").rpartition("/")[2]
        return Sender(
            build_raw_geometry(self._raw),
            self._raw.dtype,
            name=name,
            address=self._context.internal_address,
            lane=lane or RAW_LANE_PREFIX + new_lane_id(name),
        )

    def _finish_lane(self) -> None:
        sender, self._sender, self._has_scans = self._sender, None, False
        assert sender
        try:
            sender.close()
        except LinkError as error:
            log.warning("lane not closed", lane=sender.lane, reason=str(error))
        if sender.lane == self._lane:
            self._is_finished = True
            if not self.sequencer.continuation:
                self._save_state()

    def _detect_time_trigger(self, frames: list[NumberedFrame]) -> None:
        for position, _ in frames:
            is_standing = position.ticks == self._last_ticks
            self._standing_count = self._standing_count + 1 if is_standing else 0
            self._last_ticks = position.ticks
            self._is_time_triggered |= self._standing_count >= STANDING_SCANS

    def _save_state(self) -> None:
        self._save_time = time.monotonic()
        if not (self._lane and (last := self.sequencer.last)):
            return
        state = _SavedState(
            layout=self._layout,
            lane=self._lane,
            time=self._last_scan_time,
            position=last._replace(number=last.number - self._offset),
            is_finished=self._is_finished,
        )
        with contextlib.suppress(OSError):
            self._path.touch()
            with self._path.open("r+") as file:
                file.write(state.model_dump_json().ljust(STATE_BYTES))

    def _load_state(self) -> SequencePosition | None:
        with contextlib.suppress(OSError, ValueError):
            state = _SavedState.model_validate_json(self._path.read_bytes())
            if state.layout == self._layout:
                self._lane, self._is_finished = state.lane, state.is_finished
                self._last_scan_time = state.time
                return state.position
        return None
