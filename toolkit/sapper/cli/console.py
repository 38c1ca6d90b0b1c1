from pathlib import Path
from typing import Annotated

import typer

from sapper.cli.live import Address, KeyFile


def console(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8470,
    host: Annotated[
        str, typer.Option(help="The address to serve on. Any but loopback needs a token.")
    ] = "127.0.0.1",
    token_file: Annotated[
        Path | None,
        typer.Option(help="Ask for the token in this file, made if missing.", metavar="FILE"),
    ] = None,
    address: Address = None,
    key: KeyFile = None,
) -> None:
    """Serve the operator's console to a browser."""
    from sapper.console.server import serve_console

    serve_console(host, port, token_file, address, key)
