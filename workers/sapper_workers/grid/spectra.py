"""The transform from a stepped-frequency radar's complex spectra to real traces."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError
from sapper_workers.records import F32, F64, I64, MAX_SAMPLES, MIN_SAMPLES

type C128 = NDArray[np.complex128]

MIN_FREQUENCIES = 8
MAX_FREQUENCIES = 16_384
SAMPLES_PER_SHORTEST_PERIOD = 4
LEAD_NS = 2.0
"""Kept before zero delay in a window of over 20 times that, so that an echo there is whole."""
EDGE_TAPER = 0.2
"""The fraction of the band over which each edge is tapered, to suppress range sidelobes."""
MAX_NOTCHED_FRACTION = 0.5
MAX_FILLED_BINS = 512
FILL_ITERATIONS = 5
POWER_FLOOR = 1e-4
CHUNK_ELEMENTS = 1 << 19


class SpectrumTransform:
    """Each scan's traces depend on that scan alone, so that batch size changes nothing.

    A delay t is the phase factor exp(-2 pi i f t), as network analysers report it. A notch is a
    run of frequencies that are left out of `frequency_ghz`, or whose values are 0 or NaN.
    """

    def __init__(self, frequency_ghz: Sequence[float] | F64) -> None:
        frequencies = np.asarray(frequency_ghz, np.float64)
        step_ghz, self._bins = _fit_frequency_grid(frequencies)
        self._bin_count = int(self._bins.max()) + 1
        self._frequency_ghz = frequencies.min() + step_ghz * np.arange(self._bin_count)
        window_ns = 1 / step_ghz
        required = SAMPLES_PER_SHORTEST_PERIOD * frequencies.max() * window_ns
        self._fft_length = _round_up_fft_length(max(MIN_SAMPLES, required - 1e-6))
        if self._fft_length > 32 * MAX_SAMPLES:
            raise InputError(f"frequency_ghz has steps of {step_ghz:g}, too fine for its band")
        self.samples = min(self._fft_length, MAX_SAMPLES)
        self.sample_interval_ns = window_ns / self._fft_length
        lead_ns = LEAD_NS if window_ns > 20 * LEAD_NS else 0.0
        self._lead = np.exp(-2j * np.pi * self._frequency_ghz * lead_ns)
        time_ns = np.arange(self.samples) * self.sample_interval_ns
        self._carrier = np.exp(2j * np.pi * frequencies.min() * time_ns)

    def compute_traces(self, spectra: NDArray[Any]) -> F32:
        """Return traces [scan, channel, sample] for `spectra` [scan, channel, frequency]."""
        if spectra.shape[-1] != len(self._bins):
            raise InputError(
                f"scans have {spectra.shape[-1]} frequencies, but frequency_ghz has "
                f"{len(self._bins)}"
            )
        rows = spectra.reshape(-1, len(self._bins))
        traces = np.empty((len(rows), self.samples), np.float32)
        channel_count = spectra.shape[1]
        chunk_length = channel_count * max(1, CHUNK_ELEMENTS // self._fft_length // channel_count)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(rows), chunk_length):
                chunk = slice(start, start + chunk_length)
                traces[chunk] = self._transform_rows(rows[chunk], channel_count)
        return traces.reshape(*spectra.shape[:-1], self.samples)

    def _transform_rows(self, rows: NDArray[Any], channel_count: int) -> F64:
        spectra = np.zeros((len(rows), self._bin_count), np.complex128)
        spectra[:, self._bins] = rows
        spectra[~(np.abs(spectra) < 1e100)] = 0
        measured = spectra != 0
        rows_by_pattern: dict[bytes, list[int]] = {}
        for index, pattern in enumerate(np.packbits(measured, axis=1)):
            rows_by_pattern.setdefault(pattern.tobytes(), []).append(index)
        for indices in rows_by_pattern.values():
            bins = np.flatnonzero(measured[indices[0]])
            if len(bins) < max(MIN_FREQUENCIES, (1 - MAX_NOTCHED_FRACTION) * len(self._bins) / 2):
                spectra[indices] = 0  # too little of the band to use: reported as a dead trace
                continue
            band = slice(bins[0], bins[-1] + 1)
            tapered = spectra[indices, band] * _compute_taper(self._frequency_ghz[band])
            notched, scan_indices = ~measured[indices[0], band], np.array(indices) // channel_count
            spectra[indices, band] = _fill_notches(tapered, notched, scan_indices)
        baseband = np.fft.ifft(spectra * self._lead, self._fft_length, norm="forward")
        return (baseband[:, : self.samples] * self._carrier).real / self._bin_count


def _round_up_fft_length(length: float) -> int:
    """Return the next multiple of a power of two that has only small prime factors."""
    return int(min(factor << math.ceil(math.log2(length / factor)) for factor in (4, 5, 6, 7)))


def _fit_frequency_grid(frequencies: F64) -> tuple[float, NDArray[np.intp]]:
    """Return the frequency step, and the index of each frequency on a grid of that step."""
    if frequencies.ndim != 1 or not MIN_FREQUENCIES <= len(frequencies) <= MAX_FREQUENCIES:
        raise InputError(
            f"frequency_ghz must hold {MIN_FREQUENCIES} to {MAX_FREQUENCIES} values; "
            f"got {frequencies.size}"
        )
    if not (frequencies.min() >= 0 and 0.005 <= frequencies.max() <= 200):
        raise InputError(
            "frequency_ghz must be in GHz, between 0 and 200; got "
            f"{frequencies.min():g} to {frequencies.max():g}"
        )
    gaps = np.diff(np.sort(frequencies))
    if not gaps.min() > 0:
        raise InputError("frequency_ghz holds the same frequency twice")
    step_count = np.round(gaps / np.median(gaps)).sum()
    step_ghz = float(np.ptp(frequencies) / step_count)
    positions = (frequencies - frequencies.min()) / step_ghz
    bins = np.round(positions).astype(np.intp)
    if np.abs(positions - bins).max() > 0.05 or len(np.unique(bins)) < len(bins):
        raise InputError("frequency_ghz must have even steps, apart from notches: sweep linearly")
    if len(bins) < (1 - MAX_NOTCHED_FRACTION) * step_count:
        raise InputError(f"notches cover over {MAX_NOTCHED_FRACTION:.0%} of frequency_ghz's band")
    return step_ghz, bins


def _compute_taper(frequency_ghz: F64) -> F64:
    """Return raised-cosine weights. The lower edge spans at most an octave, to keep the depth."""
    step_ghz = frequency_ghz[1] - frequency_ghz[0]
    low_ghz, high_ghz = frequency_ghz[0] - step_ghz, frequency_ghz[-1] + step_ghz
    width_ghz = EDGE_TAPER * (high_ghz - low_ghz)
    rise = (frequency_ghz - low_ghz) / max(min(width_ghz, low_ghz), step_ghz)
    fall = (high_ghz - frequency_ghz) / width_ghz
    return np.asarray(np.sin(np.pi / 2 * np.minimum(rise, fall).clip(0, 1)) ** 2)


def _fill_notches(spectra: C128, notched: NDArray[np.bool_], scan_indices: I64) -> C128:
    """Estimate the `notched` bins of `spectra` [trace, bin] from the others.

    An empty notch makes the ground bounce ring over everything under it. Echoes are compact in
    time, so each iteration chooses the values that minimise the trace's energy weighted by the
    inverse of its last envelope (iteratively reweighted least squares).
    """
    bins = np.flatnonzero(notched)
    if not 0 < len(bins) <= MAX_FILLED_BINS:
        return spectra
    fft_length = _round_up_fft_length(2 * spectra.shape[1])
    lags = (bins[:, None] - bins) % fft_length
    chunk_length = max(1, CHUNK_ELEMENTS // lags.size)
    measured = np.fft.ifft(spectra, fft_length)
    for _ in range(FILL_ITERATIONS):
        weights = 1 / _estimate_power(np.fft.ifft(spectra, fft_length), scan_indices)
        autocorrelation = np.fft.fft(weights, norm="forward")
        gradient = np.fft.fft(weights * measured)[:, bins, None]
        for start in range(0, len(spectra), chunk_length):
            rows = slice(start, start + chunk_length)
            normal_matrix = autocorrelation[rows][:, lags]
            spectra[rows, bins] = -np.linalg.solve(normal_matrix, gradient[rows])[..., 0]
    return spectra


def _estimate_power(traces: C128, scan_indices: I64) -> F64:
    """Return each trace's smoothed power, steadied by the mean of the traces of its scan."""
    power = np.abs(traces) ** 2
    power /= power.max(axis=1, keepdims=True) + 1e-300
    _, starts, counts = np.unique(scan_indices, return_index=True, return_counts=True)
    power += np.repeat(np.add.reduceat(power, starts) / counts[:, None], counts, axis=0)
    wrapped = np.pad(power, ((0, 0), (2, 2)), mode="wrap")
    for shift in (0, 1, 3, 4):
        power += wrapped[:, shift : shift + power.shape[1]]
    return np.asarray(power + POWER_FLOOR)
