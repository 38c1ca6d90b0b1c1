"""The architecture of a convolutional network, as a model file stores it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.layers import Layer, compute_depths, compute_lag
from sapper_workers.layout import DEPTH

__all__ = [
    "AUTOENCODER_LAG",
    "INPUT_SHAPES",
    "LOOKALIKE_HEAD",
    "NETWORK_LAG",
    "Architecture",
    "Layer",
    "list_heads",
    "pack_architecture",
    "read_architecture",
    "validate_architecture",
]

INPUT_SHAPES = {1: (45, 3), 2: (DEPTH, 6)}
"""The depths and planes of each input set. `detectors.network.planes` defines the planes."""
NETWORK_LAG = 6
"""The rows that a network may look ahead. One that needs fewer is delayed to match, so that any
model can replace another in the middle of a lane."""
AUTOENCODER_LAG = 5
LOOKALIKE_HEAD = "lookalike"
"""The head that digs train: a logit penalty for objects that resemble a dug false alarm."""
_WIDTH_MULTIPLE = 16
_MAX_LAYERS = 64
_MAX_WIDTH = 1024


class Architecture(NamedTuple):
    layers: tuple[Layer, ...]
    input_set: int
    rotated: bool
    """Whether the output is averaged with that of the input rotated by 180 degrees."""

    @property
    def depths(self) -> list[int]:
        """Of the input and of each layer's output."""
        return compute_depths(self.layers, INPUT_SHAPES[self.input_set][0])

    def count_multiply_adds(self) -> int:
        """Return the multiply-adds for one trace."""
        inputs = [INPUT_SHAPES[self.input_set][1], *(layer.width for layer in self.layers)]
        return (1 + self.rotated) * sum(
            layer.rows * layer.channels * layer.depths * width * layer.width * depth
            for layer, width, depth in zip(self.layers, inputs, self.depths[1:], strict=False)
        )


def pack_architecture(
    layers: Sequence[Layer], input_set: int, rotated: bool
) -> dict[str, NDArray[Any]]:
    """Return the arrays that describe a network in its part of the model file."""
    values = {"layers": layers, "input_set": input_set, "rotated": rotated}
    return {name: np.array(value, np.int64) for name, value in values.items()}


def read_architecture(part: Mapping[str, NDArray[Any]]) -> Architecture:
    layers = tuple(Layer._make([*row[:-1], bool(row[-1])]) for row in part["layers"].tolist())
    return Architecture(layers, int(part["input_set"]), bool(part["rotated"]))


def list_heads(part: Mapping[str, NDArray[Any]]) -> list[str]:
    """Return the names of the linear heads on a network's last layer."""
    names = (name.removesuffix("-bias") for name in part if name.startswith("head-"))
    return sorted({name.removeprefix("head-") for name in names})


def validate_architecture(
    name: str, part: Mapping[str, NDArray[Any]], max_lag: int
) -> Architecture:
    """Return the architecture of the part `name`, or raise ValueError if it cannot be run."""
    for array, dimensions in (("layers", 2), ("input_set", 0), ("rotated", 0)):
        if array not in part or part[array].ndim != dimensions or part[array].dtype.kind == "f":
            raise ValueError(f"it has no integer array {name}/{array} of {dimensions} dimensions")
    shape = part["layers"].shape
    if not 1 <= shape[0] <= _MAX_LAYERS or shape[1] != len(Layer._fields):
        raise ValueError(
            f"{name}/layers must have 1 to {_MAX_LAYERS} rows of {len(Layer._fields)} columns; "
            f"got shape {shape}"
        )
    architecture = read_architecture(part)
    if architecture.input_set not in INPUT_SHAPES:
        raise ValueError(f"{name}/input_set must be 1 or 2; got {architecture.input_set}")
    depth, inputs = INPUT_SHAPES[architecture.input_set]
    for index, layer in enumerate(architecture.layers):
        if problem := _describe_problem(layer, depth, inputs):
            raise ValueError(f"{name}/layers[{index}] {problem}; got {layer}")
        depth, inputs = compute_depths([layer], depth)[-1], layer.width
    if (lag := compute_lag(architecture.layers)) > max_lag:
        raise ValueError(f"{name}/layers may look ahead at most {max_lag} rows; got {lag}")
    return architecture


def _describe_problem(layer: Layer, input_depth: int, input_width: int) -> str | None:
    if min(layer[:-1]) < 1:
        return "must have positive sizes"
    if layer.rows % 2 == 0 or layer.channels not in (1, 3):
        return "must span an odd number of rows, and 1 or 3 channels"
    if layer.width % _WIDTH_MULTIPLE or layer.width > _MAX_WIDTH:
        return f"must have a width that is a multiple of {_WIDTH_MULTIPLE}, up to {_MAX_WIDTH}"
    if layer.depths > input_depth:
        return f"must span at most the {input_depth} depths of its input"
    if layer.stride * input_width % 2:
        return f"must have an even stride over its {input_width} input planes"
    return None
