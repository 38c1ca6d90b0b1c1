"""Sequences of observations cut from labelled lanes: the paper's signature library."""

from collections.abc import Iterable, Sequence

import numpy as np

from sapper.training.lanes import PreparedLane
from sapper_workers.detectors.hmm import sequences
from sapper_workers.layout import BANDS, EDGES, FEATURE_LAG, FEATURES, SEQUENCE
from sapper_workers.learning.labelled_rows import LabelledRows
from sapper_workers.records import F32, UNTRAINABLE

UNDER_M = 0.22
"""A channel that passes this near a mine's centre gives a signature."""
CLEAR_M = 0.9
"""Ground this far from any mine is background."""


def get_frames(lane: PreparedLane | LabelledRows, row: int, channel: int) -> F32:
    """All of the frames [step, edges and bands] of the sequence centred on a cell."""
    first = row + FEATURE_LAG - sequences.CENTRE
    return lane.scored.values[first : first + SEQUENCE, channel, EDGES.start : BANDS.stop].copy()


def trim_sequence(sequence: F32) -> F32 | None:
    """Return `sequence` as the workers score it, or None if they reject it."""
    first, stop = sequences.trim_sequence(sequence[:, :FEATURES].sum(1))
    return sequence[first:stop] if sequences.is_acceptable(first, stop) else None


def find_mine_cells(lane: PreparedLane) -> list[tuple[int, int]]:
    across = np.array(lane.geometry.channel_across_m)
    cells = []
    for mine in lane.mines:
        row, _ = lane.find_cell(mine.along_m, mine.across_m)
        if abs(lane.marks["along_m"][row] - mine.along_m) < UNDER_M:
            cells += [
                (row, int(c)) for c in np.flatnonzero(np.abs(across - mine.across_m) < UNDER_M)
            ]
    return [cell for cell in cells if lane.scored.reasons[cell] < UNTRAINABLE]


def extract_mine_signatures(lanes: Iterable[PreparedLane]) -> list[F32]:
    """Observations [step, feature] over each mine, trimmed."""
    signatures = (
        trim_sequence(get_frames(lane, *cell)) for lane in lanes for cell in find_mine_cells(lane)
    )
    return [sequence[:, :FEATURES] for sequence in signatures if sequence is not None]


def shift_signatures_down(signatures: Sequence[F32]) -> list[F32]:
    """Return each signature shifted deeper and attenuated.

    A model of shallow mines alone scores a clear hyperbola in the lower bands under bare ground.
    """
    random, moved = np.random.default_rng(0), []
    for signature in signatures:
        bands = signature.reshape(len(signature), -1, 4)
        lower = np.pad(bands, ((0, 0), (0, 0), (int(random.integers(1, 3)), 0)))[..., :4]
        # An edge's feature is four times its strength's fourth root, less four.
        faint = ((lower + 4) * random.uniform(0.4, 1) ** 0.25 - 4).clip(0).reshape(signature.shape)
        moved.append(faint[slice(*sequences.trim_sequence(faint.sum(1)))])
    return [signature for signature in moved if len(signature) >= sequences.MIN_LENGTH]


def extract_background_signatures(
    lanes: Iterable[PreparedLane], count: int, seed: int = 0
) -> list[F32]:
    """Return `count` whole sequences from each lane, away from its mines."""
    random, signatures = np.random.default_rng(seed), []
    for lane in lanes:
        cells = np.argwhere(
            (lane.compute_mine_distance_m() > CLEAR_M) & (lane.scored.reasons < UNTRAINABLE)
        )
        signatures += [
            get_frames(lane, *cell)[:, :FEATURES] for cell in random.permutation(cells)[:count]
        ]
    return signatures
