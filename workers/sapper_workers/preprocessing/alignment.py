"""Shifting each trace onto its channel's reference, by fractions of a sample (eq. 3-12).

The reference is learned from a channel's first traces and then kept, so that shifts cannot drift.
Traces come out with a positive, symmetric ground bounce of amplitude one, whatever the radar's
gain, polarity and phase. A spectrum is 32 real parts and then 32 imaginary ones, with time zero
at the bounce.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.jit import inline_kernel, inner_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned, copy_aligned, dot
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    absolute,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    sqrt,
    store,
    where_less,
)
from sapper_workers.layout import (
    BOUNCE,
    COLUMNS,
    DEPTH,
    RESIDUAL_OFFSET,
    SAMPLES_PER_PERIOD,
    SCALE,
    SHIFT,
    TOP,
    WINDOW,
)
from sapper_workers.preprocessing.fourier import (
    BINS,
    OMEGA,
    Transform,
    compute_samples,
    compute_spectrum,
    create_analysis,
    create_synthesis,
)
from sapper_workers.records import F32, U8, UNTRAINABLE, UNUSABLE, Reason

LEARN_TRACES = 32
MAX_OBJECT_ROWS = 10
"""The longest object on the surface, with the antenna's footprint. Beyond it, the changed bounce
is followed as new ground, or reported as lost."""
_TRIALS_PER_SAMPLE = 4  # trial shifts; a parabola through the best three gives the rest
_MAX_SHIFT = 7.0  # samples; beyond this the residual would wrap around the window
_MIN_CORRELATION = 0.6
_MIN_SCALE, _MAX_SCALE = 0.25, 4.0
_OBJECT_SHIFT = 2.5  # samples earlier than the last ground
_OBJECT_SCALE = 1.6
_MIN_OBJECT_AMPLITUDE = 0.5
_GAIN_RATE = 1 / 128
_LEARNING, _BOUNCE_LOST = int(Reason.LEARNING), int(Reason.BOUNCE_LOST)

_OMEGA = OMEGA.astype(np.float32)
_TIME = np.arange(WINDOW, dtype=float) - BOUNCE
_SHIFTS = ((np.arange(WINDOW) - BINS) / _TRIALS_PER_SAMPLE).astype(np.float32)
_GATE = np.exp(-((_TIME / (0.8 * SAMPLES_PER_PERIOD)) ** 2)).astype(np.float32)

_CHANNEL = np.dtype(
    [
        ("learned", "i8"),  # traces in the reference
        ("lost", "i8"),  # traces since the bounce was last found
        ("covered", "i8"),  # consecutive traces that look like an object on the surface
        ("shift", "f8"),  # of the last ground bounce
        ("gain", "f8"),  # its usual amplitude
        ("norm", "f8"),  # the template's response to a bounce of amplitude one
        ("cos", "f8"),  # of its phase
        ("sin", "f8"),
    ]
)


class Aligner(NamedTuple):
    channels: NDArray[np.void]  # [channel] of _CHANNEL
    references: F32  # [channel, spectrum]
    noise: F32  # [channel, bin]: power of what the reference does not explain
    templates: F32  # [channel, spectrum]: the reference's bounce, over the noise
    bounces: F32  # [channel, sample]: the reference as it comes out, of unit energy in the gate
    forward: Transform  # samples to spectrum
    inverse: Transform  # spectrum to band-limited samples
    trials: Transform  # cross-spectrum to correlations at the trial shifts
    phasors: F32  # [trial, spectrum] of a unit advance by that shift
    scratch: F32
    whole_samples: bool


def create_aligner(channels: int, whole_samples: bool = False) -> Aligner:
    ratio, angles = OMEGA * SAMPLES_PER_PERIOD / (2 * np.pi), np.outer(_SHIFTS, OMEGA)
    band = (1 - np.exp(-((ratio / 0.2) ** 2))) * np.exp(-((ratio / 2.1) ** 8))
    return Aligner(
        channels=np.zeros(channels, _CHANNEL),
        references=allocate_aligned(channels, WINDOW),
        noise=allocate_aligned(channels, BINS),
        templates=allocate_aligned(channels, WINDOW),
        bounces=allocate_aligned(channels, WINDOW),
        forward=create_analysis(_TIME),
        inverse=create_synthesis(_TIME, band / BINS),
        trials=create_synthesis(_SHIFTS.astype(float)),
        phasors=copy_aligned(np.c_[np.cos(angles), np.sin(angles)]),
        scratch=allocate_aligned(4, WINDOW),
        whole_samples=whole_samples,
    )


@inline_kernel
def _find_peak(values: F32, near: float) -> float:
    """Return the trial shift with the greatest value, with a penalty for distance from `near`."""
    best, best_shifts = splat(-np.inf), splat(0.0)
    for index in range(0, WINDOW, VECTOR_WIDTH):
        distance = load(_SHIFTS, index) - near
        weighted = load(values, index) * maximum(distance * distance * -0.03 + 1.0, 0.45)
        best_shifts = where_less(best, weighted, load(_SHIFTS, index), best_shifts)
        best = maximum(weighted, best)
    best_shift = reduce_max(where_less(best, reduce_max(best), -np.inf, best_shifts))
    trial = int(best_shift * _TRIALS_PER_SAMPLE) + BINS
    trial = min(max(trial, 2), WINDOW - 3)
    if values[trial + 1] > values[trial]:
        trial += 1
    elif values[trial - 1] > values[trial]:
        trial -= 1
    before, top, after = values[trial - 1], values[trial], values[trial + 1]
    curvature = 2 * top - before - after
    fraction = min(max(0.5 * (after - before) / curvature, -0.5), 0.5) if curvature > 0 else 0.0
    return float((trial - BINS + fraction) / _TRIALS_PER_SAMPLE)


@inline_kernel
def _shift_spectrum(aligner: Aligner, spectrum: F32, shift: float) -> None:
    """Move a spectrum's trace `shift` samples earlier."""
    trial = int(np.rint(shift * _TRIALS_PER_SAMPLE)) + BINS
    for index in range(0, BINS, VECTOR_WIDTH):
        x = load(_OMEGA, index) * (shift - _SHIFTS[trial])  # small, so a short series will do
        cos, sin = x * x * (x * x * (1 / 24) - 0.5) + 1.0, x * (x * x * (-1 / 6) + 1.0)
        c, s = load(aligner.phasors[trial], index), load(aligner.phasors[trial], BINS + index)
        cos, sin = cos * c - sin * s, sin * c + cos * s
        re, im = load(spectrum, index), load(spectrum, BINS + index)
        store(spectrum, index, re * cos - im * sin)
        store(spectrum, BINS + index, re * sin + im * cos)


