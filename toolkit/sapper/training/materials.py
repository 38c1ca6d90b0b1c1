"""Learning the subspaces that tell metal mines from plastic ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from sapper.training.lanes import PreparedLane
from sapper_workers.alarms.materials import (
    CLASSES,
    DELAYS,
    HALF_ROWS,
    RANK,
    compute_margin,
    compute_residuals,
    extract_signatures,
)
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.layout import RESIDUAL
from sapper_workers.model.file import Part
from sapper_workers.records import F32, UNUSABLE

VELOCITIES_M_PER_NS = np.linspace(0.07, 0.17, 21)
FIRST_VELOCITY_M_PER_NS = 0.115
DAMPING = 1.0
"""A direction in which a class varies by less than this is only partly taken out of a residual."""
ALARM_ERROR_M = 0.03
COPIES = 3


class Example(NamedTuple):
    signatures: F32
    material: int
    delay_m_per_ns: float
    """The delay of its top in samples, times the soil's velocity."""


def get_material(name: str) -> str | None:
    """The class that a truth file's type names, as in `metal_large`."""
    return next((material for material in CLASSES if material in name), None)


def _extract_examples(lane: PreparedLane, random: np.random.Generator) -> list[Example]:
    """Each mine of known type and depth, seen from a few places where its alarm might lie."""
    examples, neighbours = [], find_neighbours(lane.geometry)
    for mine in lane.mines * COPIES:
        material = get_material(mine.type)
        row, channel = lane.find_cell(*random.normal((mine.along_m, mine.across_m), ALARM_ERROR_M))
        if material and mine.depth_m is not None and HALF_ROWS <= row < len(lane.marks) - HALF_ROWS:
            rows = slice(row - HALF_ROWS, row + HALF_ROWS + 1)
            block, reasons = lane.scored.values[rows, :, RESIDUAL], lane.scored.reasons[rows]
            signatures = extract_signatures(block, channel, neighbours, reasons < UNUSABLE)
            delay = 2 * mine.depth_m / lane.marks["interval_ns"][row]
            examples.append(Example(signatures, CLASSES.index(material), delay))
    return examples


def _fit_subspaces(aligned: Sequence[tuple[Example, int]]) -> Part:
    means, bases = [], []
    for material in range(len(CLASSES)):
        members = np.array([x.signatures[delay] for x, delay in aligned if x.material == material])
        means.append(members.mean(axis=0))
        _, strengths, directions = np.linalg.svd(members - means[-1], full_matrices=False)
        variances = strengths[:RANK] ** 2 / len(members)
        bases.append(directions[:RANK].T * np.sqrt(variances / (variances + DAMPING)))
    return {"means": np.array(means), "bases": np.array(bases)}


def _align_examples(
    examples: Sequence[Example], part: Part
) -> tuple[float, list[tuple[Example, int]]]:
    """Truth gives depths, not times: the soil's velocity that fits best, and each mine's delay."""
    fits = [compute_residuals(part, x.signatures)[x.material] for x in examples]
    pairs = list(zip(examples, fits, strict=True))
    misfit = sum(
        np.interp(x.delay_m_per_ns / VELOCITIES_M_PER_NS, np.arange(DELAYS), fit)
        for x, fit in pairs
    )
    velocity, aligned = float(VELOCITIES_M_PER_NS[np.argmin(misfit)]), []
    for x, fit in pairs:
        first = max(_compute_delay(x, velocity) - 1, 0)
        aligned.append((x, first + int(fit[first : first + 3].argmin())))
    return velocity, aligned


def _compute_delay(example: Example, velocity_m_per_ns: float) -> int:
    return min(max(round(example.delay_m_per_ns / velocity_m_per_ns), 0), DELAYS - 1)


def fit_materials(lanes: Sequence[PreparedLane]) -> Part:
    """The model's part named `materials`; empty if the truth names too few mines of a class."""
    random = np.random.default_rng(0)
    by_lane = [examples for lane in lanes if (examples := _extract_examples(lane, random))]
    all_examples = [x for examples in by_lane for x in examples]
    materials = np.array([x.material for x in all_examples], int)
    if np.bincount(materials, minlength=len(CLASSES)).min() <= RANK * COPIES:
        return {}
    part = _fit_subspaces([(x, _compute_delay(x, FIRST_VELOCITY_M_PER_NS)) for x in all_examples])
    for _ in range(2):
        velocities, aligned = zip(
            *(_align_examples(examples, part) for examples in by_lane), strict=True
        )
        part = _fit_subspaces([pair for pairs in aligned for pair in pairs])
    # Metal echoes vary more, so their subspace takes more out of anything: even the two up.
    residuals = [compute_residuals(part, x.signatures) for x in all_examples]
    curve = LogisticRegression(C=10).fit([[compute_margin(x)] for x in residuals], materials)
    return part | {
        "logistic": np.array([curve.coef_[0, 0], curve.intercept_[0]]),
        "least_explained": np.array(-max(x.min() for x in residuals)),
        "velocity_m_per_ns": np.median(velocities).round(3),
    }
