"""Minimum-classification-error training of both HMMs (section 2.2).

Each pass scores the ground with the detector itself, takes the loss's gradient at each label's
score, and updates the Gaussians along the Viterbi paths behind those scores.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors import columns
from sapper_workers.detectors.hmm.gaussian_hmm import (
    COMPONENTS,
    STATES,
    Hmm,
    compute_emissions,
    decode_sequences,
)
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.layout import (
    EDGES,
    FEATURE_LAG,
    FEATURES,
    HMM,
    PATH,
    REJECTED,
    SEQUENCE,
    SEQUENCE_LAG,
)
from sapper_workers.learning.labelled_rows import (
    LabelledRows,
    fill_sequence_columns,
    find_false_peaks,
    score_cells,
)
from sapper_workers.model.file import Model
from sapper_workers.records import F32, F64, I64, U8

RATES = {"mine": 0.1, "background": -0.04}
"""Step lengths, in each component's own standard deviations. The background's is negated."""
MOMENTUM = 0.5
SCORE_UNIT = 20.0
"""Scores run to thousands. Beyond this, a loss sees their logarithm."""
TEMPERATURE = 0.35
ALLOWED_PER_CELL = 2.5e-4
"""False alarms: 0.02 per m2, on the usual grid."""
DRIFT_PENALTY = 0.3
_PEAKS_PER_CELL = 5 * ALLOWED_PER_CELL

MineMask = NDArray[np.bool_]
LossGradient = Callable[[F64, MineMask], F64]
"""From each label's compressed score and class, to the loss's negative gradient."""


class _Sequence(NamedTuple):
    label_index: int
    share: float  # of its score in the label's
    observations: F32
    path: U8  # the mine model's


def compress_scores(scores: F64 | float) -> F64:
    return np.arcsinh(np.divide(scores, SCORE_UNIT))


def make_ranking_loss(row_sets: Sequence[LabelledRows]) -> LossGradient:
    """Return the gradient of a smooth count of the false alarms that outscore each mine."""
    cells = sum(int(rows.empty.sum()) for rows in row_sets if rows.empty is not None)
    allowed = max(ALLOWED_PER_CELL * cells, 1.0)

    def compute_loss_gradient(scores: F64, mine: MineMask) -> F64:
        true, false, gradient = scores[mine], scores[~mine], np.zeros(len(scores))
        if not len(false):
            return gradient
        inversions = 0.5 + 0.5 * np.tanh((false - true[:, None]) / (2 * TEMPERATURE))
        # A mine far under the allowed false alarms is an outlier, and gets little weight.
        gradients = (
            inversions * (1 - inversions) / (1 + inversions.sum(1, keepdims=True) / allowed) ** 2
        )
        # Ranks alone would let all scores drift, and the background adapts below a fixed one.
        level = np.sort(false)[::-1][min(int(0.7 * allowed), len(false) - 1)]
        near = np.exp(-(((false - level) / TEMPERATURE) ** 2))
        drift = DRIFT_PENALTY * np.tanh(level) * gradients.sum() * near / near.sum()
        gradient[mine], gradient[~mine] = gradients.sum(1), -gradients.sum(0) - drift
        return gradient

    return compute_loss_gradient


def _find_contributing_sequences(
    values: F32, neighbours: I64, cell: I64, score: float, label_index: int
) -> Iterator[_Sequence]:
    """Yield the sequences behind a cell's score: its own, and its neighbours'."""
    own = values[SEQUENCE_LAG:, :, HMM]
    row, channel = cell
    sides = [(row - 1 + own[row - 1 : row + 2, c].argmax(), c) for c in neighbours[::2] if c >= 0]
    sides = [side for side in sides if own[side] > 0]
    share = (score - own[row, channel]) / sum(own[side] for side in sides) if sides else 0.0
    for (index, other), part in (((row, channel), 1.0), *((side, share) for side in sides)):
        bounds = values[index + SEQUENCE_LAG, other, PATH].astype(int)
        first = index + FEATURE_LAG - SEQUENCE // 2
        observations = values[first + bounds[0] : first + bounds[-1], other, EDGES].copy()
        path = np.repeat(np.arange(STATES, dtype=np.uint8), np.diff(bounds))
        yield _Sequence(label_index, part, observations, path)


def _collect_sequences(
    model: Model, row_sets: Sequence[LabelledRows]
) -> tuple[F64, MineMask, list[_Sequence]]:
    scores: list[float] = []
    mine: list[bool] = []
    sequences: list[_Sequence] = []
    for rows in row_sets:
        filled, neighbours = (
            fill_sequence_columns(rows, model, columns.HMM.name),
            find_neighbours(rows.geometry),
        )
        cells = score_cells(filled, model, columns.HMM.name)
        count = int(_PEAKS_PER_CELL * cells.size) + 3
        for label in (*rows.labels, *find_false_peaks(rows, cells, count)):
            best = label.cells[cells[tuple(label.cells.T)].argmax()]
            score = float(cells[tuple(best)])
            if score > REJECTED:
                sequences += _find_contributing_sequences(
                    filled.scored.values, neighbours[best[1]], best, score, len(scores)
                )
            scores.append(score)
            mine.append(label.mine)
    return np.array(scores), np.array(mine, bool), sequences


def compute_gradient(hmm: Hmm, observations: F32, path: U8, weights: F64) -> F64:
    """Return the gradient of the weighted log densities along `path`: [component, row, feature].

    Rows are the log weight, the mean, and then the log covariance, all in the component's own
    whitened frame, where a step means the same in every direction.
    """
    components, states = compute_emissions(hmm, observations)
    shares = (
        np.exp(components - states[..., None]) * (path[:, None] == np.arange(STATES))[..., None]
    )
    gradient = np.zeros((COMPONENTS, FEATURES + 2, FEATURES))
    whiten = np.linalg.inv(np.linalg.cholesky(hmm.covariances)).reshape(-1, FEATURES, FEATURES)
    for index, share in enumerate(shares.reshape(-1, COMPONENTS).T):
        used = np.flatnonzero(share > 1e-4)
        white = (observations[used] - hmm.means.reshape(-1, FEATURES)[index]) @ whiten[index].T
        weight = share[used] * weights[used]
        gradient[index, 0, 0], gradient[index, 1] = weight.sum(), weight @ white
        gradient[index, 2:] = (white.T * weight @ white - weight.sum() * np.eye(FEATURES)) / 2
    return gradient


def apply_step(hmm: Hmm, step: F64) -> Hmm:
    """Covariances stay positive definite, and weights add up to 1, however long the step."""
    step = step.reshape(*hmm.weights.shape, *step.shape[1:])
    lower = np.linalg.cholesky(hmm.covariances)
    logs, axes = np.linalg.eigh(step[..., 2:, :])
    root = lower @ axes * np.exp(logs / 2)[..., None, :]
    weights = hmm.weights * np.exp(step[..., 0, 0])
    return hmm._replace(
        weights=weights / weights.sum(-1, keepdims=True),
        means=hmm.means + (lower @ step[..., 1, :, None])[..., 0],
        covariances=root @ root.swapaxes(-1, -2),
    )


def iterate_descent(
    model: Model,
    row_sets: Sequence[LabelledRows],
    compute_loss_gradient: LossGradient,
    step_scale: float = 1.0,
) -> Iterator[Model]:
    """Yield the model after each pass, until the gradient vanishes."""
    steps = {part: np.zeros((COMPONENTS, FEATURES + 2, FEATURES)) for part in RATES}
    while True:
        scores, mine, sequences = _collect_sequences(model, row_sets)
        score_gradient = compute_loss_gradient(compress_scores(scores), mine) / np.hypot(
            SCORE_UNIT, scores
        )
        weights = np.array([score_gradient[one.label_index] * one.share for one in sequences])
        if not weights.any():
            return
        lengths = np.array([len(one.path) for one in sequences])
        observations = np.concatenate([one.observations for one in sequences])
        paths = {
            "mine": np.concatenate([one.path for one in sequences]),
            "background": decode_sequences(model.get_hmm("background"), observations, lengths)[1],
        }
        gradients = {
            part: compute_gradient(model.get_hmm(part), observations, path, weights.repeat(lengths))
            for part, path in paths.items()
        }
        norms = {
            part: np.linalg.norm(part_gradient, axis=(1, 2))
            for part, part_gradient in gradients.items()
        }
        # Steps are normalised for each component, or those with outliers would dominate.
        epsilon = 0.1 * np.linalg.norm(list(norms.values())) + 1e-300
        for part, rate in RATES.items():
            steps[part] *= MOMENTUM
            steps[part] += (
                step_scale * rate * gradients[part] / (norms[part] + epsilon)[:, None, None]
            )
            model = model.replace_part(part, apply_step(model.get_hmm(part), steps[part])._asdict())
        yield model
