"""The endpoints of the daemon's four sockets, and client connections to them."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import zmq
from zmq.utils import z85

from sapper_protocol.outbound import Refusal

DEFAULT_ADDRESS = "tcp://127.0.0.1:7470"
KEY_VERSION = 1

Port = Literal["scans", "events", "pictures", "control"]
PORTS: tuple[Port, ...] = get_args(Port)
Socket = zmq.Socket[bytes]


class LinkError(OSError):
    """The daemon cannot be used as asked. The message is one line and names the cause."""


class NoAnswer(LinkError):
    """The daemon is not running, cannot be reached, or does not admit this key."""


class Refused(LinkError):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(f"the daemon refused: {refusal.reason}")
        self.code = refusal.code


def get_endpoint(address: str, port: Port) -> str:
    """The daemon takes four consecutive TCP ports, or four paths with one stem."""
    if address.startswith("ipc://") and len(address) > len("ipc://"):
        return f"{address}.{port}"
    found = re.fullmatch(r"tcp://(.+):([0-9]{1,5})", address)
    if not found or not 0 < int(found[2]) <= 65536 - len(PORTS):
        raise LinkError(f"address {address!r} is neither tcp://HOST:PORT nor ipc://PATH")
    return f"tcp://{found[1]}:{int(found[2]) + PORTS.index(port)}"


@dataclass(frozen=True)
class Key:
    """A CURVE key pair, with the public key of the daemon that it is for."""

    public: bytes
    secret: bytes = field(repr=False)
    daemon: bytes

    @classmethod
    def read(cls, path: Path) -> Key:
        try:
            fields = tomllib.loads(path.read_text("utf-8-sig"))
            if fields["version"] != KEY_VERSION:
                raise LinkError(f"{path} is a key of another version of sapper")
            keys = [fields[name].encode() for name in ("public", "secret", "daemon")]
            if any(len(z85.decode(key)) != 32 for key in keys):
                raise ValueError
        except ValueError, KeyError, AttributeError:
            raise LinkError(f"{path} is not a key file made by `sapper keys`") from None
        return cls(*keys)

    def to_toml(self) -> str:
        keys = "".join(f'{name} = "{key.decode()}"\n' for name, key in vars(self).items())
        return f"# A sapper key. Keep it secret.\nversion = {KEY_VERSION}\n{keys}"


class Link:
    """How to reach one daemon. What is left out comes from SAPPER_ADDRESS and SAPPER_KEY."""

    def __init__(self, address: str | None = None, key: Path | str | None = None) -> None:
        self.address = address or os.environ.get("SAPPER_ADDRESS") or DEFAULT_ADDRESS
        key = key or os.environ.get("SAPPER_KEY")
        self._key = Key.read(Path(key)) if key else None

    def connect(self, kind: int, port: Port, queue: int = 1000) -> Socket:
        target = get_endpoint(self.address, port)
        socket: Socket = zmq.Context.instance().socket(kind)
        socket.linger = 0
        socket.hwm = queue
        socket.ipv6 = "[" in target
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 2, 1
        if self._key:
            socket.curve_publickey = self._key.public
            socket.curve_secretkey = self._key.secret
            socket.curve_serverkey = self._key.daemon
        if kind == zmq.SUB:
            socket.subscribe(b"")
        try:
            socket.connect(target)
        except zmq.ZMQError as error:
            socket.close()
            raise LinkError(f"address {self.address!r}: {error.strerror}") from None
        return socket

    def build_timeout_error(self) -> NoAnswer:
        hint = (
            "is it running, and is this key allowed?" if self._key else "is `sapper run` running?"
        )
        return NoAnswer(f"no answer from the daemon at {self.address}: {hint}")


def is_readable(socket: Socket) -> bool:
    """Whether a message is waiting; cheaper than a poll."""
    return bool(socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]


_EVENTS, _POLLIN = zmq.EVENTS, int(zmq.POLLIN)
