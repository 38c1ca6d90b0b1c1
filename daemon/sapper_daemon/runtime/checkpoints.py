"""Snapshots of every stage's streaming state, from which a restart gives the same scores.

A checkpoint is a directory `checkpoints/LANE/SCAN-MODEL-CONFIGURATION-NONCE` with one file for each
stage. Ingest creates it and names it in a batch, and each stage saves its state after that batch.
The files are checksummed and never synced: without a complete checkpoint, a restart relearns the
background from the capture.
"""

import contextlib
import hashlib
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sapper_config.settings import Settings
from sapper_workers.state import (
    StateMismatchError,
    capture_state,
    decode_state,
    encode_state,
    restore_state,
)

INGEST_STAGE, ARRAY_STAGE = "ingest", "array"
MAX_LANE_COUNT = 3  # interrupted lanes whose checkpoints are kept


class Checkpoint(NamedTuple):
    name: str
    """The directory's path, relative to the store."""
    next_scan: int
    model: str
    configuration: str


def get_channel_stage_name(part_index: int) -> str:
    return f"channels{part_index}"


def save_stage(state_dir: Path, checkpoint: str, stage_name: str, stage: object) -> None:
    """A failed write only leaves the checkpoint incomplete."""
    with contextlib.suppress(OSError):
        _get_path(state_dir, checkpoint, stage_name).write_bytes(encode_state(capture_state(stage)))


def restore_stage(state_dir: Path, checkpoint: str, stage_name: str, stage: object) -> None:
    restore_state(stage, decode_state(_get_path(state_dir, checkpoint, stage_name).read_bytes()))


def _get_path(state_dir: Path, checkpoint: str, stage_name: str) -> Path:
    return state_dir / "checkpoints" / checkpoint / f"{stage_name}.npz"


class CheckpointStore:
    """One lane's checkpoints. Only ingest creates and deletes them."""

    def __init__(self, settings: Settings, lane: str, part_count: int) -> None:
        self._state_dir, self._lane = settings.state_dir, lane
        self._root = settings.state_dir / "checkpoints"
        channel_stages = map(get_channel_stage_name, range(part_count))
        self._stage_names = (INGEST_STAGE, *channel_stages, ARRAY_STAGE)
        arguments = settings.model_dump_json(include={"detector", "radar"}) + str(part_count)
        self._configuration = hashlib.sha256(arguments.encode()).hexdigest()[:8]

    def create_checkpoint(self, next_scan: int, model: str, published_count: int) -> str:
        """Return the new checkpoint's name. Deletes all but two of the usable older ones."""
        usable = [c for c in self._list_checkpoints() if c.next_scan <= published_count]
        self._delete_checkpoints(usable[:-2])
        name = f"{self._lane}/{next_scan:012}-{model}-{self._configuration}-{secrets.token_hex(4)}"
        with contextlib.suppress(OSError):
            (self._root / name).mkdir(parents=True)
        return name

    def find_checkpoint(self, published_count: int) -> Checkpoint | None:
        """Return the latest complete checkpoint not past `published_count`. Deletes later ones."""
        for checkpoint in reversed(self._list_checkpoints()):
            if checkpoint.next_scan <= published_count and self._is_complete(checkpoint):
                return checkpoint
            self._delete_checkpoints([checkpoint])
        return None

    def delete_lane(self) -> None:
        shutil.rmtree(self._root / self._lane, ignore_errors=True)

    def delete_old_lanes(self) -> None:
        others = [path for path in self._root.glob("*") if path.name != self._lane]
        for path in sorted(others, key=lambda path: path.lstat().st_mtime)[:-MAX_LANE_COUNT]:
            shutil.rmtree(path, ignore_errors=True)

    def _list_checkpoints(self) -> list[Checkpoint]:
        checkpoints = []
        for path in sorted((self._root / self._lane).glob("*")):
            match path.name.split("-"):
                case [scan, model, configuration, _] if scan.isdecimal():
                    name = f"{self._lane}/{path.name}"
                    checkpoints.append(Checkpoint(name, int(scan), model, configuration))
        return checkpoints

    def _is_complete(self, checkpoint: Checkpoint) -> bool:
        try:
            for stage_name in self._stage_names:
                decode_state(_get_path(self._state_dir, checkpoint.name, stage_name).read_bytes())
        except OSError, StateMismatchError:
            return False
        return checkpoint.configuration == self._configuration

    def _delete_checkpoints(self, checkpoints: Iterable[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            shutil.rmtree(self._root / checkpoint.name, ignore_errors=True)
