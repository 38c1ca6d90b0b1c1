"""Labelled lanes as the detector sees them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import sapper
from sapper.evaluation.matching import Matches, compute_lane_area_m2, match_alarms, pool_matches
from sapper.formats.truth import Target, find_truth_file, read_truth
from sapper.recording import Recording
from sapper.simulator import Simulation
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings, RadarProfile
from sapper_workers.alarms.association_stage import AssociationStage
from sapper_workers.array_stage import ArrayStage
from sapper_workers.channel_stage import Preprocessor, SequenceScorer
from sapper_workers.grid.gridder import Gridder
from sapper_workers.model.file import Model
from sapper_workers.records import F64, Alarm, Geometry, Rows, Scored

DEFAULT_SETTINGS = DetectorSettings()
Progress = Callable[[], object]


@dataclass(frozen=True)
class PreparedLane:
    """A lane's rows, warm-up and padding included, with the truth."""

    name: str
    geometry: Geometry
    marks: NDArray[np.void]
    scored: Scored
    targets: Sequence[Target]

    @property
    def area_m2(self) -> float:
        length_m = np.nanmax(self.marks["to_m"]) - np.nanmin(self.marks["from_m"])
        return compute_lane_area_m2(self.geometry, float(length_m))

    @property
    def mines(self) -> list[Target]:
        return [target for target in self.targets if target.kind == "mine"]

    def find_cell(self, along_m: float, across_m: float) -> tuple[int, int]:
        """The nearest row and channel."""
        row = np.nanargmin(np.abs(self.marks["along_m"] - along_m))
        return int(row), int(np.argmin(np.abs(np.array(self.geometry.channel_across_m) - across_m)))

    def compute_mine_distance_m(self) -> F64:
        """[row, channel] to the nearest mine's centre; NaN in rows that stand for no ground."""
        along, across = self.marks["along_m"], np.array(self.geometry.channel_across_m)
        nearest = np.where(np.isnan(along), np.nan, np.inf)[:, None].repeat(len(across), 1)
        for mine in self.mines:
            rows = np.flatnonzero(np.abs(along - mine.along_m) < 3)
            away = np.hypot(along[rows, None] - mine.along_m, across - mine.across_m)
            nearest[rows] = np.minimum(nearest[rows], away)
        return nearest


LabelledRecording = tuple[Recording, Sequence[Target]]


def prepare_lane(
    recording: Recording,
    targets: Sequence[Target],
    settings: DetectorSettings = DEFAULT_SETTINGS,
    profile: RadarProfile | None = None,
) -> PreparedLane:
    """Run the steps that need no model. The HMM's and the hybrid's columns stay empty."""
    gridder = Gridder(recording.geometry, profile)
    parts = [*(gridder.push(*batch) for batch in recording.iter_batches()), gridder.finish()]
    if gridder.calibration is None:
        raise InputError(f"{recording.name} holds no radar echo to learn from")
    rows = Rows(*map(np.concatenate, zip(*parts, strict=True)))
    scored = Preprocessor(settings, recording.geometry.channels).push(rows.traces, rows.reasons)
    return PreparedLane(recording.name, recording.geometry, rows.marks, scored, targets)


def prepare_simulation(simulation: Simulation) -> PreparedLane:
    return prepare_lane(simulation.recording(), simulation.truth())


def rescore_lane(
    lane: PreparedLane, model: Model, settings: DetectorSettings = DEFAULT_SETTINGS
) -> PreparedLane:
    """The lane as a bank of channels with this model would have given it."""
    values = lane.scored.values.copy()
    SequenceScorer(model, settings, lane.geometry.channels).fill_scores(lane.scored.reasons, values)
    return replace(lane, scored=Scored(values, lane.scored.reasons))


def read_labelled(path: Path) -> LabelledRecording:
    return sapper.read(path), read_truth(find_truth_file(path))


def find_candidates(
    lane: PreparedLane, model: Model, settings: DetectorSettings = DEFAULT_SETTINGS
) -> list[Alarm]:
    """A scored lane's alarms in their last revisions, and its candidates."""
    array_stage, association = ArrayStage(lane.geometry, model, settings, True), AssociationStage()
    found = association.push(array_stage.push(lane.marks, lane.scored))
    found.extend(association.push(array_stage.finish()))
    return [*{alarm.id: alarm for alarm in found.alarms}.values(), *found.candidates]


def evaluate_model(
    lanes: Iterable[PreparedLane], model: Model, settings: DetectorSettings = DEFAULT_SETTINGS
) -> Matches:
    """How a model does on prepared lanes."""
    scored = (rescore_lane(lane, model, settings) for lane in lanes)
    return pool_matches(
        match_alarms(find_candidates(lane, model, settings), lane.targets, lane.area_m2)
        for lane in scored
    )
