"""The network's last layer on its own: scoring stored inputs, and filling its spare units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors.network.inference import LinearHeads
from sapper_workers.kernels.convolution import ACTIVATION_UNIT, ConvolutionStack
from sapper_workers.kernels.layers import Layer
from sapper_workers.kernels.simd import VECTOR_WIDTH
from sapper_workers.model.architecture import list_heads, pack_architecture, read_architecture
from sapper_workers.records import F32, F64


class LastLayer:
    """Inputs are those of `Network.collect_last_layer_inputs`."""

    def __init__(self, part: Mapping[str, NDArray[Any]]) -> None:
        layers = read_architecture(part).layers
        self._part, self._layer = part, layers[-1]
        self._weights, self._bias = f"weights{len(layers) - 1}", f"bias{len(layers) - 1}"
        self._outputs = ["output", *(f"head-{head}" for head in list_heads(part))]
        self.input_count: int = part[self._weights].size // self._layer.width

    def compute_logits(self, inputs: F32) -> F32:
        """Return mine logits [cell] for `inputs` [cell, input], by the detector's own kernels."""
        pointwise = Layer(1, 1, 1, 1, 1, self._layer.width, self._layer.rectified)
        weights = self._part[self._weights].reshape(1, 1, 1, self.input_count, -1)
        arrays = {"weights0": weights, "bias0": self._part[self._bias]}
        stack = ConvolutionStack(np.array([[-1, 0, -1]]), [pointwise], arrays, depth=1)
        features = np.empty((len(inputs), *stack.output_shape), np.float32)
        stack.push(np.rint(inputs[:, None] / ACTIVATION_UNIT).astype(np.int16, "C"), features)
        return LinearHeads(self._part).apply(features)["score"][:, 0]

    def _find_spare_units(self) -> list[int]:
        """Return the units that no output reads."""
        used = np.any([self._part[name] for name in self._outputs], axis=0)
        return list(np.flatnonzero(~used))

    def _widen(self) -> dict[str, NDArray[Any]]:
        """Return the part with one more block of spare units."""
        part = dict(self._part)
        for name in (self._weights, self._bias, *self._outputs):
            part[name] = np.pad(part[name], [(0, 0)] * (part[name].ndim - 1) + [(0, VECTOR_WIDTH)])
        layers, input_set, rotated = read_architecture(part)
        widened = self._layer._replace(width=self._layer.width + VECTOR_WIDTH)
        return part | pack_architecture([*layers[:-1], widened], input_set, rotated)

    def add_unit(
        self, weights: F64, bias: float, gain: float, head: str | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return the part with its first spare unit set, and added to an output times `gain`.

        The output is the mine logit, or else `head`, which is created if necessary. A layer with
        no spare unit is widened.
        """
        if not self._find_spare_units():
            return LastLayer(self._widen()).add_unit(weights, bias, gain, head)
        part = {name: array.copy() for name, array in self._part.items()}
        unit, output = self._find_spare_units()[0], f"head-{head}" if head else "output"
        if output not in part:
            part[output], part[f"{output}-bias"] = np.zeros_like(part["output"]), np.zeros((), "f4")
        part[self._weights][..., unit] = weights.reshape(part[self._weights].shape[:-1])
        part[self._bias][unit], part[output][unit] = bias, gain
        return part
