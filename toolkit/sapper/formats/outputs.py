"""The guard that keeps every command from destroying a recording."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from sapper.formats.text import find_sidecar
from sapper_config.base import InputError

RECORDING_SUFFIXES = (
    *(".npz", ".npy", ".dzt", ".rd3", ".rd7", ".iprb", ".dt1", ".gpz", ".dt", ".sgy", ".segy"),
    *(".out", ".h5", ".hdf5", ".scans"),
)
SIDECAR_SUFFIXES = (".truth.csv", ".nmea", ".dzg", ".dzx", ".rad", ".iprh", ".cor", ".hd", ".gps")
_TOUCHSTONE_OR_JOURNAL = re.compile(r"\.(s\d+p|sqlite3?(-wal|-shm)?)$")


def is_protected(path: Path) -> bool:
    """Whether `path` names data that no command can make again."""
    return any(
        name.endswith(RECORDING_SUFFIXES + SIDECAR_SUFFIXES) or _TOUCHSTONE_OR_JOURNAL.search(name)
        for name in (path.name.lower(), path.resolve().name.lower())
    )


def check_outputs(
    outputs: Iterable[Path | None],
    inputs: Iterable[Path] = (),
    *,
    overwrite: bool = False,
    is_own_output: Callable[[Path], bool] = lambda path: False,
) -> None:
    """Refuse, before any long work, outputs that cannot or must not be written.

    One of `inputs` is never replaced. Another recording, sidecar, truth file, model or journal is
    replaced only with `overwrite`, or if `is_own_output` recognises it as the command's own.
    """
    input_paths = {path.resolve() for path in inputs}
    output_paths = set()
    for path in filter(None, outputs):
        if path.resolve() in input_paths:
            raise InputError(f"{path} is an input: choose another name for the output")
        if path.resolve() in output_paths:
            raise InputError(f"{path} is named for two outputs")
        if path.is_dir():
            raise InputError(f"{path} is a directory: name a file to write")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no directory {path.parent}")
        if not os.access(path.parent, os.W_OK):
            raise InputError(f"cannot write {path}: its directory is read-only")
        if path.exists() and is_protected(path) and not (overwrite or is_own_output(path)):
            raise InputError(f"{path} exists: choose another name, or give --overwrite")
        output_paths.add(path.resolve())


def check_sidecars_unshared(path: Path, suffixes: Iterable[str]) -> None:
    """Refuse to replace sidecars of `path` that also belong to a recording with the same stem."""
    sidecar = next(filter(None, (find_sidecar(path, suffix) for suffix in suffixes)), None)
    for suffix in RECORDING_SUFFIXES if sidecar else ():
        if suffix != path.suffix.lower() and (owner := find_sidecar(path, suffix)):
            raise InputError(f"{sidecar} belongs to {owner.name}: choose another name than {path}")


def remove_sidecars(path: Path, suffixes: Iterable[str]) -> None:
    """Delete the sidecars of `path` with these suffixes, in any letter case."""
    for suffix in suffixes:
        while sidecar := find_sidecar(path, suffix):
            sidecar.unlink()
