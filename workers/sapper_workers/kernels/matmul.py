"""The matrix products that all of the detector's linear steps are made of.

Each output is summed in one fixed order, so no result depends on how rows were batched.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    Vec,
    load,
    load_broadcast,
    maximum,
    reduce_sum,
    splat,
    store,
)
from sapper_workers.kernels.tile import TILE, Tile, fill_tile, multiply_add_tile
from sapper_workers.records import F32, I64

__all__ = [
    "TILE",
    "accumulate_taps",
    "allocate_aligned",
    "convolve",
    "copy_aligned",
    "dot",
    "multiply_matrix",
    "store_tile",
    "tile_taps",
]


def allocate_aligned(*shape: int) -> F32:
    """Return zeros that start on a cache line, so that no vector load straddles two lines."""
    size = math.prod(shape)
    raw = np.zeros(size + VECTOR_WIDTH, np.float32)
    offset = -raw.ctypes.data % 64 // 4
    return raw[offset : offset + size].reshape(shape)


def copy_aligned(values: NDArray[Any]) -> F32:
    copy = allocate_aligned(*values.shape)
    copy[...] = values
    return copy


@inline_kernel
def dot(one: NDArray[Any], other: NDArray[Any]) -> float:
    """Return the dot product of two vectors whose length is a multiple of `VECTOR_WIDTH`."""
    sums = splat(0.0)
    for index in range(0, len(one), VECTOR_WIDTH):
        sums = sums + load(one, index) * load(other, index)
    return reduce_sum(sums)


@inline_kernel
def multiply_matrix(matrix: F32, source: F32, start: int, out: F32) -> None:
    """`out[:64] = source[start:start + n] @ matrix`, for a matrix of shape [n, 64]."""
    a = b = c = d = splat(0.0)  # eight AVX2 registers, enough to hide the latency of an FMA
    for k in range(matrix.shape[0]):
        x = load_broadcast(source, start + k)
        a, b = a + x * load(matrix, 64 * k), b + x * load(matrix, 64 * k + 16)
        c, d = c + x * load(matrix, 64 * k + 32), d + x * load(matrix, 64 * k + 48)
    store(out, 0, a)
    store(out, 16, b)
    store(out, 32, c)
    store(out, 48, d)


def tile_taps(taps: I64) -> I64:
    """Rearrange offsets [position, tap] as [tile, tap, position], repeating the last position."""
    index = np.minimum(np.arange(-(-len(taps) // TILE) * TILE), len(taps) - 1)
    return np.ascontiguousarray(taps[index].reshape(-1, TILE, taps.shape[1]).transpose(0, 2, 1))


@inline_kernel
def accumulate_taps(
    sums: Tile,
    source: NDArray[Any],
    base: int,
    taps: I64,
    weights: NDArray[Any],
    weight_index: int,
    run_length: int,
) -> Tile:
    """Add to each position's sums its inputs times the weights from `weight_index` on.

    A position's inputs are runs of `source` that start at `base` plus each of its `taps`, which
    are [tap, position] in C order. Both arrays hold floats, or both hold pairs of int16.
    """
    for tap in range(0, taps.size, TILE):
        for k in range(base, base + run_length):
            sums = multiply_add_tile(sums, load(weights, weight_index), source, k, taps, tap)
            weight_index += VECTOR_WIDTH
    return sums


@inline_kernel
def store_tile(
    sums: Tile, gain: Vec, floor: float, out: NDArray[Any], start: int, stride: int
) -> None:
    """Write `max(sums * gain, floor)` of position `p` to `out[start + p * stride:]`."""
    for value in sums:
        store(out, start, maximum(gain * value, floor))
        start += stride


@lean_kernel
def convolve(
    source: F32,
    base: int,
    taps: I64,
    weights: F32,
    bias: F32,
    gain: F32,
    floor: float,
    out: F32,
    stride: int,
) -> None:
    """Compute sixteen outputs at each position, for `weights` [tap, run, 16].

    `taps` comes from `tile_taps`, and `out` must have room for whole tiles.
    """
    for tile in range(len(taps)):
        sums = fill_tile(load(bias, 0))
        sums = accumulate_taps(sums, source, base, taps[tile], weights, 0, weights.shape[1])
        store_tile(sums, load(gain, 0), floor, out, tile * TILE * stride, stride)
