"""Pairs a lane's journalled fault changes into intervals."""

from dataclasses import dataclass, replace
from typing import Self

from sapper_protocol.outbound import FaultChange


@dataclass(frozen=True)
class FaultInterval:
    code: str
    text: str
    blocking: bool
    """Whether ground was not being examined during the fault."""
    start_time: float | None
    """None if the fault began before the lane opened."""
    end_time: float | None
    """None if the fault had not ended by the lane's last event."""
    from_m: float | None
    to_m: float | None


class FaultLog:
    def __init__(self) -> None:
        self.intervals: list[FaultInterval] = []
        self._active_indices: dict[str, int] = {}

    def apply_event(self, event: FaultChange) -> None:
        index = self._active_indices.get(event.code)
        if index is None:
            # A fault's end with no start is that of a fault which began before the lane did.
            time, along_m = (event.time, event.along_m) if event.active else (None, None)
            index = self._active_indices[event.code] = len(self.intervals)
            self.intervals.append(
                FaultInterval(event.code, event.text, event.blocking, time, None, along_m, None)
            )
        if not event.active:
            del self._active_indices[event.code]
            interval = self.intervals[index]
            self.intervals[index] = replace(interval, end_time=event.time, to_m=event.along_m)

    def copy(self) -> Self:
        duplicate = type(self)()
        duplicate.intervals = list(self.intervals)
        duplicate._active_indices = dict(self._active_indices)
        return duplicate
