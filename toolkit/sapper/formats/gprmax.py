"""gprMax 3 (.out) and 4 (.h5) output: a merged B-scan, or one run with a line of receivers."""

import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from sapper.formats.contents import FileContents
from sapper.recording import Array, LazyScans
from sapper_config.base import InputError
from sapper_workers.records import F64, MAX_CHANNELS, MAX_SAMPLES

FIELD_COMPONENTS = ("Ez", "Ey", "Ex")
MAX_RECEIVERS = 20_000


def read_gprmax(path: Path) -> FileContents:
    with _import_h5py().File(path, locking=False) as file:
        names = [name for name in file.get("rxs", ()) if re.fullmatch(r"rx\d+", name)]
        if not 1 <= len(names) <= MAX_RECEIVERS:
            raise InputError(f"it has {len(names)} gprMax receivers, not 1 to {MAX_RECEIVERS}")
        receivers = [file["rxs"][name] for name in sorted(names, key=lambda name: int(name[2:]))]
        component = _find_strongest_component(receivers[0])
        datasets = [receiver[component] for receiver in receivers]
        if any(dataset.shape != datasets[0].shape for dataset in datasets):
            raise InputError("its receivers hold different numbers of traces or samples")
        if datasets[0].nbytes > 1000 * datasets[0].id.get_storage_size():
            raise InputError(f"it is damaged: {component} holds less than its shape says")
        stated = [receiver.attrs.get("Position") for receiver in receivers]
        positions_m = None if any(x is None for x in stated) else np.array(stated, float)
        if datasets[0].ndim == 1:
            contents = _read_single_run(path, datasets, positions_m)
        else:
            contents = _read_merged_runs(path, file, datasets, positions_m)
        contents.source = "simulation"
        contents.sample_interval_ns = float(file.attrs["dt"]) * 1e9 if "dt" in file.attrs else None
        contents.metadata = {"component": component} | {
            name: str(file.attrs[key])
            for name, key in (("title", "Title"), ("version", "gprMax"))
            if key in file.attrs
        }
    return contents


def _import_h5py() -> ModuleType:
    try:
        import h5py
    except ImportError:
        version = "{}.{}".format(*sys.version_info)
        raise InputError(
            f"gprMax files need h5py, which is not installed for this Python ({version}): run "
            "`pip install h5py`, or use Python 3.14, where it comes with sapper"
        ) from None
    module: ModuleType = h5py
    return module


def _find_strongest_component(receiver: Any) -> str:
    """Return the electric field along the source's axis. In a 2-D model the others are zero."""
    present = [name for name in FIELD_COMPONENTS if name in receiver]
    if not present:
        raise InputError(f"its receivers store none of {', '.join(FIELD_COMPONENTS)}")
    for name in present:
        shape = receiver[name].shape
        if len(shape) not in (1, 2) or shape[0] > MAX_SAMPLES or not all(shape):
            raise InputError(f"{name} has shape {shape}: no traces of up to {MAX_SAMPLES} samples")

    def measure_peak(name: str) -> float:
        dataset = receiver[name]
        return float(np.abs(dataset[:, 0] if dataset.ndim == 2 else dataset[:]).max())

    return max(present, key=measure_peak)


def _read_merged_runs(
    path: Path, file: Any, datasets: list[Any], positions_m: F64 | None
) -> FileContents:
    """Each run is a scan, and each receiver a channel."""
    if len(datasets) > MAX_CHANNELS:
        raise InputError(f"it has {len(datasets)} receivers; an array has up to {MAX_CHANNELS}")
    keys = [dataset.name for dataset in datasets]
    samples, scan_count = datasets[0].shape

    def load(start: int, stop: int) -> Array:
        with _import_h5py().File(path, locking=False) as source:
            return np.stack([source[key][:, start:stop].T for key in keys], axis=1)

    scans = LazyScans((scan_count, len(keys), samples), datasets[0].dtype, load)
    contents = FileContents("gprMax", scans, None, None)
    track = file.get(f"trace_metadata{datasets[0].parent.name}/Position")
    if track is not None and track.shape == (scan_count, 3) and scan_count > 1:
        travel_m = track[-1] - track[0]
        _set_positions(contents, track[()])
    else:  # gprMax 3 leaves the step out of a merged file
        travel_m = np.multiply(file.attrs.get("rxsteps", [0] * 3), file.attrs.get("dx_dy_dz", 0))
        contents.step_m = float(np.linalg.norm(travel_m)) or None
    if positions_m is not None:
        spread_m = np.where(travel_m == 0, np.ptp(positions_m, axis=0), 0)
        if spread_m.any():
            contents.channel_across_m = tuple(positions_m[:, spread_m.argmax()].tolist())
    return contents


def _read_single_run(path: Path, datasets: list[Any], positions_m: F64 | None) -> FileContents:
    """Receivers along the longest axis are scans, and those beside them channels."""
    if len(datasets) == 1:
        raise InputError("it holds one trace of one run: merge the runs with outputfiles_merge")
    grid = np.arange(len(datasets))[:, None]
    across_m = None
    if positions_m is not None:
        across_axis, along_axis = np.argsort(np.ptp(positions_m, axis=0))[1:]
        order = np.lexsort(positions_m.round(6).T[[across_axis, along_axis]])
        scan_count = len(np.unique(positions_m[:, along_axis].round(6)))
        if len(order) % scan_count or len(order) // scan_count > MAX_CHANNELS:
            raise InputError("the receivers of its single run form neither a line nor a grid")
        grid = order.reshape(scan_count, -1)
        across_m = tuple(positions_m[grid[0], across_axis].tolist()) if grid.shape[1] > 1 else None
    keys = np.array([dataset.name for dataset in datasets])[grid]

    def load(start: int, stop: int) -> Array:
        with _import_h5py().File(path, locking=False) as source:
            return np.array([[source[key][:] for key in row] for row in keys[start:stop].tolist()])

    scans = LazyScans((*grid.shape, len(datasets[0])), datasets[0].dtype, load)
    contents = FileContents("gprMax", scans, None, None, across_m)
    contents.warnings.append(
        "its traces are the receivers of a single run, so they share one fixed source: echoes "
        "differ from those of a moving antenna"
    )
    if positions_m is not None:
        _set_positions(contents, positions_m[grid[:, 0]])
    return contents


def _set_positions(contents: FileContents, positions_m: F64) -> None:
    along_m = np.r_[0, np.linalg.norm(np.diff(positions_m, axis=0), axis=1).cumsum()]
    contents.set_positions(np.arange(len(along_m)), along_m + 0j)
