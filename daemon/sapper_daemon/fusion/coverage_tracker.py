"""Keeps each channel's published coverage contiguous, whatever the earlier stages lost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from sapper_workers.records import Reason, Stretch

TOLERANCE_M = 1e-6
MAX_PENDING_ROWS = 96  # more than the lag of the slowest detector


@dataclass(slots=True)
class _Run:
    """Adjacent stretches of one channel that differ from `first` only in their extent."""

    first: Stretch
    from_m: float
    to_m: float
    row_index: int

    def try_extend(self, new: Stretch) -> bool:
        first = self.first
        if (
            new.from_m > self.to_m + TOLERANCE_M
            or new.to_m < self.from_m - TOLERANCE_M
            or (new.reason, new.sensitivity, new.depth_m)
            != (first.reason, first.sensitivity, first.depth_m)
        ):
            return False
        self.from_m, self.to_m = min(self.from_m, new.from_m), max(self.to_m, new.to_m)
        return True

    def to_stretch(self) -> Stretch:
        return replace(self.first, from_m=self.from_m, to_m=self.to_m)


class CoverageTracker:
    """Each channel's published coverage is one interval, which contains the lane's origin.

    Unexamined ground is known at once, while the scored ground before it waits for the slowest
    detector. Such stretches are held until the ground between arrives. Any other hole is published
    as `missing`.
    """

    def __init__(self, channel_count: int, extents_m: Mapping[int, tuple[float, float]]) -> None:
        """`extents_m` is each channel's interval in the journal."""
        extents = [extents_m.get(channel, (0.0, 0.0)) for channel in range(channel_count)]
        self._low_m = [min(low_m, 0.0) for low_m, _ in extents]
        self._high_m = [max(high_m, 0.0) for _, high_m in extents]
        self._initial_extent_m = max(self._low_m), min(self._high_m)
        self._runs: list[list[_Run]] = [[] for _ in range(channel_count)]
        self._row_count = 0

    def was_published(self, along_m: float) -> bool:
        """Whether every channel's coverage there was in the journal when this object was made."""
        return self._initial_extent_m[0] < along_m < self._initial_extent_m[1]

    def add_stretches(self, stretches: Iterable[Stretch], row_count: int, is_replay: bool) -> None:
        """Add the coverage that `row_count` rows gave. A replay never revises published ground."""
        self._row_count += row_count
        for new in stretches:
            if is_replay and self._is_published(new):
                continue
            runs = self._runs[new.channel]
            if not (runs and runs[-1].try_extend(new)):
                runs.append(_Run(new, new.from_m, new.to_m, self._row_count))

    def get_unpublished_stretches(self) -> list[Stretch]:
        return [run.to_stretch() for runs in self._runs for run in runs]

    def take_stretches(self, is_final: bool = False, end_m: float | None = None) -> list[Stretch]:
        """Remove and return what can be published. Coverage is extended to `end_m` if given."""
        stretches: list[Stretch] = []
        for channel, runs in enumerate(self._runs):
            runs.sort(key=lambda run: self._get_distance_m(channel, run.from_m, run.to_m))
            # Nothing is pending before scored ground, or before a run that has timed out.
            released_count = max(
                (i + 1 for i, run in enumerate(runs) if is_final or not self._may_wait(run)),
                default=0,
            )
            held = []
            for index, run in enumerate(runs):
                distance_m = self._get_distance_m(channel, run.from_m, run.to_m)
                if index >= released_count and distance_m > TOLERANCE_M:
                    held.append(run)
                else:
                    stretches += self._extend_interval(channel, run.from_m, run.to_m)
                    stretches.append(run.to_stretch())
            runs[:] = held
            if end_m is not None:
                stretches += self._extend_interval(channel, end_m, end_m)
        return stretches

    def _may_wait(self, run: _Run) -> bool:
        is_recent = self._row_count - run.row_index < MAX_PENDING_ROWS
        return is_recent and run.first.state == "not_examined"

    def _get_distance_m(self, channel: int, from_m: float, to_m: float) -> float:
        return max(from_m - self._high_m[channel], self._low_m[channel] - to_m)

    def _is_published(self, stretch: Stretch) -> bool:
        low_m, high_m = self._low_m[stretch.channel], self._high_m[stretch.channel]
        return low_m - TOLERANCE_M <= stretch.from_m and stretch.to_m <= high_m + TOLERANCE_M

    def _extend_interval(self, channel: int, from_m: float, to_m: float) -> list[Stretch]:
        """Return the hole, if any, between the published interval and this one."""
        low_m, high_m = self._low_m[channel], self._high_m[channel]
        self._low_m[channel], self._high_m[channel] = min(low_m, from_m), max(high_m, to_m)
        return [
            Stretch(channel, start_m, end_m, "not_examined", Reason.MISSING.name.lower())
            for start_m, end_m in ((high_m, from_m), (to_m, low_m))
            if end_m - start_m > TOLERANCE_M
        ]
