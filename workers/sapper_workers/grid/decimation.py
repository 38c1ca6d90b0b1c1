"""Extracts the window around the ground bounce from each trace, low-passed and resampled."""

from typing import NamedTuple

import numpy as np

from sapper_workers.grid.calibration import Calibration
from sapper_workers.kernels.jit import lean_kernel
from sapper_workers.kernels.matmul import TILE, allocate_aligned, convolve, copy_aligned, tile_taps
from sapper_workers.kernels.simd import VECTOR_WIDTH, load, store
from sapper_workers.layout import BOUNCE, WINDOW
from sapper_workers.records import F32, F64, I64, U8, UNUSABLE, Geometry

BLOCKS = WINDOW // VECTOR_WIDTH
_SINC_LOBES = 4
_TAPER_SAMPLES = 5


class Decimator(NamedTuple):
    """A windowed-sinc filter, as one band of weights for each sixteen outputs."""

    starts: I64  # [channel]: the sample that goes to the start of `cut`; may lie outside the trace
    offsets: I64  # [block]: where in `cut` each band starts
    weights: F32  # [block, 1, run, 16]
    taps: I64
    bias: F32
    gain: F32
    cut: F32  # [channel, span], scratch
    out: F32  # [channel in whole tiles, WINDOW], scratch


def design_decimator(geometry: Geometry, calibration: Calibration) -> Decimator:
    ratio = calibration.interval_ns / geometry.sample_interval_ns
    width = max(1.0, ratio)
    half_width = int(np.ceil(_SINC_LOBES * width))
    centres = half_width + np.arange(WINDOW).reshape(BLOCKS, VECTOR_WIDTH) * ratio
    offsets = (centres[:, 0] - half_width).astype(np.int64)
    run = int(np.ceil((VECTOR_WIDTH - 1) * ratio)) + 2 * half_width + 2
    distance = ((offsets[:, None] + np.arange(run))[:, :, None] - centres[:, None, :]) / width
    weights = np.sinc(distance) * np.sinc(distance / _SINC_LOBES) * (np.abs(distance) < _SINC_LOBES)
    # Traces are shifted by a circular transform, so the window's ends are brought to zero.
    inward = np.minimum(np.arange(WINDOW), np.arange(WINDOW)[::-1]) + 0.5
    taper = (
        np.sin(np.pi / 2 * np.minimum(inward / _TAPER_SAMPLES, 1)).reshape(BLOCKS, 1, VECTOR_WIDTH)
        ** 2
    )
    weights *= taper / weights.sum(1, keepdims=True) / calibration.amplitude
    bounces = calibration.channel_bounce_ns / geometry.sample_interval_ns
    span = -(-(int(offsets[-1]) + run) // VECTOR_WIDTH) * VECTOR_WIDTH
    return Decimator(
        starts=np.round(bounces - BOUNCE * ratio).astype(np.int64) - half_width,
        offsets=offsets,
        weights=copy_aligned(weights[:, None]),
        taps=tile_taps(np.arange(geometry.channels)[:, None] * span),
        bias=allocate_aligned(VECTOR_WIDTH),
        gain=copy_aligned(np.ones(VECTOR_WIDTH)),
        cut=allocate_aligned(geometry.channels, span),
        out=allocate_aligned(-(-geometry.channels // TILE) * TILE * WINDOW),
    )


@lean_kernel
def decimate_scans(scans: F32, means: F64, reasons: U8, decimator: Decimator, out: F32) -> None:
    """Resample `scans`, less each trace's mean, into `out` [scan, channel, WINDOW]."""
    channels, samples = scans.shape[1:]
    for scan in range(scans.shape[0]):
        for channel in range(channels):
            trace, cut, start = (
                scans[scan, channel],
                decimator.cut[channel],
                decimator.starts[channel],
            )
            first, stop = max(0, -start), min(len(cut), samples - start)
            usable = reasons[scan, channel] < UNUSABLE
            for block in range(first, stop, VECTOR_WIDTH):
                offset = max(first, min(block, stop - VECTOR_WIDTH))
                if offset + VECTOR_WIDTH <= stop:
                    if usable:
                        store(cut, offset, load(trace, start + offset) - means[scan, channel])
                    else:
                        store(cut, offset, 0.0)
        for block in range(BLOCKS):
            target, base, weights = (
                decimator.out[block * VECTOR_WIDTH :],
                decimator.offsets[block],
                decimator.weights[block],
            )
            convolve(
                decimator.cut,
                base,
                decimator.taps,
                weights,
                decimator.bias,
                decimator.gain,
                -np.inf,
                target,
                WINDOW,
            )
        for offset in range(0, channels * WINDOW, VECTOR_WIDTH):
            store(out[scan], offset, load(decimator.out, offset))
