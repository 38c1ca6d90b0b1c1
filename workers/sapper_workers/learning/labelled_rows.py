"""Preprocessed rows with labelled cells, and a model's scores for them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sapper_config.detection import DEFAULT_DETECTOR, DetectorSettings
from sapper_workers.channel_stage import SequenceScorer
from sapper_workers.detectors.network import inference
from sapper_workers.detectors.registry import get_detector
from sapper_workers.layout import FEATURE_LAG, SEQUENCE, SEQUENCE_LAG
from sapper_workers.model.file import Model
from sapper_workers.records import F32, F64, I64, Geometry, Scored

NEAR_M = 0.2
"""A label covers the cells within this distance, and scores as the highest of them."""
SLACK_ROWS = 2
ROWS_BEFORE = SLACK_ROWS + max(inference.LAG, SEQUENCE // 2 + 1 - FEATURE_LAG)
ROWS_AFTER = SLACK_ROWS + max(inference.LAG, SEQUENCE_LAG + 1)
"""The rows on each side of a label that its scores depend on."""
PATCH_ROWS = ROWS_BEFORE + 1 + ROWS_AFTER


@dataclass(frozen=True, eq=False)
class LabelledCells:
    cells: I64  # [cell, row and channel]
    mine: bool


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """A whole lane, or patches of `PATCH_ROWS` that lie end to end."""

    geometry: Geometry
    scored: Scored
    labels: Sequence[LabelledCells]
    empty: NDArray[np.bool_] | None = None
    """Only a lane has it: [row, channel], where there is known to be no mine."""


def find_nearby_cells(distance_m: F64, within_m: float = NEAR_M) -> I64:
    """Return the cells within `within_m` by `distance_m` [row, channel], or the nearest."""
    return np.argwhere(distance_m <= max(within_m, float(np.nanmin(distance_m))))


def extract_patch(
    geometry: Geometry, along_m: F64, scored: Scored, position_m: tuple[float, float], mine: bool
) -> LabelledRows:
    """Return the rows around `position_m`, which score as they do in the lane."""
    row = int(np.nanargmin(np.abs(along_m - position_m[0])))
    indices = np.clip(np.arange(row - ROWS_BEFORE, row + ROWS_AFTER + 1), 0, len(along_m) - 1)
    across_m = np.array(geometry.channel_across_m)
    distance_m = np.hypot(along_m[indices, None] - position_m[0], across_m - position_m[1])
    distance_m[np.abs(np.arange(PATCH_ROWS) - ROWS_BEFORE) > SLACK_ROWS] = np.nan
    cropped = Scored(scored.values[indices], scored.reasons[indices])
    return LabelledRows(geometry, cropped, [LabelledCells(find_nearby_cells(distance_m), mine)])


def fill_sequence_columns(rows: LabelledRows, model: Model, detector: str) -> LabelledRows:
    """Return a copy with the HMMs' columns. The background does not adapt on patches."""
    settings = DetectorSettings(name=detector, adapt_background=rows.empty is not None)
    values, reasons = rows.scored.values.copy(), rows.scored.reasons
    SequenceScorer(model, settings, rows.geometry.channels).fill_scores(reasons, values)
    return replace(rows, scored=Scored(values, reasons))


def score_cells(rows: LabelledRows, model: Model, detector: str) -> F32:
    """Return scores [row, channel] from the columns as they are, with the lag removed."""
    spec = get_detector(detector)
    return spec.create(rows.geometry, model).compute_scores(*rows.scored)[spec.lag :]


def score_labels(row_sets: Iterable[LabelledRows], model: Model, detector: str) -> F64:
    results = []
    for rows in row_sets:
        filled = (
            rows if detector == DEFAULT_DETECTOR else fill_sequence_columns(rows, model, detector)
        )
        scores = score_cells(filled, model, detector)
        results += [scores[tuple(label.cells.T)].max() for label in rows.labels]
    return np.array(results, np.float64)


def get_mine_mask(row_sets: Iterable[LabelledRows]) -> NDArray[np.bool_]:
    return np.array([label.mine for rows in row_sets for label in rows.labels], bool)


def find_false_peaks(rows: LabelledRows, scores: F32, count: int) -> list[LabelledCells]:
    """Return the highest peaks over a lane's empty ground, each with the cells around it."""
    if rows.empty is None:
        return []
    empty = rows.empty[: len(scores)]
    remaining = np.where(empty, scores, -np.inf)
    peaks: list[LabelledCells] = []
    order = np.argsort(-remaining, axis=None, kind="stable")[: 40 * count]
    for row, channel in zip(*np.unravel_index(order, remaining.shape), strict=True):
        if remaining[row, channel] > -np.inf and len(peaks) < count:
            top, side = max(row - 3, 0), max(channel - 1, 0)
            around = remaining[top : row + 4, side : channel + 2]
            peaks.append(
                LabelledCells(np.argwhere(around > -np.inf) + np.array([top, side]), False)
            )
            remaining[max(row - 5, 0) : row + 6, max(channel - 2, 0) : channel + 3] = -np.inf
    return peaks
