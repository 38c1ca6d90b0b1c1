"""Sixteen float32 lanes as one value inside kernels.

numba's own vectoriser gives up on the short, nested loops that the detector is made of. LLVM
lowers these values to whatever registers the machine has. Indices count the elements of a
C-contiguous array from its start, whatever its shape, and nothing checks them.

An int16 array is loaded as floats, and stored to with rounding and saturation. An int32 array is
loaded as integers, which only `emit_multiply_add` computes with.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

VECTOR_WIDTH = 16
INT16_MAX = 2**15 - 1


class Vec(Protocol):
    """Arithmetic works lane by lane, and a number stands for itself in every lane."""

    def __add__(self, other: Vec | float | np.float32) -> Vec: ...
    def __sub__(self, other: Vec | float | np.float32) -> Vec: ...
    def __mul__(self, other: Vec | float | np.float32) -> Vec: ...
    def __truediv__(self, other: Vec | float | np.float32) -> Vec: ...


class _VecType(types.Type):
    pass


class _IntVecType(types.Type):
    pass


_VEC, _INT_VEC = _VecType("Vec"), _IntVecType("IntVec")
_LANE = ir.IntType(32)
_IR, _INT_VEC_IR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH), ir.VectorType(_LANE, VECTOR_WIDTH)
_MANTISSA_BITS, _EXPONENT_BIAS = (_INT_VEC_IR([value] * VECTOR_WIDTH) for value in (23, 127))
register_model(_VecType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _IR))
register_model(_IntVecType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _INT_VEC_IR))


def emit_broadcast(builder: Any, number: Any) -> Any:
    first = builder.insert_element(
        ir.VectorType(number.type, VECTOR_WIDTH)(ir.Undefined), number, _LANE(0)
    )
    return builder.shuffle_vector(first, first, _INT_VEC_IR(None))


def _emit_float_vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _VEC:
        return value
    if kind == _INT_VEC:
        return builder.sitofp(value, _IR)
    return emit_broadcast(builder, context.cast(builder, value, kind, types.float32))


def _make_lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_emit_float_vector(context, builder, *pair) for pair in pairs))

    return lower


def _make_unary(emit: Callable[..., Any], result: Any = _VEC) -> Any:
    return intrinsic(lambda typing, a: (result(a), _make_lowering(emit)))


def _emit_call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(
        builder.module, kind, f"llvm.{name}.v{VECTOR_WIDTH}f32"
    )
    return builder.call(function, values, fastmath=("reassoc",))


def _emit_select(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


def _emit_vector_pointer(builder: Any, address: Any) -> Any:
    return builder.bitcast(address, ir.VectorType(address.type.pointee, VECTOR_WIDTH).as_pointer())


def _get_vector_type(array: Any) -> Any:
    """Return the type of a vector loaded from `array`."""
    kinds = {types.float32: _VEC, types.int16: _VEC, types.int32: _INT_VEC}
    return kinds.get(array.dtype) if array.layout == "C" else None


def _load(typing: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_vector_pointer(builder, _emit_address(context, builder, signature, values))
        lanes = builder.load(address, align=array.dtype.bitwidth // 8)
        return builder.sitofp(lanes, _IR) if array.dtype == types.int16 else lanes

    return (_get_vector_type(array)(array, types.intp), lower) if _get_vector_type(array) else None


def _store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = _emit_float_vector(context, builder, value, values[2])
        address = _emit_vector_pointer(builder, _emit_address(context, builder, signature, values))
        if array.dtype == types.int16:
            lanes = _emit_select(builder, "<", lanes, _IR([INT16_MAX] * VECTOR_WIDTH))
            lanes = _emit_select(builder, ">", lanes, _IR([-INT16_MAX] * VECTOR_WIDTH))
            lanes = builder.fptosi(_emit_call(builder, "rint", _IR, lanes), address.type.pointee)
        builder.store(lanes, address, align=array.dtype.bitwidth // 8)

    return (
        (types.void(array, types.intp, value), lower) if _get_vector_type(array) == _VEC else None
    )


def _load_broadcast(typing: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_broadcast(
            builder, builder.load(_emit_address(context, builder, signature, values))
        )

    fits = _get_vector_type(array) and array.dtype != types.int16
    return (_get_vector_type(array)(array, types.intp), lower) if fits else None


def _where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _VEC(a, b, then, otherwise), _make_lowering(emit)


def make_shuffle(lanes: Iterable[int]) -> Callable[[Vec], Vec]:
    """Return the function whose result has lane `lanes[i]` of its argument in lane `i`."""
    mask = _INT_VEC_IR(list(lanes))
    shuffle: Callable[[Vec], Vec] = _make_unary(
        lambda builder, a: builder.shuffle_vector(a, a, mask)
    )
    return shuffle


def _make_extremum(comparison: str) -> Any:
    emit = _make_lowering(lambda builder, a, b: _emit_select(builder, comparison, a, b))
    return intrinsic(lambda typing, a, b: (_VEC(a, b), emit))


def _define_float_operator(function: Callable[..., Any], instruction: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=("contract",))

    type_callable(function)(lambda context: lambda a, b: _VEC if a == _VEC else None)
    for other in (_VecType, _IntVecType, types.Number, types.Boolean):
        lower_builtin(function, _VecType, other)(_make_lowering(emit))


def emit_multiply_add(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Emit `total + a * b`.

    Integer lanes multiply as pairs of int16, with the two products summed. That is portable IR,
    which LLVM lowers to `pmaddwd` on x86 and to widening multiplications on AArch64.
    """
    if total.type == _IR:
        return builder.fadd(total, builder.fmul(a, b, flags=("contract",)), flags=("contract",))
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * VECTOR_WIDTH) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(x, narrow), wide) for x in (a, b)))
    masks = (_INT_VEC_IR([*range(first, 2 * VECTOR_WIDTH, 2)]) for first in (0, 1))
    even, odd = (builder.shuffle_vector(products, products, mask) for mask in masks)
    return builder.add(total, builder.add(even, odd))


