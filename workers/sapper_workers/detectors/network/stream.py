"""One lane's rows through the convolutional layers in a part of the model."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors.network.planes import SCRATCH_SIZE, check_columns, write_planes
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.kernels.convolution import ACTIVATION_UNIT, ConvolutionStack
from sapper_workers.kernels.layers import compute_lag
from sapper_workers.model.architecture import read_architecture
from sapper_workers.records import F32, U8, UNUSABLE, Geometry

_CHUNK_ROWS = 32


class ConvolutionStream:
    """Outputs lag by `lag` rows, and depend only on the `2 * lag` rows before the newest.

    Those rows are therefore the whole state. Replaying them restores a checkpoint, or brings in
    a model with other layers as if it had run from the start of the lane.
    """

    def __init__(self, geometry: Geometry, part: Mapping[str, NDArray[Any]], lag: int) -> None:
        self._neighbours, self._lag = find_neighbours(geometry), lag
        self._recent: deque[tuple[F32, U8]] = deque(maxlen=2 * lag)
        self._scratch = np.empty(SCRATCH_SIZE, np.int16)
        self.load_weights(part)

    def load_weights(self, part: Mapping[str, NDArray[Any]]) -> None:
        layers, self._input_set, rotated = architecture = read_architecture(part)
        depth, self.delay = architecture.depths[0], self._lag - compute_lag(layers)
        self.stack = ConvolutionStack(self._neighbours, layers, part, depth, rotated, self.delay)
        self.set_state(self.get_state())

    def push(self, values: F32, reasons: U8) -> F32:
        """Return the last layer's outputs [row, channel, depth and unit]."""
        check_columns(values, reasons, self._input_set)
        if reasons.shape[1] != len(self._neighbours):
            raise ValueError(f"expected {len(self._neighbours)} channels; got {reasons.shape[1]}")
        outputs = np.empty((len(values), *self.stack.output_shape), np.float32)
        for start in range(0, len(values), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            usable, one = reasons[rows] < UNUSABLE, 1 / ACTIVATION_UNIT
            counts = np.zeros((len(usable), *self.stack.input_shape), np.int16)
            write_planes(values[rows], usable, self._input_set, one, self._scratch, counts)
            self.stack.push(counts, outputs[rows])
        newest = slice(-2 * self._lag, None)
        self._recent.extend(zip(values[newest].copy(), reasons[newest].copy(), strict=True))
        return outputs

    def get_state(self) -> dict[str, NDArray[Any]]:
        values = np.array([row[0] for row in self._recent], np.float32)
        reasons = np.array([row[1] for row in self._recent], np.uint8)
        return {"values": values, "reasons": reasons}

    def set_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        self.stack.reset()
        self._recent.clear()
        if len(state["values"]):
            self.push(state["values"], state["reasons"])
