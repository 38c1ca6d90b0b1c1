"""The fusion process: publishes alarms, coverage and heartbeats, and serves consoles."""

import bisect
import contextlib
import time

import numpy as np
import zmq

from sapper_daemon.fusion.commands import CommandHandler
from sapper_daemon.fusion.cot import CotFeed
from sapper_daemon.fusion.fault_log import FaultLog
from sapper_daemon.fusion.health import HealthMonitor
from sapper_daemon.fusion.lane_session import LaneSession
from sapper_daemon.fusion.publisher import EventPublisher
from sapper_daemon.fusion.queries import answer_query
from sapper_daemon.runtime.batch import Arrays, Batch, unpack_batch
from sapper_daemon.runtime.context import POLLIN, ProcessContext, receive_request, send_reply
from sapper_daemon.runtime.shared_state import LATENCY_BUCKETS_S
from sapper_daemon.storage.journal import Journal
from sapper_daemon.storage.schema import decode_event
from sapper_protocol.codec import Decoder, Malformed, encode
from sapper_protocol.fields import Right
from sapper_protocol.inbound import Command, GetStatus, Query
from sapper_protocol.outbound import Heartbeat, Picture, Refusal, Reply
from sapper_protocol.transport import is_readable
from sapper_workers.alarms.array_output import ArrayOutput
from sapper_workers.records import MARK

HEARTBEAT_INTERVAL_S = 0.2
COVERAGE_INTERVAL_S = 0.2

decode_request: Decoder[Query | Command] = Decoder(Query | Command, max_items=200)


