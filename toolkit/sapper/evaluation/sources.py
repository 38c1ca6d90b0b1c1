"""The lanes of an evaluation: recordings, captures and the lanes of a journal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sapper.evaluation.ground import UNLIMITED, LaneTruth, Span, Swath, place_truth
from sapper.evaluation.lanes import find_lanes
from sapper.formats import ReadOptions, open_recording
from sapper.formats.alarm_list import AlarmList
from sapper.formats.survey import LaneFrame
from sapper.formats.truth import TruthFile, find_truth_file
from sapper_config.base import InputError
from sapper_config.position import PositionSettings
from sapper_daemon.storage.schema import FILE as JOURNAL_NAME
from sapper_workers.records import Alarm

if TYPE_CHECKING:
    from sapper.state import LaneState

MAX_STRAY_M = 1.0
"""An alarm further than this from a lane is not that lane's."""


@dataclass
class SourceLane:
    names: list[str]
    """Its unique name, then the others by which a table's `lane` column may call it."""
    swath: Swath
    frame: LaneFrame
    path: Path
    """Its recording. For a journal's lane, its capture, which may have been pruned."""
    warnings: list[str]
    files: Sequence[Path] = ()
    scan_count: int = 0
    journal: LaneState | None = None

    @property
    def name(self) -> str:
        return self.names[0]


def open_lanes(
    paths: Sequence[Path],
    options: ReadOptions,
    position: PositionSettings,
    selected: Sequence[str] = (),
) -> list[SourceLane]:
    """Open recordings and state directories. `selected` keeps only the lanes with these names."""
    lanes, recording_paths = [], []
    for path in dict.fromkeys(paths):
        directory = path.parent if path.name == JOURNAL_NAME else path
        if (directory / JOURNAL_NAME).is_file():
            lanes += _open_journal_lanes(directory)
        else:
            recording_paths.append(path)
    for path in find_lanes(recording_paths):
        recording = open_recording(path, options)
        frame = LaneFrame(recording.geometry, recording.build_track(position))
        names = [recording.name, str(path), path.name]
        swath, scan_count = Swath.from_recording(recording), len(recording.scans)
        lanes.append(
            SourceLane(
                names, swath, frame, path, [*recording.warnings], recording.files, scan_count
            )
        )
    all_names = [lane.name for lane in lanes]
    for lane in lanes:
        if all_names.count(lane.name) > 1:
            lane.names = [str(lane.path), *lane.names]
    for name in selected:
        if not any(name in lane.names for lane in lanes):
            raise InputError(f"there is no lane {name!r}; the last is {all_names[-1]!r}")
    return [lane for lane in lanes if not selected or set(selected) & set(lane.names)]


def load_truths(
    lanes: Sequence[SourceLane], path: Path | None = None, limits_m: Span = UNLIMITED
) -> list[LaneTruth]:
    """Return each lane's truth: from `path`, or else from the file beside its recording."""
    shared = TruthFile(path) if path else None
    if shared and len(lanes) > 1 and not (shared.uses_coordinates or len(shared.lane_names) > 1):
        raise InputError(
            f"{path} gives positions in one lane, and there are {len(lanes)}: "
            "choose one with --lane, or add a lane column"
        )
    truths = []
    for lane in lanes:
        try:
            truth_path = path or find_truth_file(lane.path)
        except InputError as error:
            cause = f"lane {lane.name} of a journal has no truth" if lane.journal else error
            raise InputError(f"{cause}: give --truth FILE") from None
        truth_file = shared or TruthFile(truth_path)
        truths.append(place_truth(truth_file, lane.frame, lane.swath, lane.names, limits_m))
        lane.files = [*lane.files, truth_path]
    return truths


def assign_alarms(
    alarm_list: AlarmList, lanes: Sequence[SourceLane]
) -> tuple[list[list[Alarm]], list[str]]:
    """Return each lane's alarms, by the list's `lane` column or its coordinates, and warnings."""
    path, stated_names = alarm_list.path, alarm_list.lane_names
    is_by_name = bool(stated_names) and (len(lanes) > 1 or len(stated_names) > 1)
    unknown = sorted(stated_names - {name.casefold() for lane in lanes for name in lane.names})
    if is_by_name and len(unknown) == len(stated_names):
        raise InputError(f"{path}: its lane column has {unknown[0]!r}, not {lanes[0].name!r}")
    alarms_by_lane = [
        alarm_list.locate_alarms(lane.frame, lane.names if is_by_name else ()) for lane in lanes
    ]
    is_shared = len(lanes) > 1 and not is_by_name
    if is_shared and any(alarms_by_lane) and not alarm_list.uses_coordinates:
        raise InputError(f"{path} needs a lane column, since there are {len(lanes)} lanes")
    near_by_lane = [
        [a for a in alarms if lane.swath.measure_distance_m(a.along_m, a.across_m) <= MAX_STRAY_M]
        for lane, alarms in zip(lanes, alarms_by_lane, strict=True)
    ]
    all_ids, near_ids = ({a.id for x in y for a in x} for y in (alarms_by_lane, near_by_lane))
    if all_ids and not near_ids:
        raise InputError(
            f"{path}: all its alarms lie off the lane, which covers {lanes[0].swath.describe()}: "
            "check their units, and the order of the columns"
        )
    warnings = []
    if stray_ids := all_ids - near_ids:
        outcome = "are not scored" if is_shared else "are false alarms, unless outside the boundary"
        warnings.append(
            f"{len(stray_ids)} alarms, the first on line {min(stray_ids)}, lie off the lane, "
            f"and {outcome}"
        )
    if is_by_name and unknown:
        warnings.append(f"its alarms of other lanes are not scored: {', '.join(unknown[:5])}")
    if not alarm_list.has_scores:
        warnings.append("it has no scores, so its ROC is the one point of the alarms raised")
    return near_by_lane if is_shared else alarms_by_lane, warnings


def _open_journal_lanes(state_dir: Path) -> list[SourceLane]:
    from sapper.state import read_journal_lanes

    lanes = [
        SourceLane(
            [state.id, *filter(None, [state.name])],
            Swath.from_geometry(state.geometry, state.coverage.extent_m),
            LaneFrame(state.geometry, state.track),
            state_dir / "captures" / state.id,
            state.warnings,
            scan_count=round(np.ptp(state.coverage.extent_m) / state.geometry.scan_spacing_m),
            journal=state,
        )
        for state in read_journal_lanes(state_dir)
        if state.coverage.extent_m
    ]
    if not lanes:
        raise InputError(f"{state_dir / JOURNAL_NAME} holds no lane yet")
    return lanes
