"""The streamed int16 stack, against the same sums in floats."""

import numpy as np
import pytest
from tests.support.oracle import convolve_layers

from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.kernels.convolution import ACTIVATION_UNIT, ConvolutionStack
from sapper_workers.kernels.layers import Layer, compute_lag, compute_layer_shapes
from sapper_workers.kernels.simd import INT16_MAX
from sapper_workers.records import Geometry

DEPTH, PLANES = 9, 3


def run_stack(layers, part, counts, **options):
    """Return outputs [row, channel, depth, unit] for `counts` [row, channel, depth, plane]."""
    rows, channels = counts.shape[:2]
    geometry = Geometry(64, 0.1, 0.075, tuple(0.165 * index for index in range(channels)))
    stack = ConvolutionStack(find_neighbours(geometry), layers, part, DEPTH, **options)
    padded = np.pad(counts.reshape(rows, channels, -1), ((0, 0), (0, 0), (0, 1)))
    outputs = np.empty((rows, *stack.output_shape), np.float32)
    for batch in (slice(1), slice(1, None)):
        stack.push(padded[batch], outputs[batch])
    return outputs.reshape(rows, channels, -1, layers[-1].width)


@pytest.mark.parametrize("channels", [1, 4, 19])
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize(("rows", "dilation", "delay"), [(3, 2, 0), (3, 4, 2), (5, 3, 1)])
def test_the_stream_equals_the_convolutions_up_to_rounding(
    channels, rotated, rows, dilation, delay
):
    random = np.random.default_rng(channels)
    layers = Layer(3, 1, 1, 3, 2, 16), Layer(rows, dilation, 3, 2, 1, 48, rectified=False)
    shapes = compute_layer_shapes(layers, PLANES)
    part = {name: random.normal(0, 0.1, shape) for name, shape in shapes.items()}
    part["weights1"][..., 32:] = part["bias1"][32:] = 0  # a block that is skipped
    counts = random.normal(0, 2000, (30, channels, DEPTH, PLANES)).astype(np.int16)
    expected = convolve_layers(layers, part, counts * ACTIVATION_UNIT, rotated)
    actual = run_stack(layers, part, counts, rotated=rotated, delay=delay)
    error = actual[2 * compute_lag(layers) + delay :] - expected[: len(expected) - delay]
    assert error.std() < 0.003 * expected.std()


@pytest.mark.parametrize("bias", [0.0, 1e5, -1e5])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_strongest_echo_saturates_and_never_overflows(sign, bias):
    layers = (Layer(3, 1, 3, 9, 2, 16, rectified=False),)
    shape = compute_layer_shapes(layers, PLANES)["weights0"]
    part = {"weights0": np.ones(shape) * np.geomspace(1e-4, 1e4, 16), "bias0": np.full(16, bias)}
    counts = np.full((4, 3, DEPTH, PLANES), sign * INT16_MAX, np.int16)
    expected = convolve_layers(layers, part, counts * ACTIVATION_UNIT)
    np.testing.assert_allclose(run_stack(layers, part, counts)[2:], expected, rtol=0.005)
