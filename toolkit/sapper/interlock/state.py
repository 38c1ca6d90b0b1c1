"""What a subscriber knows of the daemon: the input of `evaluate_interlock`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sapper.state import LaneChanges, LaneState, SurveyState
from sapper_config.vehicle import Vehicle
from sapper_protocol import Console
from sapper_protocol.codec import Malformed
from sapper_protocol.console import HEARTBEAT_TIMEOUT_S, Message
from sapper_protocol.outbound import Event, Heartbeat


class SubscriptionUpdate(NamedTuple):
    messages: Sequence[Message]
    is_caught_up: bool = True
    """Every event that the daemon is known to have published has been delivered."""
    decoding_error: str = ""


def poll_subscription(client: Console, timeout_s: float) -> SubscriptionUpdate:
    try:
        messages = client.poll(timeout_s)
    except Malformed as error:
        return SubscriptionUpdate((), False, str(error))
    return SubscriptionUpdate(messages, client.caught_up)


def get_vehicle(lane: LaneState) -> Vehicle:
    """Return the daemon's `[vehicle]` settings, as they were when `lane` opened."""
    return Vehicle.model_validate(lane.settings.get("vehicle", {}), extra="ignore")


class InterlockState:
    """It reads no clock: times are the caller's, on any monotonic clock."""

    def __init__(self) -> None:
        self.survey = SurveyState()
        self.heartbeat: Heartbeat | None = None
        self.heartbeat_time = -math.inf
        self.progress_time = -math.inf
        """When the reported position or motion last changed."""
        self.is_caught_up = False
        self.decoding_error = ""
        """Never cleared, since alarms may have been lost with the message."""

    def apply_update(self, update: SubscriptionUpdate, now: float) -> list[LaneChanges]:
        """Apply what arrived at `now`, and return what it changed in the lanes."""
        changes = []
        self.is_caught_up = False  # stays so if an event raises
        for message in update.messages:
            if isinstance(message, Heartbeat):
                self._apply_heartbeat(message, now)
            elif isinstance(message, Event) and (change := self.survey.apply_event(message)):
                changes.append(change)
        self.is_caught_up = update.is_caught_up
        self.decoding_error = self.decoding_error or update.decoding_error
        return changes

    def find_link_fault(self, now: float) -> tuple[str, str] | None:
        """Return the code and text of the reason why this state may be out of date, if any."""
        if self.decoding_error:
            return "unreadable", f"cannot decode the daemon's messages: {self.decoding_error}"
        if now - self.heartbeat_time > HEARTBEAT_TIMEOUT_S:
            return "no_heartbeat", "no heartbeat from the daemon"
        if not self.is_caught_up:
            return "catching_up", "not every alarm has been received yet"
        return None

    def get_open_lane(self) -> LaneState | None:
        """Return the lane of the latest heartbeat."""
        return self.survey.lanes.get(self.heartbeat.lane or "") if self.heartbeat else None

    def _apply_heartbeat(self, heartbeat: Heartbeat, now: float) -> None:
        previous, self.heartbeat, self.heartbeat_time = self.heartbeat, heartbeat, now
        progress = heartbeat.lane, heartbeat.along_m, heartbeat.motion
        if not previous or progress != (previous.lane, previous.along_m, previous.motion):
            self.progress_time = now
