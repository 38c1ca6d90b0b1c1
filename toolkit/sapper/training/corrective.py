"""Discriminative training of the HMMs, by Algorithm 1 or by minimum classification error."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal

import numpy as np

from sapper.evaluation import roc
from sapper.training.baum_welch import run_baum_welch
from sapper.training.hmms import MIN_SIGNATURE_COUNT, SHRINKAGE, fit_hmms
from sapper.training.lanes import PreparedLane, evaluate_model
from sapper.training.scales import UNCALIBRATED
from sapper.training.signatures import extract_mine_signatures, get_frames, trim_sequence
from sapper.training.site_labels import add_augmented_copies, label_lane
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.hmm.gaussian_hmm import (
    MIXTURES,
    Hmm,
    compute_emissions,
    decode_sequences,
)
from sapper_workers.layout import FEATURES
from sapper_workers.learning import mce
from sapper_workers.learning.labelled_rows import (
    LabelledRows,
    fill_sequence_columns,
    find_false_peaks,
    score_cells,
)
from sapper_workers.model.file import Model
from sapper_workers.records import F32, F64, I64, U8

Method = Literal["mce", "corrective"]
Passes = Callable[[Model, Sequence[LabelledRows]], Iterator[Model]]

RATES = {"mine": 1e-3, "background": 1e-4}
MAX_PASSES = 24
EVALUATION_INTERVAL = 3
HMM_ALONE = DetectorSettings(name="hmm")
_BACKGROUND_SIGNATURES = 4000
_FALSE_PER_MINE = 2
_MAX_AUGMENTED_TRACES = 400_000


def sample_background_sequences(rows: LabelledRows, count: int) -> list[F32]:
    """Return whole sequences from anywhere on a lane's empty ground."""
    assert rows.empty is not None
    cells = np.random.default_rng(0).permutation(np.argwhere(rows.empty))[:count]
    return [get_frames(rows, *cell)[:, :FEATURES] for cell in cells]


