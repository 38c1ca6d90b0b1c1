import contextlib
from typing import Annotated

import typer

from sapper.cli.live import Address, KeyFile, print_events


def watch(
    json: Annotated[bool, typer.Option("--json", help="Every message, as a line of JSON.")] = False,
    address: Address = None,
    key: KeyFile = None,
) -> None:
    """Show the alarms so far, and then alarms, lost ground and faults as they happen."""
    from sapper_protocol import Console

    with Console(address, key) as console, contextlib.suppress(KeyboardInterrupt):
        if json:
            for message in console:
                print(message.model_dump_json(), flush=True)
        print_events(console)
