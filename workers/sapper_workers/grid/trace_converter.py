"""Applies a calibration: checks raw traces, resamples them in time, and detects drift."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sapper_config.detection import RadarProfile
from sapper_workers.grid.calibration import Calibration, calibrate_radar
from sapper_workers.grid.decimation import decimate_scans, design_decimator
from sapper_workers.grid.ground_motion import has_ground_variation
from sapper_workers.grid.odometer import MIN_JUMP_M
from sapper_workers.grid.scan_buffer import ScanBatch
from sapper_workers.grid.trace_checks import (
    ENERGY,
    MEAN,
    ROUGHNESS,
    STATISTIC_COUNT,
    TraceBaseline,
    check_traces,
    create_empty_baseline,
    estimate_baseline,
)
from sapper_workers.kernels.jit import lean_kernel
from sapper_workers.kernels.simd import VECTOR_WIDTH, load, reduce_sum
from sapper_workers.layout import BOUNCE, WINDOW
from sapper_workers.records import F32, F64, U8, UNUSABLE, Geometry, Reason

CALIBRATION_DISTANCE_M = 3.0
_CHUNK_SAMPLES = 200_000  # stays in the second-level cache
_MAX_DRIFT = 3.0  # ratio of an energy to that at calibration
_VARIATION_SCANS = 12

_DRIFT = np.dtype(
    [
        ("bounce_energy", "f8"),  # the references; NaN while the calibration is provisional
        ("roughness", "f8"),
        ("position_m", "f8"),  # of the last scan
        ("distance_m", "f8"),  # driven while the scans did not match the references
    ]
)


@lean_kernel
def _summarise_scans(traces: F32, statistics: F64, reasons: U8, summary: F64) -> None:
    """Fill `summary` [scan, (bounce energy, relative roughness)]; 0 if most traces are unusable."""
    for scan in range(len(traces)):
        bounce_energy = root_roughness = usable_count = 0.0
        for channel in range(traces.shape[1]):
            if reasons[scan, channel] < UNUSABLE:
                gate = load(traces[scan, channel], BOUNCE - VECTOR_WIDTH // 2)
                bounce_energy += reduce_sum(gate * gate)
                measured = statistics[scan, channel]
                root_roughness += np.sqrt(measured[ROUGHNESS] / measured[ENERGY])
                usable_count += 1
        is_usable = 2 * usable_count > traces.shape[1]
        summary[scan, 0] = bounce_energy / usable_count if is_usable else 0.0
        summary[scan, 1] = (root_roughness / usable_count) ** 2 if is_usable else 0.0


@lean_kernel
def _find_drift(state: NDArray[np.void], summary: F64, positions_m: F64) -> int:
    """Return the index of the scan at which the calibration must be verified, or -1."""
    drift = state[0]
    for scan in range(len(summary)):
        step_m = abs(positions_m[scan] - drift["position_m"])
        step_m = step_m if step_m < 1.0 else 0.0
        drift["position_m"] = positions_m[scan]
        energy = (summary[scan, 0] + 1e-30) / drift["bounce_energy"]
        roughness = (summary[scan, 1] + 1e-30) / drift["roughness"]
        matches = 1 / _MAX_DRIFT < energy < _MAX_DRIFT and 1 / _MAX_DRIFT < roughness < _MAX_DRIFT
        drift["distance_m"] = max(drift["distance_m"] + (-step_m if matches else step_m), 0.0)
        if drift["distance_m"] >= CALIBRATION_DISTANCE_M:
            drift["distance_m"] = 0.0
            return scan
    return -1


def _to_float32(scans: NDArray[Any]) -> F32:
    with np.errstate(over="ignore"):
        return np.array(scans, np.float32, order="C")


def _check_samples(
    samples: F32, previous: F32, unit: float, baseline: TraceBaseline
) -> tuple[F64, U8]:
    statistics = np.empty((*samples.shape[:2], STATISTIC_COUNT))
    reasons = np.empty(samples.shape[:2], np.uint8)
    check_traces(samples, previous, unit, baseline, statistics, reasons)
    return statistics, reasons


def check_uncalibrated_scans(scans: NDArray[Any]) -> U8:
    """Return the reasons [scan, channel] that can be found with no calibration."""
    samples = _to_float32(scans)
    unit = 1 / max(float(np.abs(np.nan_to_num(samples[-1], posinf=0, neginf=0)).max()), 1e-30)
    previous = np.full(samples.shape[1:], np.inf, np.float32)
    return _check_samples(samples, previous, unit, create_empty_baseline(samples.shape[1]))[1]


def measure_spacing_m(positions_m: F64, declared_m: float) -> float:
    """Return the median step between `positions_m`, jumps aside; failing that, `declared_m`."""
    steps_m = np.abs(np.diff(positions_m))
    steps_m = steps_m[(steps_m > 0) & (steps_m <= max(MIN_JUMP_M, 3 * declared_m))]
    return float(np.median(steps_m).round(9).clip(1e-4, 100)) if len(steps_m) else declared_m


class TraceConverter:
    """Turns raw scans into checked traces of `WINDOW` samples around the ground bounce."""

    def __init__(
        self, geometry: Geometry, calibration: Calibration, baseline: TraceBaseline
    ) -> None:
        self.calibration, self._baseline = calibration, baseline
        self._decimator = design_decimator(geometry, calibration)
        self._previous = np.full((geometry.channels, geometry.samples), np.inf, np.float32)
        self._drift = np.array([(np.nan, np.nan, np.nan, 0.0)], _DRIFT)

    @classmethod
    def calibrate(cls, batch: ScanBatch, geometry: Geometry, profile: RadarProfile) -> Self | None:
        """Measure the radar on `batch`. Return None if no channel has a steady echo."""
        samples, reasons = _to_float32(batch.scans), check_uncalibrated_scans(batch.scans)
        usable = (reasons < Reason.DEAD) & (reasons != Reason.GLITCH)
        spacing_m = measure_spacing_m(batch.positions_m, geometry.scan_spacing_m)
        geometry = replace(geometry, scan_spacing_m=spacing_m)
        if (measured := calibrate_radar(samples, usable, geometry, profile)) is None:
            return None
        calibration, steady = measured
        empty = create_empty_baseline(geometry.channels)
        statistics, _ = _check_samples(samples, samples[-1], 1 / calibration.amplitude, empty)
        period = 1 / (calibration.pulse_ghz * geometry.sample_interval_ns)
        baseline = estimate_baseline(statistics, usable, steady, period, batch.scans.dtype)
        converter = cls(geometry, calibration, baseline)
        # A stowed array or a frozen radar also gives a steady echo, but one that is not the ground.
        stride = max(1, round(calibration.step_m / spacing_m))
        rows = samples[::stride, steady]
        parts = np.array_split(rows, max(1, len(rows) // _VARIATION_SCANS))
        if all(map(has_ground_variation, parts)):
            converter.set_references(batch.scans[::stride])
        return converter

    @property
    def is_provisional(self) -> bool:
        """Whether the calibration scans showed no changing ground."""
        return math.isnan(self._drift["bounce_energy"][0])

    @property
    def is_drifting(self) -> bool:
        return bool(self._drift["distance_m"][0] > 0.1 * CALIBRATION_DISTANCE_M)

    def set_references(self, scans: NDArray[Any]) -> None:
        """Measure drift against `scans` from now on."""
        previous = np.full_like(self._previous, np.inf)
        summary = self._convert_chunk(_to_float32(scans), previous)[2]
        self._drift["bounce_energy"], self._drift["roughness"] = np.median(summary, 0) + 1e-30

    def differs_from(self, other: Self) -> bool:
        """Whether the two calibrations would give materially different traces or reasons."""
        own, theirs = self.calibration, other.calibration
        shift_ns = np.median(np.abs(own.channel_bounce_ns - theirs.channel_bounce_ns))
        roughness = np.median(self._baseline.roughness) * own.amplitude**2
        other_roughness = np.median(other._baseline.roughness) * theirs.amplitude**2
        return bool(
            shift_ns * own.pulse_ghz > 0.75
            or abs(math.log(own.pulse_ghz / theirs.pulse_ghz)) > 0.15
            or abs(math.log(own.amplitude / theirs.amplitude)) > math.log(2)
            or not 1 / _MAX_DRIFT < roughness / other_roughness < _MAX_DRIFT
        )

    def convert_scans(self, batch: ScanBatch, stop_on_drift: bool) -> tuple[F32, U8, bool]:
        """Return traces and reasons for the first scans of `batch`, and whether they drifted."""
        samples = _to_float32(batch.scans[: max(1, _CHUNK_SAMPLES // self._previous.size)])
        traces, reasons, summary = self._convert_chunk(samples, self._previous)
        last = _find_drift(self._drift, summary, batch.positions_m) if stop_on_drift else -1
        count = len(samples) if last < 0 else last + 1
        self._previous[...] = samples[count - 1]
        if self.calibration.reason:
            np.maximum(reasons, np.uint8(self.calibration.reason), out=reasons)
        return traces[:count], reasons[:count], last >= 0

    def _convert_chunk(self, samples: F32, previous: F32) -> tuple[F32, U8, F64]:
        unit = 1 / self.calibration.amplitude
        statistics, reasons = _check_samples(samples, previous, unit, self._baseline)
        traces = np.empty((*reasons.shape, WINDOW), np.float32)
        decimate_scans(samples, statistics[..., MEAN].copy(), reasons, self._decimator, traces)
        summary = np.empty((len(samples), 2))
        _summarise_scans(traces, statistics, reasons, summary)
        return traces, reasons, summary

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        baseline = {name: np.array(value) for name, value in self._baseline._asdict().items()}
        stream = {"previous": self._previous.copy(), "drift": self._drift.copy()}
        return self.calibration.to_arrays() | baseline | stream

    @classmethod
    def from_arrays(cls, geometry: Geometry, arrays: dict[str, NDArray[Any]]) -> Self:
        fields = (arrays[name] for name in TraceBaseline._fields)
        baseline = TraceBaseline._make(a.copy() if a.ndim else float(a) for a in fields)
        converter = cls(geometry, Calibration.from_arrays(arrays), baseline)
        converter._previous[...], converter._drift[...] = arrays["previous"], arrays["drift"]
        return converter