def collect_signatures(model: Model, row_sets: Sequence[LabelledRows]) -> dict[str, list[F32]]:
    """Return signatures of mines, false alarms and background, by the HMM that should win."""
    signatures: dict[str, list[F32]] = {part: [] for part in RATES}
    for rows in row_sets:
        scores = score_cells(fill_sequence_columns(rows, model, "hmm"), model, "hmm")
        for label in (
            *rows.labels,
            *find_false_peaks(rows, scores, _FALSE_PER_MINE * len(rows.labels)),
        ):
            row = label.cells[scores[tuple(label.cells.T)].argmax(), 0]
            trimmed = (
                trim_sequence(get_frames(rows, *cell)) for cell in label.cells if cell[0] == row
            )
            part = "mine" if label.mine else "background"
            signatures[part] += [
                sequence[:, :FEATURES] for sequence in trimmed if sequence is not None
            ]
        signatures["background"] += sample_background_sequences(
            rows, -(-_BACKGROUND_SIGNATURES // len(row_sets))
        )
    return signatures


def _move_means(hmm: Hmm, observations: F32, path: U8, rates: F64) -> Hmm:
    """Eq. 20: each state's likeliest mean moves toward the observation, or away if rate < 0."""
    likeliest = compute_emissions(hmm, observations)[0][np.arange(len(path)), path].argmax(1)
    means = hmm.means.reshape(-1, FEATURES).copy()
    for x, component, rate in zip(observations, path * MIXTURES + likeliest, rates, strict=True):
        means[component] += rate * (x - means[component])
    return hmm._replace(means=means.reshape(hmm.means.shape))


def apply_corrective_pass(model: Model, library: dict[str, list[F32]]) -> Model:
    """One pass of eq. 20 over the misclassified signatures, along the paths that it began with."""
    order = np.random.default_rng(0).permutation(sum(map(len, library.values())))
    examples = [(part, sequence) for part, sequences in library.items() for sequence in sequences]
    owners = np.array([examples[index][0] for index in order])
    observations = np.concatenate([examples[index][1] for index in order], dtype=np.float32)
    lengths: I64 = np.array([len(examples[index][1]) for index in order])
    decoded = {part: decode_sequences(model.get_hmm(part), observations, lengths) for part in RATES}
    winners = np.where(decoded["mine"][0] >= decoded["background"][0], "mine", "background")
    wrong = (winners != owners).repeat(lengths)
    for part, rate in RATES.items():
        rates = np.where(owners == part, rate, -rate).repeat(lengths)[wrong]
        moved = _move_means(
            model.get_hmm(part), observations[wrong], decoded[part][1][wrong], rates
        )
        model = model.replace_part(part, moved._asdict())
    return model


def reestimate_hmms(model: Model, library: dict[str, list[F32]]) -> Model:
    """The Baum-Welch step that ends each pass of Algorithm 1."""
    for part, sequences in library.items():
        if sequences:
            hmm = run_baum_welch(
                model.get_hmm(part), sequences, 1, SHRINKAGE, through=part == "mine"
            )
            model = model.replace_part(part, hmm._asdict())
    return model


def iterate_algorithm_1(
    model: Model, row_sets: Sequence[LabelledRows], baum_welch: bool = True
) -> Iterator[Model]:
    """Yield the model after each pass."""
    library = collect_signatures(model, row_sets)
    while library["mine"] and library["background"]:
        model = apply_corrective_pass(model, library)
        model = reestimate_hmms(model, library) if baum_welch else model
        yield model


def iterate_mce(model: Model, row_sets: Sequence[LabelledRows]) -> Iterator[Model]:
    """Yield the model after each pass of minimum-classification-error training."""
    if sum(rows.scored.reasons.size for rows in row_sets) <= _MAX_AUGMENTED_TRACES:
        row_sets = [copy for rows in row_sets for copy in add_augmented_copies(rows)]
    return mce.iterate_descent(model, row_sets, mce.make_ranking_loss(row_sets))


METHODS: dict[Method, Passes] = {"mce": iterate_mce, "corrective": iterate_algorithm_1}


def run_passes(passes: Iterator[Model], count: int, start: Model) -> Model:
    return [start, *islice(passes, count)][-1]


def with_hmms(model: Model, lanes: Sequence[PreparedLane]) -> Model:
    """By Baum-Welch alone."""
    mine, background = fit_hmms(lanes)
    return model.replace_part("mine", mine._asdict()).replace_part(
        "background", background._asdict()
    )


def choose_pass_count(model: Model, lanes: Sequence[PreparedLane], method: Method) -> int:
    """Return the pass count that does best on a third of the lanes, training on the rest."""
    held_out, training = lanes[1::3], [lane for index, lane in enumerate(lanes) if index % 3 != 1]
    if (
        not any(lane.mines for lane in held_out)
        or len(extract_mine_signatures(training)) < MIN_SIGNATURE_COUNT
    ):
        return 0
    start = with_hmms(model, training).replace_part("scale-hmm", UNCALIBRATED)
    passes = chain([start], METHODS[method](start, [label_lane(lane) for lane in training]))
    trials = islice(passes, 0, MAX_PASSES + 1, EVALUATION_INTERVAL)
    areas = [roc.compute_mean_pd(evaluate_model(held_out, trial, HMM_ALONE)) for trial in trials]
    return EVALUATION_INTERVAL * int(np.argmax(areas))


def train_hmms(model: Model, lanes: Sequence[PreparedLane], method: Method = "mce") -> Model:
    """The library mode: Baum-Welch, and then as many corrective passes as held-out lanes favour."""
    model = with_hmms(model, lanes)
    passes = METHODS[method](model, [label_lane(lane) for lane in lanes])
    return run_passes(passes, choose_pass_count(model, lanes, method), model)
