"""The figures that an evaluation reports."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sapper.evaluation import roc
from sapper.evaluation.matching import Matches
from sapper.evaluation.roc import Estimate
from sapper_workers.records import F64

DEPTH_LIMITS_M = (0.05, 0.15)
DEPTH_NAMES = ("surface", "0 to 5 cm", "5 to 15 cm", "over 15 cm", "unknown")


class GroupResult(NamedTuple):
    mines: int
    pd: float  # at the summary's rate, with the threshold that all groups share
    mean_pd: float
    raised_pd: float  # of the alarms raised


class ReliabilityBin(NamedTuple):
    """Alarms of similar confidence, and the fraction of them that were mines."""

    alarms: int
    confidence: float
    hits: Estimate


@dataclass(frozen=True)
class Summary:
    mines: int
    area_m2: float
    rate: float
    pd: Estimate
    mean_pd: Estimate
    strict_pd: Estimate
    """PD at a tenth of `rate`."""
    raised_pd: Estimate
    """This and the next four count only the alarms raised."""
    raised_rate: Estimate
    median_error_m: float
    median_latency_m: float
    p99_latency_m: float
    by_type: dict[str, GroupResult]
    by_depth: dict[str, GroupResult]
    """By the soil over the mine."""


def compute_percentile(values: F64, percent: float) -> float:
    return float(np.percentile(values, percent)) if len(values) else np.nan


def summarise_group(matches: Matches, rate: float) -> GroupResult:
    return GroupResult(
        len(matches.mines),
        roc.compute_pd(matches, rate),
        roc.compute_mean_pd(matches, rate),
        roc.estimate_operating_point(matches)[0].value,
    )


def summarise_by_type(matches: Matches, rate: float) -> dict[str, GroupResult]:
    types = matches.mines["type"]
    return {
        name: summarise_group(matches.select_mines(types == name), rate)
        for name in sorted(set(types))
    }


def summarise_by_depth(matches: Matches, rate: float) -> dict[str, GroupResult]:
    depth_m = matches.mines["depth_m"]
    classes = np.select(
        [depth_m < 0, *(depth_m <= limit_m for limit_m in DEPTH_LIMITS_M), depth_m > 0],
        list(range(len(DEPTH_NAMES) - 1)),
        len(DEPTH_NAMES) - 1,
    )
    return {
        DEPTH_NAMES[index]: summarise_group(matches.select_mines(classes == index), rate)
        for index in np.unique(classes)
    }


def compute_reliability(matches: Matches, bins: int = 10) -> list[ReliabilityBin]:
    """Confidence against outcome, over false alarms and each mine's best alarm."""
    counted = matches.alarms["mine"] < 0
    counted[matches.mines["alarm"][matches.mines["alarm"] >= 0]] = True
    counted &= ~np.isnan(matches.alarms["confidence"])
    confidence, hit = matches.alarms["confidence"][counted], matches.alarms["mine"][counted] >= 0
    index = (confidence * bins).astype(int).clip(0, bins - 1)
    result = []
    for inside in (index == i for i in np.unique(index)):
        count = int(inside.sum())
        hits = roc.estimate_proportion(int(hit[inside].sum()), count)
        result.append(ReliabilityBin(count, float(confidence[inside].mean()), hits))
    return result


def summarise_matches(matches: Matches, rate: float = roc.REFERENCE_FALSE_ALARM_RATE) -> Summary:
    raised = matches.mines[np.flatnonzero(~np.isnan(matches.mines["latency_m"]))]
    return Summary(
        len(matches.mines),
        matches.area_m2,
        rate,
        roc.estimate_pd(matches, rate),
        roc.estimate_mean_pd(matches, rate),
        roc.estimate_pd(matches, rate / 10),
        *roc.estimate_operating_point(matches),
        compute_percentile(raised["error_m"], 50),
        compute_percentile(raised["latency_m"], 50),
        compute_percentile(raised["latency_m"], 99),
        summarise_by_type(matches, rate),
        summarise_by_depth(matches, rate),
    )
