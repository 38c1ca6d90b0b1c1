"""A live feed of NMEA 0183 fixes, over TCP or a serial line."""

import contextlib
import math
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator

from sapper_config.position import PositionSettings, parse_host_and_port
from sapper_workers.position.fixes import Fix
from sapper_workers.position.nmea import Epoch, NmeaParser

MAX_LINE_BYTES = 1024
TIMEOUT_S = 5.0
RETRY_S = 1.0
POLL_S = 0.1


class NmeaFeed:
    """Reads `settings.nmea` in a thread, and reconnects whenever that fails."""

    def __init__(self, settings: PositionSettings) -> None:
        if settings.nmea is None:
            raise ValueError("position.nmea is not set")
        self._address, self._baud = settings.nmea, settings.baud
        self._fixes: deque[tuple[float, Fix]] = deque(maxlen=1024)
        self._closing = threading.Event()
        self._last_epoch_time = 0.0
        self.fault: str | None = f"no position from {self._address} yet"
        """Why there are no fixes, if there are none."""
        self._thread = threading.Thread(target=self._run, name="nmea", daemon=True)
        self._thread.start()

    def take_fixes(self) -> list[tuple[float, Fix]]:
        """Return the fixes since the last call, each with `time.monotonic()` at its arrival."""
        return [self._fixes.popleft() for _ in range(len(self._fixes))]

    def close(self) -> None:
        self._closing.set()
        self._thread.join(2 * RETRY_S)

    def _run(self) -> None:
        # One parser for all connections, since a receiver may name its datum only rarely.
        parser = NmeaParser()
        while not self._closing.is_set():
            try:
                self._read_connection(parser)
            except (OSError, ValueError) as error:
                self._add_epoch(parser.end_epoch())
                self.fault = f"no position from {self._address}: {error}"
                self._closing.wait(RETRY_S)

    def _read_connection(self, parser: NmeaParser) -> None:
        remainder, self._last_epoch_time = b"", time.monotonic()
        for data in self._read_serial() if self._address.startswith("/") else self._read_tcp():
            now = time.monotonic()
            data = remainder[-MAX_LINE_BYTES:] + data
            *lines, remainder = data.replace(b"\r", b"\n").split(b"\n")
            for line in lines:
                with contextlib.suppress(ValueError):
                    # Receivers mix binary messages in between sentences.
                    sentence = line[line.rfind(b"$") :].decode("ascii")
                    self._add_epoch(parser.parse_line(sentence, now))
            self._add_epoch(parser.end_epoch(now))
            if now - self._last_epoch_time > TIMEOUT_S:
                raise TimeoutError(f"no NMEA position with a valid checksum in {TIMEOUT_S:g} s")

    def _add_epoch(self, epoch: Epoch | None) -> None:
        if epoch:
            has_fix = not math.isnan(epoch.fix.latitude)
            self.fault = None if has_fix else epoch.problem or "the GNSS receiver has no fix"
            self._last_epoch_time = epoch.arrival
            self._fixes.append((epoch.arrival, epoch.fix))

    def _read_tcp(self) -> Iterator[bytes]:
        with socket.create_connection(
            parse_host_and_port(self._address, ("tcp",)), RETRY_S
        ) as feed:
            feed.settimeout(POLL_S)
            while not self._closing.is_set():
                try:
                    if not (data := feed.recv(4096)):
                        raise ConnectionError("the connection was closed")
                except TimeoutError:
                    data = b""
                yield data

    def _read_serial(self) -> Iterator[bytes]:
        import serial

        with serial.Serial(self._address, self._baud, timeout=POLL_S) as port:
            while not self._closing.is_set():
                yield port.read(port.in_waiting or 1)
