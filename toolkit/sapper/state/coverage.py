"""One lane's coverage, merged incrementally at a cost that does not grow with the lane."""

import copy
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Self, get_args

from sapper_workers.coverage.area import (
    CoverageArea,
    compute_channel_edges_m,
    compute_coverage_area,
)
from sapper_workers.coverage.intervals import ADJACENCY_TOLERANCE_M, merge_stretches
from sapper_workers.records import Geometry, State, Stretch

BLOCK_LENGTH_M = 50.0
"""Areas are cached in blocks of this length, so that new coverage recomputes only its own."""
MAX_GAP_BLOCKS = 200
"""Of a longer gap, as after an odometer jump, only this many blocks at each end are reported."""

_FROM_M, _TO_M = attrgetter("from_m"), attrgetter("to_m")


class CoverageIndex:
    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self._edges_m = compute_channel_edges_m(geometry).tolist()
        self.extent_m: tuple[float, float] | None = None
        """The range of `along_m` that holds all coverage and alarms; None while there is none."""
        self._channels: dict[int, list[Stretch]] = {}
        self._block_areas_m2: dict[int, dict[State, float]] = {}
        self._stale_blocks: set[int] = set()
        self._whole_area: CoverageArea | None = None

    def add_stretches(self, stretches: Iterable[Stretch]) -> list[int]:
        """Merge in `stretches`, and return the blocks that may have changed."""
        by_channel: dict[int, list[Stretch]] = defaultdict(list)
        spans: set[tuple[float, float, bool]] = set()
        for stretch in stretches:
            by_channel[stretch.channel].append(stretch)
            spans.add((stretch.from_m, stretch.to_m, stretch.state == "not_examined"))
        for channel, added in by_channel.items():
            merged, margin_m = self._channels.setdefault(channel, []), 4 * ADJACENCY_TOLERANCE_M
            low_m, high_m = min(map(_FROM_M, added)) - margin_m, max(map(_TO_M, added)) + margin_m
            overlap = _find_overlap(merged, low_m, high_m)
            merged[overlap] = merge_stretches([*merged[overlap], *added])
        blocks = {block for span in spans for block in _list_blocks(*span)}
        self._stale_blocks |= blocks
        self._whole_area = None
        if spans:
            ends_m = min(span[0] for span in spans), max(span[1] for span in spans)
            blocks.update(self.extend_to(*ends_m))
        return sorted(blocks)

    def extend_to(self, from_m: float, to_m: float) -> list[int]:
        """Make the extent include this range, and return the blocks that gained ground."""
        low_m, high_m = self.extent_m or (from_m, from_m)
        self.extent_m = min(low_m, from_m), max(high_m, to_m)
        gained = [span for span in ((from_m, low_m), (high_m, to_m)) if span[0] < span[1]]
        if gained:
            self._whole_area = None
        return [block for span in gained for block in _list_blocks(*span, is_gap=True)]

    def set_geometry(self, geometry: Geometry) -> list[int]:
        """Replace the geometry, and return the blocks that may have changed."""
        self.geometry, self._whole_area = geometry, None
        self._edges_m = compute_channel_edges_m(geometry).tolist()
        self._stale_blocks.update(self._block_areas_m2)
        return sorted(self._stale_blocks)

    def get_stretches(self, from_m: float = -math.inf, to_m: float = math.inf) -> list[Stretch]:
        """Return the merged stretches that touch the range, unclipped, by channel and position."""
        return [
            stretch
            for channel in range(self.geometry.channels)
            if (merged := self._channels.get(channel))
            for stretch in merged[_find_overlap(merged, from_m, to_m)]
        ]

    def get_state_at(self, along_m: float, across_m: float) -> State:
        """Return the best state of the channels whose strips hold this point."""
        states = {
            stretch.state
            for stretch in self.get_stretches(along_m, along_m)
            if self._edges_m[stretch.channel][0] <= across_m <= self._edges_m[stretch.channel][1]
        }
        return min(states, key=get_args(State).index, default="not_examined")

    def compute_area(self, from_m: float | None = None, to_m: float | None = None) -> CoverageArea:
        """Return the patches and totals of a range, by default of the whole extent."""
        low_m, high_m = self.extent_m or (0.0, 0.0)
        if from_m is None and to_m is None:
            if self._whole_area is None:
                stretches = self.get_stretches()
                self._whole_area = compute_coverage_area(stretches, self.geometry, (low_m, high_m))
            return self._whole_area
        low_m = low_m if from_m is None else from_m
        high_m = max(low_m, high_m if to_m is None else to_m)
        clipped = [_clip_stretch(s, low_m, high_m) for s in self.get_stretches(low_m, high_m)]
        clipped = [stretch for stretch in clipped if stretch.to_m > stretch.from_m]
        return compute_coverage_area(clipped, self.geometry, (low_m, high_m))

    def get_block_area(self, block: int) -> CoverageArea:
        """Return the part of the extent from `block * BLOCK_LENGTH_M` to the next block."""
        low_m, high_m = self.extent_m or (0.0, 0.0)
        from_m, to_m = block * BLOCK_LENGTH_M, (block + 1) * BLOCK_LENGTH_M
        area = self.compute_area(max(from_m, low_m), min(to_m, high_m))
        self._block_areas_m2[block] = area.area_m2
        self._stale_blocks.discard(block)
        return area

    def get_area_m2(self) -> dict[State, float]:
        """Return `compute_area().area_m2`, recomputing only the blocks that have changed."""
        for block in list(self._stale_blocks):
            self.get_block_area(block)
        blocks = self._block_areas_m2.values()
        examined_m2 = math.fsum(area_m2["examined"] for area_m2 in blocks)
        degraded_m2 = math.fsum(area_m2["degraded"] for area_m2 in blocks)
        # Blocks inside a long gap are not cached, so the remainder is found by subtraction.
        total_m2 = compute_coverage_area((), self.geometry, self.extent_m or ()).total_m2
        remainder_m2 = max(round(total_m2 - examined_m2 - degraded_m2, 6), 0.0)
        return {"examined": examined_m2, "degraded": degraded_m2, "not_examined": remainder_m2}

    def copy(self) -> Self:
        duplicate = copy.copy(self)
        duplicate._channels = {channel: list(merged) for channel, merged in self._channels.items()}
        duplicate._block_areas_m2 = dict(self._block_areas_m2)
        duplicate._stale_blocks = set(self._stale_blocks)
        return duplicate


def _find_overlap(merged: list[Stretch], from_m: float, to_m: float) -> slice:
    return slice(bisect_left(merged, from_m, key=_TO_M), bisect_right(merged, to_m, key=_FROM_M))


def _clip_stretch(stretch: Stretch, from_m: float, to_m: float) -> Stretch:
    if from_m <= stretch.from_m and stretch.to_m <= to_m:
        return stretch
    return replace(stretch, from_m=max(stretch.from_m, from_m), to_m=min(stretch.to_m, to_m))


def _list_blocks(from_m: float, to_m: float, is_gap: bool) -> Iterable[int]:
    blocks = range(math.floor(from_m / BLOCK_LENGTH_M), math.floor(to_m / BLOCK_LENGTH_M) + 1)
    if is_gap and len(blocks) > 2 * MAX_GAP_BLOCKS:
        return [*blocks[:MAX_GAP_BLOCKS], *blocks[-MAX_GAP_BLOCKS:]]
    return blocks
