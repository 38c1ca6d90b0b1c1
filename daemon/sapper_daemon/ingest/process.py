"""The ingest process: receives senders' messages, and dispatches their scans to the workers."""

import math
import time
from functools import partial

import structlog
import zmq

from sapper_daemon.ingest.admission import LaneAdmission
from sapper_daemon.ingest.nmea import NmeaFeed
from sapper_daemon.ingest.spectra import SpectrumConverter
from sapper_daemon.runtime.batch import BATCH_IDS_PER_EPOCH
from sapper_daemon.runtime.context import (
    DONTWAIT,
    POLLIN,
    ProcessContext,
    receive_request,
    send_reply,
)
from sapper_protocol.codec import Decoder, Malformed, encode
from sapper_protocol.fields import MAX_SCANS_PER_MESSAGE
from sapper_protocol.inbound import Background, FromSender, OpenSpectra, Scans
from sapper_protocol.outbound import Receipt, Refusal
from sapper_protocol.transport import Socket, is_readable

IDLE_TIMEOUT_S = 0.1
BUSY_TIMEOUT_S = 0.002  # fusion reports its progress in the shared state, which wakes no one
RECEIVE_BUDGET_S = 0.02  # then batches are dispatched, however fast the senders are

log = structlog.get_logger()
decode_sender_message: Decoder[FromSender | Background | OpenSpectra] = Decoder(
    FromSender | Background | OpenSpectra, max_items=10 * MAX_SCANS_PER_MESSAGE
)


class IngestProcess:
    def __init__(self, context: ProcessContext) -> None:
        self._context, self._shared, settings = context, context.shared, context.settings
        self._senders = context.bind_server(zmq.ROUTER, "scans")
        self._nmea = NmeaFeed(settings.position) if settings.position.nmea else None
        take_fixes = self._nmea.take_fixes if self._nmea else list
        self._admission = LaneAdmission(
            settings, self._shared, self._send_reply, take_fixes, time.monotonic()
        )
        self._converter = SpectrumConverter()
        self._outboxes: list[Socket] = []

    def run(self) -> None:
        epoch, has_more, polled = -1, False, [(self._senders, POLLIN)]
        while self._context.keep_alive():
            if epoch != self._shared.epoch:
                epoch = self._shared.epoch
                self._start_epoch(epoch)
            if zmq.zmq_poll(polled, 0 if has_more else math.ceil(self._get_timeout_s() * 1000)):
                deadline = time.monotonic() + RECEIVE_BUDGET_S
                self._receive_message()
                while is_readable(self._senders) and time.monotonic() < deadline:
                    self._receive_message()
            has_more = self._admission.advance(time.monotonic())
            if self._nmea and self._nmea.fault:
                self._shared.report_fault("position", self._nmea.fault, 0.5)

    def _start_epoch(self, epoch: int) -> None:
        """New connections cannot lead to a dead process, nor hold batches of an earlier epoch."""
        for outbox in self._outboxes:
            outbox.close()
        self._shared.dispatched_batch_id = epoch * BATCH_IDS_PER_EPOCH
        names = (f"worker{index}" for index in range(self._context.workers))
        self._outboxes = [self._context.connect_output(name) for name in names]
        self._admission.rewind(
            [partial(outbox.send, flags=DONTWAIT, copy=False) for outbox in self._outboxes]
        )

    def _get_timeout_s(self) -> float:
        if not (lane := self._admission.lane):
            return IDLE_TIMEOUT_S
        if lane.dispatcher.busy:
            return BUSY_TIMEOUT_S
        return min(
            IDLE_TIMEOUT_S, max(BUSY_TIMEOUT_S, lane.dispatcher.flush_time - time.monotonic())
        )

    def _receive_message(self) -> None:
        peer, frame, is_single_frame = receive_request(self._senders)
        shared, now = self._shared, time.monotonic()
        try:
            if not is_single_frame:
                raise Malformed("a message must be one frame")
            message = self._converter.convert_message(decode_sender_message(frame.buffer))
            if isinstance(message, Refusal):
                self._send_reply(peer, message)
            else:
                self._handle_message(peer, message, now)
        except Malformed as error:
            if "refused" not in shared.get_faults(now):
                log.warning("message refused", reason=str(error))
            shared.counters.messages_refused += 1
            shared.report_fault("refused", f"a sender's message was refused: {error}", 3.0)
            self._send_reply(peer, Refusal(code="malformed", reason=str(error)))

    def _handle_message(self, peer: bytes, message: FromSender | Background, now: float) -> None:
        lane, received_before = self._admission.lane, self._shared.received_count
        if isinstance(message, Background):
            if lane and lane.open.lane == message.lane:
                lane.dispatcher.set_background(message)
            return
        self._admission.handle_message(peer, message, now)
        has_new_scans = self._shared.received_count > received_before
        if lane and isinstance(message, Scans) and message.flush and has_new_scans:
            lane.dispatcher.request_flush(self._shared.received_count)

    def _send_reply(self, peer: bytes, reply: Receipt | Refusal) -> None:
        send_reply(self._senders, peer, encode(reply))


def run_ingest(context: ProcessContext) -> None:
    IngestProcess(context).run()
