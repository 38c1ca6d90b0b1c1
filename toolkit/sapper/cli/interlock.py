from typing import Annotated

import typer

from sapper.cli.live import Address, KeyFile

interlock = typer.Typer(invoke_without_command=True)


@interlock.callback()
def run(
    context: typer.Context,
    json: Annotated[bool, typer.Option("--json", help="Print each line as JSON.")] = False,
    serial: Annotated[
        str | None, typer.Option(help="Also write sentences to this port.", metavar="DEVICE")
    ] = None,
    baud: Annotated[int, typer.Option(min=9600, max=4_000_000, help="Of --serial.")] = 38_400,
    udp: Annotated[
        str | None, typer.Option(help="Also send sentences to this address.", metavar="HOST:PORT")
    ] = None,
    address: Address = None,
    key: KeyFile = None,
) -> None:
    """Tell the vehicle to go or stop, ten times a second. Not a certified safety function."""
    if context.invoked_subcommand:
        return
    import signal
    from contextlib import ExitStack, closing, suppress

    from sapper.interlock import outputs
    from sapper.interlock.process import run_interlock
    from sapper_protocol import Console

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError), ExitStack() as stack:
        client = stack.enter_context(Console(address, key))
        # The controller comes first, so that a slow terminal never delays a stop.
        devices: list[outputs.Output] = []
        if serial is not None:
            devices.append(stack.enter_context(closing(outputs.SerialOutput(serial, baud))))
        if udp is not None:
            devices.append(stack.enter_context(closing(outputs.UdpOutput(udp))))
        devices.append(outputs.StandardOutput(outputs.format_json if json else outputs.format_text))
        run_interlock(client, devices)


@interlock.command()
def override(
    context: typer.Context,
    distance_m: Annotated[
        float, typer.Argument(help="How far the vehicle may move, up to 50. 0 cancels.")
    ],
    by: Annotated[str, typer.Option(help="Who authorises it.", metavar="NAME")],
    note: Annotated[str, typer.Option(help="Why.", metavar="TEXT")] = "",
    address: Address = None,
    key: KeyFile = None,
) -> None:
    """Allow the vehicle over ground that is not examined. It is journalled; alarms still stop."""
    from sapper.cli.shared import print_line
    from sapper_protocol import Console

    shared = context.parent.params if context.parent else {}
    client = Console(address or shared.get("address"), key or shared.get("key"))
    event = client.override(distance_m, by, note)
    if event.distance_m:
        print_line(f"override {event.seq}: {event.distance_m:g} m from {event.from_m:.1f} m")
    else:
        print_line("override cancelled")
