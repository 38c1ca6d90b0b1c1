"""Whether two wire alarms lie on one wire, and the alarm that spans both."""

import cmath
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from sapper_workers.alarms.store import SAME_OBJECT_M, compute_distance_m
from sapper_workers.records import Alarm

SAME_BEARING_DEG = 25
MAX_GAP_M = 1.0
"""Collinear pieces with a shorter gap between them are one wire."""
MAX_OFFSET_M = 0.25
"""Pieces are collinear if all of their ends lie this near to the line that spans them."""
MIN_EXTENSION_M = 0.3


def compute_length_m(wire: Alarm) -> float:
    return math.dist(wire.ends_m[:2], wire.ends_m[2:]) if wire.ends_m else 0.0


def are_same_wire(one: Alarm, other: Alarm) -> bool:
    if one.bearing_deg is None or other.bearing_deg is None:
        return False
    if abs((one.bearing_deg - other.bearing_deg + 90) % 180 - 90) > SAME_BEARING_DEG:
        return False
    pairs = (one, other), (other, one)
    if any(compute_distance_m(a, b.along_m, b.across_m) <= SAME_OBJECT_M for a, b in pairs):
        return True
    ends = _list_ends([one, other])
    start, end = _find_span(ends)
    gap_m = abs(end - start) - compute_length_m(one) - compute_length_m(other)
    direction = cmath.rect(1, cmath.phase(end - start))
    offset_m = max(abs(((point - start) / direction).imag) for point in ends)
    return gap_m < MAX_GAP_M and offset_m < MAX_OFFSET_M


def merge_wires(wires: Sequence[Alarm]) -> Alarm:
    """Return the strongest of `wires` (the first of equals), extended to span the others."""
    best = max(wires, key=lambda wire: round(wire.score, 2))
    start, end = _find_span(_list_ends(wires))
    if abs(end - start) < compute_length_m(best) + MIN_EXTENSION_M:
        return best
    middle = (start + end) / 2
    return replace(
        best,
        along_m=middle.real,
        across_m=middle.imag,
        ends_m=(start.real, start.imag, end.real, end.imag),
        bearing_deg=math.degrees(cmath.phase(end - start)),
    )


def _list_ends(wires: Sequence[Alarm]) -> list[complex]:
    """Return points as `along_m + 1j * across_m`."""
    return [complex(*w.ends_m[i : i + 2]) for w in wires if w.ends_m for i in (0, 2)]


def _find_span(points: Sequence[complex]) -> tuple[complex, complex]:
    """Return the two points furthest apart, the one with the lower `across_m` first."""
    one, other = max(itertools.combinations(points, 2), key=lambda pair: abs(pair[0] - pair[1]))
    return (one, other) if one.imag <= other.imag else (other, one)
