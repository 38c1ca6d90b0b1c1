"""Labels for calibration lanes: whole, in cross-validation folds, and augmented."""

import numpy as np
from numpy.typing import NDArray

from sapper.evaluation.matching import Matches
from sapper.training.lanes import PreparedLane
from sapper_workers.layout import DEPTH, RESIDUAL
from sapper_workers.learning.labelled_rows import (
    ROWS_AFTER,
    LabelledCells,
    LabelledRows,
    find_nearby_cells,
)
from sapper_workers.preprocessing import features
from sapper_workers.records import F64, I64, UNUSABLE, Scored

MINE_MARGIN_M = 0.35
"""Ground this far from every mine's edge is empty."""
FOLD_COUNT = 3
BLOCK_M = 4.0
"""The folds alternate along a lane in blocks of this length."""


def get_fold(along_m: F64) -> NDArray[np.floating]:
    return along_m // BLOCK_M % FOLD_COUNT


def label_lane(lane: PreparedLane, without_fold: int | None = None) -> LabelledRows:
    """Label each mine that the array passed over, and mark the rest of the lane as empty."""
    along_m, across_m = lane.marks["along_m"].copy(), np.array(lane.geometry.channel_across_m)
    along_m[-ROWS_AFTER:] = np.nan
    usable = ~np.isnan(along_m)[:, None] & (lane.scored.reasons < UNUSABLE)
    empty, labels = usable & (get_fold(np.nan_to_num(along_m)) != without_fold)[:, None], []
    for mine in lane.mines:
        rows = np.flatnonzero(np.abs(along_m - mine.along_m) < mine.radius_m + MINE_MARGIN_M)
        distance_m = np.hypot(along_m[rows, None] - mine.along_m, across_m - mine.across_m)
        empty[rows] &= distance_m > mine.radius_m + MINE_MARGIN_M
        distance_m[~usable[rows]] = np.inf
        passed = distance_m.min(initial=np.inf) < mine.radius_m + MINE_MARGIN_M / 2
        if passed and get_fold(np.array(mine.along_m)) != without_fold:
            near = find_nearby_cells(distance_m)
            labels.append(LabelledCells(np.c_[rows[near[:, 0]], near[:, 1]], True))
    return LabelledRows(lane.geometry, lane.scored, labels, empty)


def select_fold(matches: Matches, fold: int) -> Matches:
    """Indices between alarms and mines keep only their sign."""
    alarms, mines = (
        rows[get_fold(rows["along_m"]) == fold] for rows in (matches.alarms, matches.mines)
    )
    return Matches(alarms, mines, matches.area_m2 / FOLD_COUNT)


def _augment_lane(lane: LabelledRows, rows: I64, depth_shift: int) -> LabelledRows:
    assert lane.empty is not None
    values, reasons = lane.scored.values[rows], lane.scored.reasons[rows]
    values[..., RESIDUAL] = values[..., RESIDUAL][
        ..., (np.arange(DEPTH) - depth_shift).clip(0, DEPTH - 1)
    ]
    features.extract_features(
        features.create_feature_state(lane.geometry.channels), reasons, values, False
    )
    labels = [LabelledCells(np.c_[rows[p.cells[:, 0]], p.cells[:, 1]], p.mine) for p in lane.labels]
    return LabelledRows(lane.geometry, Scored(values, reasons), labels, lane.empty[rows])


def add_augmented_copies(lane: LabelledRows) -> list[LabelledRows]:
    """Return `lane`, and copies that are reversed or have every echo a sample higher or deeper."""
    if lane.empty is None:  # patches are too short to recompute their features
        return [lane]
    labelled_rows = np.concatenate(
        [np.flatnonzero(lane.empty.any(1)), *(p.cells[:, 0] for p in lane.labels)]
    )
    if not len(labelled_rows):
        return []
    forward = np.arange(len(lane.empty))
    backward, span = forward.copy(), slice(labelled_rows.min(), labelled_rows.max() + 1)
    backward[span] = forward[span][::-1]
    changes = (backward, 0), (forward, -1), (backward, 1)
    return [lane, *(_augment_lane(lane, *change) for change in changes)]
