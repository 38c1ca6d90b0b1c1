"""A tile of vector accumulators, sized to stay in the registers of the target CPU."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic
from numpy.typing import NDArray

from sapper_workers.kernels.simd import Vec, emit_broadcast, emit_multiply_add
from sapper_workers.records import I64

type Tile = tuple[Vec, ...]

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TILE = 9 if "+avx512bw" in _FEATURES.split(",") else 6
"""Positions in a tile. Results do not depend on it.

A vector takes two of AVX2's 16 registers and four of NEON's 32, so six accumulators leave just
enough for the weights and one input. AVX-512 needs nine to hide its latency. Both divide 18, so
an array of 17 channels wastes one position.
"""


def _fill_tile(typing: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, [values[0]] * TILE)

    return UniTuple(value, TILE)(value), lower


def _multiply_add_tile(
    typing: Any, sums: Any, weights: Any, source: Any, base: Any, taps: Any, first_tap: Any
) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        inputs = context.make_array(source)(context, builder, values[2]).data
        offsets = context.make_array(taps)(context, builder, values[4]).data
        offsets, results = builder.gep(offsets, [values[5]]), []
        for position, total in enumerate(cgutils.unpack_tuple(builder, values[0])):
            offset = builder.load(builder.gep(offsets, [ir.IntType(32)(position)]))
            value = builder.load(builder.gep(builder.gep(inputs, [offset]), [values[3]]))
            factor = emit_broadcast(builder, value)
            results.append(emit_multiply_add(builder, total, values[1], factor))
        return context.make_tuple(builder, sums, results)

    return sums(sums, weights, source, types.intp, taps, types.intp), lower


fill_tile: Callable[[Vec], Tile] = intrinsic(_fill_tile)
"""Return a tile with the same vector at every position."""
multiply_add_tile: Callable[[Tile, Vec, NDArray[Any], int, I64, int], Tile] = intrinsic(
    _multiply_add_tile
)
"""`multiply_add_tile(sums, weights, source, base, taps, first_tap)`.

Position `p` of the result is `sums[p] + weights * source[base + taps.flat[first_tap + p]]`.
"""
