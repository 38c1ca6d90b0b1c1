"""Scoring wire alarms."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sapper.evaluation.summary import compute_percentile
from sapper.formats.truth import Target
from sapper_workers.records import Alarm

HALO_M = 0.3
"""An alarm this close to the straight line between a wire's ends has found it."""
CROSS_TRACK_TOLERANCE_DEG = 30


class WireScore(NamedTuple):
    wires: int
    found: int
    square_wires: int
    """Those within SQUARE_DEG of the cross-track direction."""
    square_found: int
    median_bearing_error_deg: float
    repeats: int
    """Further alarms on a wire already found."""
    false_wires: int


def _compute_direction(wire: Target) -> complex:
    assert wire.end_along_m is not None and wire.end_across_m is not None
    return complex(wire.end_along_m - wire.along_m, wire.end_across_m - wire.across_m)


def compute_bearing_deg(wire: Target) -> float:
    return math.degrees(np.angle(_compute_direction(wire))) % 180


def compute_distance_m(wire: Target, along_m: float, across_m: float) -> float:
    offset, span = (
        complex(along_m - wire.along_m, across_m - wire.across_m),
        _compute_direction(wire),
    )
    fraction = min(max((offset / span).real, 0), 1) if span else 0
    return abs(offset - fraction * span)


def is_on_wire(alarm: Alarm, wire: Target) -> bool:
    return compute_distance_m(wire, alarm.along_m, alarm.across_m) <= HALO_M


def score_wires(lanes: Iterable[tuple[Iterable[Alarm], Iterable[Target]]]) -> WireScore:
    """Score the alarms raised in each lane against that lane's truth."""
    is_cross_track, found, errors, repeats, false_count = [], [], [], 0, 0
    for alarms, truth in lanes:
        raised = [a for a in alarms if a.kind == "wire" and not a.candidate]
        unmatched = set(range(len(raised)))
        for wire in (target for target in truth if target.kind == "wire"):
            hits = [index for index, alarm in enumerate(raised) if is_on_wire(alarm, wire)]
            unmatched -= set(hits)
            repeats += len(hits[1:])
            found.append(bool(hits))
            is_cross_track.append(abs(compute_bearing_deg(wire) - 90) <= CROSS_TRACK_TOLERANCE_DEG)
            if hits and (bearing := raised[hits[0]].bearing_deg) is not None:
                errors.append(abs((bearing - compute_bearing_deg(wire) + 90) % 180 - 90))
        false_count += len(unmatched)
    square_found = sum(a and b for a, b in zip(is_cross_track, found, strict=True))
    error = compute_percentile(np.array(errors), 50)
    return WireScore(
        len(found), sum(found), sum(is_cross_track), square_found, error, repeats, false_count
    )
