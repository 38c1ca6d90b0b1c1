"""A denoising convolutional autoencoder trained on mine-free ground, computed as a stream.

Its reconstruction of a block is the block minus the echoes that the decoder finds foreign to the
ground. The decoder's output is therefore the reconstruction error. The anomaly score is the log of
its energy, averaged over the neighbouring blocks.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors.network.stream import ConvolutionStream
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.layers import Layer, compute_layer_shapes
from sapper_workers.kernels.matmul import allocate_aligned, dot
from sapper_workers.model.architecture import AUTOENCODER_LAG, INPUT_SHAPES, pack_architecture
from sapper_workers.records import F32, I64, U8, UNUSABLE, Geometry

ENCODER = (
    Layer(3, 1, 1, 7, 2, 16),
    Layer(1, 1, 3, 4, 2, 16),
    Layer(3, 2, 1, 3, 1, 16),
    Layer(3, 2, 3, 1, 1, 16),
)
LAYERS = (*ENCODER, Layer(1, 1, 1, 1, 1, 16, rectified=False))
"""What training builds: a code for every fourth depth, which the decoder expands to four."""
FIRST_DEPTH = 8
"""The first of the depths that are reconstructed."""
LAG = AUTOENCODER_LAG + 1
LEVEL_SHARE = 0.6
"""The fraction of the ground's mean log error that is subtracted from each score."""
BUSY_LEVEL = -4.0
"""Ground with a higher mean log error is unlike the training lanes', and would be anomalous
everywhere. The excess is subtracted with 1.5 times the weight."""
LEVEL_ROWS = 100
_MIN_ERROR = 1e-3
_UNSETTLED_ROWS = 24  # the residual is zero until the background estimate has settled

_LEVEL = np.dtype([("row_count", "i8"), ("level_rows", "i8"), ("mean", "f8")])


class _State(NamedTuple):
    errors: F32  # [row, channel] of the last three rows
    level: NDArray[np.void]  # [1] of _LEVEL


@inline_kernel
def _update_level(level: np.void, errors: F32, reasons: U8) -> None:
    """Add a row to the running mean of the log errors, with outliers clipped."""
    total, count = 0.0, 0
    for channel in range(len(errors)):
        if reasons[channel] < UNUSABLE:
            total += min(np.log(errors[channel]) - level["mean"], 3.0)
            count += 1
    if count:
        level["level_rows"] += 1
        settled_rows = level["level_rows"] - _UNSETTLED_ROWS
        if settled_rows > 0:
            level["mean"] += total / count / min(settled_rows + 1, LEVEL_ROWS)


@lean_kernel
def _score_rows(state: _State, neighbours: I64, decoded: F32, reasons: U8, scores: F32) -> None:
    level, recent = state.level[0], state.errors
    for row in range(len(decoded)):
        errors = recent[level["row_count"] % 3]
        level["row_count"] += 1
        for channel in range(len(errors)):
            errors[channel] = dot(decoded[row, channel], decoded[row, channel]) + _MIN_ERROR
        _update_level(level, errors, reasons[row])
        offset = LEVEL_SHARE * (level["mean"] + 0.5 * max(level["mean"] - BUSY_LEVEL, 0.0))
        for channel in range(len(errors)):
            total = 0.0
            for other in neighbours[channel]:
                total += recent[0, other] + recent[1, other] + recent[2, other]
            scores[row, channel] = np.log(total / 9) - offset


def _make_zero_part() -> dict[str, NDArray[Any]]:
    shapes = compute_layer_shapes(LAYERS, INPUT_SHAPES[1][1])
    zeros = {name: np.zeros(shape) for name, shape in shapes.items()}
    return zeros | pack_architecture(LAYERS, input_set=1, rotated=False)


class Autoencoder:
    """One lane's stream through the `autoencoder` part. An empty part finds no anomaly."""

    STATE = ("_stream", "_state")
    lag = LAG

    def __init__(self, geometry: Geometry, part: Mapping[str, NDArray[Any]]) -> None:
        self._stream = ConvolutionStream(geometry, part or _make_zero_part(), AUTOENCODER_LAG)
        neighbours = find_neighbours(geometry)
        self._neighbours = np.where(neighbours < 0, neighbours[:, 1:2], neighbours)
        self._state = _State(allocate_aligned(3, geometry.channels), np.zeros(1, _LEVEL))

    def load_weights(self, part: Mapping[str, NDArray[Any]]) -> None:
        self._stream.load_weights(part or _make_zero_part())

    def compute_scores(self, values: F32, reasons: U8) -> F32:
        """Push rows, and return the anomaly scores [row, channel] of the ground `LAG` rows back."""
        scores, decoded = np.empty(reasons.shape, np.float32), self._stream.push(values, reasons)
        _score_rows(self._state, self._neighbours, decoded, reasons, scores)
        return scores
