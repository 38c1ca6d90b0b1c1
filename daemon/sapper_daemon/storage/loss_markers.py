"""Empty files whose names record that a lane lost events.

An empty file needs no data block, so it can be created and renamed on a full disk. A marker lasts
until the journal holds the equivalent `Incomplete` event.
"""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

REASONS = {
    "unwritten": "some events of this lane could not be written to disk",
    "damaged": "the journal was damaged, and some events of this lane could not be recovered",
}
_NAME = re.compile(rf"incomplete\.({'|'.join(REASONS)})\.([0-9]+)\.([0-9]+)\.(.*)")


class LossMarker(NamedTuple):
    cause: str
    """A key of `REASONS`."""
    last_seq: int
    last_id: int
    """The highest event number and alarm id issued, which must not be issued again."""
    lane: str
    """Empty for events that belong to no lane."""

    @property
    def file_name(self) -> str:
        return ".".join(map(str, ("incomplete", *self)))


def read_loss_markers(state_dir: Path) -> list[LossMarker]:
    matches = (_NAME.fullmatch(path.name) for path in sorted(state_dir.glob("incomplete.*")))
    return [LossMarker(m[1], int(m[2]), int(m[3]), m[4]) for m in matches if m]


def write_loss_marker(state_dir: Path, marker: LossMarker, old: LossMarker | None = None) -> None:
    """Replace `old` by `marker`. Failure is ignored: no simpler write is left to try."""
    with contextlib.suppress(OSError):
        if old and (state_dir / old.file_name).exists():
            (state_dir / old.file_name).rename(state_dir / marker.file_name)
        else:
            (state_dir / marker.file_name).touch()


def remove_loss_marker(state_dir: Path, marker: LossMarker) -> None:
    with contextlib.suppress(OSError):
        (state_dir / marker.file_name).unlink()
