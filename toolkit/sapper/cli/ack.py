from typing import Annotated

import typer

from sapper.cli.live import Address, KeyFile


def ack(
    ids: Annotated[list[int], typer.Argument(help="The alarms' ids.", metavar="ID...")],
    mark: Annotated[
        bool, typer.Option("--mark", help="The positions are marked on the ground, to dig later.")
    ] = False,
    by: Annotated[str, typer.Option(help="Who acknowledges.", metavar="NAME")] = "",
    note: Annotated[str, typer.Option(metavar="TEXT")] = "",
    address: Address = None,
    key: KeyFile = None,
) -> None:
    """Acknowledge alarms, which releases the interlock. It is journalled, and deletes nothing."""
    from sapper_protocol import Console

    client = Console(address, key)
    for alarm_id in dict.fromkeys(ids):
        client.acknowledge(alarm_id, by, note, marked=mark)
        print(f"alarm {alarm_id} {'marked' if mark else 'acknowledged'}")
