"""A directory of Touchstone files from a network analyser: one sweep for each antenna position."""

import io
import re
import warnings
from pathlib import Path

import numpy as np

from sapper.formats.contents import FileContents
from sapper.formats.text import split_numbers
from sapper.recording import Array, Spectra
from sapper_config.base import InputError
from sapper_workers.records import F64, I64

MAX_SWEEP_BYTES = 16 << 20
MAX_SPECTRA_BYTES = 1 << 30
_SWEEP_NAME = re.compile(r"[^.].*\.s\d+p", re.IGNORECASE)


def list_sweeps(directory: Path) -> list[Path]:
    """Return the Touchstone files in `directory`, in natural order of name."""
    sweeps = (path for path in directory.iterdir() if _SWEEP_NAME.fullmatch(path.name))
    return sorted(sweeps, key=lambda path: split_numbers(Path(path.stem)))


def read_touchstone(directory: Path) -> FileContents:
    paths = list_sweeps(directory)
    scan_indices = _compute_scan_indices(paths)
    frequency_ghz, first = _read_sweep(paths[0])
    # Two antennas measure S21, or else S12; a single one measures S11.
    ports = [(1, 0), (0, 1)] if first.shape[1] > 1 else []
    receiver, transmitter = next((p for p in ports if np.abs(first[:, *p]).max() > 1e-9), (0, 0))
    shape = (int(scan_indices[-1]) + 1, 1, len(frequency_ghz))
    if 8 * shape[0] * shape[2] > MAX_SPECTRA_BYTES:
        raise InputError(f"its sweeps take over {MAX_SPECTRA_BYTES >> 20} MB: split the line")
    values = np.zeros(shape, np.complex64)
    for index, path in zip(scan_indices, paths, strict=True):
        own_ghz, parameters = _read_sweep(path)
        if parameters.shape != first.shape or not np.allclose(own_ghz, frequency_ghz, 1e-5):
            raise InputError(f"{path.name} has other ports or frequencies than {paths[0].name}")
        values[index, 0] = parameters[:, receiver, transmitter]

    contents = FileContents("Touchstone sweeps", values, None, None, files=paths)
    contents.name = directory.resolve().name
    contents.metadata["parameter"] = f"S{receiver + 1}{transmitter + 1}"
    contents.set_spectra(Spectra(values, frequency_ghz))
    if missing_count := len(values) - len(paths):
        contents.warnings.append(
            f"the files' numbers skip {missing_count} sweeps: that ground is not examined"
        )
    return contents


def _compute_scan_indices(paths: list[Path]) -> I64:
    """Return each sweep's index along the line. A number that the names skip is a gap."""
    keys = [split_numbers(Path(path.stem)) for path in paths]
    if odd := next((p for p, k in zip(paths, keys, strict=True) if k[::2] != keys[0][::2]), None):
        raise InputError(
            f"{paths[0].name} and {odd.name} differ in more than their numbers, so their order "
            "is unknown: keep only one line's sweeps in the directory"
        )
    numbers = np.array([key[1::2] for key in keys], float)
    varying = numbers[:, np.ptp(numbers, axis=0) > 0]
    distinct_counts = [len(np.unique(column)) for column in varying.T]
    if len(distinct_counts) == 2 and distinct_counts[0] * distinct_counts[1] == len(paths):
        raise InputError(
            "its names number a grid of sweeps: put each line in a directory of its own, and "
            "join them with `sapper grid`"
        )
    if distinct_counts == [len(paths)]:
        steps = np.diff(varying[:, 0]) / np.diff(varying[:, 0]).min()
        # Other numbers, such as times of day, give the order alone.
        if np.allclose(steps, steps.round(), atol=0.01) and steps.sum() < 1.25 * len(paths):
            return np.array([0, *steps.round().cumsum()], np.int64)
    return np.arange(len(paths))


def _read_sweep(path: Path) -> tuple[F64, Array]:
    """Return a sweep's frequencies in GHz, and its S-parameters [frequency, port, port]."""
    # Not skrf.Network, which tries to unpickle its input first.
    from skrf.io.touchstone import Touchstone

    if path.stat().st_size > MAX_SWEEP_BYTES:
        raise InputError(f"{path.name} is over the limit of {MAX_SWEEP_BYTES >> 20} MB")
    text = io.StringIO(path.read_text(encoding="utf-8-sig", errors="replace"))
    text.name = path.name.lower()
    try:
        with warnings.catch_warnings(action="ignore"):
            frequency_hz, parameters = Touchstone(text).get_sparameter_arrays()
    except (ValueError, IndexError, KeyError) as error:
        cause = " ".join(str(error).split())[:120]
        raise InputError(f"{path.name} is not a valid Touchstone file ({cause})") from error
    if not len(frequency_hz):
        raise InputError(f"{path.name} holds no frequencies")
    return np.asarray(frequency_hz) / 1e9, parameters
