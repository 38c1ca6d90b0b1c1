"""Thresholds and confidence for a detector, from how it did on lanes that it was not fitted to."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from sapper.evaluation.matching import Matches
from sapper_config.detection import DEFAULT_DETECTOR
from sapper_workers.layout import REJECTED
from sapper_workers.model.file import RATES_PER_M2, Part

UNCALIBRATED: Part = {
    "threshold": np.array(1e9),
    "thresholds": np.full(len(RATES_PER_M2), REJECTED + 1),
    "logistic": np.array([1.0, 0.0]),
}
"""A scale under which every peak is a candidate."""


def get_default_rate_per_m2(detector: str) -> float:
    """Well under the 0.02 allowed, since new ground has more false alarms than training lanes.

    The network can afford a wider margin: it finds nearly as many mines there.
    """
    return 0.007 if detector == DEFAULT_DETECTOR else 0.01


def fit_thresholds(matches: Matches, detector: str) -> Part:
    """The scores that give each rate of false alarms, and the default among them."""
    false = np.sort(matches.false_alarms["score"])[::-1]
    if not len(false):
        false = np.array([REJECTED + 1])
    ranks = RATES_PER_M2 * matches.area_m2
    found = np.interp(ranks, np.arange(len(false)) + 0.5, false)
    # Too little ground cannot show a low rate. False scores thin out about exponentially.
    spacing = (false[:10] - false[:10][-1]).mean()
    found += spacing * np.log(np.maximum(0.5 / ranks, 1))
    default = np.interp(get_default_rate_per_m2(detector), RATES_PER_M2, found)
    return {"threshold": np.array(default), "thresholds": found}


def fit_score_calibration(matches: Matches, detector: str) -> Part:
    """Confidence is a logistic curve of the score, fitted to the stronger peaks."""
    part = fit_thresholds(matches, detector)
    true, false = matches.mines["score"], matches.false_alarms["score"]
    floor = np.interp(0.2, RATES_PER_M2, part["thresholds"])
    true, false = true[true >= floor], false[false >= floor]
    # Platt's targets keep the curve finite where the two never overlap.
    scores = np.r_[true, false]
    share = np.r_[
        np.full(len(true), (len(true) + 1) / (len(true) + 2)),
        np.full(len(false), 1 / (len(false) + 2)),
    ]
    curve = LogisticRegression(alpha=0.01).fit(
        np.tile(scores, 2)[:, None], np.repeat([1, 0], len(scores)), np.r_[share, 1 - share]
    )
    return part | {"logistic": np.array([max(curve.coef_[0, 0], 1e-3), curve.intercept_[0]])}
