"""What the commands that talk to a daemon share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from sapper.cli.event_format import EventFormatter
    from sapper_protocol import Console

Address = Annotated[
    str | None,
    typer.Option(
        help="tcp://HOST:PORT or ipc://PATH; else $SAPPER_ADDRESS, or tcp://127.0.0.1:7470.",
        metavar="URL",
    ),
]
KeyFile = Annotated[
    Path | None, typer.Option(help="A key from `sapper keys`; else $SAPPER_KEY.", metavar="FILE")
]
StateDir = Annotated[
    Path | None,
    typer.Option(
        help="The daemon's journal and captures; else $SAPPER_STATE_DIR, or ~/.local/state/sapper.",
        metavar="DIR",
    ),
]


def resolve_state_dir(state_dir: Path | None) -> Path:
    from sapper_config.settings import load_settings

    return state_dir or load_settings().state_dir


def print_events(console: Console, until: Callable[[], bool] = lambda: False) -> EventFormatter:
    """Print each event. On a terminal, the daemon's state stays on the last line."""
    import rich.console
    from rich.live import Live
    from rich.text import Text

    from sapper.cli.event_format import EventFormatter, format_status

    def escape_line(line: str, style: str) -> Text:
        return Text(
            "".join(character if character.isprintable() else "?" for character in line), style
        )

    formatter, screen = EventFormatter(), rich.console.Console(soft_wrap=True)
    with Live(console=screen, auto_refresh=False, transient=True) as last_line:
        while not until():
            messages, alarm_count = console.poll(), len(formatter.alarms)
            for message in messages:
                for line, style in formatter.format_message(message):
                    screen.print(escape_line(line, style))
            if len(formatter.alarms) > alarm_count or any(
                m.type == "fault" and m.active for m in messages
            ):
                screen.bell()
            if messages and screen.is_terminal:
                heartbeat = None if "no_heartbeat" in console.faults else console.heartbeat
                style = (
                    "green"
                    if heartbeat and heartbeat.state == "detecting"
                    else "bold black on yellow"
                )
                last_line.update(
                    escape_line(format_status(heartbeat) if heartbeat else "NO DATA", style),
                    refresh=True,
                )
    return formatter
