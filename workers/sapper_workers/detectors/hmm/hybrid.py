"""The hybrid of Kundu and Chen: a perceptron over the states that a forced Viterbi segments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from sapper_workers.detectors.hmm.gaussian_hmm import STATES
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned, copy_aligned, multiply_matrix
from sapper_workers.kernels.simd import VECTOR_WIDTH, load, maximum, reduce_sum, splat, store
from sapper_workers.model.schema import HYBRID_FRAME, HYBRID_HIDDEN, HYBRID_INPUTS
from sapper_workers.records import F32, U8

FRAME, INPUTS, HIDDEN = HYBRID_FRAME, HYBRID_INPUTS, HYBRID_HIDDEN


class Perceptron(NamedTuple):
    hidden: F32  # [INPUTS, HIDDEN]
    hidden_bias: F32
    output: F32  # [HIDDEN]
    output_bias: float
    inputs: F32  # scratch
    units: F32


def create_perceptron(part: Mapping[str, NDArray[Any]]) -> Perceptron:
    hidden, bias, output = (
        copy_aligned(part[name]) for name in ("hidden", "hidden_bias", "output")
    )
    return Perceptron(
        hidden,
        bias,
        output,
        float(part["output_bias"]),
        allocate_aligned(INPUTS),
        allocate_aligned(HIDDEN),
    )


@lean_kernel
def summarise_states(frames: F32, path: U8, inputs: F32) -> None:
    """Write each state's mean frame, and then each state's share of the steps."""
    for index in range(0, INPUTS, VECTOR_WIDTH):
        store(inputs, index, 0.0)
    shares = inputs[STATES * FRAME :]
    for step in range(len(frames)):
        shares[path[step]] += 1
    for step in range(len(frames)):
        for index in range(0, FRAME, VECTOR_WIDTH):
            to = path[step] * FRAME + index
            store(inputs, to, load(inputs, to) + load(frames[step], index) / shares[path[step]])
    store(shares, 0, load(shares, 0) * 0.2)


@inline_kernel
def compute_logit(perceptron: Perceptron) -> float:
    """Return the mine logit for `perceptron.inputs`."""
    multiply_matrix(perceptron.hidden, perceptron.inputs, 0, perceptron.units)
    sums = splat(0.0)
    for index in range(0, HIDDEN, VECTOR_WIDTH):
        unit = maximum(load(perceptron.units, index) + load(perceptron.hidden_bias, index), 0.0)
        sums = sums + unit * load(perceptron.output, index)
    return reduce_sum(sums) + perceptron.output_bias