@inline_kernel
def _rotate_phase(spectrum: F32, cos: float, sin: float, out: F32) -> None:
    for index in range(0, BINS, VECTOR_WIDTH):
        re, im = load(spectrum, index), load(spectrum, BINS + index)
        store(out, index, re * cos + im * sin)
        store(out, BINS + index, im * cos - re * sin)


@inner_kernel
def _update_reference(aligner: Aligner, channel: int, spectrum: F32) -> None:
    """Average an aligned spectrum into the reference, and centre that on its envelope's peak."""
    state, reference = aligner.channels[channel], aligner.references[channel]
    noise = aligner.noise[channel]
    work, real, imaginary = aligner.scratch[1], aligner.scratch[2], aligner.scratch[3]
    state["learned"] += 1
    rate = 1 / state["learned"]
    for index in range(0, BINS, VECTOR_WIDTH):
        re = load(spectrum, index) - load(reference, index)
        im = load(spectrum, BINS + index) - load(reference, BINS + index)
        power = (re * re + im * im) * (rate < 1)
        store(noise, index, load(noise, index) * (1 - rate) + power * rate)
        store(reference, index, load(reference, index) + re * rate)
        store(reference, BINS + index, load(reference, BINS + index) + im * rate)
    compute_samples(aligner.trials, reference, real)
    _rotate_phase(reference, 0.0, 1.0, work)
    compute_samples(aligner.trials, work, imaginary)
    for index in range(0, WINDOW, VECTOR_WIDTH):
        re, im, shifts = load(real, index), load(imaginary, index), load(_SHIFTS, index)
        store(real, index, where_less(shifts * shifts, 12.0, sqrt(re * re + im * im), 0.0))
    _shift_spectrum(aligner, reference, _find_peak(real, 0.0))

    compute_samples(aligner.inverse, reference, work)
    for index in range(0, WINDOW, VECTOR_WIDTH):
        store(work, index, load(work, index) * load(_GATE, index))
    template = aligner.templates[channel]
    compute_spectrum(aligner.forward, work, template)
    re_sum = reduce_sum(load(template, 0) + load(template, VECTOR_WIDTH))
    im_sum = reduce_sum(load(template, BINS) + load(template, BINS + VECTOR_WIDTH))
    amplitude = max(np.hypot(re_sum, im_sum), 1e-20)
    state["cos"], state["sin"] = re_sum / amplitude, im_sum / amplitude
    state["gain"] = amplitude / BINS
    floor = reduce_sum(load(noise, 0) + load(noise, VECTOR_WIDTH)) / BINS + 1e-6 * amplitude**2
    for index in range(0, WINDOW, VECTOR_WIDTH):
        store(
            template,
            index,
            load(template, index) / (load(noise, index % BINS) + 2 * floor) * floor,
        )
    state["norm"] = dot(template, reference) / state["gain"]

    bounce = aligner.bounces[channel]
    _rotate_phase(reference, state["cos"], state["sin"], work)
    compute_samples(aligner.inverse, work, bounce)
    gated = load(bounce, TOP) * load(_GATE, TOP)
    store(bounce, TOP, gated / np.sqrt(reduce_sum(gated * gated) + 1e-30))


