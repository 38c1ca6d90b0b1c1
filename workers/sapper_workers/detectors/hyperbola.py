"""A model-free anomaly detector for single lines: diffraction summation along hyperbolas.

The network learns mines under an array. A pipe or a plate under one antenna on the ground looks
unlike them, but is a plain hyperbola. This detector stacks the residual along a family of
hyperbolas at every apex time, and scores the weaker flank. It scores only channels that have no
neighbour, so it adds no false alarm to an array's.
"""

from typing import NamedTuple

import numpy as np

from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.autoencoder.detector import (
    ANOMALY_RATE_PER_M2,
    compute_anomaly_rate_per_m2,
)
from sapper_workers.detectors.interface import Detector, DetectorSpec
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.layout import BOUNCE, DEPTH, RESIDUAL_OFFSET, SPREAD_OFFSET, TOP
from sapper_workers.model.file import Model
from sapper_workers.model.score_calibration import ScoreCalibration
from sapper_workers.records import F32, F64, I64, U8, Geometry

THRESHOLD = 3.1
"""In standard deviations of a flank's stack. It gave one false alarm in 7 m of simulated lines."""
APERTURE_ROWS = 7
"""The most rows to each side of an apex."""
SLOPES = 1.2, 1.7, 2.4, 3.4, 4.8
"""Of the asymptotes, in samples a row."""
AIR_GAPS = 1, 12
"""Two-way times from the antenna to the surface, in samples."""
MAX_MOVEOUT = 5
"""A flank is followed until it is this many samples below its apex."""
MAX_SPREAD = 0.06
"""As a fraction of the bounce. On a short line the objects themselves inflate the spread."""
MIN_SPREAD = 0.001
SOFT_LIMIT = 30.0
"""Whitened amplitudes beyond this grow as their square root, so no one trace makes a flank."""
MIN_CONTRAST = 0.25
"""A flank must differ from the apex trace at the same times by this fraction of its stack."""

_SURFACE = BOUNCE - TOP
_APEX_TIMES = np.arange(_SURFACE + 2, DEPTH - 6, 0.5)
_RING_ROWS = 2 * APERTURE_ROWS + 1


class _Curves(NamedTuple):
    times: F64  # [apex, curve, rows from the apex], in samples
    lengths: I64  # [apex, curve]: rows in each flank


def _create_curves() -> _Curves:
    air_gaps, slopes = (np.ravel(grid)[:, None] for grid in np.meshgrid(AIR_GAPS, SLOPES))
    apex_times, offsets = _APEX_TIMES[:, None, None], np.arange(APERTURE_ROWS + 1)
    ranges = apex_times - _SURFACE + air_gaps
    moveouts = np.hypot(ranges, slopes * offsets) - ranges
    times = apex_times + moveouts
    is_used = ((moveouts <= MAX_MOVEOUT) | (offsets <= 2)) & (times < DEPTH - 1.1)
    return _Curves(times, is_used[..., 1:].sum(axis=-1))


@inline_kernel
def _interpolate(trace: F32, time: float) -> float:
    index = int(time)
    return float(trace[index] + (trace[index + 1] - trace[index]) * (time - index))


@inline_kernel
def _score_apex(ring: F32, centre: int, times: F64, lengths: I64) -> float:
    """Return the best stack of the curves through one apex time in the row `centre`."""
    apex_trace = ring[centre % _RING_ROWS]
    apex = _interpolate(apex_trace, times[0, 0])
    sign, best = np.sign(apex), 0.0
    for curve in range(len(lengths)):
        length = lengths[curve]
        weakest = abs(apex) * length
        for direction in (-1, 1):
            stack = contrast = 0.0
            for offset in range(1, length + 1):
                trace, time = ring[(centre + direction * offset) % _RING_ROWS], times[curve, offset]
                flank = sign * _interpolate(trace, time)
                # A flat reflector at the apex time cancels in `stack`, a deeper one in `contrast`.
                stack += flank - max(sign * _interpolate(trace, times[curve, 0]), 0.0)
                contrast += flank - sign * _interpolate(apex_trace, time)
            weakest = min(weakest, stack, contrast / MIN_CONTRAST)
        if length >= 2:
            best = max(best, weakest / np.sqrt(length))
    return best


@lean_kernel
def _score_rows(
    rings: F32, first_row: int, channels: I64, curves: _Curves, values: F32, scores: F32
) -> None:
    for row in range(len(values)):
        for index, channel in enumerate(channels):
            ring, columns = rings[index], values[row, channel]
            newest = ring[(first_row + row) % _RING_ROWS]
            for sample in range(DEPTH):
                spread = 1 / np.hypot(1 / columns[SPREAD_OFFSET + sample], 1 / MAX_SPREAD)
                white = columns[RESIDUAL_OFFSET + sample] / np.hypot(spread, MIN_SPREAD)
                newest[sample] = white / np.sqrt(np.hypot(1.0, white / SOFT_LIMIT))
            centre, best = first_row + row - APERTURE_ROWS, 0.0
            for apex in range(len(curves.lengths)):
                best = max(
                    best, _score_apex(ring, centre, curves.times[apex], curves.lengths[apex])
                )
            scores[row, channel] = best


def _find_isolated_channels(geometry: Geometry) -> I64:
    return np.flatnonzero((find_neighbours(geometry)[:, ::2] < 0).all(axis=1))


class HyperbolaDetector(Detector):
    STATE = ("_rings", "_row_count")

    def __init__(self, geometry: Geometry, model: Model) -> None:
        self._channels, self._curves = _find_isolated_channels(geometry), _create_curves()
        self._rings = np.zeros((len(self._channels), _RING_ROWS, DEPTH), np.float32)
        self._row_count = 0

    def compute_scores(self, values: F32, reasons: U8) -> F32:
        scores = np.zeros(reasons.shape, np.float32)
        _score_rows(self._rings, self._row_count, self._channels, self._curves, values, scores)
        self._row_count += len(values)
        return scores


HYPERBOLA = DetectorSpec(
    "hyperbola",
    HyperbolaDetector,
    THRESHOLD,
    APERTURE_ROWS,
    "anomaly",
    softness=0.5,
    min_valley=1.0,
    merge_radius_m=0.28,
)


def calibrate_hyperbolas(
    geometry: Geometry, model: Model, settings: DetectorSettings
) -> ScoreCalibration | None:
    """The threshold rises by one for each factor of e that `settings` take off the anomaly rate."""
    rate = compute_anomaly_rate_per_m2(model, settings)
    if not (rate and len(_find_isolated_channels(geometry))):
        return None
    threshold = THRESHOLD + float(np.log(ANOMALY_RATE_PER_M2 / rate))
    return ScoreCalibration(threshold, threshold, 1.0, -THRESHOLD)
