"""Binds the console's port, prints its URL, and serves until interrupted."""

import contextlib
import ipaddress
import os
import socket
from pathlib import Path

import uvicorn

from sapper.console.access import AccessMiddleware, resolve_token
from sapper.console.app import create_app
from sapper.console.relay import Relay
from sapper_config.base import InputError


def serve_console(
    host: str, port: int, token_file: Path | None, address: str | None, key: Path | None
) -> None:
    relay = Relay(address, key)
    with _open_listener(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        bound, port = listener.getsockname()[:2]
        token = resolve_token(bound, token_file)
        name = socket.gethostname() if ipaddress.ip_address(bound).is_unspecified else bound
        url = f"http://[{name}]:{port}/" if ":" in name else f"http://{name}:{port}/"
        print(f"The console is at {url}{f'?token={token}' if token else ''}", flush=True)
        config = uvicorn.Config(
            AccessMiddleware(create_app(relay), token),
            lifespan="on",
            log_level="warning",  # an access log would hold the token
            proxy_headers=False,
            server_header=False,
            ws_max_size=1024,
            ws_per_message_deflate=False,  # radar noise does not compress
            timeout_graceful_shutdown=1,
        )
        uvicorn.Server(config).run([listener])


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        family, *_, socket_address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(socket_address, family=family)
    except socket.gaierror, UnicodeError:
        raise InputError(f"--host {host!r} is not an address of this computer") from None
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise InputError(f"cannot serve on {host} port {port}: {cause}") from None
    # Connections inherit this. Without it, each small response is delayed by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
