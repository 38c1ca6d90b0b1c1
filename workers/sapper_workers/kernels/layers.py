"""The description of a convolutional layer, and the sizes that follow from a list of them."""

from collections.abc import Sequence
from typing import NamedTuple


class Layer(NamedTuple):
    """A convolution over rows, channels and depth. Only the channel axis is zero-padded."""

    rows: int  # kernel size along the track; odd
    dilation: int  # along the track
    channels: int  # kernel size across the track: 1 or 3
    depths: int  # kernel size in depth
    stride: int  # in depth
    width: int  # output units at each position
    rectified: bool = True

    @property
    def row_span(self) -> int:
        """The number of consecutive input rows that one output row depends on."""
        return (self.rows - 1) * self.dilation + 1


def compute_lag(layers: Sequence[Layer]) -> int:
    """Return the number of rows that a stack looks ahead, which equals the number behind."""
    return sum(layer.row_span // 2 for layer in layers)


def compute_depths(layers: Sequence[Layer], input_depth: int) -> list[int]:
    """Return the depth of the input and of each layer's output."""
    depths = [input_depth]
    for layer in layers:
        depths.append((depths[-1] - layer.depths) // layer.stride + 1)
    return depths


def compute_layer_shapes(layers: Sequence[Layer], inputs: int) -> dict[str, tuple[int, ...]]:
    """Return the shapes of a stack's arrays. Weights are [row, channel, depth, input, output]."""
    shapes: dict[str, tuple[int, ...]] = {}
    for index, layer in enumerate(layers):
        shapes[f"weights{index}"] = (layer.rows, layer.channels, layer.depths, inputs, layer.width)
        shapes[f"bias{index}"] = (layer.width,)
        inputs = layer.width
    return shapes
