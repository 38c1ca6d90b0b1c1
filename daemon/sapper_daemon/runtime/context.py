"""A child process's settings, shared state, models and sockets."""

import os
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import zmq
from zmq.auth.thread import ThreadAuthenticator

from sapper_config.settings import Settings
from sapper_daemon.runtime.keys import KeyStore
from sapper_daemon.runtime.model_store import ModelStore
from sapper_daemon.runtime.shared_state import ProcessSlot, SharedState
from sapper_protocol import Console
from sapper_protocol.fields import MAX_MESSAGE_BYTES
from sapper_protocol.transport import Port, Socket, get_endpoint

TICK_S = 0.2
"""The longest that a child blocks between two calls of `keep_alive`."""

POLLIN, DONTWAIT, SNDMORE = int(zmq.POLLIN), int(zmq.DONTWAIT), int(zmq.SNDMORE)

_RIGHTS_BY_PORT = {
    "scans": b"send", "events": b"watch", "pictures": b"watch", "control": b"watch command",
}  # fmt: skip


@dataclass
class ProcessContext:
    settings: Settings
    workers: int
    shared: SharedState
    models: ModelStore
    listeners: dict[str, socket.socket]
    socket_directory: Path
    """Holds the sockets that only the daemon's own processes use."""
    slot: ProcessSlot = field(default_factory=ProcessSlot)
    parent_pid: int = 0

    @property
    def internal_address(self) -> str:
        return f"ipc://{self.socket_directory}/own"

    @cached_property
    def keys(self) -> KeyStore | None:
        return KeyStore(self.settings.keys) if self.settings.keys else None

    @cached_property
    def zmq_context(self) -> zmq.Context[Socket]:
        context: zmq.Context[Socket] = zmq.Context.instance()
        context.linger = 0
        return context

    def keep_alive(self) -> bool:
        """Report progress to the supervisor. Return whether this process should continue."""
        self.slot.progress_time = time.monotonic()
        return not self.shared.stopping and os.getppid() == self.parent_pid

    def run_in_thread(self, work: Callable[[], None]) -> None:
        """Run blocking `work` in a thread, and report progress until it returns."""
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        while self.keep_alive() and thread.is_alive():
            thread.join(TICK_S)

    def connect_console(self) -> Console:
        return Console(self.internal_address)

    def get_stage_endpoint(self, name: str) -> str:
        return f"ipc://{self.socket_directory}/{name}"

    def bind_input(self, name: str) -> Socket:
        inbox = self.zmq_context.socket(zmq.PULL)
        self._bind(inbox, self.get_stage_endpoint(name))
        return inbox

    def connect_output(self, name: str) -> Socket:
        outbox = self.zmq_context.socket(zmq.PUSH)
        outbox.connect(self.get_stage_endpoint(name))
        return outbox

    def bind_server(self, kind: int, port: Port, send_queue: int = 1000) -> Socket:
        """Return a socket for clients, which queues up to `send_queue` messages for each."""
        server = self.zmq_context.socket(kind)
        server.rcvhwm, server.sndhwm = 64, send_queue
        # ZeroMQ disconnects past this size. Below it, the sender can be told what was wrong.
        server.maxmsgsize = 2 * MAX_MESSAGE_BYTES if port == "scans" else 1 << 20
        server.tcp_keepalive, server.tcp_keepalive_idle, server.tcp_keepalive_intvl = 1, 5, 1
        self._bind(server, get_endpoint(self.internal_address, port))
        # Options hold for later binds only. A domain also shuts out ZeroMQ's first, unversioned
        # framing, which a web page could imitate with a request to the loopback port.
        server.zap_domain = _RIGHTS_BY_PORT[port]
        if self.keys:
            self._authenticator.configure_curve_callback(_RIGHTS_BY_PORT[port].decode(), self.keys)
            server.curve_secretkey, server.curve_server = self.keys.read_daemon_key().secret, True
        self._bind(server, get_endpoint(self.settings.address, port))
        return server

    @cached_property
    def _authenticator(self) -> ThreadAuthenticator:
        authenticator = ThreadAuthenticator(self.zmq_context)
        authenticator.start()
        return authenticator

    def _bind(self, server: Socket, endpoint: str) -> None:
        server.use_fd = os.dup(self.listeners[endpoint].fileno())
        server.bind(endpoint)


def receive_request(router: Socket) -> tuple[bytes, zmq.Frame, bool]:
    """Return the next request's peer, its first frame, and whether that was its only frame."""
    peer = router.recv()
    frame = last = router.recv(copy=False)
    while last.more:
        last = router.recv(copy=False)
    return peer, frame, last is frame


def send_reply(router: Socket, peer: bytes, frame: bytes) -> None:
    """The reply is dropped if the peer has disconnected or its queue is full."""
    router.send(peer, SNDMORE)
    router.send(frame)
