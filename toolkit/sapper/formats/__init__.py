"""Reading recordings. Each module knows one format; this one selects it and applies options."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sapper.formats import channels, dt1, gprmax, gpz, gssi, ids, lane, mala, segy, sidecars
from sapper.formats.contents import FileContents
from sapper.formats.text import find_sidecar
from sapper.formats.touchstone import list_sweeps, read_touchstone
from sapper.recording import CHANNEL_SPACING_M, Array, LazyScans, Recording, Scans, check_scans
from sapper_config.base import InputError
from sapper_workers.position.nmea import parse_marked_sentences
from sapper_workers.records import MAX_CHANNELS, Geometry

Source = str | os.PathLike[str]
type Reader = Callable[[Path], FileContents]


def _read_capture(path: Path) -> FileContents:
    from sapper.formats.capture import read_capture  # imports the daemon's protocol

    return read_capture(path)


READERS: dict[str, Reader] = {
    ".npz": lane.read_npz,
    ".npy": lane.read_npy,
    ".dzt": gssi.read_dzt,
    ".rd3": mala.read_mala,
    ".rd7": mala.read_mala,
    ".iprb": mala.read_impulseradar,
    ".dt1": dt1.read_dt1,
    ".gpz": gpz.read_gpz,
    ".dt": ids.read_ids,
    ".sgy": segy.read_segy,
    ".segy": segy.read_segy,
    ".out": gprmax.read_gprmax,
    ".h5": gprmax.read_gprmax,
    ".hdf5": gprmax.read_gprmax,
    ".scans": _read_capture,
}
"""By extension. A reader imports its heavy libraries when it is called, to keep start-up fast."""
IN_MEMORY_BYTES = 32 << 20
"""Scans up to this size are loaded at once; larger ones stay in their file."""


@dataclass(frozen=True)
class ReadOptions:
    """What a file does not store, or stores wrongly. `read` describes each option."""

    step_m: float | None = None
    speed_kmh: float | None = None
    sample_interval_ns: float | None = None
    channel_spacing_m: float | None = None
    channel: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "channel" and value is not None and not 0 < value < math.inf:
                option = name.replace("_", "-")
                raise InputError(f"--{option} is {value:g}: it must be a number above 0")
        if self.step_m and self.speed_kmh:
            raise InputError("give --step-m or --speed-kmh, not both")


def read(
    source: Source | Sequence[Source],
    step_m: float | None = None,
    *,
    speed_kmh: float | None = None,
    sample_interval_ns: float | None = None,
    channel_spacing_m: float | None = None,
    channel: int | None = None,
) -> Recording:
    """Read a recording from one file, or from a list of files that are the channels of one array.

    The options supply what a file does not store, or override it: the distance between scans, or
    the speed of a radar triggered by a clock; the time between samples; the distance between
    channels. `channel` keeps that channel alone. Raises InputError, a ValueError.
    """
    options = ReadOptions(step_m, speed_kmh, sample_interval_ns, channel_spacing_m, channel)
    return open_recording(source, options, load=True)


def open_recording(
    source: Source | Sequence[Source], options: ReadOptions, load: bool = False
) -> Recording:
    """Return a recording whose scans stay in their file, unless `load` and they are small."""
    return build_recording(read_contents(source), options, load)


def expand_projects(paths: Iterable[Path]) -> list[Path]:
    """Return `paths`, with each project of several lines replaced by a path for each line."""
    expanded = []
    for path in paths:
        with wrap_read_errors(path):
            is_project = path.suffix.lower() == ".gpz" and path.is_file()
            lines = gpz.list_lines(path) if is_project else []
        expanded += lines if len(lines) > 1 else [path]
    return expanded


def read_contents(source: Source | Sequence[Source]) -> FileContents:
    """Return what the files hold, even if that is too little to detect on."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source))
    paths = expand_projects(map(Path, source))
    if not 1 <= len(paths) <= MAX_CHANNELS:
        raise InputError(f"{len(paths)} files: an array has 1 to {MAX_CHANNELS} channels")
    parts = [_read_file(path) for path in paths]
    return parts[0] if len(parts) == 1 else channels.join_channels(parts)


