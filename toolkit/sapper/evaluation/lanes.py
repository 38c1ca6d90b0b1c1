"""Scoring whole lanes against their truth."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sapper.evaluation.ground import LaneTruth, Swath, describe_undriven_mines, is_under_array
from sapper.evaluation.matching import (
    HALO_M,
    Matches,
    match_alarms,
    match_points,
    pool_matches,
)
from sapper.evaluation.roc import Estimate, estimate_operating_point
from sapper.evaluation.wires import WireScore, is_on_wire, score_wires
from sapper.formats import expand_projects
from sapper.formats.touchstone import list_sweeps
from sapper.formats.truth import Target
from sapper.recording import Recording
from sapper_config.base import InputError
from sapper_workers.records import Alarm


class SecondaryScores(NamedTuple):
    """What the alarms of other kinds add."""

    pd_with_anomalies: Estimate
    rate_with_anomalies: Estimate
    wires: WireScore


@dataclass(frozen=True)
class LaneScores:
    """One detector's outcome on several lanes. Each `Matches` numbers the lanes in order."""

    matches: Matches
    with_anomalies: Matches
    wires: WireScore
    areas_m2: list[float]

    @property
    def secondary(self) -> SecondaryScores:
        return SecondaryScores(*estimate_operating_point(self.with_anomalies), self.wires)


def find_lanes(paths: Iterable[Path]) -> list[Path]:
    """Return each recording once. A directory that is not one stands for the lanes in it."""
    lanes: dict[Path, Path] = {}
    for path in expand_projects(paths):
        members = [path]
        if path.is_dir() and not (any(path.glob("*.scans")) or list_sweeps(path)):
            members = sorted(path.glob("[!.]*.[nN][pP][zZ]"))
            members = members or sorted({file.parent for file in path.glob("*/*.scans")})
        if not members:
            raise InputError(f"{path}: the directory holds no .npz lanes and no captures")
        for member in members:
            lanes.setdefault(member.resolve(), member)
    return list(lanes.values())


def check_truth(truth: Iterable[Target], recording: Recording) -> Iterator[str]:
    """Yield a warning about mines that the array never passed over."""
    swath = Swath.from_recording(recording)
    if mines := [t for t in truth if t.kind == "mine" and not is_under_array(t, swath)]:
        yield describe_undriven_mines(mines, swath)


def select_scored_alarms(
    alarms: Iterable[Alarm], truth: LaneTruth, halo_m: float = HALO_M
) -> list[Alarm]:
    """Keep the alarms on scored objects, and those inside the boundary on no unscored one."""
    current = [alarm for alarm in alarms if alarm.superseded_by is None]
    points = np.array([complex(alarm.along_m, alarm.across_m) for alarm in current], complex)

    def find_hits(targets: list[Target]) -> np.typing.NDArray[np.bool_]:
        scores = np.zeros(len(points))
        matches = match_points(points.real, points.imag, scores, targets, 1, halo_m=halo_m)
        hits: np.typing.NDArray[np.bool_] = matches.alarms["mine"] >= 0
        wires = [target for target in targets if target.kind == "wire"]
        for index, alarm in enumerate(current):
            if alarm.kind == "wire":
                hits[index] = any(is_on_wire(alarm, wire) for wire in wires)
        return hits

    is_scored = find_hits(truth.targets) | (truth.contains(points) & ~find_hits(truth.unscored))
    return [alarm for alarm, keep in zip(current, is_scored, strict=True) if keep]


def score_alarms(
    alarms_by_lane: Sequence[Sequence[Alarm]],
    truths: Sequence[LaneTruth],
    kind: str = "mine",
    halo_m: float = HALO_M,
) -> LaneScores:
    """Score alarms of `kind`. Ground that was not examined counts: a mine there is missed."""
    lanes = [
        (select_scored_alarms(alarms, truth, halo_m), truth)
        for alarms, truth in zip(alarms_by_lane, truths, strict=True)
    ]

    def match_kinds(*kinds: str) -> Matches:
        return pool_matches(
            match_alarms(alarms, truth.targets, truth.area_m2, kinds, halo_m)
            for alarms, truth in lanes
        )

    wires = score_wires((alarms, truth.targets) for alarms, truth in lanes)
    areas_m2 = [truth.area_m2 for truth in truths]
    return LaneScores(match_kinds(kind), match_kinds("mine", "anomaly"), wires, areas_m2)
