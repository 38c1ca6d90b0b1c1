"""The command line. Each module here defines the command, or group, of the same name.

A command's module imports nothing heavy at the top, so that `--help` answers at once.
"""

import importlib
import os
import sys
from typing import Annotated

import typer

COMMANDS = {
    "Try it": ("demo",),
    "Live": ("run", "replay", "watch", "console", "status", "ack", "dig", "interlock", "keys"),
    "Recordings": ("detect", "info", "plot", "convert", "grid", "calibrate", "simulate"),
    "Results": ("export", "report", "evaluate", "trial"),
    "Models": ("train", "adapt", "models"),
}


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"sapper {version('sapper')}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """A real-time landmine detector for ground-penetrating radar."""


def build_application() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_handle_global_options)
    for panel, names in COMMANDS.items():
        for name in names:
            command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name, rich_help_panel=panel)
            else:
                app.command(rich_help_panel=panel)(command)
    return app


def main() -> None:
    # BLAS threads would fight the worker processes for the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        build_application()(prog_name="sapper")
    except Exception as error:
        from sapper_config.base import InputError

        if not isinstance(error, InputError | OSError):
            raise
        sys.exit(f"sapper: {error}")
