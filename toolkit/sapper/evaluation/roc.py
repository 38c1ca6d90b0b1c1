"""Probability of detection (PD) against false alarms per m2, with confidence intervals.

A false alarm that ties with a mine counts against it. With no mines, PD is NaN.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, gammaincinv

from sapper.evaluation.matching import Matches
from sapper_workers.records import F64, I64

REFERENCE_FALSE_ALARM_RATE = 0.02
"""False alarms per m2 at which the paper's programme asked for its PD."""
BLOCK_M = 5.0
"""The length of the bootstrap's blocks. Neighbouring alarms share their ground."""
MAX_ALONG_M = 1e6


class Curve(NamedTuple):
    """Steps of the ROC: keeping scores above `threshold[i]` gives `rate[i]` and `pd[i]`."""

    rate: F64
    pd: F64
    threshold: F64


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


class Difference(NamedTuple):
    pd: Estimate
    mean_pd: Estimate
    raised_pd: Estimate
    raised_rate: Estimate


def _compute_mean(values: F64) -> float:
    return float(values.mean()) if len(values) else np.nan


def _sort_false_alarm_scores(matches: Matches) -> F64:
    return np.sort(matches.false_alarms["score"])


def _count_allowed_false_alarms(matches: Matches, rate: float) -> int:
    return int(rate * matches.area_m2 + 1e-9)


def count_outranking_false_alarms(matches: Matches) -> F64:
    """For each mine, the false alarms that come with finding it; infinite if it has no alarm."""
    false, best = _sort_false_alarm_scores(matches), matches.mines["score"]
    return np.where(matches.mines["alarm"] < 0, np.inf, len(false) - np.searchsorted(false, best))


def compute_roc(matches: Matches) -> Curve:
    threshold = np.append(_sort_false_alarm_scores(matches)[::-1], -np.inf)
    count = np.arange(len(threshold))
    found = np.searchsorted(np.sort(count_outranking_false_alarms(matches)), count, side="right")
    return Curve(count / matches.area_m2, found / (len(matches.mines) or np.nan), threshold)


def compute_pd(matches: Matches, rate: float = REFERENCE_FALSE_ALARM_RATE) -> float:
    """The best PD that any threshold gives with at most `rate` false alarms per m2."""
    return _compute_mean(
        (
            count_outranking_false_alarms(matches) <= _count_allowed_false_alarms(matches, rate)
        ).astype(float)
    )


def compute_mean_pd(matches: Matches, rate: float = REFERENCE_FALSE_ALARM_RATE) -> float:
    """The area under the ROC up to `rate`, as a fraction of a perfect detector's."""
    return _compute_mean(
        np.maximum(0, 1 - count_outranking_false_alarms(matches) / (rate * matches.area_m2))
    )


def compute_threshold(matches: Matches, rate: float = REFERENCE_FALSE_ALARM_RATE) -> float:
    """The least score to keep for at most `rate` false alarms per m2."""
    threshold = compute_roc(matches).threshold
    return float(
        np.nextafter(
            threshold[min(_count_allowed_false_alarms(matches, rate), len(threshold) - 1)], np.inf
        )
    )


def estimate_proportion(count: int, total: int) -> Estimate:
    """A proportion with its exact (Clopper-Pearson) interval."""
    low = betaincinv(count, total - count + 1, 0.025) if count else 0.0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1.0
    return Estimate(count / total if total else np.nan, float(low), float(high))


def estimate_operating_point(
    matches: Matches, threshold: float | None = None
) -> tuple[Estimate, Estimate]:
    """PD and false alarms per m2 of scores from `threshold` up, or of the alarms raised."""
    if threshold is None:
        found = ~np.isnan(matches.mines["latency_m"])
        false = int((~np.isnan(matches.false_alarms["raised_at_m"])).sum())
    else:
        found = (matches.mines["alarm"] >= 0) & (matches.mines["score"] >= threshold)
        false = int((matches.false_alarms["score"] >= threshold).sum())
    poisson = (false, gammaincinv(false, 0.025) if false else 0, gammaincinv(false + 1, 0.975))
    rate = Estimate(*(float(count / matches.area_m2) for count in poisson))
    return estimate_proportion(int(found.sum()), len(found)), rate


