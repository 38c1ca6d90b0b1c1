"""The default detector's convolutional network over rows, channels and depth, as a stream."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors.network.stream import ConvolutionStream
from sapper_workers.kernels.jit import lean_kernel
from sapper_workers.kernels.matmul import copy_aligned, dot
from sapper_workers.model.architecture import NETWORK_LAG, list_heads
from sapper_workers.records import F32, F64, I64, U8, Geometry

LAG = NETWORK_LAG


@lean_kernel
def _apply_heads(features: F32, weights: F32, biases: F64, outputs: F32) -> None:
    for row in range(features.shape[0]):
        for channel in range(features.shape[1]):
            for head in range(len(outputs)):
                total = dot(features[row, channel], weights[head])
                outputs[head, row, channel] = biases[head] + total


class LinearHeads:
    """The mine logit, named "score", and the other linear outputs on a network's last layer."""

    def __init__(self, part: Mapping[str, NDArray[Any]]) -> None:
        keys = {"score": ("output", "output_bias")}
        keys |= {name: (f"head-{name}", f"head-{name}-bias") for name in list_heads(part)}
        self._names = list(keys)
        self._weights = copy_aligned(np.array([part[weights] for weights, _ in keys.values()]))
        self._biases = np.array([part[bias] for _, bias in keys.values()], np.float64)

    def apply(self, features: F32) -> dict[str, F32]:
        """Return each output [row, channel] for `features` [row, channel, unit]."""
        if features.shape[2] != self._weights.shape[1]:
            raise ValueError(f"expected {self._weights.shape[1]} units; got {features.shape[2]}")
        outputs = np.empty((len(self._names), *features.shape[:2]), np.float32)
        _apply_heads(features, self._weights, self._biases, outputs)
        return dict(zip(self._names, outputs, strict=True))


class Network:
    """One lane's stream through the `network` part of a model.

    Every output describes the ground `lag` rows before the row that was pushed.
    """

    STATE = ("_stream",)
    lag = LAG

    def __init__(self, geometry: Geometry, part: Mapping[str, NDArray[Any]]) -> None:
        self._stream, self._heads = ConvolutionStream(geometry, part, LAG), LinearHeads(part)

    def load_weights(self, part: Mapping[str, NDArray[Any]]) -> None:
        """Change to another network, of any architecture, between two rows."""
        self._stream.load_weights(part)
        self._heads = LinearHeads(part)

    def compute_features(self, values: F32, reasons: U8) -> F32:
        """Push rows, and return the last layer's outputs [row, channel, unit]."""
        return self._stream.push(values, reasons)

    def compute_logits(self, features: F32) -> F32:
        """Return mine logits [row, channel] for `features` [row, channel, unit]."""
        return self._heads.apply(features)["score"]

    def compute_outputs(self, values: F32, reasons: U8) -> dict[str, F32]:
        """Push rows, and return "score" and each head of the model, as [row, channel]."""
        return self._heads.apply(self._stream.push(values, reasons))

    def collect_last_layer_inputs(self, values: F32, reasons: U8, cells: I64) -> F32:
        """Push rows, and return what the last layer reads [cell, input] to score `cells`.

        `cells` is [cell, (row, channel)]. The inputs are those of the unrotated pass.
        """
        stream, start, inputs = self._stream, 0, []
        stops = cells[:, 0] + LAG - stream.delay + 1
        for stop in np.unique(stops):
            stream.push(values[start:stop], reasons[start:stop])
            inputs.append(stream.stack.read_last_inputs(cells[stops == stop, 1]))
            start = stop
        return np.concatenate(inputs)[np.argsort(np.argsort(stops, kind="stable"))]
