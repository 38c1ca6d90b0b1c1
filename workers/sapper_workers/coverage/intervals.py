"""Merging of stretches. This module and `area` load no compiler, for the tools that only read."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import get_args

from sapper_workers.coverage.cells import CellStatus
from sapper_workers.records import State, Stretch

ADJACENCY_TOLERANCE_M = 1e-6
_STATE_RANK = {state: rank for rank, state in enumerate(get_args(State))}


def _rank_status(status: CellStatus) -> tuple[int, float, float, str]:
    """Sort key: best state, then highest sensitivity, greatest depth, and reason by alphabet."""
    sensitivity, depth_m = status.sensitivity or 0.0, status.depth_m or 0.0
    return _STATE_RANK[status.state], -sensitivity, -depth_m, status.reason


def _merge_channel(stretches: list[Stretch]) -> list[tuple[float, float, CellStatus]]:
    edges: list[tuple[float, int, CellStatus]] = []
    for stretch in stretches:
        status = CellStatus(stretch.state, stretch.reason, stretch.sensitivity, stretch.depth_m)
        edges += (stretch.from_m, 1, status), (stretch.to_m, -1, status)
    edges.sort(key=lambda edge: edge[0])
    runs: list[tuple[float, float, CellStatus]] = []
    active: Counter[CellStatus] = Counter()
    for (from_m, change, status), (to_m, _, _) in itertools.pairwise(edges):
        active[status] += change
        if not active[status]:
            del active[status]
        if to_m - from_m <= ADJACENCY_TOLERANCE_M or not active:
            continue
        best = min(active, key=_rank_status) if len(active) > 1 else next(iter(active))
        if runs and from_m - runs[-1][1] <= 4 * ADJACENCY_TOLERANCE_M:
            from_m = runs.pop()[0] if runs[-1][2] == best else runs[-1][1]
        runs.append((from_m, to_m, best))
    return runs


def merge_stretches(stretches: Iterable[Stretch]) -> list[Stretch]:
    """Sort `stretches` and join equal ones that touch. Where passes overlap, the best one wins."""
    by_channel: dict[int, list[Stretch]] = defaultdict(list)
    for stretch in stretches:
        by_channel[stretch.channel].append(stretch)
    return [
        Stretch(channel, from_m, to_m, *status)
        for channel in sorted(by_channel)
        for from_m, to_m, status in _merge_channel(by_channel[channel])
    ]
