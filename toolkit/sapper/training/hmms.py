"""The mine and background models from signatures: clustering, then Baum-Welch (section 4.4)."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from sapper.training.baum_welch import run_baum_welch
from sapper.training.lanes import PreparedLane
from sapper.training.signatures import (
    extract_background_signatures,
    extract_mine_signatures,
    shift_signatures_down,
)
from sapper_config.base import InputError
from sapper_workers.detectors.hmm.gaussian_hmm import MIXTURES, STATES, VARIANCE_FLOOR, Hmm
from sapper_workers.layout import FEATURES
from sapper_workers.records import F32, F64

MIN_SIGNATURE_COUNT = 10
SHRINKAGE = 0.1
PASSES = 12
_BACKGROUND_SEQUENCES = 4000
_LEFT_TO_RIGHT = np.array([[0.75, 0.25, 0.0], [0.0, 0.7, 0.3], [0.0, 0.0, 1.0]])


def _fit_clusters(observations: F32, count: int) -> F64:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clustering = KMeans(count, n_init=2, random_state=0).fit(observations.astype(np.float64))
    centres: F64 = clustering.cluster_centers_
    return centres[np.argsort(centres.sum(1))]


def _initialise_hmm(start: F64, transitions: F64, means: F64) -> Hmm:
    covariances = np.tile(np.eye(FEATURES) * (VARIANCE_FLOOR + 0.2), (STATES, MIXTURES, 1, 1))
    return Hmm(start, transitions, np.full((STATES, MIXTURES), 1 / MIXTURES), means, covariances)


def fit_mine(signatures: list[F32]) -> Hmm:
    """Rising, flat and falling states, started from the thirds of each signature."""
    if len(signatures) < MIN_SIGNATURE_COUNT:
        raise InputError(
            f"the lanes gave {len(signatures)} mine signatures, and training needs "
            f"{MIN_SIGNATURE_COUNT}: add lanes, or adapt the shipped model with `sapper adapt`"
        )
    signatures = [*signatures, *shift_signatures_down(signatures)]
    thirds = zip(*(np.array_split(signature, STATES) for signature in signatures), strict=True)
    means = np.array([_fit_clusters(np.concatenate(third), MIXTURES) for third in thirds])
    initial = _initialise_hmm(np.array([1.0, 0.0, 0.0]), _LEFT_TO_RIGHT, means)
    return run_baum_welch(initial, signatures, PASSES, SHRINKAGE, through=True)


def fit_background(signatures: list[F32]) -> Hmm:
    """States that any may follow, started from clusters in order of strength."""
    if len(signatures) < MIN_SIGNATURE_COUNT:
        raise InputError("the lanes have too little ground away from mines to learn a background")
    means = _fit_clusters(np.concatenate(signatures), STATES * MIXTURES).reshape(
        STATES, MIXTURES, -1
    )
    initial = _initialise_hmm(np.full(STATES, 1 / STATES), 0.7 * np.eye(STATES) + 0.1, means)
    return run_baum_welch(initial, signatures, PASSES, SHRINKAGE)


def fit_hmms(lanes: Sequence[PreparedLane]) -> tuple[Hmm, Hmm]:
    """The mine model and the background model."""
    background = extract_background_signatures(lanes, -(-_BACKGROUND_SEQUENCES // len(lanes)))
    return fit_mine(extract_mine_signatures(lanes)), fit_background(background)
