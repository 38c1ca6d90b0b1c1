"""Sends one lane to the daemon, and resends what a crash or a broken connection lost."""

import math
import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import zmq
from numpy.typing import ArrayLike, DTypeLike, NDArray
from pydantic import BaseModel

from sapper_protocol.codec import Decoder, encode
from sapper_protocol.fields import MAX_SCANS_PER_MESSAGE, Fix, Shape, Source, SpectrumShape
from sapper_protocol.inbound import Background, Close, Idle, Open, OpenSpectra, Scans
from sapper_protocol.outbound import Receipt, Refusal
from sapper_protocol.transport import Link, LinkError, Refused, is_readable

MESSAGE_BYTES = 2 << 20
MAX_BUFFERED_BYTES = 64 << 20  # about two minutes of a live 17 x 512 radar
RETRY_INTERVAL_S = 0.2
REPLY_TIMEOUT_S = 1.5
_DONTWAIT = int(zmq.DONTWAIT)


def new_lane_id(name: str) -> str:
    stem = "-".join(re.findall(r"[A-Za-z0-9]+", name))[:40] or "lane"
    return f"{stem}-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


class Sender:
    """One lane. `geometry` is a `Shape`, or a mapping or object with its fields.

    With a complex `dtype`, scans are spectra, and `geometry` has the fields of `SpectrumShape`.
    `background` is earlier scans of the same radar and their odometer readings, to calibrate on.

    A live sender does not block until it is closed. It buffers unacknowledged scans up to a limit,
    past which the daemon reports the ground as not examined. Any other is slowed to the daemon's
    pace, and raises `NoAnswer` after `timeout_s` of silence.
    """

    def __init__(
        self,
        geometry: object,
        dtype: DTypeLike,
        source: Source = "live",
        name: str = "",
        address: str | None = None,
        key: Path | str | None = None,
        *,
        lane: str | None = None,
        can_wait: bool | None = None,
        timeout_s: float = 10.0,
        on_busy: Callable[[str], None] = lambda reason: None,
        background: tuple[NDArray[Any], ArrayLike] | None = None,
    ) -> None:
        self.lane = lane or new_lane_id(name)
        self.count = 0
        """The number of the next scan."""
        self.received = 0
        """The daemon has no more need of the scans numbered below this."""
        is_complex = np.dtype(dtype).kind == "c"
        self._open = (OpenSpectra if is_complex else Open).model_validate(
            {
                "lane": self.lane,
                "name": name[:200].encode(errors="replace").decode(),
                "source": source,
                "geometry": (SpectrumShape if is_complex else Shape).model_validate(geometry),
                "dtype": np.dtype(dtype).name,
                "can_wait": source != "live" if can_wait is None else can_wait,
            }
        )
        self._background = None
        if background:
            scans, odometer_m = background[0].astype(dtype), np.array(background[1], np.float64)
            self._background = Background(lane=self.lane, scans=scans, odometer_m=odometer_m)
        self._link = Link(address, key)
        self._timeout_s = timeout_s
        self._on_busy = on_busy
        self._decode: Decoder[Receipt | Refusal] = Decoder(Receipt | Refusal)
        self._socket = self._link.connect(zmq.DEALER, "scans")
        self._unsent: deque[Scans] = deque()
        self._sent: deque[Scans] = deque()
        self._buffered_bytes = self._limit = self._sent_to = 0
        self._opened = self._closing = self._finished = False
        self._open_requested = True
        self._last_reply_time = self._connect_time = time.monotonic()
        self._last_request_time = -math.inf

    def open(self) -> None:
        """Waits until the daemon has opened the lane. `send` opens it too, without waiting."""
        self._open_requested = True
        self._wait_until(lambda: self._opened)

    def send(
        self,
        scans: NDArray[Any],
        odometer_m: ArrayLike | None = None,
        fixes: Sequence[Fix] = (),
        first: int | None = None,
        flush: bool = False,
    ) -> None:
        """Sends [scan, channel, sample]. A `first` beyond `count` marks the scans between as lost.

        Without an odometer, scans lie `scan_spacing_m` apart. `flush` makes the daemon decide on
        these scans at once.
        """
        first = self.count if first is None else first
        step = min(MAX_SCANS_PER_MESSAGE, max(1, MESSAGE_BYTES // max(1, scans[:1].nbytes)))
        odometer = None if odometer_m is None else np.array(odometer_m, np.float64, ndmin=1)
        for offset in range(0, len(scans), step):
            last = first + offset + step - 1 if offset + step < len(scans) else math.inf
            due = [f for f in fixes if (math.inf if f.scan is None else f.scan) <= last]
            fixes = [f for f in fixes if (math.inf if f.scan is None else f.scan) > last]
            message = Scans(
                lane=self.lane,
                first=first + offset,
                # A copy, since the caller may fill its buffer again before the receipt comes.
                scans=scans[offset : offset + step].astype(
                    self._open.dtype, order="C", casting="safe"
                ),
                odometer_m=None if odometer is None else odometer[offset : offset + step],
                fixes=tuple(due[-MAX_SCANS_PER_MESSAGE:]),
                flush=flush and last == math.inf,
            )
            self._unsent.append(message)
            self._buffered_bytes += message.scans.nbytes
            self.count = max(self.count, _get_end_index(message))
            if self._open.can_wait:
                self._wait_until(lambda: not self._unsent)
                continue
            while self._buffered_bytes > MAX_BUFFERED_BYTES:
                self._buffered_bytes -= (self._sent or self._unsent).popleft().scans.nbytes
            self.attend()

    def idle(self) -> None:
        """Reports that the radar is healthy. Call it every 0.2 s while there is nothing to send."""
        self._open_requested = True
        self.attend()
        if self._opened:
            self._try_send(Idle(lane=self.lane))

    def close(self) -> None:
        """Ends the lane, and waits until the daemon has published all of it."""
        self._closing, self._last_request_time = True, -math.inf
        try:
            self._wait_until(lambda: self._finished)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Disconnects. The daemon closes the lane after `lane_timeout_s`."""
        self._socket.close()

    def __enter__(self) -> Self:
        try:
            self.open()
        except BaseException:
            self.abandon()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        self.abandon()

    def attend(self) -> None:
        """Reads the daemon's replies and sends what is due, without blocking."""
        while not self._finished and is_readable(self._socket):
            self._handle_reply(self._decode(self._socket.recv()))
        if self._finished or not (self._open_requested or self._closing or self._buffered_bytes):
            return
        now = time.monotonic()
        if now - max(self._last_reply_time, self._connect_time) > REPLY_TIMEOUT_S:
            # TCP takes minutes to detect a silently dropped connection, so reconnect.
            self._socket.close()
            self._socket = self._link.connect(zmq.DEALER, "scans")
            self._opened, self._connect_time = False, now
        while self._opened and self._unsent and self._may_send():
            if not self._try_send(self._unsent[0], follows=self._get_follows()):
                break
            self._sent.append(self._unsent.popleft())
            self._sent_to = max(self._sent_to, _get_end_index(self._sent[-1]))
        if now - self._last_request_time > RETRY_INTERVAL_S:
            if not self._opened:
                self._try_send(self._open)
                self._last_request_time = now
            elif self._closing and not self._unsent:
                self._try_send(Close(lane=self.lane, count=self.count, follows=self._get_follows()))
                self._last_request_time = now

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        start_time = time.monotonic()
        self.attend()
        while not condition():
            if time.monotonic() - max(start_time, self._last_reply_time) > self._timeout_s:
                raise self._link.build_timeout_error()
            self._socket.poll(50)
            self.attend()

    def _handle_reply(self, reply: Receipt | Refusal) -> None:
        self._last_reply_time = time.monotonic()
        if isinstance(reply, Refusal):
            if reply.code not in ("busy", "not_open", "gap"):
                raise Refused(reply)
            if reply.code == "busy":
                self._on_busy(reply.reason)
            self._opened = False
            return
        if reply.finished and (not self._closing or self._unsent):
            raise LinkError(f"lane {self.lane} is finished: a new lane needs a new id")
        self.received, self._limit, self._finished = reply.next, reply.limit, reply.finished
        while self._sent and _get_end_index(self._sent[0]) <= reply.next:
            self._buffered_bytes -= self._sent.popleft().scans.nbytes
        if reply.opened and not self._opened:
            self._opened, self._open_requested = True, False
            self._last_request_time, self._sent_to = -math.inf, reply.next
            self._unsent.extendleft(reversed(self._sent))
            self._sent.clear()
            if self._background and not reply.next:
                self._try_send(self._background)

    def _may_send(self) -> bool:
        return not self._open.can_wait or self._sent_to < self._limit

    def _get_follows(self) -> int | None:
        return self._sent_to if self._sent else None

    def _try_send(self, message: BaseModel, **changes: object) -> bool:
        try:
            self._socket.send(encode(message, **changes), _DONTWAIT, copy=False)
        except zmq.Again:
            return False
        return True


def _get_end_index(message: Scans) -> int:
    return message.first + len(message.scans)
