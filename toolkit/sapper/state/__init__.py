"""The state of each lane, as the console, the interlock, the report and every export see it."""

from sapper.state.coverage import BLOCK_LENGTH_M, CoverageIndex
from sapper.state.faults import FaultInterval
from sapper.state.lane import LaneChanges, LaneState, Location, convert_to_lane_state
from sapper.state.sources import fetch_lane_details, read_journal_lanes
from sapper.state.survey import SurveyState
from sapper_daemon.storage.alarm_register import UNDUG_STATUSES, AlarmState, Status

__all__ = [
    "BLOCK_LENGTH_M",
    "UNDUG_STATUSES",
    "AlarmState",
    "CoverageIndex",
    "FaultInterval",
    "LaneChanges",
    "LaneState",
    "Location",
    "Status",
    "SurveyState",
    "convert_to_lane_state",
    "fetch_lane_details",
    "read_journal_lanes",
]
