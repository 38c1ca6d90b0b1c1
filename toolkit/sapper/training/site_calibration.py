"""Thresholds for a site, from the little ground that a calibration lane holds."""

import numpy as np
from scipy.special import pdtrc

from sapper.evaluation.matching import Matches
from sapper.training.scales import get_default_rate_per_m2
from sapper_workers.model.file import RATES_PER_M2, Part
from sapper_workers.records import F64

PRIOR_M2 = 300.0
"""The model's own thresholds count as this much of the site's ground."""
SIGNIFICANCE = 0.05


def _interpolate_rates(part: Part, scores: F64) -> F64:
    """Return the false alarms per m2 at or over each score, by the model's own thresholds."""
    return np.asarray(np.exp(np.interp(-scores, -part["thresholds"], np.log(RATES_PER_M2))))


def blend_calibration(part: Part, site: Matches, detector: str) -> Part:
    """Return the calibration `part` with its thresholds moved toward the site's.

    A higher threshold misses mines, so the default rises only for more false alarms than chance
    would explain.
    """
    false_scores, old = np.sort(site.false_alarms["score"]), part["thresholds"]
    grid = np.linspace(max(old[0], false_scores.max(initial=-np.inf)) + 1e-3, old[-1], 4000)
    prior = PRIOR_M2 * _interpolate_rates(part, grid) * (grid <= old[0])
    counts = prior + len(false_scores) - np.searchsorted(false_scores, grid)
    rates = counts / (PRIOR_M2 + site.area_m2)
    thresholds = grid[np.searchsorted(rates, RATES_PER_M2).clip(max=len(grid) - 1)]
    expected_rate = get_default_rate_per_m2(detector)
    threshold = float(np.interp(expected_rate, RATES_PER_M2, thresholds))
    raised = int((false_scores >= part["threshold"]).sum())
    if not raised or pdtrc(raised - 1, expected_rate * site.area_m2) > SIGNIFICANCE:
        threshold = min(threshold, float(part["threshold"]))
    return part | {"threshold": np.array(threshold), "thresholds": thresholds}


def cap_threshold(part: Part, score: float) -> Part:
    """Return `part` with a default threshold low enough to find a mine of this `score`."""
    return part | {"threshold": np.array(min(float(part["threshold"]), score - 0.01))}
