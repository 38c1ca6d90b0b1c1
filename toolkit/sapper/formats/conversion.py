"""Writing a recording that was made from other recordings, without destroying any."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from sapper.formats.lane import read_writer, write_lane
from sapper.formats.outputs import check_outputs, check_sidecars_unshared, remove_sidecars
from sapper.formats.segy_writer import read_segy_writer, write_segy
from sapper.formats.text import find_sidecar
from sapper.recording import Recording
from sapper_config.base import InputError

OUTPUT_SUFFIXES = (".npz", ".sgy", ".segy")
FINGERPRINT_BYTES = 1 << 16


def check_output_suffix(path: Path) -> None:
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"{path}: the file to write must end in {' or '.join(OUTPUT_SUFFIXES)}")


def write_derived_recording(
    path: Path,
    recording: Recording,
    command: str,
    overwrite: bool = False,
    compress: bool = False,
    progress: Callable[[int], object] = lambda scans: None,
) -> list[str]:
    """Write `recording` as a lane or SEG-Y, and return warnings.

    Without `overwrite`, `path` may exist only as `command`'s output from the same inputs: a
    conversion of anything else may be the only copy that is left.
    """
    is_lane = path.suffix.lower() == ".npz"
    writer = f"{command} {_fingerprint_inputs(recording)}"
    existed = path.is_file()
    is_repeat = existed and (read_writer if is_lane else read_segy_writer)(path) == writer
    check_outputs([path], recording.files, overwrite=overwrite or is_repeat)
    # A sidecar overrides a recording's own fixes, so another recording's must not stay.
    stale = find_sidecar(path, ".nmea")
    if is_repeat or (stale and any(stale.resolve() == file.resolve() for file in recording.files)):
        stale = None
    if stale:
        check_sidecars_unshared(path, [".nmea"])
        if not overwrite:
            raise InputError(f"{stale} would give {path} its fixes: remove it, or give --overwrite")

    if is_lane:
        write_lane(path, recording, compress, progress, writer)
    else:
        write_segy(path, recording, progress, writer)
    warnings = []
    if stale:
        remove_sidecars(path, [".nmea"])
        warnings.append(f"{stale} belonged to the old recording, and is removed")
    if existed and not is_repeat and (truth := find_sidecar(path, ".truth.csv")):
        warnings.append(f"{truth} is kept: check that it describes the new recording")
    return warnings


def _fingerprint_inputs(recording: Recording) -> str:
    """Radars reuse file names, so contents count too, except those of a repeatable simulation."""
    digest = hashlib.sha256()
    for path in recording.files:
        if path.suffix.lower() == ".nmea":
            continue
        digest.update(os.fsencode(path.resolve()))
        if recording.source != "simulation" and path.is_file():
            with path.open("rb") as file:
                file.seek(path.stat().st_size // 2)
                digest.update(file.read(FINGERPRINT_BYTES))
    return digest.hexdigest()[:16]
