"""An evaluation's results for each system under test, as JSON and as CSV files."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sapper.evaluation import roc
from sapper.evaluation.ground import LaneTruth
from sapper.evaluation.lanes import LaneScores, score_alarms
from sapper.evaluation.matching import Matches
from sapper.evaluation.roc import Difference, Estimate
from sapper.evaluation.summary import GroupResult, Summary, summarise_group, summarise_matches
from sapper.evaluation.systems import System
from sapper.formats.text import escape_cell
from sapper_config.files import replace_atomically

SMALL_MINE_TYPE = "plastic_small"
"""Anti-personnel mines, below the size that a vehicle's array is designed for."""


class LaneResult(NamedTuple):
    mines: int
    pd: float
    mean_pd: float
    raised_pd: float
    false_alarms: int
    area_m2: float


class LargeMineResult(NamedTuple):
    """The figures when small plastic mines count neither as hits nor as false alarms."""

    mines: int
    pd: Estimate
    mean_pd: Estimate
    raised_pd: Estimate
    pd_with_anomalies: Estimate


@dataclass(frozen=True)
class SystemResult:
    scores: LaneScores
    summary: Summary
    by_lane: dict[str, LaneResult]
    small_mines: GroupResult
    without_small_mines: LargeMineResult
    differences: dict[str, Difference]
    """Its figures less those of each earlier system, on the same ground."""

    def to_json(self) -> dict[str, Any]:
        own = {
            name: value for name, value in vars(self).items() if name not in ("scores", "summary")
        }
        entry: dict[str, Any] = convert_to_json(
            vars(self.summary) | self.scores.secondary._asdict() | own
        )
        return entry


def evaluate_systems(
    systems: Sequence[System],
    truths: Sequence[LaneTruth],
    lane_names: Sequence[str],
    rate: float,
    halo_m: float,
) -> dict[str, SystemResult]:
    results: dict[str, SystemResult] = {}
    for system in systems:
        scores = score_alarms(system.alarms_by_lane, truths, system.kind, halo_m)
        matches = scores.matches
        summary = summarise_matches(matches, rate)
        if not system.has_latency:
            summary = replace(summary, median_latency_m=math.nan, p99_latency_m=math.nan)
        is_small = matches.mines["type"] == SMALL_MINE_TYPE
        large = matches.select_mines(~is_small)
        without_small = LargeMineResult(
            len(large.mines),
            roc.estimate_pd(large, rate) if is_small.any() else summary.pd,
            roc.estimate_mean_pd(large, rate) if is_small.any() else summary.mean_pd,
            roc.estimate_operating_point(large)[0],
            roc.estimate_operating_point(scores.with_anomalies.select_mines(~is_small))[0],
        )
        differences = {
            name: roc.estimate_difference(matches, earlier.scores.matches, rate)
            for name, earlier in results.items()
        }
        name = system.name
        while name in results:
            name += "'"
        results[name] = SystemResult(
            scores,
            summary,
            _summarise_by_lane(scores, lane_names, rate),
            summarise_group(matches.select_mines(is_small), rate),
            without_small,
            differences,
        )
    return results


def convert_to_json(value: Any) -> Any:
    """Return nested records as dictionaries, with None for NaN."""
    if is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: convert_to_json(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


def write_roc_points(path: Path, matches_by_name: Mapping[str, Matches]) -> None:
    """Write a row for each distinct score: what keeping the alarms from that score up gives."""
    rows: list[Iterable[object]] = []
    for name, matches in matches_by_name.items():
        false_scores = np.sort(matches.false_alarms["score"])
        mine_scores = np.sort(matches.mines["score"][matches.mines["alarm"] >= 0])
        thresholds = np.union1d(false_scores, mine_scores)[::-1]
        false_counts = len(false_scores) - np.searchsorted(false_scores, thresholds)
        hit_counts = len(mine_scores) - np.searchsorted(mine_scores, thresholds)
        rates, pds = false_counts / matches.area_m2, hit_counts / (len(matches.mines) or np.nan)
        columns = (thresholds, rates, pds, false_counts, hit_counts)
        rows += [(name, *row) for row in zip(*(x.tolist() for x in columns), strict=True)]
    header = ("detector", "threshold", "false_alarms_per_m2", "pd", "false_alarms", "mines_found")
    write_csv(path, header, rows)


def write_mine_rows(
    path: Path,
    matches_by_name: Mapping[str, Matches],
    truths: Sequence[LaneTruth],
    lane_names: Sequence[str],
) -> None:
    """Write a row for each scored mine and system."""
    targets = [target for truth in truths for target in truth.targets if target.kind == "mine"]
    rows = []
    for name, matches in matches_by_name.items():
        rates = roc.count_outranking_false_alarms(matches) / matches.area_m2
        for target, mine, rate in zip(targets, matches.mines, rates, strict=True):
            lengths_m = (target.along_m, target.across_m, target.radius_m, mine["depth_m"])
            rows.append(
                (
                    *(name, lane_names[mine["lane"]], target.name, target.type),
                    *np.round(lengths_m, 3).tolist(),
                    str(not np.isnan(mine["latency_m"])).lower(),
                    *(float(mine["score"]), round(float(mine["error_m"]), 3), float(rate)),
                )
            )
    header = (
        *("detector", "lane", "name", "type", "along_m", "across_m", "radius_m", "depth_m"),
        *("found", "score", "error_m", "false_alarms_per_m2"),
    )
    write_csv(path, header, rows)


def _summarise_by_lane(
    scores: LaneScores, lane_names: Sequence[str], rate: float
) -> dict[str, LaneResult]:
    matches, false_alarms = scores.matches, scores.matches.false_alarms
    raised_lanes = false_alarms["lane"][~np.isnan(false_alarms["raised_at_m"])]
    false_counts = np.bincount(raised_lanes, minlength=len(lane_names))
    return {
        name: LaneResult(
            *summarise_group(matches.select_mines(matches.mines["lane"] == index), rate),
            int(false_counts[index]),
            scores.areas_m2[index],
        )
        for index, name in enumerate(lane_names)
    }


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    def format_cell(value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            return ""
        return escape_cell(value) if isinstance(value, str) else value

    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file, lineterminator="\n").writerows(
            [header, *(map(format_cell, row) for row in rows)]
        )
