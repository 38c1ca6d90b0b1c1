"""The supervisor's locks and listening sockets.

It opens every listening socket itself and its children inherit them. So a second daemon is
refused at once, and a client that connects during a restart waits in the backlog.
"""

import fcntl
import os
import socket
import time
from contextlib import ExitStack
from pathlib import Path

from sapper_config.base import InputError
from sapper_config.settings import split_host

# The children of a daemon that was killed take a moment to exit.
_LOCK_TIMEOUT_S = 1.0


class Listeners(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.sockets: dict[str, socket.socket] = {}

    def acquire_lock(self, path: Path, description: str) -> None:
        """Lock a directory, which needs no disk space, or else a lock file."""
        descriptor = os.open(path, os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT), 0o600)
        self.callback(os.close, descriptor)
        deadline = time.monotonic() + _LOCK_TIMEOUT_S
        while True:
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise InputError(f"another sapper daemon is using {description}") from None
                time.sleep(0.02)

    def listen(self, endpoint: str) -> None:
        scheme, _, address = endpoint.partition("://")
        try:
            listener = (
                self._listen_unix(Path(address)) if scheme == "ipc" else self._listen_tcp(address)
            )
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise InputError(f"cannot listen on {endpoint}: {reason}") from None
        listener.setblocking(False)
        self.sockets[endpoint] = listener

    def _listen_tcp(self, address: str) -> socket.socket:
        host, port = split_host(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return self.enter_context(socket.create_server((host, port), family=family))

    def _listen_unix(self, path: Path) -> socket.socket:
        listener = self.enter_context(socket.socket(socket.AF_UNIX))
        if path.is_socket():
            path.unlink()  # left by a daemon that has exited, since this one holds the lock
        listener.bind(str(path))
        self.callback(path.unlink, missing_ok=True)
        listener.listen()
        return listener