@inline_kernel
def _find_shift(aligner: Aligner, channel: int, spectrum: F32) -> float:
    """Return the shift that maximises the noise-weighted cross-spectrum with the reference."""
    template, cross = aligner.templates[channel], aligner.scratch[1]
    for index in range(0, BINS, VECTOR_WIDTH):
        re, im = load(spectrum, index), load(spectrum, BINS + index)
        c, s = load(template, index), load(template, BINS + index)
        store(cross, index, re * c + im * s)
        store(cross, BINS + index, im * c - re * s)
    compute_samples(aligner.trials, cross, aligner.scratch[2])
    shift = _find_peak(aligner.scratch[2], aligner.channels[channel]["shift"])
    return float(np.rint(shift)) if aligner.whole_samples else shift


@inline_kernel
def _write_aligned(aligner: Aligner, channel: int, spectrum: F32, shift: float, out: F32) -> float:
    """Align `spectrum`, fill the columns `out`, and return the correlation with the reference."""
    state, rotated, trace = aligner.channels[channel], aligner.scratch[1], aligner.scratch[2]
    _shift_spectrum(aligner, spectrum, shift)
    _rotate_phase(spectrum, state["cos"] / state["gain"], state["sin"] / state["gain"], rotated)
    compute_samples(aligner.inverse, rotated, trace)
    for index in range(0, DEPTH, VECTOR_WIDTH):
        store(out, RESIDUAL_OFFSET + index, load(trace, TOP + index))
    out[SHIFT] = shift
    out[SCALE] = dot(spectrum, aligner.templates[channel]) / (state["norm"] * state["gain"])
    gated = load(trace, TOP) * load(_GATE, TOP)
    product = reduce_sum(gated * load(aligner.bounces[channel], TOP))
    return float(product / np.sqrt(reduce_sum(gated * gated)))


@inline_kernel
def _is_surface_object(state: np.void, best_shift: float, correlation: float, out: F32) -> bool:
    """Whether the bounce looks like the echo of something that lies on the ground.

    That echo is early, strong or distorted. A bounce that is late or faint is not one.
    """
    if best_shift < -_MAX_SHIFT:  # too early to align on, so it shows above the surface
        return reduce_max(absolute(load(out, RESIDUAL_OFFSET))) > _MIN_OBJECT_AMPLITUDE
    early, strong = best_shift < state["shift"] - _OBJECT_SHIFT, out[SCALE] > _OBJECT_SCALE
    present = best_shift <= _MAX_SHIFT and out[SCALE] > _MIN_SCALE
    return bool(present and (early or strong or correlation <= _MIN_CORRELATION))


@inline_kernel
def _record_lost_bounce(state: np.void, has_pulse_shape: bool, scale: float) -> None:
    state["lost"] += 1
    if state["learned"] < min(state["lost"], LEARN_TRACES):
        state["learned"] = state["lost"] = 0  # the reference was wrong
    elif has_pulse_shape and scale > 0.02 and state["lost"] > LEARN_TRACES:
        state["gain"] *= 1 + 0.2 * (min(scale, _MAX_SCALE) - 1)  # the radar's gain has jumped


@inline_kernel
def _align_trace(aligner: Aligner, channel: int, trace: F32, reason: int, out: F32) -> int:
    """Return the trace's reason, which may be worse than `reason`."""
    state, spectrum = aligner.channels[channel], aligner.scratch[0]
    compute_spectrum(aligner.forward, trace, spectrum)
    if not state["learned"]:
        if reason < UNTRAINABLE:
            _update_reference(aligner, channel, spectrum)
        return max(reason, _LEARNING)
    best_shift = _find_shift(aligner, channel, spectrum)
    in_range = abs(best_shift) <= _MAX_SHIFT
    shift = best_shift if in_range else state["shift"]
    correlation = _write_aligned(aligner, channel, spectrum, shift, out)
    tracking = state["learned"] >= LEARN_TRACES and not state["lost"]
    if tracking and _is_surface_object(state, best_shift, correlation, out):
        state["covered"] += 1
        if state["covered"] <= MAX_OBJECT_ROWS:
            return reason  # the ground is expected back at its last shift and gain
    else:
        state["covered"] = 0
    has_pulse_shape = in_range and correlation > _MIN_CORRELATION
    if not (has_pulse_shape and _MIN_SCALE < out[SCALE] < _MAX_SCALE):
        _record_lost_bounce(state, has_pulse_shape, out[SCALE])
        return max(reason, _BOUNCE_LOST)
    if reason < UNTRAINABLE:
        state["shift"], state["lost"] = shift, 0
        if state["learned"] < LEARN_TRACES:
            _update_reference(aligner, channel, spectrum)
            return max(reason, _LEARNING)
        state["gain"] *= 1 + _GAIN_RATE * (out[SCALE] - 1)
    return reason


@lean_kernel
def align_traces(aligner: Aligner, traces: F32, reasons: U8, values: F32) -> None:
    """Write each aligned trace to the residual's columns of `values`, with its shift and scale.

    A trace whose bounce cannot be found gets the reason BOUNCE_LOST, and the last good shift.
    """
    for row in range(traces.shape[0]):
        for channel in range(traces.shape[1]):
            out, reason = values[row, channel], int(reasons[row, channel])
            for index in range(0, COLUMNS, VECTOR_WIDTH):
                store(out, index, 0.0)
            if reason < UNUSABLE:
                trace = traces[row, channel]
                reasons[row, channel] = _align_trace(aligner, channel, trace, reason, out)
