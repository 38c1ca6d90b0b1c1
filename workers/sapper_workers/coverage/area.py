"""A lane's coverage in square metres. Every output takes its areas from here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, get_args

import numpy as np

from sapper_workers.coverage.intervals import merge_stretches
from sapper_workers.records import F64, Geometry, State, Stretch

SINGLE_CHANNEL_SWATH_M = 3 / 17
MAX_SWATH_M = 0.35
"""The widest strip of ground that one channel covers."""
_ACROSS_TOLERANCE_M = 1e-6


class Patch(NamedTuple):
    """A rectangle of ground with uniform coverage."""

    from_m: float
    to_m: float
    low_m: float  # across the lane
    high_m: float
    channels: list[int]  # empty between channels
    state: State
    reason: str
    sensitivity: float | None = None
    depth_m: float | None = None

    @property
    def area_m2(self) -> float:
        return (self.to_m - self.from_m) * (self.high_m - self.low_m)


@dataclass(frozen=True)
class CoverageArea:
    """The rectangle between the array's edges, tiled by `patches`."""

    along_m: tuple[float, float]
    across_m: tuple[float, float]
    patches: list[Patch]
    area_m2: dict[State, float]

    @property
    def total_m2(self) -> float:
        return sum(self.area_m2.values())

    @property
    def examined_fraction(self) -> float:
        return self.area_m2["examined"] / self.total_m2 if self.total_m2 else 0.0


def compute_channel_edges_m(geometry: Geometry) -> F64:
    """Return [channel, (low, high)]: half-way to each neighbour, up to `MAX_SWATH_M` in all."""
    across_m, index = np.unique(geometry.channel_across_m, return_inverse=True)
    gaps_m = np.diff(across_m) if len(across_m) > 1 else np.array([SINGLE_CHANNEL_SWATH_M])
    halves_m = np.minimum(gaps_m, MAX_SWATH_M) / 2
    below_m = np.append(halves_m[0], halves_m)[: len(across_m)]
    above_m = np.append(halves_m, halves_m[-1])[: len(across_m)]
    return np.column_stack([across_m - below_m, across_m + above_m])[index]


def group_coverage_bands(
    coverage: Iterable[Stretch], geometry: Geometry
) -> Iterator[tuple[Stretch, list[int]]]:
    """Yield each distinct stretch with each run of adjacent channels that share it."""
    edges_m = compute_channel_edges_m(geometry).tolist()
    bands: dict[Stretch, list[int]] = defaultdict(list)
    for s in coverage:
        key = Stretch(0, s.from_m, s.to_m, s.state, s.reason, s.sensitivity, s.depth_m)
        bands[key].append(s.channel)
    for stretch, channels in bands.items():
        channels.sort(key=lambda channel: (geometry.channel_across_m[channel], channel))
        run = channels[:1]
        for previous, channel in pairwise(channels):
            if edges_m[channel][0] - edges_m[previous][1] > _ACROSS_TOLERANCE_M:
                yield stretch, run
                run = []
            run.append(channel)
        yield stretch, run


def _assign_shared_strips(coverage: Iterable[Stretch], geometry: Geometry) -> list[Stretch]:
    """Merge `coverage` so that channels at one position, which share a strip, agree on it."""
    siblings: dict[float, list[int]] = defaultdict(list)
    for channel, across_m in enumerate(geometry.channel_across_m):
        siblings[across_m].append(channel)
    if len(siblings) == geometry.channels:
        return merge_stretches(coverage)
    return merge_stretches(
        Stretch(channel, s.from_m, s.to_m, s.state, s.reason, s.sensitivity, s.depth_m)
        for s in coverage
        for channel in siblings[geometry.channel_across_m[s.channel]]
    )


def compute_coverage_area(
    coverage: Iterable[Stretch], geometry: Geometry, include_m: Iterable[float] = ()
) -> CoverageArea:
    """Tile the rectangle that holds `coverage` and the along-track positions `include_m`.

    Ground with no stretch (`unreported`) and ground that no channel covers (`between_channels`)
    is not examined. `coverage` may overlap and be in any order.
    """
    stretches, edges_m = list(coverage), compute_channel_edges_m(geometry).tolist()
    ends_m = [*(end_m for s in stretches for end_m in (s.from_m, s.to_m)), *include_m]
    along_m = min(ends_m, default=0.0), max(ends_m, default=0.0)
    # Merging prefers reasons by alphabet, so any reported reason replaces this one.
    stretches += (Stretch(n, *along_m, "not_examined", "unreported") for n in range(len(edges_m)))
    patches = []
    for s, run in group_coverage_bands(_assign_shared_strips(stretches, geometry), geometry):
        extent_m = s.from_m, s.to_m, edges_m[run[0]][0], edges_m[run[-1]][1]
        patches.append(Patch(*extent_m, run, s.state, s.reason, s.sensitivity, s.depth_m))
    strips_m = sorted(edges_m)
    for (_, low_m), (high_m, _) in pairwise(strips_m):
        if high_m - low_m > _ACROSS_TOLERANCE_M and along_m[1] > along_m[0]:
            patches.append(Patch(*along_m, low_m, high_m, [], "not_examined", "between_channels"))
    area_m2: dict[State, float] = dict.fromkeys(get_args(State), 0.0)
    for patch in patches:
        area_m2[patch.state] += patch.area_m2
    patches.sort(key=lambda patch: (patch.from_m, patch.low_m))
    return CoverageArea(along_m, (strips_m[0][0], strips_m[-1][1]), patches, area_m2)
