"""Forwards a page's commands to the daemon, which replies only once they are durable."""

import time
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from sapper.console.relay import Relay
from sapper.state import LaneState
from sapper_protocol import Refused, inbound, outbound

JOURNAL_REPLACED = "the daemon's journal was replaced, and no longer holds this"
LOCAL_SEQ = 1 << 53  # later than every journalled event

type Command = (
    inbound.Acknowledge
    | inbound.ReportDig
    | inbound.WithdrawDig
    | inbound.RequestOverride
    | inbound.UseModel
)


class CommandRequest(BaseModel):
    """`lane` is the lane that the page shows, since a new journal reuses alarm ids."""

    lane: str
    command: Annotated[Command, Field(discriminator="type")]


async def execute_command(relay: Relay, lane: LaneState, command: Command) -> None:
    if isinstance(command, inbound.Acknowledge):
        return await _acknowledge_alarm(relay, lane, command)
    if _find_target_lane(relay, lane, command) is not lane:
        is_override = isinstance(command, inbound.RequestOverride)
        raise HTTPException(404, "this lane is not open" if is_override else JOURNAL_REPLACED)
    await run_in_threadpool(relay.client.ask, command, outbound.Numbered)


def _find_target_lane(relay: Relay, lane: LaneState, command: Command) -> LaneState | None:
    """Return the lane to which the daemon would apply `command`."""
    survey = relay.state.survey
    match command:
        case inbound.WithdrawDig(dig=seq):
            return survey.find_dig_lane(seq)
        case inbound.ReportDig(id=None):
            return survey.lanes.get(command.lane or "")
        case inbound.ReportDig(id=int(alarm_id)):
            return survey.find_alarm_lane(alarm_id)
        case inbound.RequestOverride():
            return relay.state.get_open_lane()
    return lane


async def _acknowledge_alarm(relay: Relay, lane: LaneState, command: inbound.Acknowledge) -> None:
    if command.id not in lane.alarms:
        raise HTTPException(404, f"there is no alarm {command.id} in this lane")
    if relay.state.survey.find_alarm_lane(command.id) is lane:
        try:
            await run_in_threadpool(relay.client.ask, command, outbound.Numbered)
            return
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
    # Only this server still holds the alarm, which would otherwise sound indefinitely.
    fields = command.model_dump(exclude={"type"}) | {"note": f"not journalled: {JOURNAL_REPLACED}"}
    envelope = {"session": "", "seq": LOCAL_SEQ, "time": time.time(), "source": None}
    relay.apply_local_event(outbound.Acknowledgement(lane=lane.id, **envelope, **fields))
