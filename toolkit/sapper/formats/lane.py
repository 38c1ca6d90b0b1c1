"""sapper's lane format, a NumPy archive with no pickle, and bare .npy arrays."""

import math
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from sapper.formats.binary import TraceFile
from sapper.formats.contents import FileContents
from sapper.formats.outputs import check_outputs, check_sidecars_unshared
from sapper.formats.text import check_compression_ratio, find_sidecar
from sapper.recording import (
    SCAN_FIX,
    Array,
    LazyScans,
    Recording,
    Scans,
    Spectra,
    check_scans,
    compute_batch_length,
)
from sapper_config.base import InputError
from sapper_config.files import replace_atomically
from sapper_workers.grid.spectra import MAX_FREQUENCIES
from sapper_workers.records import F64, MAX_CHANNELS

VERSION = 1
MAX_ARRAY_BYTES = 256 << 20
"""The largest array that is read in one piece."""
MAX_FIXES_PER_SCAN = 4
FIX_ALLOWANCE = 100_000
"""Further fixes, such as those that arrive while the vehicle stands."""
LANE_SIDECARS = (".truth.csv", ".nmea")


class _LaneArchive:
    """Reads an archive's small arrays, checking each one's size before it is decompressed."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = set(archive.namelist())

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._names

    def get_info(self, name: str) -> zipfile.ZipInfo:
        if name not in self:
            raise InputError(f"it is not a lane: the archive has no array named {name}")
        return self._archive.getinfo(f"{name}.npy")

    def read_array(self, name: str, max_size: int) -> Array:
        with self._archive.open(self.get_info(name)) as member:
            shape, fortran, dtype = _read_array_header(member)
            if math.prod(shape) > max_size:
                raise InputError(f"{name} holds {math.prod(shape)} values; at most {max_size} fit")
            if dtype.itemsize > 256:
                raise InputError(f"{name} has values of {dtype.itemsize} bytes each")
            return _read_array(member, shape, fortran, dtype).ravel()

    def read_numbers(self, name: str, max_size: int) -> F64:
        values = self.read_array(name, max_size)
        if values.dtype.kind not in "iuf":
            raise InputError(f"{name} is of type {values.dtype}, not a number")
        return values.astype(float)

    def read_number(self, name: str) -> float:
        values = self.read_numbers(name, 1)
        if not values.size:
            raise InputError(f"{name} is empty")
        return float(values[0])


def read_npz(path: Path) -> FileContents:
    with zipfile.ZipFile(path) as archive:
        arrays = _LaneArchive(archive)
        if "version" in arrays and (version := arrays.read_number("version")) > VERSION:
            raise InputError(f"it is a lane of version {version:g}: this sapper reads {VERSION}")
        scans_info = arrays.get_info("scans")
        check_compression_ratio(scans_info)
        scans = _open_member_scans(archive.open(scans_info), scans_info.file_size)
        contents = FileContents("sapper lane", scans, None, arrays.read_number("scan_spacing_m"))
        if scans.dtype.kind == "c":
            frequency_ghz = arrays.read_numbers("frequency_ghz", MAX_FREQUENCIES)
            contents.set_spectra(Spectra(scans, frequency_ghz))
        elif "frequency_ghz" in arrays and "sample_interval_ns" not in arrays:
            raise InputError(f"with frequency_ghz, scans must be complex; got {scans.dtype}")
        else:
            contents.sample_interval_ns = arrays.read_number("sample_interval_ns")
        across_m = arrays.read_numbers("channel_across_m", MAX_CHANNELS)
        contents.channel_across_m = tuple(across_m.tolist())
        contents.start_point_m = 0
        if "odometer_m" in arrays:
            contents.odometer_m = odometer_m = arrays.read_numbers("odometer_m", len(scans))
            if len(odometer_m) != len(scans) or not np.isfinite(odometer_m).all():
                raise InputError(f"odometer_m needs a finite number for each of {len(scans)} scans")
            contents.start_point_m = odometer_m[0]
            contents.direction = -1 if odometer_m[-1] < odometer_m[0] else 1
        if "fixes" in arrays:
            fixes = arrays.read_array("fixes", MAX_FIXES_PER_SCAN * len(scans) + FIX_ALLOWANCE)
            if fixes.dtype != SCAN_FIX or not np.isfinite(fixes["scan"]).all():
                raise InputError(f"fixes must each give {', '.join(SCAN_FIX.names or ())}")
            contents.fixes = fixes
        if "simulated" in arrays and arrays.read_number("simulated"):
            contents.source = "simulation"
        if "single_antenna" in arrays:
            contents.single_antenna = bool(arrays.read_number("single_antenna"))
    return contents


def read_npy(path: Path) -> FileContents:
    with path.open("rb") as file:
        shape, fortran, dtype = _read_array_header(file)
        if dtype.kind == "c":
            raise InputError("it is complex: save it as a lane (.npz) with frequency_ghz")
        scan_count, channels, samples = _normalise_shape(shape, dtype)
        contents = FileContents("NumPy array", np.empty(0), None, None)
        if fortran:
            values = _read_array(file, shape, fortran, dtype)
            contents.scans = values.reshape(scan_count, channels, samples)
        else:
            traces = TraceFile(path, file.tell(), dtype.str, samples, channels, 0, scan_count)
            contents.scans = traces.open_scans()
            contents.warnings = traces.list_truncation_warnings(scan_count)
    scans = contents.scans
    if len(shape) == 2 and _is_transposed(scans[: compute_batch_length(scans)][:, 0]):
        raise InputError(
            "its columns look like traces, but its rows must be: save its transpose, "
            "or an array of [scan, channel, sample]"
        )
    return contents


def write_lane(
    path: Path | str,
    recording: Recording,
    compress: bool = False,
    progress: Callable[[int], object] = lambda scans: None,
    writer: str = "",
) -> None:
    """Write a lane in batches, and call `progress` with the scan count of each.

    `writer` names the command, so that it can recognise its own output later. It is the archive's
    comment, which is lost when another program changes the arrays and saves them again.
    """
    geometry, spectra = recording.geometry, recording.spectra
    scans = spectra.values if spectra else recording.scans
    arrays: dict[str, Any] = {
        "version": VERSION,
        "scan_spacing_m": geometry.scan_spacing_m,
        "channel_across_m": geometry.channel_across_m,
    }
    if spectra:
        arrays["frequency_ghz"] = spectra.frequency_ghz
    else:
        arrays["sample_interval_ns"] = geometry.sample_interval_ns
    if not np.array_equal(recording.odometer_m, np.arange(len(scans)) * geometry.scan_spacing_m):
        arrays["odometer_m"] = recording.odometer_m
    if recording.fixes.size:
        arrays["fixes"] = recording.fixes
    if recording.source == "simulation" or writer == "simulate":
        arrays["simulated"] = 1
    if recording.single_antenna:
        arrays["single_antenna"] = 1
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with (
        replace_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", method, compresslevel=1) as archive,
    ):
        archive.comment = writer.encode()
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, value, allow_pickle=False)
        with archive.open("scans.npy", "w", force_zip64=True) as member:
            header = {"descr": scans.dtype.str, "fortran_order": False, "shape": scans.shape}
            np.lib.format.write_array_header_1_0(member, header)
            batch_length = compute_batch_length(scans)
            for start in range(0, len(scans), batch_length):
                batch = scans[start : start + batch_length]
                member.write(np.ascontiguousarray(batch).view(np.uint8))
                progress(len(batch))


def read_writer(path: Path) -> str | None:
    """Return the `writer` that `write_lane` was given for `path`, if any."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment.decode(errors="replace") or None
    except OSError, zipfile.BadZipFile:
        return None


