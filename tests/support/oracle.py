"""The 2005 chain written the slow, obvious way, in NumPy and hmmlearn."""

import numpy as np
import pytest

from sapper_workers import layout
from sapper_workers.detectors.hmm import sequences
from sapper_workers.layout import BOUNCE, DEPTH, SEQUENCE, TOP, WINDOW
from sapper_workers.preprocessing import background, features

OMEGA = 2 * np.pi * np.fft.rfftfreq(WINDOW)


def decimate(traces, bounce, ratio):
    """A Lanczos filter centred on each sample of the window, for traces [..., sample]."""
    centres = np.round(bounce - BOUNCE * ratio) + np.arange(WINDOW) * ratio
    pad = 20 * int(ratio + 1) + WINDOW * int(ratio + 1)
    distance = (np.arange(-pad, traces.shape[-1] + pad)[:, None] - centres) / max(ratio, 1)
    weights = np.sinc(distance) * np.sinc(distance / 4) * (np.abs(distance) < 4)
    inward = np.minimum(np.arange(WINDOW), np.arange(WINDOW)[::-1]) + 0.5
    taper = np.sin(np.pi / 2 * np.minimum(inward / 5, 1)) ** 2
    weights = (weights / weights.sum(0) * taper)[pad:-pad]
    return (traces - traces.mean(-1, keepdims=True)) @ weights


def shift_traces(traces, shifts):
    return np.fft.irfft(np.fft.rfft(traces) * np.exp(1j * OMEGA * np.asarray(shifts)[..., None]))


def estimate_shifts(traces, reference):
    """By trying every hundredth of a sample against the reference's bounce."""
    trials = np.arange(-3, 3, 0.01)
    gate = np.exp(-(((np.arange(WINDOW) - BOUNCE) / 3.76) ** 2))
    return trials[(traces @ shift_traces(reference * gate, -trials).T).argmax(-1)]


