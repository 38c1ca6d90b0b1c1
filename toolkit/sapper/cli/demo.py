from typing import Annotated

import typer


def demo(
    console: Annotated[
        bool, typer.Option("--console", help="Also serve the browser console, until Ctrl-C.")
    ] = False,
    port: Annotated[int, typer.Option(help="The browser console's port.")] = 8470,
    length_m: Annotated[float, typer.Option(help="The lane's length.")] = 50.0,
    speed_kmh: Annotated[float, typer.Option(min=0.1)] = 9.0,
    seed: Annotated[int, typer.Option(help="Another seed gives another lane.")] = 1,
) -> None:
    """Drive a simulated lane past the real daemon, show its alarms, and score them."""
    from sapper.cli.demo_session import run_demo

    run_demo(length_m, speed_kmh, seed, port if console else None)