def _emit_exponent(builder: Any, a: Any) -> Any:
    biased = builder.lshr(builder.bitcast(a, _INT_VEC_IR), _MANTISSA_BITS)
    return builder.sitofp(builder.sub(biased, _EXPONENT_BIAS), _IR)


def _emit_power_of_two(builder: Any, a: Any) -> Any:
    biased = builder.add(builder.fptosi(a, _INT_VEC_IR), _EXPONENT_BIAS)
    return builder.bitcast(builder.shl(biased, _MANTISSA_BITS), _IR)


_define_float_operator(operator.add, "fadd")
_define_float_operator(operator.sub, "fsub")
_define_float_operator(operator.mul, "fmul")
_define_float_operator(operator.truediv, "fdiv")

load: Callable[[NDArray[Any], int], Vec] = intrinsic(_load)
store: Callable[[NDArray[Any], int, Vec | float], None] = intrinsic(_store)
load_broadcast: Callable[[NDArray[Any], int], Vec] = intrinsic(_load_broadcast)
"""One element, in every lane."""
splat: Callable[[float], Vec] = _make_unary(lambda builder, a: a)
absolute: Callable[[Vec], Vec] = _make_unary(lambda builder, a: _emit_call(builder, "fabs", _IR, a))
sqrt: Callable[[Vec], Vec] = _make_unary(lambda builder, a: _emit_call(builder, "sqrt", _IR, a))
rint: Callable[[Vec], Vec] = _make_unary(lambda builder, a: _emit_call(builder, "rint", _IR, a))
get_exponent: Callable[[Vec], Vec] = _make_unary(_emit_exponent)
"""`floor(log2(x))` of positive normal floats."""
power_of_two: Callable[[Vec], Vec] = _make_unary(_emit_power_of_two)
"""`2 ** x` for whole numbers from -126 to 127."""
minimum: Callable[[Vec, Vec | float], Vec] = _make_extremum("<")
maximum: Callable[[Vec, Vec | float], Vec] = _make_extremum(">")
where_less: Callable[[Vec, Vec | float, Vec | float, Vec | float], Vec] = intrinsic(_where_less)
"""`where_less(a, b, then, otherwise)`."""
reduce_sum: Callable[[Vec], float] = _make_unary(
    lambda builder, a: _emit_call(builder, "vector.reduce.fadd", _IR.element, _IR.element(-0.0), a),
    types.float32,
)
reduce_max: Callable[[Vec], float] = _make_unary(
    lambda builder, a: _emit_call(builder, "vector.reduce.fmax", _IR.element, a), types.float32
)
