"""`LaneState`: the alarms, statuses, digs, faults, track and coverage of one lane."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from sapper.state.coverage import CoverageIndex
from sapper.state.faults import FaultInterval, FaultLog
from sapper_config.position import PositionSettings
from sapper_daemon.storage.alarm_register import (
    UNDUG_STATUSES,
    AlarmRegister,
    AlarmState,
    Status,
    format_record_state,
)
from sapper_daemon.storage.capture import convert_to_geometry
from sapper_daemon.storage.reader import add_fixes
from sapper_protocol import outbound
from sapper_workers.position.track import Track
from sapper_workers.records import F64, Evidence, Geometry, Stretch

if TYPE_CHECKING:  # importing it loads the whole detector
    from sapper.detection import Detection

UNKNOWN_GEOMETRY = Geometry(64, 1.0, 1.0, (0.0,))
END_CAUSES = {
    "quiet": "its radar stopped sending",
    "displaced": "another lane replaced it",
    "shutdown": "the daemon was stopped",
}
_UNRECORDED_GROUND = "The vehicle may have gone beyond the ground shown."


class Location(NamedTuple):
    latitude: float
    longitude: float
    uncertainty_m: float | None


@dataclass
class LaneChanges:
    """What one event changed."""

    lane: LaneState
    description: bool = False
    """The lane is new, or its name, geometry, settings, state or warnings have changed."""
    alarms: list[AlarmState] = field(default_factory=list)
    digs: list[int] = field(default_factory=list)
    """By `seq`. One that is absent from `lane.digs` was withdrawn."""
    coverage_blocks: list[int] = field(default_factory=list)


class LaneState:
    """A lane whose `Lane` event was lost has `UNKNOWN_GEOMETRY`, and still holds its alarms."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.name = ""
        """The name that its sender gave it."""
        self.source = ""
        """`live`, `replay`, `simulation`, or `recording` for a file that was detected offline."""
        self.opened_time: float | None = None
        self.model = ""
        self.settings: dict[str, Any] = {}
        self.has_description = False
        self.is_open = True
        self.end_reason = ""
        self.incomplete_reasons: list[str] = []
        self.notes: list[str] = []
        """Warnings from the lane's reader and detector."""
        self.coverage = CoverageIndex(UNKNOWN_GEOMETRY)
        self.track: Track | None = None
        self.evidence: dict[int, Evidence | outbound.Evidence] = {}
        self.learning: dict[int, outbound.Learning] = {}
        """By the `seq` of the dig or withdrawal."""
        self.model_changes: list[outbound.ModelChange] = []
        self.overrides: list[outbound.Override] = []
        self._register = AlarmRegister()
        self._fault_log = FaultLog()

    @classmethod
    def from_detection(cls, detection: Detection) -> Self:
        lane = cls(detection.name)
        lane.name, lane.source = detection.name, detection.source
        lane.has_description, lane.is_open, lane.end_reason = True, False, "finished"
        lane.track, lane.notes = detection.track, list(detection.warnings)
        lane.evidence.update(detection.evidence)
        lane.coverage.set_geometry(detection.geometry)
        lane.coverage.add_stretches(detection.coverage)
        for alarm in detection.alarms:
            lane._register.add_revision(alarm)
            if not alarm.candidate:
                lane.coverage.extend_to(alarm.along_m, alarm.along_m)
        return lane

    def apply_event(self, event: outbound.Event) -> LaneChanges:
        """Apply one of this lane's events. They must come in order of `seq`."""
        changes = LaneChanges(self, self.opened_time is None, self._register.apply_event(event))
        if self.opened_time is None:
            self.opened_time = event.time or None
        self.source = self.source or event.source or ""
        match event:
            case outbound.Lane():
                changes.description, changes.coverage_blocks = True, self._describe(event)
            case outbound.Alarm():
                changes.coverage_blocks = self.coverage.extend_to(event.along_m, event.along_m)
            case outbound.Coverage():
                stretches = (Stretch(**vars(stretch)) for stretch in event.stretches)
                changes.coverage_blocks = self.coverage.add_stretches(stretches)
            case outbound.Dig():
                changes.digs = [event.seq]
            case outbound.Withdrawal():
                changes.digs = [event.dig]
            case outbound.Learning():
                self.learning[event.report] = event
                changes.digs = [event.report] if event.report in self.digs else []
            case outbound.ModelChange():
                self.model_changes.append(event)
            case outbound.Override():
                self.overrides.append(event)
            case outbound.FaultChange():
                self._fault_log.apply_event(event)
            case outbound.Incomplete():
                self.mark_incomplete(event.reason)
                changes.description = True
        return changes

    def mark_incomplete(self, reason: str) -> None:
        if reason not in self.incomplete_reasons:
            self.incomplete_reasons.append(reason)

    def set_fixes(self, fixes: F64) -> None:
        """Rebuild `track` from all the lane's journalled `fixes` [fix, FIX_FIELDS]."""
        self.track = None
        if len(fixes) and self.has_description:
            self.track = Track(PositionSettings(**self.settings["position"]), self.geometry)
            add_fixes(self.track, fixes)

    @property
    def geometry(self) -> Geometry:
        return self.coverage.geometry

    @property
    def alarms(self) -> dict[int, AlarmState]:
        """By id, the superseded included."""
        return self._register.alarms

    @property
    def open_alarms(self) -> dict[int, AlarmState]:
        """Those that are neither acknowledged, dug nor superseded."""
        return self._register.open_alarms

    @property
    def digs(self) -> dict[int, outbound.Dig]:
        """By `seq`, missed mines included and the withdrawn excluded."""
        return self._register.digs

    @property
    def missed_mines(self) -> list[outbound.Dig]:
        return [dig for dig in self.digs.values() if dig.verdict == "missed"]

    @property
    def faults(self) -> Sequence[FaultInterval]:
        return self._fault_log.intervals

    @property
    def is_incomplete(self) -> bool:
        return bool(self.incomplete_reasons) or not self.has_description

    @property
    def record_state(self) -> str:
        """`open`, `closed`, `incomplete` or `open, incomplete`."""
        return format_record_state(self.is_open and self.has_description, self.is_incomplete)

    @property
    def warnings(self) -> list[str]:
        """Sentences that every reader of this lane's record must see."""
        reasons = self.incomplete_reasons or ["its opening event was lost"] * self.is_incomplete
        sentences = [
            f"The record of this lane is incomplete: {reason.rstrip('.')}. Alarms may be missing."
            for reason in reasons
        ]
        if self.has_description and self.is_open:
            sentences.append(f"This lane is still open. {_UNRECORDED_GROUND}")
        elif self.has_description and self.end_reason != "finished":
            cause = END_CAUSES.get(self.end_reason, self.end_reason)
            sentences.append(f"This lane ended because {cause}. {_UNRECORDED_GROUND}")
        return sentences + self.notes

    def list_alarms(self) -> list[AlarmState]:
        """Return one alarm for each object, in the order in which they were raised."""
        return [state for state in self.alarms.values() if not state.is_superseded]

    def list_undug_alarms(self) -> list[AlarmState]:
        """Return the alarms that are left to dig, in order along the lane."""
        undug = (s for s in self.list_alarms() if s.status in UNDUG_STATUSES)
        return sorted((s for s in undug if not s.alarm.candidate), key=lambda s: s.alarm.along_m)

    def count_statuses(self) -> Counter[Status]:
        """Count alarms and missed mines by status. Candidates are not alarms."""
        statuses = Counter(s.status for s in self.list_alarms() if not s.alarm.candidate)
        statuses.update(dig.verdict for dig in self.missed_mines)
        return statuses

    def resolve_alarm(self, alarm_id: int) -> AlarmState | None:
        """Return the alarm that now represents the object that `alarm_id` named."""
        return self._register.resolve_alarm(alarm_id)

    def locate_point(self, along_m: float, across_m: float) -> Location | None:
        """Return the coordinates of a position in the lane; None if no fix is near it."""
        point = self.track.locate_point(along_m, across_m) if self.track else None
        return Location(*point) if point else None

    def locate_points(self, along_m: Sequence[float], across_m: Sequence[float]) -> F64:
        """Return [point, (latitude, longitude, RMS error in metres)]; NaN where there is no fix."""
        if not self.track or not len(along_m):
            return np.full((len(along_m), 3), np.nan)
        sorted_m, indices = np.unique(along_m, return_inverse=True)
        poses = self.track.compute_poses(sorted_m)[indices]
        return self.track.compute_coordinates(poses, np.array(across_m))

    def locate_dig(self, dig: outbound.Dig) -> Location | None:
        """Return the coordinates that `dig` was journalled with, or else those from the track."""
        if dig.latitude is not None and dig.longitude is not None:
            return Location(dig.latitude, dig.longitude, dig.uncertainty_m)
        return self.locate_point(dig.along_m, dig.across_m)

    def copy(self) -> Self:
        """Return a snapshot that later events do not change, for use in another thread."""
        duplicate = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | CoverageIndex | AlarmRegister | FaultLog):
                setattr(duplicate, name, value.copy())
        return duplicate

    def _describe(self, event: outbound.Lane) -> list[int]:
        """A reopened lane keeps the geometry, model and settings with which it first opened."""
        self.is_open, self.end_reason = event.state == "open", event.reason
        if self.has_description:
            return []
        self.has_description = True
        self.name, self.model, self.settings = event.name, event.model, event.settings
        return self.coverage.set_geometry(convert_to_geometry(event.geometry))


def convert_to_lane_state(lane: LaneState | Detection) -> LaneState:
    return lane if isinstance(lane, LaneState) else LaneState.from_detection(lane)
