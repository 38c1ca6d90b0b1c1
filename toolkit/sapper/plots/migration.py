"""Depth slices by phase-shift migration (Gazdag 1978), through an air gap and uniform soil."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft, sparse

from sapper.recording import Array, Recording
from sapper_config.base import InputError
from sapper_workers.grid.calibration import Calibration
from sapper_workers.records import F32, F64

type C64 = NDArray[np.complex64]

LIGHT_M_PER_NS = 0.2998
DEFAULT_VELOCITY_M_PER_NS = 0.1
SLICE_COUNT = 8
DEPTHS_PER_SLICE = 3
DEFAULT_DEPTH_WAVELENGTHS = 4
BAND = (0.3, 2.2)
"""The frequencies that are used, as multiples of the pulse's."""
LEAD_PERIODS = 1.5
"""How much of each trace is kept before the ground bounce."""
MIN_COSINE = 0.6
"""Of the steepest ray in the soil that is migrated."""
ANTENNA_HEIGHTS_M = (0.0, 0.1, 0.2, 0.3, 0.45)
CHUNK_ROWS, OVERLAP_ROWS = 512, 48
MAX_CUBE_BYTES = 512 << 20


@dataclass(frozen=True)
class DepthSlices:
    amplitude: F32
    """[slice, row, channel] against the ground bounce; NaN where there was no trace."""
    along_m: F64
    step_m: float
    depth_edges_m: F64
    velocity_m_per_ns: float
    antenna_height_m: float


class _SurfaceAligner:
    """Turns traces into spectra whose time zero is their own ground bounce."""

    def __init__(self, recording: Recording, calibration: Calibration, duration_ns: float) -> None:
        interval_ns, period_ns = recording.geometry.sample_interval_ns, 1 / calibration.pulse_ghz
        lead = round(LEAD_PERIODS * period_ns / interval_ns)
        offsets = np.arange(-lead, round((duration_ns + 2 * period_ns) / interval_ns) + 1)
        bounce_ns = calibration.channel_bounce_ns
        if recording.single_antenna:
            bounce_ns = np.full_like(bounce_ns, calibration.bounce_ns)
        bounces = np.round(bounce_ns / interval_ns).astype(int)
        self._indices = (bounces[:, None] + offsets).clip(0, recording.geometry.samples - 1)
        time_ns = offsets * interval_ns
        # The window is padded, so that the longest slant path does not wrap round it.
        step_ghz = MIN_COSINE / np.ptp(time_ns)
        low_ghz, high_ghz = (factor * calibration.pulse_ghz for factor in BAND)
        self.frequency_ghz: F64 = np.arange(low_ghz, high_ghz, step_ghz, dtype=np.float64)
        taper = np.clip(np.minimum(time_ns - time_ns[0], time_ns[-1] - time_ns) / period_ns, 0, 1)
        weights = np.hanning(len(self.frequency_ghz) + 2)[1:-1] ** 0.5 / calibration.amplitude
        transform = np.exp(-2j * np.pi * time_ns[:, None] * self.frequency_ghz) * weights
        gate = np.exp(-((time_ns / (0.7 * period_ns)) ** 2))
        self._transform = (transform * taper[:, None]).astype(np.complex64)
        self._surface_transform = (transform * gate[:, None]).astype(np.complex64)
        delays_ns = np.linspace(-0.6, 0.6, 73) * period_ns
        advances = np.exp(2j * np.pi * self.frequency_ghz[:, None] * delays_ns)
        self._advances = advances.astype(np.complex64)
        self.surface: C64 | None = None
        """The spectrum of the typical ground bounce."""

    def align_scans(self, scans: Array) -> tuple[C64, NDArray[np.bool_]]:
        """Return spectra [scan, channel, frequency], and which traces are usable."""
        with np.errstate(over="ignore", invalid="ignore"):
            traces = np.take_along_axis(scans, self._indices[None], axis=2).astype(np.float32)
            traces -= traces.mean(axis=2, keepdims=True)
            usable = np.abs(traces).max(axis=2) > 0
        traces[~usable] = 0
        surfaces = traces @ self._surface_transform
        if self.surface is None and usable.any():
            self.surface = _compute_median(surfaces[usable])
        if self.surface is None:
            return surfaces, usable
        best = ((surfaces * self.surface.conj()) @ self._advances).real.argmax(axis=2)
        return (traces @ self._transform) * self._advances.T[best], usable


