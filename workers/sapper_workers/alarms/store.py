"""A lane's alarms: their ids, their revisions, and an index by position."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sapper_workers.records import Alarm

SAME_OBJECT_M = 0.4
"""An observation this near an earlier alarm is of the same object."""
MAX_STORED_ALARMS = 2_000
"""Alarms that a second pass can still revise."""


def _get_metre_bins(alarm: Alarm) -> range:
    along_m = (alarm.along_m, *(alarm.ends_m or ())[::2])
    return range(math.floor(min(along_m)), math.floor(max(along_m)) + 1)


def compute_distance_m(alarm: Alarm, along_m: float, across_m: float) -> float:
    """Return the distance to `alarm`, or to the segments from a wire's middle to its ends."""
    middle, ends_m = complex(alarm.along_m, alarm.across_m), alarm.ends_m
    offset = complex(along_m, across_m) - middle
    halves = [complex(*ends_m[:2]) - middle, complex(*ends_m[2:]) - middle] if ends_m else []
    nearest = (min(max((offset / half).real, 0), 1) * half for half in halves if half)
    return min((abs(offset - point) for point in nearest), default=abs(offset))


class AlarmStore:
    def __init__(self, first_id: int, known: Iterable[Alarm]) -> None:
        self.next_id = first_id
        self._alarms: dict[int, Alarm] = {}
        self._by_metre: dict[int, set[int]] = {}
        for alarm in known:
            self._store_alarm(alarm)
            self.next_id = max(self.next_id, alarm.id + 1)

    def __getitem__(self, alarm_id: int) -> Alarm:
        return self._alarms[alarm_id]

    def __iter__(self) -> Iterator[Alarm]:
        return iter(list(self._alarms.values()))

    def get_current(self, alarm_id: int) -> Alarm:
        """Return the alarm `alarm_id`, or the one that has superseded it."""
        alarm = self._alarms[alarm_id]
        while alarm.superseded_by is not None:
            alarm = self._alarms[alarm.superseded_by]
        return alarm

    def find_near(
        self, along_m: float, across_m: float, within_m: float = SAME_OBJECT_M
    ) -> list[Alarm]:
        """Return the current alarms near a position, nearest first. A wire counts full length."""
        bins_m = range(math.floor(along_m - within_m), math.floor(along_m + within_m) + 1)
        ids = {alarm_id for bin_m in bins_m for alarm_id in self._by_metre.get(bin_m, ())}
        distances = sorted((compute_distance_m(self[n], along_m, across_m), n) for n in ids)
        return [self._alarms[alarm_id] for distance, alarm_id in distances if distance <= within_m]

    def touch_alarm(self, alarm: Alarm) -> Alarm:
        """Mark `alarm` as recently used, so that it is evicted last."""
        return self._store_alarm(alarm)

    def add_alarm(self, alarm: Alarm) -> Alarm:
        """Store `alarm` under the next id."""
        self.next_id += 1
        return self._store_alarm(replace(alarm, id=self.next_id - 1, revision=0))

    def revise_alarm(self, alarm_id: int, alarm: Alarm) -> Alarm:
        """Store `alarm` as the next revision of `alarm_id`, which keeps its `raised_at_m`."""
        old = self._alarms[alarm_id]
        return self._store_alarm(
            replace(alarm, id=alarm_id, revision=old.revision + 1, raised_at_m=old.raised_at_m)
        )

    def supersede_alarm(self, alarm_id: int, by: int) -> Alarm:
        return self.revise_alarm(alarm_id, replace(self[alarm_id], superseded_by=by, settled=True))

    def _store_alarm(self, alarm: Alarm) -> Alarm:
        self._evict_alarm(alarm.id)
        if len(self._alarms) >= MAX_STORED_ALARMS:
            self._evict_alarm(next(iter(self._alarms)))
        self._alarms[alarm.id] = alarm
        if alarm.superseded_by is None:
            for bin_m in _get_metre_bins(alarm):
                self._by_metre.setdefault(bin_m, set()).add(alarm.id)
        return alarm

    def _evict_alarm(self, alarm_id: int) -> None:
        if alarm := self._alarms.pop(alarm_id, None):
            for bin_m in _get_metre_bins(alarm):
                self._by_metre.get(bin_m, set()).discard(alarm_id)
                if not self._by_metre.get(bin_m):
                    self._by_metre.pop(bin_m, None)
