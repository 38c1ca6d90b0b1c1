"""The report's inputs beyond the lanes' states."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sapper.exports.coordinates import Benchmark
from sapper.state import AlarmState, LaneState

if TYPE_CHECKING:
    from sapper.evaluation.ground import LaneTruth


@dataclass(frozen=True)
class ReportDetails:
    """What the report's author supplies for its header."""

    task: str = ""
    site: str = ""
    organisation: str = ""
    radar_serial: str = ""
    benchmark: Benchmark | None = None


@dataclass(frozen=True)
class ReportLane:
    state: LaneState
    truth: LaneTruth | None = None
    has_candidates: bool = False
    """Whether `state` holds the candidates under the threshold, which a journal does not."""

    def list_alarms(self) -> list[AlarmState]:
        """Return the alarms in order along the lane, without the candidates that scoring uses."""
        alarms = (state for state in self.state.list_alarms() if not state.alarm.candidate)
        return sorted(alarms, key=lambda state: state.alarm.along_m)