def build_recording(contents: FileContents, options: ReadOptions, load: bool = True) -> Recording:
    """Fill in what `contents` lacks from `options`, or say which option is needed."""
    path = contents.files[0]
    with wrap_read_errors(path):
        if options.channel is not None:
            contents = channels.select_channel(contents, options.channel)
        geometry, warnings = _build_geometry(contents, options)
        if options.step_m or contents.odometer_m is None:
            odometer_m = np.arange(len(contents.scans), dtype=np.float64) * geometry.scan_spacing_m
        else:
            odometer_m = contents.odometer_m
        if contents.channel_ahead_m:
            contents, odometer_m = channels.align_channels(
                contents, odometer_m, geometry.scan_spacing_m
            )
        scans = contents.scans
        return Recording(
            scans[:] if load and scans.nbytes <= IN_MEMORY_BYTES else scans,
            geometry,
            contents.name or path.stem,
            odometer_m,
            (*contents.warnings, *warnings),
            contents.fixes,
            tuple(contents.files),
            contents.source,
            contents.spectra,
            contents.single_antenna,
            contents.flush_after,
            contents.background,
        )


def _select_reader(path: Path) -> Reader:
    if gpz.find_project(path):
        return gpz.read_gpz
    if not path.exists():
        raise InputError("there is no such file")
    if path.is_dir() and any(path.glob("*.scans")):
        return _read_capture
    if path.is_dir() and list_sweeps(path):
        return read_touchstone
    if not path.is_file():
        raise InputError("it is not a file, or a directory of a capture or of Touchstone sweeps")
    if path.suffix.lower() not in READERS:
        raise InputError(
            f"a recording's name ends in one of {' '.join(READERS)}; "
            "for Touchstone sweeps, give their directory"
        )
    if not path.stat().st_size:
        raise InputError("it is empty: it holds no traces")
    return READERS[path.suffix.lower()]


def _read_file(path: Path) -> FileContents:
    with wrap_read_errors(path):
        contents = _select_reader(path)(path)
        check_scans(contents.scans.shape, contents.scans.dtype)
        if path.is_file():
            sidecars.attach_fixes(contents, find_sidecar(path, ".nmea"), parse_marked_sentences)
    contents.files.insert(0, path)
    contents.scans = _wrap_scan_errors(contents.scans, path)
    if spectra := contents.spectra:
        contents.spectra = spectra._replace(values=_wrap_scan_errors(spectra.values, path))
    return contents


def _wrap_scan_errors(scans: Scans, path: Path) -> LazyScans:
    def load(start: int, stop: int) -> Array:
        with wrap_read_errors(path):
            return scans[start:stop]

    return LazyScans(scans.shape, scans.dtype, load)


def _build_geometry(contents: FileContents, options: ReadOptions) -> tuple[Geometry, list[str]]:
    """Return the geometry, and a warning for each assumption in it."""
    step_m = options.step_m or contents.step_m
    interval_ns = options.sample_interval_ns or contents.sample_interval_ns
    if options.sample_interval_ns and contents.spectra:
        raise InputError("--sample-interval-ns does not apply: its frequencies set the time axis")
    if options.speed_kmh:
        if contents.scans_per_s is None:
            raise InputError("--speed-kmh is only for scans triggered by a clock: give --step-m")
        step_m = options.speed_kmh / 3.6 / contents.scans_per_s
    missing = []
    if step_m is None and contents.scans_per_s:
        missing.append("its scans were triggered by a clock: give --step-m or --speed-kmh")
    elif step_m is None:
        missing.append(f"{contents.missing_step_reason}: give --step-m")
    if interval_ns is None:
        missing.append(f"{contents.missing_interval_reason}: give --sample-interval-ns")
    if step_m is None or interval_ns is None:
        raise InputError("; ".join(missing))

    _, channel_count, samples = contents.scans.shape
    warnings = []
    across_m = contents.channel_across_m
    if across_m is None or options.channel_spacing_m:
        spacing_m = options.channel_spacing_m or CHANNEL_SPACING_M
        across_m = tuple(index * spacing_m for index in range(channel_count))
        if channel_count > 1 and not options.channel_spacing_m:
            warnings.append(
                "the channels' positions are not stored, so they are taken to be "
                f"{CHANNEL_SPACING_M:.3f} m apart: give --channel-spacing-m"
            )
    if contents.channel_intervals_ns:
        warnings.append(
            "the channels have different time windows, and all are read with the first's: "
            "take one at a time with --channel"
        )
    return Geometry(samples, interval_ns, step_m, across_m), warnings


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Turn any error while reading into a one-line InputError that names `path`."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from None
    except PermissionError as error:
        raise InputError(f"{error.filename}: permission to read it is denied") from error
    except ImportError:
        raise  # a fault of the installation, not of the file
    # zipfile, zlib, h5py and NumPy each have several kinds of error for a damaged file.
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path}: it is damaged or of another format ({cause})") from error
