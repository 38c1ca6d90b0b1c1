"""What the commands on recordings share: settings, progress and printing."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sapper_config.detection import DetectorSettings, RadarProfile
    from sapper_config.position import PositionSettings

PROGRESS_DELAY_S = 1.0
"""Work that ends sooner shows no progress."""
LOG_INTERVAL_S = 5.0


def print_line(line: str, error: bool = False) -> None:
    """Print `line` without control codes, since it may hold text from a file."""
    printable = "".join(character if character.isprintable() else "?" for character in line)
    print(printable, file=sys.stderr if error else sys.stdout)


def print_warnings(warnings: Iterable[str], subject: str = "") -> None:
    for warning in warnings:
        print_line(f"warning: {subject}{subject and ': '}{warning}", error=True)


def load_settings(
    config: Path | None, profile: Path | None
) -> tuple[DetectorSettings, RadarProfile, PositionSettings]:
    """Return the settings from the files and the environment, as the daemon would load them."""
    from sapper_config.base import InputError
    from sapper_config.settings import load_settings

    settings = load_settings(config)
    radar = settings.radar
    if profile is not None:
        loaded = load_settings(profile)
        if "radar" not in loaded.model_fields_set:
            raise InputError(f"{profile} has no [radar] table: `sapper calibrate` writes one")
        radar = loaded.radar
    return settings.detector, radar, settings.position


@contextmanager
def show_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, or periodic lines in a log. Yields a callback for amounts done."""
    done, due_s, bar = 0, time.monotonic() + PROGRESS_DELAY_S, None

    def advance(amount: int) -> None:
        nonlocal done, due_s, bar
        done += amount
        if time.monotonic() < due_s or (done >= total and bar is None):
            return
        if not sys.stderr.isatty():
            due_s = time.monotonic() + LOG_INTERVAL_S
            print_line(f"{label}: {done / total:.0%}", error=True)
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            bar.add_task(label, total=total, completed=done)
        bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield advance
