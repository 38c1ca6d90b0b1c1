"""Admits one lane at a time, records its scans, and answers its sender."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from sapper_config.base import InputError
from sapper_config.settings import Settings
from sapper_daemon.ingest.dispatcher import BatchDispatcher, Outboxes
from sapper_daemon.ingest.scan_marker import ScanMarker
from sapper_daemon.ingest.sender_checks import (
    LaneReuseDetector,
    SecondRadarDetector,
    StandstillChecker,
)
from sapper_daemon.runtime.shared_state import FaultCode, SharedState
from sapper_daemon.storage.capture import build_frame_dtype, convert_to_geometry, decode_open
from sapper_daemon.storage.reader import read_resume_point
from sapper_daemon.storage.recorder import CaptureRecorder
from sapper_protocol.codec import Malformed, encode
from sapper_protocol.fields import MAX_MESSAGE_BYTES
from sapper_protocol.inbound import Close, Idle, Open, Scans
from sapper_protocol.outbound import Receipt, Refusal
from sapper_workers.grid.gridder import MAX_ODOMETER_M
from sapper_workers.position.track import Fix

RECEIPT_INTERVAL_S = 0.25
ABANDONED_S = 2.0
SENDER_FAULT_S = 10.0
PRUNING_FAULT_S = 120.0
RAW_LANE_PREFIX = "raw."
"""A raw link cannot tell a lane's end from a long outage, so its lanes may reopen once finished."""


@dataclass
class ActiveLane:
    open: Open
    marker: ScanMarker
    dispatcher: BatchDispatcher
    peer: bytes | None = None
    receipt_time: float = 0.0
    receipt_limit: int = 0

    def accepts(self, lane_id: str) -> bool:
        return self.open.lane == lane_id and self.dispatcher.close_reason in ("", "finished")


