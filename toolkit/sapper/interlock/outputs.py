"""The interlock's line formats, and the devices that they are written to."""

import json
import math
import socket
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple, Protocol

import serial
from pynmea2 import NMEASentence

from sapper.interlock.decision import Decision
from sapper_config.base import InputError
from sapper_config.position import parse_host_and_port

SEQUENCE_MODULUS = 10_000


class OutputLine(NamedTuple):
    decision: Decision
    sequence: int
    time: float
    """Seconds since 1970."""


class Output(Protocol):
    def write_line(self, line: OutputLine) -> None: ...


def format_json(line: OutputLine) -> str:
    fields = asdict(line.decision) | {"sequence": line.sequence, "time": line.time}
    return json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in fields.items()})


def format_text(line: OutputLine) -> str:
    decision = line.decision
    text = f"{'GO  ' if decision.go else 'STOP'} {decision.reason}: {decision.detail}"
    if decision.safe_speed_kmh is not None:
        text += f"; limit {_format_floor(decision.safe_speed_kmh, 1)} km/h"
    if decision.override_left_m is not None:
        text += f"; override for {_format_floor(decision.override_left_m, 1)} m"
    return "".join(character if character.isprintable() else "?" for character in text)


def format_sentence(line: OutputLine) -> bytes:
    """Return a proprietary NMEA 0183 sentence. It holds no text from users."""
    decision = line.decision
    body = (
        f"PSAPI,{line.sequence % SEQUENCE_MODULUS},{'GO' if decision.go else 'STOP'},"
        f"{decision.reason},{_format_floor(decision.safe_speed_kmh, 1)},"
        f"{_format_floor(decision.alarm_distance_m, 2)}"
    )
    return f"${body}*{NMEASentence.checksum(body):02X}\r\n".encode("ascii")


def _format_floor(value: float | None, digits: int) -> str:
    """Round down, so that no limit or distance is overstated."""
    if value is None:
        return ""
    return f"{math.floor(round(value * 10**digits, 6)) / 10**digits:.{digits}f}"


class StandardOutput:
    def __init__(self, format_line: Callable[[OutputLine], str]) -> None:
        self._format_line = format_line

    def write_line(self, line: OutputLine) -> None:
        print(self._format_line(line), flush=True)


class _ControllerOutput:
    """A link that may fail and return. Meanwhile the controller receives nothing, and stops."""

    def __init__(self, name: str) -> None:
        self._name, self._is_failing = name, False

    def write_line(self, line: OutputLine) -> None:
        try:
            self._send(format_sentence(line))
        except OSError as error:
            if not self._is_failing:
                print(f"warning: cannot write to {self._name}: {error}", file=sys.stderr)
            self._is_failing = True
        else:
            self._is_failing = False

    def _send(self, sentence: bytes) -> None:
        raise NotImplementedError


class UdpOutput(_ControllerOutput):
    def __init__(self, address: str) -> None:
        super().__init__(address)
        try:
            url = address if "://" in address else f"udp://{address}"
            host, port = parse_host_and_port(url, ("udp",))
            candidates = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        except (ValueError, OSError) as error:
            raise InputError(f"--udp {address!r} is not a usable HOST:PORT: {error}") from None
        family, self._destination = candidates[0][0], candidates[0][4]
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    def close(self) -> None:
        self._socket.close()

    def _send(self, sentence: bytes) -> None:
        self._socket.sendto(sentence, self._destination)


class SerialOutput(_ControllerOutput):
    WRITE_TIMEOUT_S = 0.02

    def __init__(self, device: str, baud: int) -> None:
        super().__init__(device)
        try:
            self._port = serial.Serial(
                device, baud, write_timeout=self.WRITE_TIMEOUT_S, exclusive=True
            )
        except (ValueError, OSError) as error:
            raise InputError(f"--serial {device!r} cannot be opened: {error}") from None

    def close(self) -> None:
        self._port.close()

    def _send(self, sentence: bytes) -> None:
        try:
            if not self._port.is_open:
                self._port.open()
            if self._port.out_waiting > 2 * len(sentence):
                self._port.reset_output_buffer()  # a stop must not queue behind stale sentences
            self._port.write(sentence)
        except OSError:
            self._port.close()
            raise
