"""Lanes of field ground for the full-wave solver, and the seeded set that trains the model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sapper.simulator.draws import draw_log_uniform
from sapper.simulator.field_items import (
    REFERENCE_DEPTH_M,
    draw_clutter,
    draw_reference_mine,
    draw_threat,
    draw_wire,
    place_item,
)
from sapper.simulator.items import Item
from sapper.simulator.lane import Simulation
from sapper.simulator.parsing import get_preset
from sapper.simulator.radar import LIGHT_M_PER_NS, Radar
from sapper.simulator.scene import Scene
from sapper.simulator.soil import Soil

type Ranges = Mapping[str, tuple[float, float]]

_ROAD: Ranges = {
    "water": (0.04, 0.2),
    "clay": (0.05, 0.6),
    "roughness_m": (0.0015, 0.006),
    "mottling": (0.02, 0.12),
    "stones": (-0.03, 0.02),
    "rut_m": (-0.01, 0.02),
    "furrow_m": (0, 0),
    "furrow_period_m": (0.3, 0.9),
    "grass_m": (0, 0),
}
TERRAINS: Mapping[str, Ranges] = {
    name: {**_ROAD, **ranges}
    for name, ranges in {
        "road": {},
        "dirt": {"roughness_m": (0.002, 0.01), "rut_m": (0, 0.045), "furrow_m": (-0.012, 0.012)},
        "sand": {
            "water": (0.02, 0.09),
            "clay": (0, 0.1),
            "roughness_m": (0.002, 0.01),
            "rut_m": (-0.01, 0.05),
            "furrow_m": (-0.008, 0.014),
        },
        "clay": {
            "water": (0.15, 0.32),
            "clay": (0.5, 1),
            "roughness_m": (0.002, 0.012),
            "rut_m": (0, 0.05),
        },
        "gravel": {
            "water": (0.03, 0.13),
            "clay": (0, 0.35),
            "roughness_m": (0.004, 0.013),
            "stones": (0.02, 0.25),
            "rut_m": (-0.01, 0.035),
            "furrow_m": (-0.01, 0.016),
        },
        "ploughed": {
            "water": (0.07, 0.24),
            "clay": (0.2, 0.8),
            "roughness_m": (0.007, 0.02),
            "mottling": (0.05, 0.2),
            "furrow_m": (0.008, 0.04),
        },
        "grass": {"water": (0.07, 0.26), "roughness_m": (0.003, 0.013), "grass_m": (0.04, 0.18)},
        "mixed": {
            "water": (0.01, 0.3),
            "clay": (0, 1),
            "roughness_m": (0.002, 0.018),
            "mottling": (0.03, 0.2),
            "stones": (-0.1, 0.2),
            "rut_m": (-0.03, 0.06),
            "furrow_m": (-0.03, 0.03),
            "furrow_period_m": (0.15, 1.2),
            "grass_m": (-0.2, 0.2),
        },
    }.items()
}
"""The range of each property. A draw below 0 is 0, so that some lanes lack that feature."""
SCAN_COUNT, CHANNEL_COUNT = 132, 12
"""Of a lane of the training set."""
REFERENCE_DEPTHS_M = REFERENCE_DEPTH_M, REFERENCE_DEPTH_M, REFERENCE_DEPTH_M, 0.2
_LOSS_DB_PER_M_PER_SIEMENS = 1636  # over the refractive index


def draw_terrain(ranges: Ranges, rng: np.random.Generator) -> Soil:
    """Permittivity follows the water content (Topp, Davis and Annan, 1980), and loss the clay."""
    drawn = {name: max(rng.uniform(*bounds), 0) for name, bounds in ranges.items()}
    water, clay = drawn.pop("water"), drawn.pop("clay")
    permittivity = 3.03 + 9.3 * water + 146 * water**2 - 76.7 * water**3
    siemens_per_m = 0.001 + water * (0.02 + 0.25 * clay) * rng.uniform(0.3, 1.3)
    washboard = drawn["furrow_m"] < 0.015 and rng.random() < 0.7
    return Soil(
        permittivity=permittivity,
        loss_db_per_m=_LOSS_DB_PER_M_PER_SIEMENS * siemens_per_m / permittivity**0.5,
        dispersion=(0.02 + 0.28 * clay) * rng.uniform(0.3, 1.3),
        top_ratio=max(draw_log_uniform(rng, 0.6, 1.45), 2.7 / permittivity),
        top_m=rng.uniform(0.02, 0.12),
        rocks_per_m2=0,
        subgrade_m=rng.uniform(0.12, 0.42),
        subgrade_reflection=draw_log_uniform(rng, 0.008, 0.13) * (1 if rng.random() < 0.35 else -1),
        furrow_bearing_deg=90 if washboard else rng.choice([0, 90, *rng.uniform(0, 180, 2)]),
        grass_density=draw_log_uniform(rng, 0.04, 0.9),
        **drawn,
    )


def draw_field_items(
    size_m: tuple[float, float],
    threats_per_m2: float,
    clutter_per_m2: float,
    wires_per_m2: float,
    rng: np.random.Generator,
    gap_m: float = 0.6,
) -> list[Item]:
    """Threats lie `gap_m` apart, edge to edge, but one in ten lies as close as it happens to."""
    area_m2 = size_m[0] * size_m[1]
    items: list[Item] = []
    for _ in range(round(threats_per_m2 * area_m2)):
        items += place_item(
            draw_threat(rng), items, size_m, gap_m if rng.random() < 0.9 else 0.08, rng
        )
    for _ in range(round(clutter_per_m2 * area_m2)):
        items += place_item(draw_clutter(rng), items, size_m, rng.uniform(0.02, 0.25), rng)
    return items + [
        draw_wire(items, size_m, rng) for _ in range(rng.poisson(wires_per_m2 * area_m2))
    ]


def move_to_terrain(drive: Simulation, terrain: str) -> Simulation:
    """Return `drive` over a draw of the named terrain, with the field's threats and clutter in
    place of the road's. Items that the scene places or scatters by name stay.
    """
    rng, scene = np.random.default_rng([drive.seed, 7]), drive.scene
    soil = draw_terrain(get_preset("terrain", terrain, TERRAINS), rng)
    size_m = drive.length_m, drive.radar.width_m
    items = draw_field_items(size_m, scene.mines_per_m2, scene.clutter, 0, rng)
    scene = replace(scene, mines_per_m2=0, clutter=0, items=[*scene.items, *items])
    return Simulation(drive.length_m, drive.seed, drive.radar, soil, scene)


def _draw_wideband_radar(rng: np.random.Generator, grounded: bool) -> Radar:
    """An array with no electronics of its own, and a band that training can narrow at will."""
    height_m = rng.uniform(0.025, 0.09) if grounded else rng.triangular(0.15, 0.2, 0.4)
    flaws = "coupling", "noise", "ringing", "gain_spread", "delay_spread_ns", "jitter_ns", "heave_m"
    ideal = Radar(
        channels=CHANNEL_COUNT,
        channel_spacing_m=rng.choice([0.135, 0.15, *6 * [0.165], 0.18]),
        offset_m=rng.choice([0.06, 0.09, 0.09, 0.09, 0.12, 0.15]),
        polarisation="along" if rng.random() < 0.45 else "across",
        height_m=height_m,
        samples=56,
        window_ns=11.2,
        pulse_ghz=1.0,
        pulse_order=2,
        pulse_phase_deg=0,
        time_zero_ns=max(2.1 - 2 * height_m / LIGHT_M_PER_NS, 0),
    )
    return ideal.model_copy(update=dict.fromkeys(flaws, 0.0))


def _build_lane(seed: int, radar: Radar, soil: Soil, items: list[Item]) -> Simulation:
    scene = Scene(mines_per_m2=0, clutter=0, items=items)
    return Simulation(SCAN_COUNT * radar.step_m, seed, radar, soil, scene)


def draw_practice_lane(seed: int) -> Simulation:
    """A full-wave trace is costly, so these lanes are crowded. Those with an odd `seed` have
    smooth ground and the most objects, which training adds to the ground of other lanes.
    """
    rng, grounded = np.random.default_rng([seed, 4]), seed % 23 == 22
    terrain = "road" if grounded else list(TERRAINS)[seed // 2 % len(TERRAINS)]
    radar, soil = _draw_wideband_radar(rng, grounded), draw_terrain(TERRAINS[terrain], rng)
    size_m, wires_per_m2 = (SCAN_COUNT * radar.step_m, radar.width_m), 0.2 * (seed % 5 == 0)
    if seed % 2:
        bare = dict.fromkeys(("rut_m", "furrow_m", "grass_m", "stones"), 0.0)
        smooth = {"roughness_m": rng.uniform(0.001, 0.003), "mottling": rng.uniform(0.015, 0.04)}
        soil = soil.model_copy(update=bare | smooth)
        items = draw_field_items(size_m, 1.25, 1.0, wires_per_m2, rng, gap_m=0.36)
    else:
        items = draw_field_items(size_m, 0.55, rng.uniform(0.5, 1.8), wires_per_m2, rng, gap_m=0.5)
    return _build_lane(seed, radar, soil, items)


def draw_validation_lane(seed: int) -> Simulation:
    """Objects are as sparse as on a trial lane. The terrain is `seed` modulo their count."""
    rng = np.random.default_rng([seed, 5])
    soil = draw_terrain(list(TERRAINS.values())[seed % len(TERRAINS)], rng)
    radar = _draw_wideband_radar(rng, grounded=False)
    size_m = SCAN_COUNT * radar.step_m, radar.width_m
    items = draw_field_items(size_m, 0.3, rng.uniform(0.5, 1.3), 0.02, rng)
    return _build_lane(seed + 1_000_000, radar, soil, items)


def draw_reference_lane(seed: int) -> Simulation:
    """The validation lane of the same `seed`, with reference mines wherever there is room."""
    lane, rng = draw_validation_lane(seed), np.random.default_rng([seed, 6])
    size_m, items = (lane.length_m, lane.radar.width_m), list(lane.scene.items)
    for depth_m in 4 * REFERENCE_DEPTHS_M:
        obstacles = [
            x if x.kind == "mine" else replace(x, radius_m=x.radius_m - 0.4) for x in items
        ]
        items += place_item(draw_reference_mine(depth_m, rng), obstacles, size_m, 0.5, rng)
    return _build_lane(lane.seed, lane.radar, lane.soil, items)