class LaneAdmission:
    def __init__(
        self,
        settings: Settings,
        shared: SharedState,
        reply: Callable[[bytes, Receipt | Refusal], None],
        take_fixes: Callable[[], list[tuple[float, Fix]]],
        now: float,
    ) -> None:
        self._settings, self._shared, self._reply = settings, shared, reply
        self._take_fixes = take_fixes
        capture_bytes = settings.limits.capture_mb << 20
        self._recorder = CaptureRecorder(settings.state_dir / "captures", capture_bytes)
        self._reuse_detector = LaneReuseDetector(self._recorder)
        self._second_radar_detector = SecondRadarDetector()
        self._standstill_checker = StandstillChecker(settings.position.error_m)
        self._standstill_fixes: list[tuple[float, Fix]] = []
        self._outboxes: Outboxes = []
        self._finished_lane = ""
        self._closing_peer = b""
        self._pending_open: tuple[bytes, Open] | None = None
        self.lane: ActiveLane | None = None
        if shared.lane_size:
            self.lane = self._resume_lane(decode_open(shared.get_open_lane()), now)

    def rewind(self, outboxes: Outboxes) -> None:
        """Replay, through new connections, whatever has not been published."""
        self._outboxes = outboxes
        if self.lane:
            self.lane.dispatcher.restart(outboxes)

    def handle_message(self, peer: bytes, message: Open | Scans | Idle | Close, now: float) -> None:
        """Raise `Malformed` for a message that does not fit its lane."""
        lane, shared = self.lane, self._shared
        if isinstance(message, Scans) and lane and lane.accepts(message.lane):
            self._reuse_detector.check_scans(peer, lane.open, message, shared.received_count, now)
        if self._reuse_detector.is_refused(peer, message.lane):
            reason = f"lane {message.lane} already has other scans under these numbers"
            return self._fail(peer, "lane_reused", f"{reason}: a new lane needs a new id")
        if isinstance(message, Open):
            return self._open_lane(peer, message, now)
        if isinstance(message, Close):
            self._closing_peer = peer
            if message.lane == self._finished_lane:
                return self._reply(peer, _build_final_receipt(message.lane, message.count))
        if not lane or not lane.accepts(message.lane):
            return self._reply(peer, Refusal(code="not_open", reason="that lane is not open"))
        lane.peer = peer
        if lane.dispatcher.close_reason:
            return None
        if isinstance(message, Scans | Close) and (message.follows or 0) > shared.received_count:
            reason = (
                f"scans from {shared.received_count} were lost: open the lane again and resend them"
            )
            return self._reply(peer, Refusal(code="gap", reason=reason))
        if isinstance(message, Scans):
            return self._accept_scans(lane, message, now)
        if isinstance(message, Close):
            self._close_lane(lane, "finished", max(0, message.count - shared.received_count))
        elif lane.open.source == "live":
            self._check_standstill()
        shared.last_message_time = now
        return None

    def advance(self, now: float) -> bool:
        """Do what is due. Return True if there is more to do at once."""
        lane, shared = self.lane, self._shared
        if not lane:
            shared.drained = shared.draining
            return False
        has_more = lane.dispatcher.advance(now) and lane.dispatcher.busy
        if lane.dispatcher.busy and lane.open.can_wait:
            shared.last_message_time = (
                now  # the sender is silent because the daemon keeps it waiting
            )
        if not lane.dispatcher.close_reason:
            if shared.draining:
                self._close_lane(lane, "shutdown")
            elif now - shared.last_message_time > self._settings.limits.lane_timeout_s:
                self._close_lane(lane, "quiet")
                if lane.open.source == "live":
                    text = f"lane {lane.open.lane} closed: its scans stopped"
                    shared.report_fault("radar_quiet", text)
        if lane.dispatcher.finished:
            self._release_lane(lane, now)
        elif (
            now - lane.receipt_time > RECEIPT_INTERVAL_S
            or self._compute_send_limit(lane) > lane.receipt_limit
        ):
            self._send_receipt(lane, now)
        return has_more

    def _accept_scans(self, lane: ActiveLane, message: Scans, now: float) -> None:
        shared, fixes = self._shared, self._standstill_fixes + self._take_fixes()
        self._standstill_fixes = []
        self._standstill_checker.reset()
        # The receiver's position says nothing about a replay's ground.
        block = lane.marker.mark_scans(message, [] if lane.open.source == "replay" else fixes, now)
        if block:
            self._recorder.append(lane.open, shared.origin_m, block)
            shared.received_count, shared.last_message_time = (
                message.first + len(message.scans),
                now,
            )
            lane.dispatcher.add_block(block)

    def _check_standstill(self) -> None:
        self._standstill_fixes = (self._standstill_fixes + self._take_fixes())[-1:]
        for _, fix in self._standstill_fixes:
            if distance_m := self._standstill_checker.measure_movement_m(fix):
                text = f"no scans, though the GNSS antenna has moved {distance_m:.1f} m"
                self._shared.report_fault("radar_quiet", text, 0.5)

    def _open_lane(self, peer: bytes, message: Open, now: float) -> None:
        _validate_geometry(message)
        lane, shared = self.lane, self._shared
        if lane and lane.accepts(message.lane):
            if lane.open.layout != message.layout:
                raise Malformed(f"lane {message.lane} is open with another geometry or source")
            lane.peer, lane.open, lane.dispatcher.lane = peer, message, message
            return self._send_receipt(lane, now, opened=True)
        if shared.draining:
            return self._reply(peer, Refusal(code="busy", reason="the daemon is stopping"))
        if lane:
            return self._resolve_contention(lane, peer, message, now)
        past = read_resume_point(self._settings.state_dir, message.lane)
        if past and past.reason == "finished" and not message.lane.startswith(RAW_LANE_PREFIX):
            if message.source == "live" and peer != self._closing_peer:
                text = f"a live sender was refused: lane {message.lane} is already finished"
                shared.report_fault("lane_reused", text, SENDER_FAULT_S)
            return self._reply(peer, _build_final_receipt(message.lane, past.published))
        segments = self._recorder.iterate_latest_segments(message.lane)
        previous = past.lane if past else next((s.header.lane for s in segments), message)
        if previous.layout != message.layout:
            raise Malformed(f"lane {message.lane} had another geometry: a new lane needs a new id")
        shared.published_count = shared.received_count = past.published if past else 0
        shared.origin_m, shared.step_m = past.origin_m if past else math.nan, 0.0
        shared.crash_scan = -1
        self.lane = lane = self._resume_lane(message, now)
        lane.peer = peer
        shared.set_open_lane(encode(message))
        shared.clear_fault("radar_quiet")
        if message.lane == self._finished_lane:
            self._finished_lane = ""
        self._second_radar_detector.reset()
        self._standstill_checker.reset()
        self._standstill_fixes = []
        self._take_fixes()  # those from before the lane began belong to no scan
        self.rewind(self._outboxes)
        return self._send_receipt(lane, now, opened=True)

    def _resolve_contention(self, lane: ActiveLane, peer: bytes, other: Open, now: float) -> None:
        """A live radar takes over from anything except another that is still sending."""
        heard, is_live = self._shared.last_message_time, lane.open.source == "live"
        if other.source == "live":
            preempts = not is_live or now - heard > self._settings.limits.quiet_s
        else:
            preempts = not is_live and now - heard > ABANDONED_S
        if preempts and not lane.dispatcher.close_reason:
            self._close_lane(lane, "displaced")
        if lane.dispatcher.close_reason and (not self._pending_open or other.source == "live"):
            self._pending_open = (peer, other)
        elif other.source == "live" and self._second_radar_detector.is_second_radar(
            other.lane, heard, now
        ):
            reason = f"lane {other.lane} is not examined: live lane {lane.open.lane} is open"
            self._fail(peer, "second_radar", f"{reason}, and a daemon serves one radar")
        else:
            self._reply(peer, Refusal(code="busy", reason=f"lane {lane.open.lane} is open"))

    def _fail(self, peer: bytes, code: FaultCode, reason: str) -> None:
        self._shared.report_fault(code, reason, SENDER_FAULT_S)
        self._reply(peer, Refusal(code="failed", reason=reason))

    def _resume_lane(self, message: Open, now: float) -> ActiveLane:
        shared, along_m = self._shared, None
        last = next(self._recorder.iterate_latest_segments(message.lane), None)
        if last and last.marks["number"][-1] + 1 >= shared.received_count:
            shared.received_count = int(last.marks["number"][-1]) + 1
            shared.origin_m, along_m = last.header.origin_m, float(last.marks["odometer_m"][-1])
        shared.last_message_time = now
        dispatcher = BatchDispatcher(message, self._settings, shared, self._recorder)
        return ActiveLane(message, ScanMarker(message, shared, along_m, now), dispatcher)

    def _close_lane(self, lane: ActiveLane, reason: str, missing_count: int = 0) -> None:
        spacing_m, end_m = lane.open.geometry.scan_spacing_m, lane.marker.along_m
        if missing_count * spacing_m > MAX_ODOMETER_M:
            raise Malformed(f"{missing_count} more scans would lie beyond {MAX_ODOMETER_M:.0f} m")
        if end_m is None and (missing_count or self._shared.received_count):
            end_m = (self._shared.received_count - 1) * spacing_m
        self._shared.counters.scans_missing += missing_count
        lane.dispatcher.close(reason, None if end_m is None else end_m + missing_count * spacing_m)
        self._recorder.close_segment()
        self._report_capture_faults()

    def _release_lane(self, lane: ActiveLane, now: float) -> None:
        self.lane, self._shared.lane_size, self._shared.lag_s = None, 0, 0.0
        if lane.dispatcher.close_reason == "finished":
            self._finished_lane = lane.open.lane
            if lane.peer:
                self._reply(
                    lane.peer, _build_final_receipt(lane.open.lane, self._shared.received_count)
                )
        pending, self._pending_open = self._pending_open, None
        if pending:
            try:
                self._open_lane(*pending, now)
            except Malformed as error:
                self._reply(pending[0], Refusal(code="malformed", reason=str(error)))

    def _compute_send_limit(self, lane: ActiveLane) -> int:
        """It advances in whole batches, so that a radar at driving speed gets few receipts."""
        size = lane.dispatcher.batch_size
        return ((int(self._shared.received_count) - lane.dispatcher.backlog) // size + 3) * size

    def _send_receipt(self, lane: ActiveLane, now: float, opened: bool = False) -> None:
        self._report_capture_faults()
        lane.receipt_time, lane.receipt_limit = now, self._compute_send_limit(lane)
        if lane.peer:
            received, limit = self._shared.received_count, lane.receipt_limit
            receipt = Receipt(lane=lane.open.lane, next=received, limit=limit, opened=opened)
            self._reply(lane.peer, receipt)

    def _report_capture_faults(self) -> None:
        recorder, shared = self._recorder, self._shared
        if recorder.fault:
            shared.report_fault("capture", recorder.fault)
        else:
            shared.clear_fault("capture")
        if recorder.take_early_deletion_count():
            text = "the disk is low on space, so old captures are being deleted before capture_mb"
            shared.report_fault("capture_pruned", text, PRUNING_FAULT_S)


def _validate_geometry(message: Open) -> None:
    try:
        convert_to_geometry(message.geometry)
    except InputError as error:
        raise Malformed(str(error)) from None
    if build_frame_dtype(message).itemsize > MAX_MESSAGE_BYTES // 2:
        raise Malformed(f"a scan may take up to {MAX_MESSAGE_BYTES // 2} bytes")


def _build_final_receipt(lane: str, count: int) -> Receipt:
    return Receipt(lane=lane, next=count, limit=count, finished=True)
