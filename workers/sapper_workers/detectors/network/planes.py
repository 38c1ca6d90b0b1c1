"""The input planes of the network and the autoencoder, computed from a trace's columns.

Input set 1 is the first three planes at 45 depths. Input set 2 is all six at 48 depths. Every
plane of an unusable trace is zero.

0. compress(residual / spread)
1. compress(residual / 0.03): against the ground bounce
2. 1
3. log(spread / 0.01) / 2
4. compress(2 * shift deviation): the height of the surface, repeated over depth
5. compress(8 * scale deviation): the strength of the bounce, repeated over depth
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    Vec,
    load,
    load_broadcast,
    reduce_sum,
    splat,
    sqrt,
    store,
)
from sapper_workers.kernels.vector_math import log
from sapper_workers.layout import (
    DEPTH,
    RESIDUAL_OFFSET,
    SCALE_DEVIATION,
    SHIFT_DEVIATION,
    SPREAD,
    SPREAD_OFFSET,
)
from sapper_workers.model.architecture import INPUT_SHAPES
from sapper_workers.records import F32

SCRATCH_SIZE = 4 * DEPTH
_TYPICAL_ECHO = 0.03
_TYPICAL_SPREAD = 0.01
_SET_1_DEPTH = INPUT_SHAPES[1][0]


@inline_kernel
def _compress(x: Vec) -> Vec:
    """Linear near zero, and like the square root beyond 2."""
    return x / sqrt(sqrt(x * x * 0.25 + 1.0))


@inline_kernel
def _write_trace(
    columns: F32, input_set: int, one: float, scratch: NDArray[Any], out: NDArray[Any]
) -> None:
    checksum = splat(0.0)
    for index in range(0, DEPTH, VECTOR_WIDTH):
        residual = load(columns, RESIDUAL_OFFSET + index)
        spread = load(columns, SPREAD_OFFSET + index)
        whitened = _compress(residual / spread)
        store(scratch, index, whitened * one)
        store(scratch, DEPTH + index, _compress(residual * (1 / _TYPICAL_ECHO)) * one)
        if input_set == 2:
            store(scratch, 2 * DEPTH + index, log(spread * (1 / _TYPICAL_SPREAD)) * (one / 2))
        checksum = checksum + whitened
    if input_set == 1:
        for depth in range(_SET_1_DEPTH):
            out[3 * depth], out[3 * depth + 1] = scratch[depth], scratch[DEPTH + depth]
            out[3 * depth + 2] = one
    else:
        shift = _compress(load_broadcast(columns, SHIFT_DEVIATION) * 2.0)
        scale = _compress(load_broadcast(columns, SCALE_DEVIATION) * 8.0)
        store(scratch, 3 * DEPTH, shift * one)
        store(scratch, 3 * DEPTH + 1, scale * one)
        checksum = checksum + shift + scale
        height, strength = scratch[3 * DEPTH], scratch[3 * DEPTH + 1]
        for depth in range(DEPTH):
            out[6 * depth], out[6 * depth + 1] = scratch[depth], scratch[DEPTH + depth]
            out[6 * depth + 2], out[6 * depth + 3] = one, scratch[2 * DEPTH + depth]
            out[6 * depth + 4], out[6 * depth + 5] = height, strength
    if np.isnan(reduce_sum(checksum)):  # rounding to int16 would hide it
        raise FloatingPointError("a residual is not a number")


@lean_kernel
def write_planes(
    values: F32,
    usable: NDArray[np.bool_],
    input_set: int,
    one: float,
    scratch: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Write the planes, times `one`, of each usable trace of `values` [row, channel, column].

    `out` is [row, channel, depth and plane], and is float32 or int16 like `scratch`.
    """
    for row in range(values.shape[0]):
        for channel in range(values.shape[1]):
            if usable[row, channel]:
                _write_trace(values[row, channel], input_set, one, scratch, out[row, channel])


def check_columns(values: F32, usable: NDArray[Any], input_set: int) -> None:
    """Raise ValueError if `write_planes`, which checks no index, would read out of bounds."""
    column_count = SPREAD.stop if input_set == 1 else SCALE_DEVIATION + 1
    if values.shape[:-1] != usable.shape or values.shape[-1] < column_count:
        expected = (*usable.shape, column_count)
        raise ValueError(f"values must have at least the shape {expected}; got {values.shape}")


def compute_planes(values: F32, usable: NDArray[np.bool_], input_set: int) -> F32:
    """Return float planes [..., depth, plane] for `values` [..., column] and `usable` [...]."""
    check_columns(values, usable, input_set)
    depth, planes = INPUT_SHAPES[input_set]
    out = np.zeros((1, usable.size, depth * planes), np.float32)
    traces = np.require(values, np.float32, ("C", "W")).reshape(1, usable.size, values.shape[-1])
    scratch = np.empty(SCRATCH_SIZE, np.float32)
    write_planes(traces, np.array(usable, bool).reshape(1, -1), input_set, 1.0, scratch, out)
    return out.reshape(*usable.shape, depth, planes)
