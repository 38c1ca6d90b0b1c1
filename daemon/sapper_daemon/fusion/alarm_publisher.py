"""Journals and publishes one lane's alarm revisions, each once, also across restarts."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from sapper_daemon.fusion.publisher import EventPublisher
from sapper_daemon.runtime.shared_state import SharedState
from sapper_daemon.storage.schema import convert_to_alarm_fields
from sapper_protocol import outbound
from sapper_protocol.inbound import Open
from sapper_workers.position.track import Track
from sapper_workers.records import Alarm, DetectionUpdate


class AlarmPublisher:
    def __init__(
        self,
        lane: Open,
        known: Iterable[Alarm],
        track: Track,
        shared: SharedState,
        publisher: EventPublisher,
        is_decided: Callable[[float], bool],
    ) -> None:
        """`is_decided(along_m)`: an earlier run, with a better background, has scored there."""
        self._lane, self._track, self._shared = lane, track, shared
        self._publisher, self._is_decided = publisher, is_decided
        self._revisions: dict[int, int] = {}
        self._unsettled: dict[int, Alarm] = {}
        self._withheld: dict[int, Alarm] = {}
        for alarm in known:
            self._remember(alarm)

    def publish_update(self, update: DetectionUpdate, is_replay: bool) -> None:
        """`is_replay`: the results of these scans were published before a restart."""
        revised_ids = set()
        for alarm in update.alarms:
            if is_replay and alarm.id in self._revisions and alarm.id not in self._unsettled:
                continue
            if is_replay and alarm.id not in self._revisions and self._is_decided(alarm.along_m):
                self._withheld[alarm.id] = alarm  # a revision from new scans still publishes it
                continue
            if successor := self._withheld.get(alarm.superseded_by or 0):
                revised_ids.add(self._add_event(successor))
            revised_ids.add(self._add_event(alarm))
        if not revised_ids:
            return
        publisher, lane = self._publisher, self._lane
        publisher.commit()
        for id in revised_ids & update.evidence.keys():
            fields = vars(update.evidence[id])
            publisher.journal.add_evidence(
                outbound.Evidence(id=id, lane=lane.lane, source=lane.source, **fields)
            )
        publisher.commit()
        publisher.sync()

    def settle_remaining(self) -> None:
        """Settle, unchanged, the alarms that were not detected again after a restart."""
        alarms = [replace(alarm, settled=True) for alarm in self._unsettled.values()]
        self.publish_update(DetectionUpdate(alarms=alarms), is_replay=False)

    def _add_event(self, alarm: Alarm) -> int:
        # Revisions are counted here, since the detector's count also covers replayed scans.
        revision = self._revisions.get(alarm.id, -1) + 1
        if revision != alarm.revision:
            alarm = replace(alarm, revision=revision)
        if len(self._track):
            alarm = self._track.locate_alarm(alarm)
        if not revision:
            self._shared.counters.alarms += 1
            self._shared.last_id = max(self._shared.last_id, alarm.id)
        self._withheld.pop(alarm.id, None)
        self._remember(alarm)
        fields = convert_to_alarm_fields(alarm)
        self._publisher.add_event(outbound.Alarm, self._lane.lane, self._lane.source, **fields)
        return alarm.id

    def _remember(self, alarm: Alarm) -> None:
        self._revisions[alarm.id] = alarm.revision
        if alarm.settled:
            self._unsettled.pop(alarm.id, None)
        else:
            self._unsettled[alarm.id] = alarm