def compute_depth_slices(
    recording: Recording,
    calibration: Calibration,
    span_m: tuple[float, float],
    velocity_m_per_ns: float | None = None,
    max_depth_m: float | None = None,
    antenna_height_m: float | None = None,
    progress: Callable[[int], object] = lambda scans: None,
) -> DepthSlices:
    """Migrate `span_m` of `recording`. Without `antenna_height_m`, the sharpest image sets it."""
    geometry = recording.geometry
    velocity = velocity_m_per_ns or DEFAULT_VELOCITY_M_PER_NS
    wavelength_m = velocity / calibration.pulse_ghz
    window_ns = geometry.samples * geometry.sample_interval_ns - calibration.bounce_ns
    depth_m = min(max_depth_m or DEFAULT_DEPTH_WAVELENGTHS * wavelength_m, window_ns * velocity / 2)
    if not max_depth_m:
        depth_m = SLICE_COUNT * max(round(depth_m / SLICE_COUNT, 2), 0.005)
    aligner = _SurfaceAligner(recording, calibration, 2 * depth_m / velocity)
    step_m = geometry.scan_spacing_m * max(1, int(wavelength_m / 6 / geometry.scan_spacing_m))
    start_m = span_m[0] + step_m / 2
    along_m = start_m + step_m * np.arange(max(1, round((span_m[1] - span_m[0]) / step_m)))
    cube, has_trace = _build_cube(recording, aligner, along_m, step_m, progress)
    if aligner.surface is None:
        raise InputError("the span holds no usable trace to draw slices of")
    for start in range(0, len(cube), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        if start == 0 or len(cube) - start > CHUNK_ROWS // 4:
            background = _estimate_background(cube[rows], has_trace[rows], recording)
        cube[rows] = _remove_background(cube[rows], background, aligner.surface)
    cube[~has_trace] = 0

    depth_edges_m = np.linspace(0, depth_m, SLICE_COUNT + 1)
    migrator = _Migrator(recording, aligner.frequency_ghz, step_m, velocity, depth_edges_m)
    if antenna_height_m is None:
        sample = cube[:CHUNK_ROWS]
        antenna_height_m = max(
            ANTENNA_HEIGHTS_M, key=lambda x: _measure_sharpness(migrator.migrate(sample, x))
        )
    amplitude = np.empty((SLICE_COUNT, *cube.shape[:2]), np.float32)
    for start in range(0, len(cube), CHUNK_ROWS):
        first = max(0, start - OVERLAP_ROWS)
        image = migrator.migrate(cube[first : start + CHUNK_ROWS + OVERLAP_ROWS], antenna_height_m)
        amplitude[:, start : start + CHUNK_ROWS] = image[:, start - first :][:, :CHUNK_ROWS]
    amplitude /= np.abs(aligner.surface).sum()
    amplitude[:, ~has_trace] = np.nan
    return DepthSlices(amplitude, along_m, step_m, depth_edges_m, velocity, antenna_height_m)


def _build_cube(
    recording: Recording,
    aligner: _SurfaceAligner,
    along_m: F64,
    step_m: float,
    progress: Callable[[int], object],
) -> tuple[C64, NDArray[np.bool_]]:
    """Return the mean aligned spectrum [row, channel, frequency], and which cells have any."""
    shape = (len(along_m), recording.geometry.channels, len(aligner.frequency_ghz))
    if 8 * np.prod(shape) > MAX_CUBE_BYTES:
        longest_m = step_m * MAX_CUBE_BYTES / (8 * shape[1] * shape[2])
        raise InputError(f"slices cover up to {longest_m:.0f} m of it: give --from-m and --to-m")
    cube, counts = np.zeros(shape, np.complex64), np.zeros(shape[:2], np.float32)
    for scans, odometer_m in recording.iter_batches():
        rows = np.round((odometer_m - along_m[0]) / step_m).astype(int)
        inside = np.flatnonzero((rows >= 0) & (rows < len(cube)))
        if len(inside):
            spectra, usable = aligner.align_scans(scans[inside])
            touched, positions = np.unique(rows[inside], return_inverse=True)
            ones = np.ones(len(inside), np.float32)
            summing = sparse.csr_array((ones, (positions, np.arange(len(inside)))))
            cube[touched] += (summing @ spectra.reshape(len(inside), -1)).reshape(-1, *shape[1:])
            counts[touched] += summing @ usable.astype(np.float32)
        progress(len(scans))
    cube /= np.maximum(counts, 1)[..., None]
    return cube, counts > 0


def _compute_median(spectra: C64) -> C64:
    """Return the median over the first axis, which a few strong echoes do not move."""
    if not len(spectra):
        return np.zeros(spectra.shape[1:], np.complex64)
    return np.asarray(np.median(spectra.real, axis=0) + 1j * np.median(spectra.imag, axis=0))


def _estimate_background(cube: C64, has_trace: NDArray[np.bool_], recording: Recording) -> C64:
    """One antenna has one background, so that a bar that runs along a line stays visible."""
    if recording.single_antenna:
        return _compute_median(cube[has_trace])
    return np.array([_compute_median(cube[rows, index]) for index, rows in enumerate(has_trace.T)])


def _remove_background(cube: C64, background: C64, surface: C64) -> C64:
    """Subtract `background`, and then what remains of the ground bounce."""
    residual = cube - background
    strength = residual @ surface.conj() / np.vdot(surface, surface)
    return np.asarray(residual - strength[..., None] * surface)


class _Migrator:
    def __init__(
        self,
        recording: Recording,
        frequency_ghz: F64,
        step_m: float,
        velocity_m_per_ns: float,
        depth_edges_m: F64,
    ) -> None:
        across_m = np.array(recording.geometry.channel_across_m)
        gaps_m = np.diff(np.unique(across_m))
        self._spacing_m = max(np.median(gaps_m), np.ptp(across_m) / 512) if len(gaps_m) else 1.0
        self._columns = np.round((across_m - across_m.min()) / self._spacing_m).astype(int)
        self._step_m = step_m
        # Two-way wavenumbers, as of reflectors that explode at time zero.
        self._air_k = (4 * np.pi * frequency_ghz / LIGHT_M_PER_NS).astype(np.float32)
        self._soil_k = (4 * np.pi * frequency_ghz / velocity_m_per_ns).astype(np.float32)
        self._depth_step_m = float(depth_edges_m[1] / DEPTHS_PER_SLICE)

    def migrate(self, cube: C64, antenna_height_m: float) -> F32:
        """Return the RMS envelope [slice, row, channel] of `cube` [row, channel, frequency]."""
        width = self._columns.max() + 1
        shape = (fft.next_fast_len(len(cube) + OVERLAP_ROWS), width + 3 * (width > 1))
        field = np.zeros((*shape, cube.shape[2]), np.complex64)
        field[: len(cube), self._columns] = cube
        field = fft.fft2(field, axes=(0, 1), overwrite_x=True)
        along_k = 2 * np.pi * fft.fftfreq(shape[0], self._step_m)
        across_k = 2 * np.pi * fft.fftfreq(shape[1], self._spacing_m)
        lateral_k2 = (along_k[:, None] ** 2 + across_k**2).astype(np.float32)[..., None]
        if antenna_height_m:
            # Alignment has already removed the vertical travel time through the air.
            air_kz = np.sqrt(np.maximum(self._air_k**2 - lateral_k2, 0))
            field *= np.exp(1j * np.float32(antenna_height_m) * (air_kz - self._air_k))
        soil_kz = np.sqrt(np.maximum(self._soil_k**2 - lateral_k2, 0))
        half_step = np.exp(0.5j * self._depth_step_m * soil_kz)
        field *= half_step * (soil_kz > MIN_COSINE * self._soil_k)
        step = half_step**2
        power = np.zeros((SLICE_COUNT, *cube.shape[:2]), np.float32)
        for index in range(SLICE_COUNT * DEPTHS_PER_SLICE):
            image = fft.ifft2(field.sum(axis=2))[: len(cube), self._columns]
            power[index // DEPTHS_PER_SLICE] += np.abs(image) ** 2
            field *= step
        return np.asarray(np.sqrt(power / DEPTHS_PER_SLICE))


def _measure_sharpness(image: F32) -> float:
    """Return the kurtosis under the top slice, which the surface dominates."""
    power = image[1:].astype(float) ** 2
    return float(np.mean(power**2) / (np.mean(power) ** 2 + 1e-300))
