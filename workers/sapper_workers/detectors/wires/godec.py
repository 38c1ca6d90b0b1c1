"""Go Decomposition: a B-scan as a low-rank background, sparse objects and noise (X = L + S + N).

L has rank one and starts as the mean trace, as in the buried-wire study of 2022. The scans come
whitened, so S takes whatever passes a fixed level rather than a fixed number of entries.
"""

from sapper_workers.kernels.jit import lean_kernel
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    absolute,
    load,
    reduce_sum,
    splat,
    store,
    where_less,
)
from sapper_workers.records import F32

ROWS = 32
DEPTHS = 2 * VECTOR_WIDTH
ITERATIONS = 3
SPARSE_LEVEL = 2.0
"""In deviations of the background."""


@lean_kernel
def fit_low_rank(window: F32, weights: F32, trace: F32) -> None:
    """Find L = outer(weights, trace) for a `window` of [ROWS, DEPTHS]."""
    upper = lower = splat(0.0)
    for row in range(ROWS):
        upper = upper + load(window, row * DEPTHS) * (1 / ROWS)
        lower = lower + load(window, row * DEPTHS + VECTOR_WIDTH) * (1 / ROWS)
        weights[row] = 1
    for _ in range(ITERATIONS):
        per_energy = 1 / (reduce_sum(upper * upper + lower * lower) + 1e-9)
        new_upper = new_lower = splat(0.0)
        norm = 1e-9
        for row in range(ROWS):
            # X - S: the data, but L wherever the data is far from it.
            a, b = load(window, row * DEPTHS), load(window, row * DEPTHS + VECTOR_WIDTH)
            low_a, low_b = upper * weights[row], lower * weights[row]
            a = where_less(absolute(a - low_a), SPARSE_LEVEL, a, low_a)
            b = where_less(absolute(b - low_b), SPARSE_LEVEL, b, low_b)
            # Projected from both sides, which is a step of the power method.
            weight = reduce_sum(a * upper + b * lower) * per_energy
            weights[row] = weight
            new_upper, new_lower = new_upper + a * weight, new_lower + b * weight
            norm += weight * weight
        upper, lower = new_upper / norm, new_lower / norm
    store(trace, 0, upper)
    store(trace, VECTOR_WIDTH, lower)