class FusionProcess:
    def __init__(self, context: ProcessContext) -> None:
        self._context, self._shared, settings = context, context.shared, context.settings
        self._inbox = context.bind_input("fusion")
        self._events = context.bind_server(zmq.PUB, "events")
        self._pictures = context.bind_server(zmq.XPUB, "pictures", send_queue=16)
        self._consoles = context.bind_server(zmq.ROUTER, "control", send_queue=16)
        self._cot = CotFeed(settings.cot, settings.state_dir) if settings.cot.address else None
        self._publisher = EventPublisher(
            Journal(settings.state_dir), self._shared, self._send_event
        )
        self._commands = CommandHandler(self._shared, context.models, self._publisher)
        self._health = HealthMonitor(self._shared, settings)
        self._fault_log = FaultLog(self._publisher)
        self._session: LaneSession | None = None
        self._heartbeat_time = self._coverage_time = 0.0  # when each is next due
        self._shared.pictures = False

    def run(self) -> None:
        polled = [(self._inbox, POLLIN), (self._consoles, POLLIN)]
        while self._context.keep_alive():
            timeout_ms = max(0, int((self._heartbeat_time - time.monotonic()) * 1000) + 1)
            for socket, _ in zmq.zmq_poll(polled, timeout_ms):
                if socket is self._inbox:
                    self._process_batch()
                else:
                    self._serve_request()
            if time.monotonic() >= self._heartbeat_time:
                self._publish_heartbeat()
        self._publish_heartbeat()
        self._publisher.journal.close()
        self._shared.has_volatile_events = self._publisher.journal.backlog.has_volatile_events
        if self._cot:
            self._cot.close()
        self._events.close(linger=500)  # for the last alarms to reach the consoles
        self._context.zmq_context.destroy()

    def _send_event(self, frame: bytes) -> None:
        self._events.send(frame)
        if self._cot:
            self._cot.apply_event(decode_event(frame))

    def _process_batch(self) -> None:
        shared = self._shared
        batch, _, arrays = unpack_batch(self._inbox.recv())
        if batch.epoch != shared.epoch:
            return
        if batch.open_message:
            self._session = LaneSession(batch, self._context.settings, shared, self._publisher)
        session = self._session
        assert session, "the first batch of an epoch opens a lane"
        arrays, pictures = (arrays[:-2], arrays[-2:]) if batch.has_pictures else (arrays, [])
        output = ArrayOutput.from_arrays(arrays) if arrays else None
        fault_codes = session.status.faults.keys()
        session.process_batch(batch, output)
        if output and batch.marks and not batch.is_published:
            self._record_latency(session, batch)
            if pictures:
                self._publish_picture(session, batch, output, pictures)
        if batch.close_reason:
            self._fault_log.record_changes(self._build_heartbeat())
            session.close()
            self._session = None
        elif batch.reports_progress or session.status.faults.keys() != fault_codes:
            self._publish_heartbeat()
        shared.finished_batch_id = batch.id

    def _record_latency(self, session: LaneSession, batch: Batch) -> None:
        now = time.monotonic()
        latency_s = now - batch.arrival_time
        self._shared.latency_counts[bisect.bisect_left(LATENCY_BUCKETS_S, latency_s)] += 1
        self._shared.latency_sum_s += latency_s
        if not batch.is_flush:
            session.status.add_latency(latency_s, now)

    def _publish_picture(
        self, session: LaneSession, batch: Batch, output: ArrayOutput, pictures: Arrays
    ) -> None:
        marks, (traces, residuals) = np.frombuffer(batch.marks, MARK), pictures
        is_ground = np.isfinite(marks["along_m"])
        picture = Picture(
            **self._publisher.build_envelope(session.lane.lane, session.lane.source),
            along_m=marks["along_m"][is_ground],
            raw=traces[is_ground],
            preprocessed=residuals[is_ground],
            step_m=marks["step_m"][-1],
            interval_ns=marks["interval_ns"][-1],
            heat_along_m=output.heat_along_m,
            heat=output.heat,
        )
        self._pictures.send(encode(picture))

    def _serve_request(self) -> None:
        peer, frame, is_single_frame = receive_request(self._consoles)
        reply: Reply
        try:
            if not is_single_frame:
                raise Malformed("a message must be one frame")
            reply = self._handle_request(
                decode_request(frame.buffer), *self._identify_caller(frame)
            )
        except Malformed as error:
            reply = Refusal(code="malformed", reason=str(error))
        if isinstance(reply, Refusal) and reply.code in ("malformed", "forbidden"):
            self._shared.counters.requests_refused += 1
        send_reply(self._consoles, peer, encode(reply))

    def _identify_caller(self, frame: zmq.Frame) -> tuple[str | None, list[Right] | None]:
        """Return the name and rights of the caller's key; both None where no key is needed."""
        if keys := self._context.keys:
            with contextlib.suppress(zmq.ZMQError):  # the internal socket's callers have no key
                if public_key := str(frame.get("User-Id")):
                    return keys.identify_key(public_key.encode())
        return None, None

    def _handle_request(
        self, request: Query | Command, key_name: str | None, rights: list[Right] | None
    ) -> Reply:
        right = "watch" if isinstance(request, Query) else "command"
        if rights is not None and right not in rights:
            return Refusal(code="forbidden", reason=f"this key does not have the right to {right}")
        if isinstance(request, GetStatus):
            return self._build_heartbeat().model_copy(update={"rights": rights})
        if isinstance(request, Query):
            return answer_query(request, self._publisher, self._shared.last_seq)
        return self._commands.handle_command(request, self._session, key_name)

    def _build_heartbeat(self) -> Heartbeat:
        journal, lane = self._publisher.journal, self._session.lane if self._session else None
        texts = {"journal": journal.fault, "cot": self._cot.fault if self._cot else None}
        faults = {code: text for code, text in texts.items() if text}
        lane_id, source = (lane.lane, lane.source) if lane else (None, None)
        return Heartbeat(
            **self._publisher.build_envelope(lane_id, source),
            **self._health.build_report(self._session, faults, time.monotonic()),
        )

    def _publish_heartbeat(self) -> None:
        now = time.monotonic()
        self._heartbeat_time = now + HEARTBEAT_INTERVAL_S
        quiet_time = self._shared.last_message_time + self._context.settings.limits.quiet_s + 0.005
        if self._session and quiet_time > now:  # so that `radar_quiet` is published without delay
            self._heartbeat_time = min(self._heartbeat_time, quiet_time)
        if now >= self._coverage_time:
            self._coverage_time = now + COVERAGE_INTERVAL_S
            if self._session:
                self._session.publish_coverage()
            self._publisher.retry()
            self._update_picture_subscription()
        heartbeat = self._build_heartbeat()
        self._fault_log.record_changes(heartbeat)
        self._events.send(encode(heartbeat, last_seq=self._shared.last_seq))
        self._shared.set_health(heartbeat.faults, heartbeat.sensitivity)

    def _update_picture_subscription(self) -> None:
        while is_readable(self._pictures):
            # XPUB reports the first subscription, and the end of the last.
            if (change := self._pictures.recv()) in (b"\0", b"\1"):
                self._shared.pictures = change == b"\1"


def run_fusion(context: ProcessContext) -> None:
    FusionProcess(context).run()
