"""The weighted, trimmed line fit of Friedlander and others (2003), Algorithm 2."""

from typing import NamedTuple

import numpy as np

from sapper_workers.records import F64

MIN_POINTS = 5


class Line(NamedTuple):
    """along = intercept_m + slope * across."""

    intercept_m: float
    slope: float

    def along_m(self, across_m: F64) -> F64:
        return self.intercept_m + self.slope * across_m


def fit_line(across_m: F64, along_m: F64, weights: F64) -> Line:
    """Drop the worst point until five are left, and keep the fit with the best correlation.

    The correlation is measured in axes at 45 degrees to the line. In the track's own axes, a
    perfect line straight across it would have none.
    """
    weights, best, line = weights.copy(), -np.inf, Line(float(along_m.mean()), 0.0)
    for _ in range(max(1, len(weights) - MIN_POINTS + 1)):
        share = weights / weights.sum()
        centre = share @ across_m, share @ along_m
        x, y = across_m - centre[0], along_m - centre[1]
        xx, xy, yy = share @ (x * x), share @ (x * y), share @ (y * y)
        if xx <= 0:
            break
        correlation = float(np.hypot(xx - yy, 2 * xy) / (xx + yy))
        if correlation > best:
            best, line = correlation, Line(float(centre[1] - xy / xx * centre[0]), float(xy / xx))
        weights[np.argmax(abs(y - xy / xx * x) * (weights > 0))] = 0
    return line
