"""The detectors that the channel stage scores: the HMM, the hybrid and energy."""

from functools import partial

import numpy as np

from sapper_workers.detectors.interface import (
    ENERGY_COLUMN,
    HMM_COLUMN,
    HYBRID_COLUMN,
    Detector,
    DetectorSpec,
    ScoreColumn,
)
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.kernels.jit import lean_kernel
from sapper_workers.layout import REJECTED
from sapper_workers.model.file import Model
from sapper_workers.records import F32, I64, U8, Geometry


@lean_kernel
def _add_neighbour_support(
    values: F32, column: int, neighbours: I64, weight: float, recent: F32, scores: F32
) -> None:
    for row in range(len(values)):
        for channel in range(len(neighbours)):
            recent[0, channel], recent[1, channel] = recent[1, channel], recent[2, channel]
            recent[2, channel] = values[row, channel, column]
        for channel in range(len(neighbours)):
            own, support = recent[1, channel], 0.0
            for other in (neighbours[channel, 0], neighbours[channel, 2]):
                if other >= 0:
                    support += max(recent[0, other], recent[1, other], recent[2, other], 0.0)
            scores[row, channel] = own + weight * support if own > REJECTED else own


class ColumnDetector(Detector):
    """A channel's own score, plus `support_weight` times its neighbours' maxima within one row."""

    def __init__(
        self, column: int, support_weight: float, geometry: Geometry, model: Model
    ) -> None:
        self._column, self._support_weight = column, support_weight
        self._neighbours = find_neighbours(geometry)
        self._recent = np.full((3, geometry.channels), REJECTED, np.float32)

    def compute_scores(self, values: F32, reasons: U8) -> F32:
        scores = np.empty(reasons.shape, np.float32)
        _add_neighbour_support(
            values, self._column, self._neighbours, self._support_weight, self._recent, scores
        )
        return scores


def _create_spec(
    column: ScoreColumn, support_weight: float, softness: float, model_parts: tuple[str, ...]
) -> DetectorSpec:
    return DetectorSpec(
        column.name,
        partial(ColumnDetector, column.column, support_weight),
        lag=column.lag + 1,
        stage="channel",
        inputs=tuple(dict.fromkeys((ENERGY_COLUMN, HMM_COLUMN, column))),
        model_parts=model_parts,
        softness=softness,
    )


HMM = _create_spec(HMM_COLUMN, 0.5, softness=20.0, model_parts=("mine", "background"))
HYBRID = _create_spec(HYBRID_COLUMN, 0.5, softness=3.0, model_parts=(*HMM.model_parts, "hybrid"))
ENERGY = _create_spec(ENERGY_COLUMN, 0.0, softness=0.3, model_parts=())