def check_lane_output(path: Path, writer: str, overwrite: bool = False) -> None:
    """Refuse to replace a lane, its truth or its fixes, unless `writer` wrote that lane."""
    is_own = read_writer(path) == writer
    check_outputs([path], overwrite=overwrite or is_own)
    check_sidecars_unshared(path, LANE_SIDECARS)
    sidecars = [find_sidecar(path, suffix) for suffix in LANE_SIDECARS]
    check_outputs(sidecars, overwrite=overwrite or is_own)


def _is_transposed(array: Array) -> bool:
    """All traces share the direct wave, so their mean varies far more than their own means do."""
    with np.errstate(all="ignore"):
        return bool(
            array.mean(1, float).var() > 25 * array.mean(0, float).var() and len(array) > 15
        )


def _read_array_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return an array's shape, whether it is in Fortran order, and its type."""
    npy = np.lib.format
    is_version_1 = npy.read_magic(file) == (1, 0)
    # NumPy reads the whole header before it applies its own limit.
    if not is_version_1:
        if int.from_bytes(file.read(4), "little") > 1 << 16:
            raise InputError("it is damaged: an array's header is over 64 KB")
        file.seek(-4, 1)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are never loaded")
    if min(shape, default=0) < 0:
        raise InputError(f"it is damaged: an array has shape {shape}")
    return shape, fortran, dtype


def _normalise_shape(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    shape = (shape[0], 1, shape[1]) if len(shape) == 2 else shape
    check_scans(shape, np.dtype(float) if dtype.kind == "c" else dtype)
    return shape


def _read_array(
    file: IO[bytes], shape: tuple[int, ...], fortran: bool, dtype: np.dtype[Any]
) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"an array of {size >> 20} MB cannot be read in pieces: only scans in C order can. "
            "Save them with numpy.ascontiguousarray"
        )
    values = np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if fortran else "C")
    return values.astype(dtype.newbyteorder("="), order="C")


def _open_member_scans(file: IO[bytes], size: int) -> Scans:
    """Take ownership of `file`. It is inflated as it is read, so seeking back restarts it."""
    stored_shape, fortran, dtype = _read_array_header(file)
    shape = _normalise_shape(stored_shape, dtype)
    if math.prod(shape) * dtype.itemsize != size - file.tell():
        raise InputError(f"it is damaged: the size of its scans does not fit their shape {shape}")
    if fortran:
        return _read_array(file, stored_shape, fortran, dtype).reshape(shape)
    offset, stride = file.tell(), shape[1] * shape[2] * dtype.itemsize
    native = dtype.newbyteorder("=")
    lock = threading.Lock()

    def load(start: int, stop: int) -> Array:
        with lock:
            file.seek(offset + start * stride)
            data = file.read((stop - start) * stride)
        return np.frombuffer(data, dtype).reshape(stop - start, *shape[1:]).astype(native)

    return LazyScans(shape, native, load)
