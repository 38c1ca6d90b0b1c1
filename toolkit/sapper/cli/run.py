from pathlib import Path
from typing import Annotated

import typer

from sapper.cli import options as o
from sapper.cli.live import Address, StateDir


def run(
    state_dir: StateDir = None,
    workers: Annotated[
        int | None, typer.Option(help="Worker processes; fits the cores if left out.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="Settings, in TOML.", metavar="FILE")] = None,
    address: Address = None,
    keys: Annotated[
        Path | None,
        typer.Option(help="Admit only the keys that `sapper keys` listed here.", metavar="DIR"),
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(help="Serve Prometheus metrics here.", metavar="HOST:PORT")
    ] = None,
    detector: o.Detector = None,
    model: o.ModelFile = None,
    example_config: Annotated[
        bool, typer.Option("--example-config", help="Print a commented settings file, and exit.")
    ] = False,
) -> None:
    """Run the daemon: scans in, alarms and coverage out."""
    from sapper_config.settings import EXAMPLE_PATH, load_settings

    if example_config:
        return print(EXAMPLE_PATH.read_text(), end="")
    settings = load_settings(
        config,
        state_dir=state_dir,
        workers=workers,
        address=address,
        keys=keys,
        metrics=metrics,
        detector={"name": detector, "model": model},
    )
    from sapper_daemon.supervisor.service import run_daemon

    return run_daemon(settings)
