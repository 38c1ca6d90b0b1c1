"""Loads the report's lanes from the daemon's journal or from recordings."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sapper.evaluation.ground import LaneTruth, Swath, place_truth
from sapper.formats import ReadOptions, open_recording
from sapper.formats.survey import LaneFrame
from sapper.formats.truth import TruthFile, find_truth_file
from sapper.report.lane import ReportLane
from sapper.state import LaneState, read_journal_lanes
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings, RadarProfile
from sapper_config.position import PositionSettings
from sapper_daemon.storage import schema

if TYPE_CHECKING:
    from sapper.detection import Progress


def find_state_dir(sources: Sequence[Path]) -> Path | None:
    """Return the state directory, if `sources` name it or its journal."""
    for source in sources:
        directory = source.parent if source.name == schema.FILE else source
        if (directory / schema.FILE).is_file():
            if len(sources) > 1:
                raise InputError(f"{source} is a journal: report it alone")
            return directory
    return None


def load_journal_lanes(
    state_dir: Path, lane_ids: Sequence[str], truth_path: Path | None
) -> list[ReportLane]:
    if not (lanes := read_journal_lanes(state_dir, lane_ids, evidence=True)):
        raise InputError(f"{state_dir / schema.FILE} holds no lane yet")
    _check_single_lane(truth_path, len(lanes))
    if not truth_path:
        return [ReportLane(lane) for lane in lanes]
    (lane,) = lanes
    swath = Swath.from_geometry(lane.geometry, lane.coverage.compute_area().along_m)
    return [ReportLane(lane, _place_lane_truth(lane, TruthFile(truth_path), swath))]


def _place_lane_truth(lane: LaneState, truth_file: TruthFile, swath: Swath) -> LaneTruth:
    """Return the truth in the lane's coordinates, and add any doubts about it to `lane.notes`."""
    from sapper.evaluation.registration import check_registration  # SciPy is slow to load

    frame = LaneFrame(lane.geometry, lane.track)
    truth = place_truth(truth_file, frame, swath, [lane.id, lane.name])
    alarms = [state.alarm for state in lane.list_alarms()]
    lane.notes += [*truth.warnings, *check_registration(alarms, truth, swath)]
    return truth


def _check_single_lane(truth_path: Path | None, lane_count: int) -> None:
    if truth_path and lane_count > 1:
        raise InputError(f"--truth applies to one lane; got {lane_count} lanes")


class RecordingBatch:
    """Opens each recording and its truth, so that a bad one is refused before any long work."""

    def __init__(
        self, sources: list[list[Path]], read_options: ReadOptions, truth_path: Path | None
    ) -> None:
        _check_single_lane(truth_path, len(sources))
        self._sources, self._read_options = sources, read_options
        self._truths: list[tuple[TruthFile | None, Swath]] = []
        self.scan_count = 0
        for paths in sources:
            recording, path = open_recording(paths, read_options), truth_path
            with contextlib.suppress(InputError):  # most recordings have no truth file
                path = truth_path or find_truth_file(paths[0])
            self._truths.append(
                (TruthFile(path) if path else None, Swath.from_recording(recording))
            )
            self.scan_count += len(recording.scans)

    def detect_lanes(
        self,
        settings: DetectorSettings,
        radar: RadarProfile,
        position: PositionSettings,
        progress: Progress,
    ) -> list[ReportLane]:
        from sapper.detection import detect_many
        from sapper_workers.model.file import load_model

        model = load_model(settings.model)
        detections = detect_many(
            [paths if paths[1:] else paths[0] for paths in self._sources],
            vars(self._read_options),
            progress=progress,
            model=model,
            all=any(truth is not None for truth, _ in self._truths),
            evidence=True,
            settings=settings,
            profile=radar,
            position=position,
        )
        sections, lanes = {"detector": settings, "radar": radar, "position": position}, []
        for detection, (truth_file, swath) in zip(detections, self._truths, strict=True):
            lane = LaneState.from_detection(detection)
            lane.model = model.name
            lane.settings = {name: part.model_dump(mode="json") for name, part in sections.items()}
            truth = _place_lane_truth(lane, truth_file, swath) if truth_file else None
            lanes.append(ReportLane(lane, truth, has_candidates=True))
        return lanes
