"""Elementary functions of vectors. LLVM would call the scalar library once for each lane."""

import math

from sapper_workers.kernels.jit import inline_kernel
from sapper_workers.kernels.simd import Vec, get_exponent, maximum, power_of_two, rint

_LN_2 = math.log(2)


@inline_kernel
def log(x: Vec) -> Vec:
    """Return the natural logarithm of positive normal floats, to float32 precision."""
    exponent = get_exponent(x * math.sqrt(2))
    mantissa = x * power_of_two(exponent * -1.0)  # within a factor of sqrt(2) of 1
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    return exponent * _LN_2 + s * (square * (square * (square * (2 / 7) + 2 / 5) + 2 / 3) + 2.0)


@inline_kernel
def exp(x: Vec) -> Vec:
    """Return e to the power `x` for `x` up to 80. Anything under -80 counts as -80."""
    x = maximum(x, -80.0)
    exponent = rint(x * (1 / _LN_2))
    r = x - exponent * _LN_2
    series = r * (r * (r * (r * (r * (r * (1 / 720) + 1 / 120) + 1 / 24) + 1 / 6) + 0.5) + 1.0)
    return (series + 1.0) * power_of_two(exponent)