def resample_jointly(
    systems: Sequence[Matches], draws: int = 500, seed: int = 0
) -> Iterator[list[Matches]]:
    """Yield a block bootstrap of the ground, with the same blocks for each of `systems`.

    Indices between alarms and mines keep only their sign.
    """
    tables = [table for matches in systems for table in (matches.alarms, matches.mines)]
    lane: I64 = np.concatenate([table["lane"] for table in tables])
    along_m = np.concatenate([table["along_m"] for table in tables])
    block = (along_m.clip(0, MAX_ALONG_M) // BLOCK_M).astype(int)
    blocks_per_lane = np.zeros(lane.max(initial=0) + 1, int)
    np.maximum.at(blocks_per_lane, lane, block + 1)
    block += (np.cumsum(blocks_per_lane) - blocks_per_lane)[lane]
    block_count = max(1, blocks_per_lane.sum())
    table_ends = np.cumsum([len(table) for table in tables[:-1]])
    rng = np.random.default_rng(seed)
    for _ in range(draws):
        repeats = np.bincount(rng.integers(block_count, size=block_count), minlength=block_count)
        drawn = list(map(np.repeat, tables, np.split(repeats[block], table_ends), strict=True))
        yield [
            Matches(drawn[2 * index], drawn[2 * index + 1], matches.area_m2)
            for index, matches in enumerate(systems)
        ]


def resample_matches(matches: Matches, draws: int = 500, seed: int = 0) -> Iterator[Matches]:
    return (drawn for (drawn,) in resample_jointly([matches], draws, seed))


def _build_percentile_estimate(value: float, draws: F64) -> Estimate:
    draws = draws[~np.isnan(draws)]
    low, high = np.percentile(draws, [2.5, 97.5]) if len(draws) else (np.nan, np.nan)
    return Estimate(value, float(low), float(high))


def bootstrap_estimate(
    matches: Matches,
    figure: Callable[[Matches], float] = compute_mean_pd,
    draws: int = 500,
    seed: int = 0,
) -> Estimate:
    """Return any `figure` of `matches`, with a percentile interval over resampled ground."""
    values = np.array([figure(drawn) for drawn in resample_matches(matches, draws, seed)])
    return _build_percentile_estimate(figure(matches), values)


def estimate_mean_pd(matches: Matches, rate: float = REFERENCE_FALSE_ALARM_RATE) -> Estimate:
    return bootstrap_estimate(matches, lambda drawn: compute_mean_pd(drawn, rate))


def estimate_difference(
    matches: Matches, baseline: Matches, rate: float = REFERENCE_FALSE_ALARM_RATE
) -> Difference:
    """Return the figures of `matches` less those of `baseline`, with paired intervals.

    Both are resampled on the same ground, so the difficulty that they share cancels.
    """

    def compute_figures(drawn: Matches) -> F64:
        raised_pd = _compute_mean((~np.isnan(drawn.mines["latency_m"])).astype(float))
        raised_rate = (~np.isnan(drawn.false_alarms["raised_at_m"])).sum() / drawn.area_m2
        return np.array(
            [compute_pd(drawn, rate), compute_mean_pd(drawn, rate), raised_pd, raised_rate]
        )

    pairs = chain([[matches, baseline]], resample_jointly([matches, baseline]))
    values = np.array([compute_figures(first) - compute_figures(second) for first, second in pairs])
    return Difference(*(_build_percentile_estimate(float(x[0]), x[1:]) for x in values.T))


def estimate_pd(matches: Matches, rate: float = REFERENCE_FALSE_ALARM_RATE) -> Estimate:
    """`compute_pd` with the wider of its bootstrap and binomial bounds.

    The bootstrap alone would claim certainty whenever no mine was missed.
    """
    drawn = bootstrap_estimate(matches, lambda m: compute_pd(m, rate))
    exact = estimate_proportion(
        int(
            (
                count_outranking_false_alarms(matches) <= _count_allowed_false_alarms(matches, rate)
            ).sum()
        ),
        len(matches.mines),
    )
    return Estimate(drawn.value, min(drawn.low, exact.low), max(drawn.high, exact.high))
