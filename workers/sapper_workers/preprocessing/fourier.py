"""Transforms between 64 samples and a spectrum of 32 real parts, then 32 imaginary parts.

About the middle of the samples, cosines are even and sines are odd. A transform is therefore two
products with 32 x 32 matrices and a phase shift, and the aligner's three fit the first-level cache.
"""

from typing import NamedTuple

import numpy as np

from sapper_workers.kernels.jit import inline_kernel
from sapper_workers.kernels.matmul import copy_aligned
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    Vec,
    load,
    load_broadcast,
    make_shuffle,
    splat,
    store,
)
from sapper_workers.layout import WINDOW
from sapper_workers.records import F32, F64

BINS = WINDOW // 2
OMEGA = 2 * np.pi * np.arange(BINS) / WINDOW
"""In radians per sample."""

_reverse = make_shuffle(range(VECTOR_WIDTH - 1, -1, -1))


class Transform(NamedTuple):
    matrices: F32  # [input, 32 cosine outputs and 32 sine outputs]
    phasors: F32  # the spectrum of the phase shift
    scratch: F32


def _create_transform(cosines: F64, sines: F64, angles: F64, gains: F64 | float) -> Transform:
    phasors = np.r_[gains * np.cos(angles), gains * np.sin(angles)]
    return Transform(*map(copy_aligned, (np.c_[cosines, sines], phasors, np.zeros(WINDOW))))


def create_analysis(times: F64) -> Transform:
    """Return the transform from samples at evenly spaced `times` to their spectrum."""
    angles = np.outer(times[BINS:] - times.mean(), OMEGA)
    return _create_transform(np.cos(angles), -np.sin(angles), -OMEGA * times.mean(), 1.0)


def create_synthesis(times: F64, gains: F64 | float = 1.0) -> Transform:
    """Return the transform from a spectrum, times `gains`, to samples at evenly spaced `times`."""
    angles = np.outer(OMEGA, times[BINS:] - times.mean())
    return _create_transform(np.cos(angles), -np.sin(angles), OMEGA * times.mean(), gains)


@inline_kernel
def _multiply_halves(matrices: F32, inputs: F32) -> tuple[Vec, Vec, Vec, Vec]:
    """Return the first half of `inputs` times the cosines, and the second times the sines."""
    a = b = c = d = splat(0.0)
    for k in range(BINS):
        x, y = load_broadcast(inputs, k), load_broadcast(inputs, BINS + k)
        a, b = a + x * load(matrices, 64 * k), b + x * load(matrices, 64 * k + 16)
        c, d = c + y * load(matrices, 64 * k + 32), d + y * load(matrices, 64 * k + 48)
    return a, b, c, d


@inline_kernel
def _store_shifted(re: Vec, im: Vec, phasors: F32, index: int, out: F32) -> None:
    cos, sin = load(phasors, index), load(phasors, BINS + index)
    store(out, index, re * cos - im * sin)
    store(out, BINS + index, re * sin + im * cos)


@inline_kernel
def compute_spectrum(transform: Transform, samples: F32, out: F32) -> None:
    for index in range(0, BINS, VECTOR_WIDTH):
        late, early = load(samples, BINS + index), _reverse(load(samples, VECTOR_WIDTH - index))
        store(transform.scratch, index, late + early)
        store(transform.scratch, BINS + index, late - early)
    re_low, re_high, im_low, im_high = _multiply_halves(transform.matrices, transform.scratch)
    _store_shifted(re_low, im_low, transform.phasors, 0, out)
    _store_shifted(re_high, im_high, transform.phasors, VECTOR_WIDTH, out)


@inline_kernel
def compute_samples(transform: Transform, spectrum: F32, out: F32) -> None:
    for index in range(0, BINS, VECTOR_WIDTH):
        re, im = load(spectrum, index), load(spectrum, BINS + index)
        _store_shifted(re, im, transform.phasors, index, transform.scratch)
    even_near, even_far, odd_near, odd_far = _multiply_halves(transform.matrices, transform.scratch)
    store(out, 0, _reverse(even_far - odd_far))
    store(out, 16, _reverse(even_near - odd_near))
    store(out, 32, even_near + odd_near)
    store(out, 48, even_far + odd_far)
