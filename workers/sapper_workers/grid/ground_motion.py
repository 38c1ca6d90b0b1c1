"""Tests on raw scans, with no calibration, for whether the ground under the array changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_workers.records import F64

MOTION_WINDOW_SCANS = 14
_MAX_CHANNELS = 6
_MAX_SAMPLES = 128
_MIN_GROWTH = 1.5
# To start, and to continue: heave can dominate the variation for a metre.
_MIN_HIGH_ORDER_SHARES = 0.002, 0.0005
_MIN_DECAYS = 1.8, 1.4  # relative to white noise


def _reduce_scans(scans: NDArray[Any]) -> F64:
    """Return a few channels of `scans`, box-filtered in time, with zero mean and unit peak."""
    scan_count, channel_count, sample_count = scans.shape
    factor = max(1, sample_count // _MAX_SAMPLES)
    kept = scans[:, :: -(-channel_count // _MAX_CHANNELS), : sample_count // factor * factor]
    traces = np.nan_to_num(kept.astype(np.float64), nan=0, posinf=0, neginf=0)
    traces = traces.reshape(scan_count, kept.shape[1], -1, factor).mean(-1)
    traces -= traces.mean(-1, keepdims=True)
    return np.asarray(traces / np.maximum(np.abs(traces).max((0, 2), keepdims=True), 1e-300))


def _compute_distance(traces: F64, lag: int) -> float:
    """Return the median over scans and channels of the squared distance to `lag` scans before."""
    return float(np.median(((traces[lag:] - traces[:-lag]) ** 2).sum(-1)))


def has_ground_variation(scans: NDArray[Any]) -> bool:
    """Whether `scans` differ more with distance, as ground does and noise does not."""
    if len(scans) < 4:
        return False
    traces = _reduce_scans(scans)
    return _compute_distance(traces, len(scans) // 2) > 1.2 * _compute_distance(traces, 1)


def is_array_moving(scans: NDArray[Any], was_moving: bool) -> bool:
    """Whether `MOTION_WINDOW_SCANS` consecutive `scans` were taken over different ground.

    At rest, a channel's traces vary by noise, whose eigenvalues are all alike, and by the
    vehicle's rocking, which has rank 3 or less. Only new ground adds further strong components.
    """
    traces = _reduce_scans(scans)
    if not _compute_distance(traces, 5) > _MIN_GROWTH * _compute_distance(traces, 1):
        return False
    centred = (traces - traces.mean(0)).transpose(1, 0, 2)
    eigenvalues = np.linalg.eigvalsh(centred @ centred.transpose(0, 2, 1))[:, ::-1].clip(1e-30)
    high_order_share = np.median(eigenvalues[:, 3:5].sum(1) / eigenvalues[:, 0])
    decay = np.median(eigenvalues[:, 3] / eigenvalues[:, -3])
    width = np.sqrt((MOTION_WINDOW_SCANS - 1) / traces.shape[2])  # of the Marchenko-Pastur law
    noise_decay = ((1 + 0.55 * width) / (1 - 0.65 * width)) ** 2
    has_high_order = high_order_share > _MIN_HIGH_ORDER_SHARES[was_moving]
    return bool(has_high_order and decay > _MIN_DECAYS[was_moving] * noise_decay)


def continues_moving(scans: NDArray[Any]) -> bool:
    """Whether `scans[1:]` change as fast as the step from `scans[0]`, which is known to be real."""
    traces = _reduce_scans(scans)
    real_step, later_step = _compute_distance(traces[:2], 1), _compute_distance(traces[1:], 1)
    overall = _compute_distance(traces[1:], len(traces) - 2)
    return later_step > 0.4 * real_step and overall > _MIN_GROWTH * later_step
