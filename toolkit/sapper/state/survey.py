"""`SurveyState`: routes the daemon's events to the state of their lanes."""

from sapper.state.lane import LaneChanges, LaneState
from sapper_protocol import outbound


class SurveyState:
    """It can outlive a journal: a daemon that is given a new one numbers its alarms from 1."""

    def __init__(self) -> None:
        self.lanes: dict[str, LaneState] = {}
        """By id, in the order of their first events."""
        self._alarm_lanes: dict[int, LaneState] = {}
        self._dig_lanes: dict[int, LaneState] = {}

    def apply_event(self, event: outbound.Event) -> LaneChanges | None:
        """Return what `event` changed; None if it belongs to no lane."""
        if event.lane is None:
            return None
        if event.lane not in self.lanes:
            self.lanes[event.lane] = LaneState(event.lane)
        lane = self.lanes[event.lane]
        match event:
            case outbound.Alarm():
                self._alarm_lanes[event.id] = lane
            case outbound.Dig():
                self._dig_lanes[event.seq] = lane
        return lane.apply_event(event)

    def find_alarm_lane(self, alarm_id: int) -> LaneState | None:
        """Return the lane of the alarm that the daemon now means by `alarm_id`."""
        return self._alarm_lanes.get(alarm_id)

    def find_dig_lane(self, seq: int) -> LaneState | None:
        """Return the lane of the dig that the daemon now means by `seq`."""
        return self._dig_lanes.get(seq)
