"""Classifies each trace as sound, dead, clipped, glitching or repeated."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    absolute,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    splat,
    where_less,
)
from sapper_workers.records import F32, F64, U8, Reason

STATISTIC_COUNT = 7
MEAN, ENERGY, ROUGHNESS, LOW, HIGH, TIES, CHANGE = range(STATISTIC_COUNT)
_OK, _CLIPPED, _SATURATED = int(Reason.OK), int(Reason.CLIPPED), int(Reason.SATURATED)
_GLITCH, _REPEATED = int(Reason.GLITCH), int(Reason.REPEATED)
_DEAD, _NON_FINITE = int(Reason.DEAD), int(Reason.NON_FINITE)
_VECTOR_INDEX = np.arange(VECTOR_WIDTH, dtype=np.float32)


class TraceBaseline(NamedTuple):
    """Each channel's median statistics over the calibration scans."""

    energy: F64  # [channel]
    roughness: F64  # [channel]: energy of the second difference
    clips: NDArray[np.bool_]  # [channel]: whether it clipped all through the first metres
    ties: float  # so many samples at a trace's two extremes are a flat top
    low: float  # the converter's limits
    high: float


@inline_kernel
def _measure_trace(trace: F32, previous: F32, unit: float, out: F64) -> None:
    samples = len(trace)
    last = samples - VECTOR_WIDTH
    low = high = load(trace, last)
    sums = change = splat(0.0)
    # The last load overlaps the one before, so that none reads past the trace.
    for start in range(0, samples, VECTOR_WIDTH):
        offset = min(start, last)
        x = load(trace, offset)
        low, high = minimum(low, x), maximum(high, x)
        change = maximum(absolute(x - load(previous, offset)), change)
        sums = sums + where_less(load(_VECTOR_INDEX, 0), start - offset, 0.0, x)
    mean, lowest, highest = reduce_sum(sums) / samples, -reduce_max(low * -1.0), reduce_max(high)
    energy = rough = tie_count = splat(0.0)
    for start in range(0, samples, VECTOR_WIDTH):
        x = load(trace, min(start, last))
        centred = (x - mean) * unit
        energy = energy + centred * centred
        tie_count = tie_count + where_less(x, highest, where_less(splat(lowest), x, 0.0, 1.0), 1.0)
    for offset in range(0, last - 1, VECTOR_WIDTH):
        curvature = (
            load(trace, offset) + load(trace, offset + 2) - load(trace, offset + 1) * 2.0
        ) * unit
        rough = rough + curvature * curvature
    out[MEAN], out[ENERGY], out[ROUGHNESS] = mean, reduce_sum(energy), reduce_sum(rough)
    out[LOW], out[HIGH], out[TIES], out[CHANGE] = (
        lowest,
        highest,
        reduce_sum(tie_count),
        reduce_max(change),
    )


@inline_kernel
def _classify_trace(statistics: F64, baseline: TraceBaseline, channel: int) -> int:
    if not np.isfinite(statistics[MEAN]):
        return _NON_FINITE
    if statistics[LOW] == statistics[HIGH]:
        return _DEAD
    if statistics[CHANGE] == 0:
        return _REPEATED
    if not np.isfinite(statistics[ENERGY] + statistics[ROUGHNESS]):
        return _GLITCH
    energy = statistics[ENERGY] / baseline.energy[channel]
    roughness = statistics[ROUGHNESS] / baseline.roughness[channel]
    # A large mine makes a trace stronger, but no rougher for its strength. Noise and spikes do.
    noisy = roughness > 3 * energy
    if energy < 5e-4 or (noisy and energy < 0.1):
        return _DEAD
    if (
        statistics[TIES] >= baseline.ties
        or statistics[LOW] <= baseline.low
        or statistics[HIGH] >= baseline.high
    ):
        if noisy and statistics[TIES] < baseline.ties:
            return _GLITCH  # a spike to the converter's limit
        return _CLIPPED if baseline.clips[channel] else _SATURATED
    if (noisy and roughness > 5) or energy > 1e4:
        return _GLITCH
    return _CLIPPED if baseline.clips[channel] else _OK


@lean_kernel
def check_traces(
    scans: F32, previous: F32, unit: float, baseline: TraceBaseline, statistics: F64, reasons: U8
) -> None:
    """Fill `statistics` [scan, channel, 7] and `reasons`. `previous` precedes `scans[0]`."""
    for scan in range(scans.shape[0]):
        for channel in range(scans.shape[1]):
            previous_trace = scans[scan - 1, channel] if scan else previous[channel]
            _measure_trace(scans[scan, channel], previous_trace, unit, statistics[scan, channel])
            reasons[scan, channel] = _classify_trace(statistics[scan, channel], baseline, channel)


def create_empty_baseline(channels: int) -> TraceBaseline:
    """Return a baseline that flags only flat, repeated and non-finite traces."""
    unknown = np.full(channels, np.nan)
    return TraceBaseline(unknown, unknown, np.zeros(channels, np.bool_), np.inf, -np.inf, np.inf)


def estimate_baseline(
    statistics: F64,
    usable: NDArray[np.bool_],
    steady: NDArray[np.bool_],
    period: float,
    dtype: np.dtype[Any],
) -> TraceBaseline:
    """Return the baseline of the `usable` traces. A channel not `steady` gets the median."""
    low, high = -np.inf, np.inf
    if dtype.kind in "iu":
        low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    ties = max(4.0, period / 3)
    medians = np.zeros((len(steady), statistics.shape[2]))
    for channel in np.flatnonzero(steady):
        rows = statistics[usable[:, channel], channel]
        medians[channel] = np.sort(rows, axis=0)[len(rows) // 2]
    medians[~steady] = np.median(medians[steady], axis=0)
    clips = (medians[:, TIES] >= ties) | (medians[:, LOW] <= low) | (medians[:, HIGH] >= high)
    return TraceBaseline(
        medians[:, ENERGY].copy(), medians[:, ROUGHNESS].copy(), clips, ties, low, high
    )
