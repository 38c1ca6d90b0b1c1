"""The byte streams of an acquisition box: a TCP or Unix socket, a FIFO or a growing file.

Each yields b"" during a pause, and ends when the stream does.
"""

import os
import select
import socket
import time
from collections.abc import Iterator
from io import FileIO
from pathlib import Path

from sapper_config.settings import split_host

READ_BYTES = 1 << 20
POLL_S = 0.05
FILE_POLL_S = 0.01
CONNECT_TIMEOUT_S = 2.0


def follow_file(path: Path) -> Iterator[bytes]:
    """Yield a file's bytes as they are written, until it is replaced or truncated."""
    with path.open("rb", buffering=0) as file:
        while True:
            if not (data := file.read(READ_BYTES)):
                stat = path.stat()
                is_replaced = not os.path.samestat(stat, os.fstat(file.fileno()))
                if is_replaced or stat.st_size < file.tell():
                    return
                time.sleep(FILE_POLL_S)
            yield data


def read_stream(source: str) -> Iterator[bytes | None]:
    """Also yields None while a FIFO waits for its writer."""
    with _connect(source) as stream:
        is_connected = not Path(source).is_fifo()
        while True:
            select.select([stream], [], [], POLL_S)
            try:
                data = os.read(stream.fileno(), READ_BYTES)
            except BlockingIOError:
                data = b""
            else:
                if not data:
                    if is_connected:
                        return
                    yield None
                    continue
            is_connected = True
            yield data


def _connect(source: str) -> socket.socket | FileIO:
    """Always connects outward: a box that cannot authenticate gets no listening port."""
    if source.startswith("tcp://"):
        address = split_host(source.removeprefix("tcp://"))
        link = socket.create_connection(address, CONNECT_TIMEOUT_S)
        # The shortest keepalive that TCP allows, since a silent link reads as standing still.
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_KEEPCNT"):
            if hasattr(socket, name):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), 1)
    elif Path(source).is_socket():
        link = socket.socket(socket.AF_UNIX)
        try:
            link.connect(source)
        except OSError:
            link.close()
            raise
    else:
        return FileIO(os.open(source, os.O_RDONLY | os.O_NONBLOCK))
    link.setblocking(False)
    return link
