"""Radars and soils drawn widely, so that a detector trained on them suits radars it never saw.

The presets `wide` and `monocycle` lie outside these draws, for reporting: no antenna is drawn with
a beam over 135 degrees, or with a pulse of order under 2.
"""

import math

import numpy as np

from sapper.simulator.items import MINES
from sapper.simulator.lane import Simulation
from sapper.simulator.radar import Radar
from sapper.simulator.scene import Scene
from sapper.simulator.soil import Soil


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_radar(rng: np.random.Generator, samples: int = 128) -> Radar:
    grounded = rng.random() < 0.2
    height_m = rng.uniform(0, 0.09) if grounded else rng.triangular(0.15, 0.2, 0.4)
    pulse_ghz = draw_log_uniform(rng, 0.85, 1.8)
    spacing_m = 0.165 if rng.random() < 0.4 else rng.uniform(0.1, 0.22)
    return Radar(
        channel_spacing_m=spacing_m,
        samples=samples,
        window_ns=min(15, 18 / pulse_ghz),
        pulse_ghz=pulse_ghz,
        pulse_order=rng.uniform(2, 5),
        pulse_phase_deg=rng.uniform(0, 360),
        time_zero_ns=rng.uniform(1.8, 2.8) / pulse_ghz,
        height_m=height_m,
        beam_deg=rng.uniform(65, 135),
        offset_m=rng.uniform(0.03, 0.18),
        staggered=bool(not grounded and rng.random() < 0.7),
        coupling=rng.uniform(0.2, 0.7) if grounded else draw_log_uniform(rng, 0.03, 0.25),
        noise=draw_log_uniform(rng, 0.0006, 0.003),
        ringing=rng.uniform(0.01, 0.1),
        gain_spread=rng.uniform(0.03, 0.2),
        delay_spread_ns=rng.uniform(0.02, 0.12),
        jitter_ns=rng.uniform(0.002, 0.012),
        heave_m=rng.uniform(0, 0.003) if grounded else rng.uniform(0.003, 0.018),
    )


def draw_soil(rng: np.random.Generator) -> Soil:
    permittivity = draw_log_uniform(rng, 3.8, 14)
    return Soil(
        permittivity=permittivity,
        loss_db_per_m=permittivity**1.5 * draw_log_uniform(rng, 0.25, 0.9),
        roughness_m=rng.uniform(0.0015, 0.0048),
        mottling=rng.uniform(0.03, 0.1),
        rocks_per_m2=draw_log_uniform(rng, 0.2, 2.5),
        subgrade_m=rng.uniform(0.14, 0.32),
        subgrade_reflection=draw_log_uniform(rng, 0.01, 0.1) * (1 if rng.random() < 0.25 else -1),
    )


def draw_lane(seed: int, length_m: float = 30, samples: int = 128) -> Simulation:
    """A training lane with a radar, a soil and mine shapes of its own."""
    rng = np.random.default_rng(seed)
    radar, soil = draw_radar(rng, samples), draw_soil(rng)
    scene = Scene(
        mines_per_m2=0.25,
        mine_types=(*MINES, *MINES[1:], "plastic_small", "metal_small"),
        clutter=rng.uniform(0.7, 2),
        lead_in_m=1,
        varied_mines=True,
    )
    return Simulation(length_m, seed, radar, soil, scene)
