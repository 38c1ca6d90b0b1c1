"""Delivers every event once and in order, and reports a fault when it cannot."""

import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
import zmq
from numpy.typing import NDArray
from pydantic import ValidationError

from sapper_protocol import inbound, outbound
from sapper_protocol.codec import Decoder, encode, format_validation_error
from sapper_protocol.outbound import Event, Fault, Heartbeat, History, Picture, Refusal, Reply
from sapper_protocol.sequence import EventSequencer
from sapper_protocol.transport import Link, LinkError, NoAnswer, Refused, Socket, is_readable

HEARTBEAT_TIMEOUT_S = 0.8  # four heartbeats
RECONNECT_S = 2.0
HISTORY_TIMEOUT_S = 5.0
RESEND_INTERVAL_S = 1.0

Message = Event | Heartbeat | Fault


class Console:
    """Iterate over it for the history so far, and then for each message as it happens.

    One thread may iterate or poll. Queries and commands may come from any thread.
    """

    def __init__(
        self, address: str | None = None, key: Path | str | None = None, timeout_s: float = 5.0
    ) -> None:
        self.heartbeat: Heartbeat | None = None
        self.faults: dict[str, str] = {}
        self._link = Link(address, key)
        self._timeout_s = timeout_s
        self._decode: Decoder[Reply] = Decoder(Reply)
        self._sequence = EventSequencer()
        self._events: Socket | None = None
        self._history: Socket | None = None
        self._last_heartbeat_time = self._connect_time = self._history_request_time = (
            self._caught_up_time
        ) = 0.0

    @property
    def caught_up(self) -> bool:
        """Whether all that the daemon is known to have published has been delivered."""
        return not self._sequence.is_behind

    def __iter__(self) -> Iterator[Message]:
        while True:
            yield from self.poll()

    def poll(self, timeout_s: float = 0.1) -> list[Message]:
        """What has arrived, waiting up to `timeout_s`, and at most 0.1 s, for something to."""
        sockets = [(socket, int(zmq.POLLIN)) for socket in self._refresh_sockets()]
        zmq.zmq_poll(sockets, round(min(timeout_s, 0.1) * 1000))
        messages: list[Message] = []
        for _ in range(2000):
            if not (self._events and is_readable(self._events)):
                break
            message = self._decode(self._events.recv())
            if isinstance(message, Heartbeat):
                if self.heartbeat and self.heartbeat.session != message.session:
                    self._cancel_history_request()
                self.heartbeat, self._last_heartbeat_time = message, time.monotonic()
                self._sequence.observe_publisher(message.session, message.last_seq)
                messages += [message, *self._update_faults()]
            elif isinstance(message, Event):
                messages += self._sequence.accept_event(message)
        if self._history and is_readable(self._history):
            page = self._decode(self._history.recv())
            if isinstance(page, History):
                self._cancel_history_request()
                messages += self._sequence.accept_history(page)
        return messages + self._update_faults()

    def status(self) -> Heartbeat:
        return self.ask(inbound.GetStatus(), Heartbeat)

    def evidence(self, id: int) -> outbound.Evidence:
        return self.ask(_build_request(inbound.GetEvidence, id=id), outbound.Evidence)

    def get_fixes(self, lane: str, start: int = 0) -> NDArray[np.float64]:
        """Returns a lane's GNSS fixes [fix, field] from index `start`; see `outbound.Fixes`."""
        pages: list[NDArray[np.float64]] = []
        while True:
            query = _build_request(inbound.GetFixes, lane=lane, start=start)
            page = self.ask(query, outbound.Fixes)
            pages.append(page.fixes)
            start += len(page.fixes)
            if start >= page.total:
                return np.concatenate(pages)

    def acknowledge(
        self,
        id: int,
        by: str = "",
        note: str = "",
        marked: bool = False,
        request_id: str | None = None,
    ) -> outbound.Acknowledgement:
        command = _build_request(
            inbound.Acknowledge, id=id, by=by, note=note, marked=marked, request_id=request_id
        )
        return self.ask(command, outbound.Acknowledgement)

    def dig(
        self, verdict: inbound.Verdict, id: int | None = None, **fields: object
    ) -> outbound.Dig:
        """Reports a dig. `fields` are those of `inbound.ReportDig`."""
        return self.ask(
            _build_request(inbound.ReportDig, verdict=verdict, id=id, **fields), outbound.Dig
        )

    def withdraw(
        self, dig: int, by: str = "", note: str = "", request_id: str | None = None
    ) -> outbound.Withdrawal:
        command = _build_request(
            inbound.WithdrawDig, dig=dig, by=by, note=note, request_id=request_id
        )
        return self.ask(command, outbound.Withdrawal)

    def use_model(
        self, name: str, by: str = "", note: str = "", request_id: str | None = None
    ) -> outbound.ModelChange:
        command = _build_request(
            inbound.UseModel, name=name, by=by, note=note, request_id=request_id
        )
        return self.ask(command, outbound.ModelChange)

    def override(
        self, distance_m: float, by: str = "", note: str = "", request_id: str | None = None
    ) -> outbound.Override:
        """Overrides the interlock for the next `distance_m` of the live lane. 0 cancels."""
        command = _build_request(
            inbound.RequestOverride, distance_m=distance_m, by=by, note=note, request_id=request_id
        )
        return self.ask(command, outbound.Override)

    def outcome(self, report: int, timeout_s: float = 60.0) -> outbound.Learning:
        """Waits for the learner's result for a dig or withdrawal, given its `seq`."""
        after, deadline = report, time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            page = self.ask(inbound.GetHistory(after=after), History)
            for event in page.events:
                if isinstance(event, outbound.Learning) and event.report == report:
                    return event
            after = page.through
            if after >= page.last_seq:
                time.sleep(0.1)
        raise NoAnswer(f"the daemon has not learned from report {report} in {timeout_s:g} s")

    def ask[R](self, request: inbound.Query | inbound.Command, answer: type[R]) -> R:
        """Sends `request` until it is answered or `timeout_s` passes. It takes effect once."""
        if isinstance(request, inbound.OperatorCommand) and request.request_id is None:
            request = request.model_copy(update={"request_id": secrets.token_hex(12)})
        reply = self._exchange(encode(request))
        if isinstance(reply, Refusal):
            raise Refused(reply)
        if not isinstance(reply, answer):
            raise LinkError(f"the daemon answered {request.type} with {reply.type}")
        return reply

    def close(self) -> None:
        self._cancel_history_request()
        if self._events:
            self._events.close()
        self._events = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self, frame: bytes) -> Reply:
        """Resends with exponential backoff, since a request is lost if fusion restarts."""
        deadline, interval_s = time.monotonic() + self._timeout_s, RESEND_INTERVAL_S
        with self._link.connect(zmq.DEALER, "control") as socket:
            while (remaining_s := deadline - time.monotonic()) > 0:
                socket.send(frame)
                if socket.poll(int(min(remaining_s, interval_s) * 1000) + 1):
                    return self._decode(socket.recv())
                interval_s *= 2
        raise self._link.build_timeout_error()

    def _refresh_sockets(self) -> list[Socket]:
        now = time.monotonic()
        if not self._connect_time:
            self._last_heartbeat_time = self._caught_up_time = now
        silent = now - max(self._last_heartbeat_time, self._connect_time) > RECONNECT_S
        if self._events and silent and not is_readable(self._events):
            self.close()  # TCP takes minutes to detect a silently dropped connection
        if not self._events:
            self._events, self._connect_time = self._link.connect(zmq.SUB, "events"), now
        if (
            self._history
            and now - self._history_request_time > HISTORY_TIMEOUT_S
            and not is_readable(self._history)
        ):
            self._cancel_history_request()
        if self._sequence.is_behind and not self._history:
            self._history, self._history_request_time = (
                self._link.connect(zmq.DEALER, "control"),
                now,
            )
            self._history.send(encode(inbound.GetHistory(after=self._sequence.after)))
        return [self._events, self._history] if self._history else [self._events]

    def _cancel_history_request(self) -> None:
        if self._history:
            self._history.close()
        self._history = None

    def _update_faults(self) -> list[Fault]:
        now = time.monotonic()
        faults = dict(self.heartbeat.faults) if self.heartbeat else {}
        silent = now - self._last_heartbeat_time > HEARTBEAT_TIMEOUT_S
        if silent:
            faults["no_heartbeat"] = f"no heartbeat from the daemon at {self._link.address}"
        if silent or self.caught_up:
            self._caught_up_time = now
        elif now - self._caught_up_time > HEARTBEAT_TIMEOUT_S:
            faults["catching_up"] = "this console has not yet received every alarm"
        before, self.faults = self.faults, faults
        source = self.heartbeat.source if self.heartbeat else None
        return [
            Fault(code=code, text=text, active=code in faults, source=source)
            for code, text in (faults | before).items()
            if (code in faults) != (code in before)
        ]


class Pictures:
    """Radar pictures, delivered best-effort: a slow reader misses some, and none is resent."""

    def __init__(self, address: str | None = None, key: Path | str | None = None) -> None:
        self._socket = Link(address, key).connect(zmq.SUB, "pictures", queue=64)
        self._decode: Decoder[Picture] = Decoder(Picture)

    def poll(self, timeout_s: float = 0.1) -> list[Picture]:
        pictures: list[Picture] = []
        self._socket.poll(round(timeout_s * 1000))
        while len(pictures) < 64 and is_readable(self._socket):
            pictures.append(self._decode(self._socket.recv()))
        return pictures

    def close(self) -> None:
        self._socket.close()


def _build_request[R](message_type: type[R], **fields: object) -> R:
    try:
        return message_type(**fields)
    except ValidationError as error:
        raise LinkError(format_validation_error(error)) from None
