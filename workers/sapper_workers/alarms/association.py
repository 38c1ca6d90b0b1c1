"""Decides whether an observation raises a new alarm, revises one, or repeats one.

A mine outranks an anomaly at the same position. A wire supersedes only a row of faint anomalies,
which is its own echo. Any other alarm on a wire, however weak, may be an object under it.
"""

from dataclasses import replace

from sapper_workers.alarms.observation import Observation
from sapper_workers.alarms.peaks import RESOLUTION_M
from sapper_workers.alarms.store import SAME_OBJECT_M, AlarmStore, compute_distance_m
from sapper_workers.alarms.wire_geometry import (
    MAX_GAP_M,
    are_same_wire,
    compute_length_m,
    merge_wires,
)
from sapper_workers.records import Alarm, DetectionUpdate

ON_WIRE_M = 0.2


class AlarmAssociator:
    """Keeps a lane's alarms in `store`, and adds each change to an update."""

    def __init__(self, store: AlarmStore) -> None:
        self._store = store
        self._alarm_ids: dict[int, int] = {}
        """By the id of each peak that has risen and not yet settled."""
        self._provisional_ids: set[int] = set()

    def associate(self, observation: Observation, update: DetectionUpdate) -> None:
        alarm = observation.alarm
        if alarm is None:
            self._settle_alarms(self._provisional_ids - {*self._alarm_ids.values()}, update)
            self._provisional_ids.clear()
        elif alarm.candidate:
            update.candidates.append(alarm)
        elif observation.phase == "rise":
            self._associate_rise(alarm, observation, update)
        elif observation.phase == "settle":
            self._associate_settled(alarm, observation, update)
        elif observation.phase == "provisional":
            self._associate_provisional(alarm, observation, update)
        elif alarm.kind == "wire":
            self._associate_wire(alarm, observation, update)
        else:
            self._associate_anomaly(alarm, observation, update)

    def settle_all(self, update: DetectionUpdate) -> None:
        """Settle the alarms that a flush or an earlier run raised and nothing has confirmed."""
        self._settle_alarms({alarm.id for alarm in self._store}, update)

    def _settle_alarms(self, ids: set[int], update: DetectionUpdate) -> None:
        for alarm in self._store:
            if alarm.id in ids and not alarm.settled:
                update.alarms.append(
                    self._store.revise_alarm(alarm.id, replace(alarm, settled=True))
                )

    def _associate_rise(self, alarm: Alarm, rise: Observation, update: DetectionUpdate) -> None:
        store, alarm_ids = self._store, self._alarm_ids
        overtaken = [alarm_ids.pop(peak_id) for peak_id in rise.overtaken if peak_id in alarm_ids]
        if not overtaken:
            alarm_ids[rise.peak_id] = self._raise_alarm(alarm, rise, update)
            return
        kept, *others = sorted({store.get_current(alarm_id).id for alarm_id in overtaken})
        alarm_ids[rise.peak_id] = kept
        update.alarms += (store.supersede_alarm(other, kept) for other in others)
        if not store[kept].settled:
            update.alarms.append(store.revise_alarm(kept, alarm))

    def _raise_alarm(self, alarm: Alarm, observation: Observation, update: DetectionUpdate) -> int:
        """Return the id of the object at the position of `alarm`, which is new if there is none."""
        # An alarm whose own peak is still open is a neighbour that the tracker has resolved.
        open_ids = self._alarm_ids.values()
        nearby = [
            other
            for other in self._find_compact(alarm, SAME_OBJECT_M)
            if other.id not in open_ids
            or compute_distance_m(other, alarm.along_m, alarm.across_m) < RESOLUTION_M
        ]
        if same_kind := [other for other in nearby if other.kind == alarm.kind]:
            return self._store.touch_alarm(same_kind[0]).id
        return self._publish_alarm(alarm, nearby[0] if nearby else None, observation, update).id

    def _associate_settled(
        self, alarm: Alarm, observation: Observation, update: DetectionUpdate
    ) -> None:
        # After a restart from a checkpoint, the rise was associated by the previous process.
        alarm_id = self._alarm_ids.pop(observation.peak_id, None)
        old = self._store.get_current(alarm_id or self._raise_alarm(alarm, observation, update))
        if _replaces(alarm, old):
            self._publish_alarm(alarm, old, observation, update)
        elif (alarm.along_m, alarm.score) != (old.along_m, old.score):
            # Another pass saw it no better. The revision records that it was seen.
            update.alarms.append(self._store.revise_alarm(old.id, old))

    def _associate_provisional(
        self, alarm: Alarm, observation: Observation, update: DetectionUpdate
    ) -> None:
        if alarm.kind == "wire":
            nearby = self._find_parallel(alarm)
        elif alarm.kind == "anomaly":
            nearby = self._find_compact(alarm, observation.merge_radius_m)
        else:
            nearby = self._find_compact(alarm, SAME_OBJECT_M)
        if not nearby:
            self._provisional_ids.add(self._publish_alarm(alarm, None, observation, update).id)

    def _associate_anomaly(
        self, anomaly: Alarm, observation: Observation, update: DetectionUpdate
    ) -> None:
        if nearby := self._find_compact(anomaly, observation.merge_radius_m):
            if all(other.kind != "mine" for other in nearby) and _replaces(anomaly, nearby[0]):
                self._publish_alarm(anomaly, nearby[0], observation, update)
        elif not self._was_superseded(anomaly, observation.echo_limit):
            self._publish_alarm(anomaly, None, observation, update)

    def _associate_wire(
        self, wire: Alarm, observation: Observation, update: DetectionUpdate
    ) -> None:
        known = self._find_parallel(wire)
        wire = merge_wires([*(old for old in known if old.settled), wire])
        if known == [wire]:
            return
        wire = self._publish_alarm(wire, known[0] if known else None, observation, update)
        update.alarms += (self._store.supersede_alarm(old.id, wire.id) for old in known[1:])
        around = self._store.find_near(wire.along_m, wire.across_m, compute_length_m(wire))
        echoes = [other for other in around if _is_echo(other, wire, observation.echo_limit)]
        if len(echoes) > 1:
            update.alarms += (self._store.supersede_alarm(echo.id, wire.id) for echo in echoes)

    def _was_superseded(self, anomaly: Alarm, echo_limit: float) -> bool:
        """Whether a wire has superseded `anomaly` on an earlier pass, or before a restart."""
        nearby = self._store.find_near(anomaly.along_m, anomaly.across_m, ON_WIRE_M)
        wire_ids = {w.id for w in nearby if w.kind == "wire" and _is_echo(anomaly, w, echo_limit)}
        return bool(wire_ids) and any(
            old.superseded_by in wire_ids
            and compute_distance_m(old, anomaly.along_m, anomaly.across_m) < SAME_OBJECT_M
            for old in self._store
        )

    def _find_compact(self, alarm: Alarm, within_m: float) -> list[Alarm]:
        nearby = self._store.find_near(alarm.along_m, alarm.across_m, within_m)
        return [other for other in nearby if other.kind != "wire"]

    def _find_parallel(self, wire: Alarm) -> list[Alarm]:
        """Return the alarms of the same wire, oldest first."""
        nearby = self._store.find_near(
            wire.along_m, wire.across_m, compute_length_m(wire) + MAX_GAP_M
        )
        return sorted((w for w in nearby if are_same_wire(w, wire)), key=lambda w: w.id)

    def _publish_alarm(
        self, alarm: Alarm, old: Alarm | None, observation: Observation, update: DetectionUpdate
    ) -> Alarm:
        """Store `alarm` as a revision of `old`, or as a new alarm."""
        alarm = self._store.revise_alarm(old.id, alarm) if old else self._store.add_alarm(alarm)
        update.alarms.append(alarm)
        if observation.evidence:
            update.evidence[alarm.id] = observation.evidence
        return alarm


def _replaces(alarm: Alarm, old: Alarm) -> bool:
    """Scores of different detectors are on different scales, so those compare by confidence."""
    if not old.settled:
        return True
    if alarm.scores.keys() != old.scores.keys() and alarm.kind == old.kind == "anomaly":
        return alarm.confidence > old.confidence
    return alarm.score > old.score + 1e-3


def _is_echo(alarm: Alarm, wire: Alarm, echo_limit: float) -> bool:
    return (
        alarm.kind == "anomaly"
        and alarm.confidence < echo_limit
        and compute_distance_m(wire, alarm.along_m, alarm.across_m) < ON_WIRE_M
    )
