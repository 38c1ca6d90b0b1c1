from typing import Annotated

import typer

from sapper.cli.live import Address, KeyFile
from sapper.cli.shared import print_line


def status(
    as_json: Annotated[bool, typer.Option("--json", help="As one JSON object.")] = False,
    address: Address = None,
    key: KeyFile = None,
) -> None:
    """Print the daemon's status. Exits 0 only if it is ready for scans."""
    import json

    from sapper.cli.event_format import format_status
    from sapper_protocol import Console, LinkError

    try:
        heartbeat = Console(address, key, timeout_s=2.0).status()
    except LinkError as error:
        if as_json:
            print(json.dumps({"ready": False, "processes": [], "error": str(error)}))
        raise
    if as_json:
        print(heartbeat.model_dump_json())
    else:
        print_line(f"{'ready' if heartbeat.ready else 'NOT READY'}; {format_status(heartbeat)}")
        for code, text in heartbeat.faults.items():
            print_line(f"FAULT {code}: {text}")
        print_line(f"model {heartbeat.model}")
        for process in heartbeat.processes:
            restarts = f", restarts: {process.restarts}" if process.restarts else ""
            print_line(f"{process.role}: pid {process.pid}{restarts}")
        print_line(
            ", ".join(f"{name.replace('_', ' ')}: {n}" for name, n in heartbeat.counters.items())
        )
    raise typer.Exit(0 if heartbeat.ready else 1)
