from pathlib import Path
from typing import Annotated

import typer


def keys(
    name: Annotated[
        str | None, typer.Argument(help="The client's name. Without one, the keys are listed.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(help="watch (the default), send or command; one or several.", metavar="RIGHT"),
    ] = None,
    directory: Annotated[
        Path,
        typer.Option(
            "--dir", envvar="SAPPER_KEYS", help="The daemon's key directory.", metavar="DIR"
        ),
    ] = Path("keys"),
    out: Annotated[
        Path | None, typer.Option(help="The client's key; NAME.key if left out.", metavar="FILE")
    ] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Revoke this key.")] = False,
) -> None:
    """Make, list and revoke the keys that admit consoles and radars over a network."""
    from sapper_config.base import InputError
    from sapper_daemon.runtime.keys import RIGHTS, KeyStore

    store = KeyStore(directory)
    if name is None:
        if allow or out or revoke:
            raise InputError("--allow, --out and --revoke need a name: sapper keys NAME")
        store.read_daemon_key()
        for client, rights in sorted(store.list_clients().items()):
            print(f"{client}: {', '.join(rights)}")
    elif revoke:
        store.revoke_key(name)
        print(f"{name} is revoked. Restart the daemon to close its open connections.")
    else:
        requested = {
            right.strip().lower() for given in allow or ["watch"] for right in given.split(",")
        }
        for unknown in requested - set(RIGHTS):
            raise InputError(f"there is no right {unknown!r}: choose from {', '.join(RIGHTS)}")
        out, rights = out or Path(f"{name}.key"), [right for right in RIGHTS if right in requested]
        store.add_key(name, rights, out)
        print(f"{name} may {', '.join(rights)}. Move {out} to its machine, and use it with --key.")
        print(f"The daemon takes --keys {directory}")
