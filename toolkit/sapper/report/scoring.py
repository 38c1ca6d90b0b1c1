"""Scores the report's lanes against their truth files."""

import base64
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper.evaluation import roc
from sapper.evaluation.lanes import score_alarms
from sapper.evaluation.plot import plot_roc
from sapper.report.lane import ReportLane


class Scoring(NamedTuple):
    lane_ids: list[str]
    mine_count: int
    area_m2: float
    pd: roc.Estimate
    false_per_m2: roc.Estimate
    missed_mines: NDArray[np.void]  # of matching.MINE
    missed_lane_ids: list[str]
    roc_url: str | None
    """The ROC plot as a data URL; None if the truth holds no mine."""
    has_candidates: bool
    """Whether the curve continues below the threshold, which a journal does not record."""


def score_lanes(lanes: Sequence[ReportLane]) -> Scoring:
    """Score as `sapper evaluate` does. Each of `lanes` has a truth."""
    alarms = [[state.alarm for state in lane.state.list_alarms()] for lane in lanes]
    matches = score_alarms(alarms, [lane.truth for lane in lanes if lane.truth]).matches
    roc_url = None
    missed_indices = np.flatnonzero(np.isnan(matches.mines["latency_m"]))
    lane_ids = [lane.state.id for lane in lanes]
    if len(matches.mines):
        with tempfile.TemporaryDirectory(prefix="sapper-report-") as directory:
            detector = lanes[0].state.settings.get("detector", {}).get("name", "detector")
            plot_roc(path := Path(directory, "roc.png"), {detector: matches})
            roc_url = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
    return Scoring(
        lane_ids,
        len(matches.mines),
        matches.area_m2,
        *roc.estimate_operating_point(matches),
        matches.mines[missed_indices],
        [lane_ids[index] for index in matches.mines["lane"][missed_indices]],
        roc_url,
        all(lane.has_candidates for lane in lanes),
    )
