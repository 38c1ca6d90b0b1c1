"""Carries a live radar's last usable scans over to its next lane, also across restarts.

The gridder calibrates on them and the workers learn the background from them, so the next lane is
scored from its first scan.
"""

import hashlib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import structlog
from numpy.typing import NDArray

from sapper_config.files import replace_atomically
from sapper_protocol.inbound import Open
from sapper_workers.records import F64

type BackgroundScans = tuple[NDArray[Any], F64]
"""Scans [scan, channel, sample] and their odometer readings."""

log = structlog.get_logger()


def save_background(state_dir: Path, lane: Open, background: BackgroundScans) -> None:
    path, (scans, odometer_m) = _get_path(state_dir, lane), background
    try:
        path.parent.mkdir(exist_ok=True)
        with replace_atomically(path) as temporary_path:
            np.savez(temporary_path, scans=scans, odometer_m=odometer_m)
    except OSError as error:
        log.warning("background not saved", path=str(path), reason=error.strerror)


def load_background(state_dir: Path, lane: Open) -> BackgroundScans | None:
    """Return None if no lane of this radar has ended yet, or if the file is damaged."""
    try:
        with _get_path(state_dir, lane).open("rb") as file, np.load(file) as arrays:
            return arrays["scans"], arrays["odometer_m"]
    except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
        return None


def _get_path(state_dir: Path, lane: Open) -> Path:
    """A radar is identified by its geometry and sample type. The gridder detects a mismatch."""
    digest = hashlib.sha256(f"{lane.geometry.model_dump_json()} {lane.dtype}".encode())
    return state_dir / "backgrounds" / f"{digest.hexdigest()[:16]}.npz"
