"""Lanes with mines like the reference mine, prepared for the injection of faults."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sapper.formats.truth import Target
from sapper.recording import Recording
from sapper.simulator import SOILS, Radar, Scene, Simulation, field, item
from sapper.simulator.draws import draw_radar, draw_soil
from sapper.simulator.field_items import REFERENCE_RADIUS_M
from sapper.simulator.split_step import solve_split_step
from sapper.training.lanes import LabelledRecording
from sapper.training.variants import SourceLane, apply_radar, load_source
from sapper_workers.records import F32, Geometry

type Twin = tuple[LabelledRecording, Recording | None]
"""An ideal lane with reference mines, and the same lane without them if there is one."""

_RADIUS_RANGE_M = 0.095, 0.17
_ROUND_PLASTIC_TYPES = "plastic_reference", "plastic_large", "plastic_medium"


class MineLane(NamedTuple):
    scans: F32  # [1 or 2, scan, channel, sample]: with its mines, then its twin without them
    geometry: Geometry
    targets: Sequence[Target]
    periods: F32  # [sample]: time after the ground bounce, whose amplitude is 1


def is_like_reference(target: Target) -> bool:
    """Whether `target` is a buried round plastic mine of about the reference mine's size."""
    has_size = _RADIUS_RANGE_M[0] <= target.radius_m <= _RADIUS_RANGE_M[1]
    return target.type in _ROUND_PLASTIC_TYPES and has_size and (target.depth_m or 0) > 0.02


def simulate_lane(seed: int, length_m: float = 15) -> LabelledRecording:
    """Return a ray-simulated lane with reference mines at many depths."""
    random = np.random.default_rng([17, seed])
    radar, soil = draw_radar(random), draw_soil(random)
    if seed % 3 == 0:
        radar, soil = Radar(samples=128), list(SOILS.values())[seed // 3 % len(SOILS)]
    mines = [
        item(
            "plastic_large",
            along_m + random.uniform(-0.3, 0.3) + 1.1 * (column % 2),
            across_m + random.uniform(-0.1, 0.1),
            int(random.integers(1 << 30)),
            radius_m=REFERENCE_RADIUS_M,
            depth_m=0.1 if random.random() < 0.5 else random.uniform(0.04, 0.26),
        )
        for along_m in np.arange(0.8, length_m - 1.6, 2.2).tolist()
        for column, across_m in enumerate(np.arange(0.35, radar.width_m - 0.25, 0.75).tolist())
    ]
    scene = Scene(0, clutter=random.uniform(0, 1.5), items=mines)
    simulation = Simulation(length_m, seed, radar, soil, scene)
    return Recording(simulation.scans(), simulation.geometry), simulation.truth()


def simulate_twins(seeds: Iterable[int]) -> list[Twin]:
    """Solve field-like lanes with and without reference mines: about 2.5 s for each seed."""
    drives = [(field.draw_reference_lane(seed), field.draw_validation_lane(seed)) for seed in seeds]
    return [
        ((solve_split_step(mined), mined.truth()), solve_split_step(bare)) for mined, bare in drives
    ]


def record_twin(
    sources: Sequence[SourceLane], seed: int, noise_db: tuple[float, float]
) -> list[Recording]:
    """Return both lanes of a twin as one random radar records them."""
    first = sources[0]
    same_radar = [replace(first, scans=source.scans) for source in sources]
    return [apply_radar(source, np.random.default_rng(seed), noise_db) for source in same_radar]


def load_twin(twin: Twin) -> list[SourceLane]:
    mined, bare = twin
    return [load_source(mined), *([] if bare is None else [load_source((bare, []))])]


def prepare_mine_lane(recordings: Sequence[Recording], targets: Sequence[Target]) -> MineLane:
    sources = [load_source((recording, targets)) for recording in recordings]
    last, geometry = sources[-1], recordings[0].geometry
    time_ns = np.arange(geometry.samples) * geometry.sample_interval_ns - np.median(last.bounce_ns)
    periods = (time_ns * last.pulse_ghz).astype(np.float32)
    return MineLane(np.stack([source.scans for source in sources]), geometry, targets, periods)