def subtract_background(aligned, shifts):
    """Residuals and spreads [row, depth] of one channel's aligned traces."""
    gate = np.exp(-(((np.arange(DEPTH) + TOP - BOUNCE) / layout.SAMPLES_PER_PERIOD) ** 4))
    gate[16:] = 0
    residuals, spreads = np.zeros((2, *aligned.shape))
    slope, spread, mean_shift, variance = np.zeros(DEPTH), np.zeros(DEPTH), 0.0, 0.0
    for row, trace in enumerate(aligned):
        count = row + 1
        recent = np.sort(aligned[max(count - background.MEDIAN_ROWS, 0) : count], axis=0)
        median = recent[(len(recent) - 1) // 2]
        if count == background.SPREAD_CHECK_ROW:
            shortest_half = (recent[20:] - recent[:21]).min(0)
            spread = np.minimum(
                spread, np.maximum(2.5 * shortest_half - spread, 0.55 * shortest_half)
            )
        rate = 1 / min(count, background.SPREAD_ROWS)
        limit = 3 * variance**0.5 + 1 if count > 12 else np.inf
        mean_rate = max(rate, 2 / background.MEDIAN_ROWS)
        mean_shift += np.clip(shifts[row] - mean_shift, -limit, limit) * mean_rate
        shift = np.clip(shifts[row] - mean_shift, -limit, limit)
        variance += (shift**2 - variance) * rate / 2
        bounce = median * gate
        residual = trace - median
        residual = residual - bounce * (residual @ bounce) / (bounce @ bounce)
        coupling = slope * shift / (variance + 0.05) * (count > background.MEDIAN_ROWS)
        residual -= coupling
        spreads[row] = np.maximum(spread, background.MIN_SPREAD)
        clipped = residual.clip(-3 * spreads[row], 3 * spreads[row]) if count > 12 else residual
        slope += ((clipped + coupling) * shift - slope) * rate / 2
        spread += (1.25 * np.abs(clipped) - spread) * rate
        residuals[row] = residual * (count >= 12)
    return residuals, spreads


def compute_observations(residuals, spreads):
    """[row, feature] for one channel's residuals, each FEATURE_LAG rows late."""
    taps = np.array([-1, -2, 0, 2, 1]) / 3
    derivative = residuals.astype(float)
    for _ in range(2):
        derivative = np.apply_along_axis(np.convolve, 0, derivative, taps)[: len(residuals)]
    normal = np.zeros((len(residuals) + 2, DEPTH))
    mean, deviation = np.zeros((2, DEPTH))
    for row in range(8 + features.NORMAL_DELAY, len(residuals)):
        count = row - 7 - features.NORMAL_DELAY
        if row < features.INITIAL_ROWS:
            deviation = np.minimum(deviation, features.INITIAL_DEVIATION_LIMIT * spreads[row])
            mean = mean.clip(-spreads[row], spreads[row])
        floored = np.maximum(deviation, background.MIN_SPREAD)
        error = derivative[row - features.NORMAL_DELAY] - mean
        if count > 8:
            normal[row + 2] = (derivative[row] - mean) / floored
            error = error.clip(-2.5 * floored, 2.5 * floored)
        mean = mean + error / min(count, features.NORMAL_ROWS)
        deviation = deviation + (1.25 * np.abs(error) - deviation) / min(
            count, features.NORMAL_ROWS
        )
    depths = features.FIRST_BIN + np.arange(features.BINS)
    results = []
    for slope in (-features.SLOPE, features.SLOPE):
        diagonal = []
        for k in range(3):
            below, part = np.divmod(depths + (k - 1) * slope, 1)
            rows = normal[k : k + len(residuals)]
            diagonal.append(
                rows[:, below.astype(int)] * (1 - part) + rows[:, below.astype(int) + 1] * part
            )
        for sign in (1, -1):
            results.append(np.min(sign * np.array(diagonal), 0).reshape(-1, 4, 8).max(-1))
    return 4 * (np.maximum(np.hstack(results), 1) ** 0.25 - 1)


def make_gmmhmm(hmm, **options):
    hmmlearn = pytest.importorskip("hmmlearn.hmm")
    peer = hmmlearn.GMMHMM(3, 3, covariance_type="full", init_params="", **options)
    peer.n_features = hmm.means.shape[-1]
    peer.startprob_, peer.transmat_, peer.weights_, peer.means_, peer.covars_ = (
        part.copy() for part in hmm
    )
    return peer


def _decode_forced(peer, sequence):
    """Viterbi that ends in the last state, by trying every pair of state boundaries."""
    emissions = peer._compute_log_likelihood(sequence)
    steps, paths = np.arange(len(sequence)), []
    for flat in steps[1:]:
        for falling in steps[flat + 1 :]:
            paths.append((steps >= flat).astype(int) + (steps >= falling))
    paths = np.array(paths)
    scores = emissions[steps, paths].sum(1) + np.log(
        peer.transmat_[paths[:, :-1], paths[:, 1:]]
    ).sum(1)
    return scores.max(), paths[scores.argmax()]


def compute_scores(observations, mine, background_hmm):
    """One channel's HMM scores without adaptation, each 7 rows after its observation."""
    mine, background_hmm = make_gmmhmm(mine), make_gmmhmm(background_hmm)
    padded = np.vstack([np.zeros((SEQUENCE - 1, observations.shape[1])), observations])
    results = np.full(len(observations), layout.REJECTED)
    for row in range(len(observations)):
        window = padded[row : row + SEQUENCE]
        strong = np.flatnonzero(window.sum(1) >= sequences.MIN_STRENGTH)
        if not len(strong) or not strong[0] <= 7 <= strong[-1]:
            continue
        sequence = window[strong[0] : strong[-1] + 1]
        if len(sequence) >= sequences.MIN_LENGTH:
            score, path = _decode_forced(mine, sequence)
            states = path[strong - strong[0]]
            apex = (strong[states == 0].max() + strong[states == 2].min()) / 2
            if abs(apex - 7) <= 1.5:
                results[row] = max(score - background_hmm.decode(sequence)[0], layout.REJECTED)
    return results


def run_chain(scans, bounce, ratio, mine, background_hmm):
    """HMM scores [row, channel] for sound, evenly spaced scans."""
    results = []
    for traces in decimate(scans.astype(float), bounce, ratio).transpose(1, 0, 2):
        reference = traces[:32].mean(0)
        shift = estimate_shifts(traces, reference)
        aligned = shift_traces(traces, shift)[:, TOP : TOP + DEPTH] / reference[BOUNCE]
        results.append(
            compute_scores(
                compute_observations(*subtract_background(aligned, shift)), mine, background_hmm
            )
        )
    return np.transpose(results)


def convolve_layers(layers, part, inputs, rotated=False):
    """A stack's outputs for `inputs` [row, channel, depth, plane], in rows with all inputs."""
    if rotated:
        reverse = convolve_layers(layers, part, inputs[::-1, ::-1])[::-1, ::-1]
        return (convolve_layers(layers, part, inputs) + reverse) / 2
    limit = 32767 / 256
    for index, layer in enumerate(layers):
        side = layer.channels // 2
        padded = np.pad(inputs.astype(float), ((0, 0), (side, side), (0, 0), (0, 0)))
        span = layer.row_span, layer.channels, layer.depths
        blocks = np.lib.stride_tricks.sliding_window_view(padded, span, (0, 1, 2))
        blocks = blocks[:, :, :: layer.stride, :, :: layer.dilation]
        sums = np.einsum("rcdixyz,xyzio->rcdo", blocks, part[f"weights{index}"], optimize=True)
        inputs = (sums + part[f"bias{index}"]).clip(0 if layer.rectified else -limit, limit)
    return inputs
