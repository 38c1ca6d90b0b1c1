"""Sections of lanes as a radar with a random fault, or none, would record them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper.formats.truth import Target
from sapper.simulator.draws import draw_log_uniform
from sapper.training.sensitivity.faults import FAULTS, FaultContext
from sapper.training.sensitivity.lanes import MineLane
from sapper_workers.records import F32, Geometry, Reason

_DRIVE_SCANS = 140
_SOUND_FRACTION = 0.25
_WRONG_SCALE_FRACTION = 0.07
_SECOND_FAULT_FRACTION = 0.15


class Drive(NamedTuple):
    scans: F32  # as those of `MineLane`
    geometry: Geometry
    targets: list[Target]
    faulty: NDArray[np.bool_]  # [scan, channel]
    cause: Reason
    scale: float  # odometer metres per true metre


def _select_channels(count: int, random: np.random.Generator) -> slice:
    if random.random() < 0.8:
        return slice(None)
    width = min(count, int(random.choice([1, 1, 2, 3, 5, 8, 17])))
    first = int(random.integers(count - width + 1))
    return slice(first, first + width, int(random.choice([1, 1, 1, 2])) if width > 3 else 1)


def _draw_fault_region(shape: tuple[int, ...], random: np.random.Generator) -> NDArray[np.bool_]:
    scan_count, channel_count = shape
    scans, channels = np.ones(scan_count, np.bool_), np.ones(channel_count, np.bool_)
    if (choice := random.random()) < 0.55:
        first = int(random.uniform(0.3, 0.5) * scan_count) if choice < 0.45 else 0
        length = int(random.uniform(0.2, 0.5) * scan_count) if choice > 0.3 else scan_count
        scans[:first] = scans[first + length :] = False
    if random.random() < 0.25:
        first = int(random.integers(channel_count))
        channels[:] = False
        channels[max(first - round(draw_log_uniform(random, 1, 9)) + 1, 0) : first + 1] = True
    return scans[:, None] & channels


def _inject_faults(
    scans: F32, faulty: NDArray[np.bool_], periods: F32, random: np.random.Generator
) -> Reason:
    """Change `scans` where `faulty`, both lanes of a twin alike. Return the main fault's cause."""
    weights, rows = np.array([fault.weight for fault in FAULTS]), np.flatnonzero(faulty.any(1))
    count = 1 + (random.random() < _SECOND_FAULT_FRACTION)
    faults = [
        FAULTS[index] for index in random.choice(len(FAULTS), count, p=weights / weights.sum())
    ]
    seed = random.integers(1 << 62)
    for lane_scans in scans:
        changed, context = lane_scans[rows], FaultContext(np.random.default_rng(seed), periods)
        for fault in faults:
            changed = fault.apply(changed, context).astype(np.float32)
        lane_scans[faulty] = changed[faulty[rows]]
    return max(fault.cause for fault in faults)


def draw_drive(lane: MineLane, random: np.random.Generator) -> Drive:
    geometry, spacing_m = lane.geometry, lane.geometry.scan_spacing_m
    first = int(random.integers(max(lane.scans.shape[1] - _DRIVE_SCANS, 0) + 1))
    channels, direction = _select_channels(geometry.channels, random), int(random.choice([-1, 1]))
    scans = lane.scans[:, first : first + _DRIVE_SCANS, channels][:, ::direction].copy()
    faulty, cause, scale = np.zeros(scans.shape[1:3], np.bool_), Reason.CLUTTER, 1.0
    if (choice := random.random()) < _WRONG_SCALE_FRACTION:
        scale = draw_log_uniform(random, 0.25, 2.1)
    elif choice > _WRONG_SCALE_FRACTION + _SOUND_FRACTION:
        faulty = _draw_fault_region(faulty.shape, random)
        cause = _inject_faults(scans, faulty, lane.periods, random)
    start_m = (first + (len(faulty) - 1) * (direction < 0)) * spacing_m
    targets = [replace(t, along_m=(t.along_m - start_m) * direction * scale) for t in lane.targets]
    across_m = geometry.channel_across_m[channels]
    geometry = replace(geometry, scan_spacing_m=spacing_m * scale, channel_across_m=across_m)
    return Drive(scans, geometry, targets, faulty, cause, scale)
