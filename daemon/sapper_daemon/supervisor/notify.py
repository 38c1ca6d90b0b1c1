"""Reports the service's state to systemd, as sd_notify(3) describes."""

import contextlib
import os
import socket


def notify_systemd(*lines: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + address[1:] if address.startswith("@") else address
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, address)
