"""Loads lane states from a journal, and completes those that were built from the protocol."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from sapper.state.lane import LaneState
from sapper_config.base import InputError
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import Console, Refused


def read_journal_lanes(
    state_dir: Path, lane_ids: Sequence[str] = (), evidence: bool = False
) -> list[LaneState]:
    """Return the lanes named by `lane_ids`, or all of them, whether or not the daemon runs."""
    with JournalReader(state_dir) as reader:
        known_ids = reader.read_lane_ids()
        for lane_id in lane_ids:
            if lane_id not in known_ids:
                raise InputError(f"{reader.path} holds no lane {lane_id!r}")
        return [_read_lane(reader, id, evidence) for id in dict.fromkeys(lane_ids or known_ids)]


def _read_lane(reader: JournalReader, lane_id: str, evidence: bool) -> LaneState:
    lane = LaneState(lane_id)
    for event in reader.read_lane_events(lane_id):
        lane.apply_event(event)
    lane.coverage.add_stretches(reader.read_coverage(lane_id))
    lane.set_fixes(reader.read_fixes(lane_id))
    for state in lane.list_alarms() if evidence else ():
        if found := reader.read_evidence(state.alarm.id):
            lane.evidence[state.alarm.id] = found
    return lane


def fetch_lane_details(client: Console, lane: LaneState, evidence: bool = False) -> None:
    """Request what events do not carry: the fixes and, with `evidence`, the alarms' pictures.

    A daemon with a new journal no longer has them, and `lane` then keeps what it had.
    """
    with contextlib.suppress(Refused):
        if len(fixes := client.get_fixes(lane.id)):
            lane.set_fixes(fixes)
    for state in lane.list_alarms() if evidence else ():
        with contextlib.suppress(Refused):
            if (found := client.evidence(state.alarm.id)).lane == lane.id:
                lane.evidence[state.alarm.id] = found
