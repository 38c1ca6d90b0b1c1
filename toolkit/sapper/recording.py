"""One pass of a radar over one lane, whatever file it came from."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from sapper_config.base import InputError
from sapper_config.position import PositionSettings
from sapper_workers.grid.spectra import SpectrumTransform
from sapper_workers.position.track import Fix, Track
from sapper_workers.records import F64, Geometry

Array = NDArray[Any]
type RecordingSource = Literal["recording", "simulation"]

BATCH_BYTES = 4 << 20
CHANNEL_SPACING_M = 3 / 17
"""The default radar's channel spacing, assumed for an array that stores none."""

SCAN_FIX = np.dtype(
    [
        ("scan", "f8"),  # the scan at which the fix arrived
        ("past_m", "f8"),  # and how far past that scan
        ("time_s", "f8"),  # on the receiver's clock; NaN if it gave none
        ("latitude", "f8"),  # NaN where the receiver had no fix
        ("longitude", "f8"),
        ("error_m", "f8"),  # NaN if it gave none
        ("heading_deg", "f8"),  # likewise
    ]
)


class LazyScans:
    """A [scan, channel, sample] array that stays in its file. Indexing it gives an ndarray.

    Scans are read, not mapped: mapped pages would count as this process's memory.
    """

    ndim = 3

    def __init__(
        self, shape: Sequence[int], dtype: DTypeLike, load: Callable[[int, int], Array]
    ) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self._load = load

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Array:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if not isinstance(first, slice | int | np.integer):
            return np.asarray(np.asarray(self)[key])
        indices = range(len(self))[first]
        if isinstance(indices, int):
            return np.asarray(self._load(indices, indices + 1)[(0, *rest)])
        if not indices:
            return np.empty((0, *self.shape[1:]), self.dtype)[(slice(None), *rest)]
        # In pieces, so that one channel or every tenth scan of a large file takes little memory.
        forward = indices if indices.step > 0 else indices[::-1]
        count = max(1, compute_batch_length(self) // forward.step)
        pieces = []
        for start in range(0, len(forward), count):
            part = forward[start : start + count]
            block = self._load(part[0], part[-1] + 1)
            pieces.append(np.ascontiguousarray(block[(slice(None, None, part.step), *rest)]))
        joined = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return joined if indices.step > 0 else joined[::-1]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


Scans = Array | LazyScans


def compute_batch_length(scans: Scans) -> int:
    """Return how many scans fit in `BATCH_BYTES`."""
    return max(1, BATCH_BYTES // max(1, math.prod(scans.shape[1:]) * scans.dtype.itemsize))


def compute_scans_hash(scans: Scans) -> bytes:
    """Return the SHA-256 of the samples as little-endian float32, whatever type stores them."""
    digest, batch_length = hashlib.sha256(), compute_batch_length(scans)
    for start in range(0, len(scans), batch_length):
        with np.errstate(over="ignore"):
            digest.update(np.ascontiguousarray(scans[start : start + batch_length], "<f4"))
    return digest.digest()


class Spectra(NamedTuple):
    """A stepped-frequency radar's measurements, before they become traces."""

    values: Scans
    """Complex [scan, channel, frequency]."""
    frequency_ghz: F64

    def open_traces(self) -> tuple[LazyScans, float]:
        """Return the real traces, computed as they are read, and their sample interval in ns."""
        transform = SpectrumTransform(self.frequency_ghz)
        traces = LazyScans(
            (*self.values.shape[:2], transform.samples),
            np.float32,
            lambda start, stop: transform.compute_traces(self.values[start:stop]),
        )
        return traces, transform.sample_interval_ns


def check_scans(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 3:
        raise InputError(f"scans have shape {shape}, not [scan, channel, sample]")
    if dtype.kind not in "iuf":
        raise InputError(f"scans are of type {dtype}, not integers or floats")
    if min(shape) <= 0:
        raise InputError("it holds no traces")


@dataclass(frozen=True, eq=False)
class Recording:
    """A lane's scans, their geometry, and the warnings from reading them."""

    scans: Scans
    """[scan, channel, sample]. Slice it: that of a large file is not in memory."""
    geometry: Geometry
    name: str = "lane"
    odometer_m: F64 = field(default_factory=lambda: np.empty(0))
    """Each scan's position along the track; even steps from 0 if left out."""
    warnings: tuple[str, ...] = ()
    fixes: NDArray[np.void] = field(default_factory=lambda: np.empty(0, SCAN_FIX))
    files: tuple[Path, ...] = ()
    """Every file that it was read from, sidecars included."""
    source: RecordingSource = "recording"
    spectra: Spectra | None = None
    """What `scans` were computed from, if the radar is a stepped-frequency one."""
    single_antenna: bool = False
    """Whether the channels are parallel lines that one antenna recorded."""
    flush_after: tuple[int, ...] = ()
    """The indices of the scans after which the daemon flushed its pending decisions."""
    background: tuple[Array, F64] | None = None
    """Earlier scans, and their odometer readings, from which the daemon took its calibration."""

    def __post_init__(self) -> None:
        check_scans(self.scans.shape, self.scans.dtype)
        count, channels, samples = self.scans.shape
        if (channels, samples) != (self.geometry.channels, self.geometry.samples):
            raise InputError(
                f"scans have {channels} channels of {samples} samples, but their geometry has "
                f"{self.geometry.channels} of {self.geometry.samples}"
            )
        if not self.odometer_m.size:
            object.__setattr__(self, "odometer_m", np.arange(count) * self.geometry.scan_spacing_m)
        if self.odometer_m.shape != (count,) or not np.isfinite(self.odometer_m).all():
            raise InputError(f"odometer_m must hold a finite number for each of {count} scans")

    @classmethod
    def from_array(
        cls,
        scans: ArrayLike,
        sample_interval_ns: float,
        scan_spacing_m: float,
        channel_across_m: Sequence[float] | Array | None = None,
        name: str = "lane",
    ) -> Self:
        """From [scan, channel, sample], or [scan, sample] for a single channel."""
        array = np.asarray(scans)
        if array.ndim == 2:
            array = array[:, None]
        check_scans(array.shape, array.dtype)
        if channel_across_m is None:
            channel_across_m = np.arange(array.shape[1]) * CHANNEL_SPACING_M
        across_m = tuple(map(float, channel_across_m))
        geometry = Geometry(
            array.shape[2], float(sample_interval_ns), float(scan_spacing_m), across_m
        )
        return cls(array, geometry, name)

    @classmethod
    def from_spectra(
        cls,
        spectra: ArrayLike,
        frequency_ghz: ArrayLike,
        scan_spacing_m: float,
        channel_across_m: Sequence[float] | Array | None = None,
        name: str = "lane",
    ) -> Self:
        """From complex [scan, channel, frequency], or [scan, frequency] for a single channel."""
        values = np.asarray(spectra)
        values = values[:, None] if values.ndim == 2 else values
        check_scans(values.shape, values.real.dtype)
        measured = Spectra(values, np.asarray(frequency_ghz, float))
        traces, interval_ns = measured.open_traces()
        recording = cls.from_array(traces, interval_ns, scan_spacing_m, channel_across_m, name)
        return replace(recording, spectra=measured)

    @property
    def length_m(self) -> float:
        """The ground covered, each scan standing for one step."""
        return float(np.ptp(self.odometer_m)) + self.geometry.scan_spacing_m

    def iter_batches(self, size: int | None = None) -> Iterator[tuple[Array, F64]]:
        """Yield scans and their odometer readings, `size` scans (or `BATCH_BYTES`) at a time."""
        size = size or compute_batch_length(self.scans)
        for start in range(0, len(self.scans), size):
            yield self.scans[start : start + size], self.odometer_m[start : start + size]

    def build_track(self, settings: PositionSettings | None = None) -> Track | None:
        """Return its fixes against its odometer, or None if it has none."""
        track = Track(settings or PositionSettings(), self.geometry)
        if self.fixes.size:
            along_m = np.interp(self.fixes["scan"], np.arange(len(self.scans)), self.odometer_m)
            for scan_m, row in zip(along_m.tolist(), self.fixes.tolist(), strict=True):
                _, past_m, time_s, *fix = row
                track.add_fix(scan_m + past_m, Fix(*fix), time_s)
        return track or None
