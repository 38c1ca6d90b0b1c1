"""Random surface relief, soil structure and grass on the full-wave solver's grid.

Arrays are [across, down, along].
"""

import math

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import ndtri

from sapper.simulator.soil import Soil
from sapper.simulator.yee import CELL_M
from sapper_workers.records import F32, F64


class Noise:
    """Draws Gaussian random fields of unit deviation, on cells that are `plan_cell_m` wide."""

    def __init__(self, shape: tuple[int, int, int], plan_cell_m: float, rng: np.random.Generator):
        self._shape, self._rng = shape, rng
        self._cell_m = np.array([plan_cell_m, CELL_M, plan_cell_m])

    def _draw(self, shape: tuple[int, ...], *lengths_m: float) -> F32:
        white = self._rng.standard_normal(shape, np.float32)
        field: F32 = gaussian_filter(white, lengths_m / self._cell_m, mode="wrap", truncate=3)
        return field / np.float32(field.std())

    def draw_volume(self, width_m: float, height_m: float) -> F32:
        return self._draw(self._shape, width_m, height_m, width_m)

    def draw_plan(self, length_m: float) -> F32:
        return self._draw((self._shape[0], 1, self._shape[2]), length_m, 0, length_m)

    def draw_line(self, length_m: float) -> F32:
        return self._draw((1, 1, self._shape[2]), 0, 0, length_m)


def draw_surface_m(
    soil: Soil, across_m: F64, along_m: F64, noise: Noise, rng: np.random.Generator
) -> F32:
    """Return the surface's depth [across, 1, along] under its mean level."""
    across_m = across_m[:, None, None]
    fine, coarse = (noise.draw_plan(rng.uniform(*m)) for m in [(0.015, 0.06), (0.08, 0.25)])
    mix = rng.uniform(0.15, 1.35)
    surface_m = soil.roughness_m * (math.cos(mix) * fine + math.sin(mix) * coarse)

    first_rut_m, track_m = rng.uniform(across_m.min(), across_m.mean()), rng.uniform(1.0, 1.8)
    meander_m = rng.uniform(0, 0.08) * noise.draw_line(1.0)
    for centre_m in (first_rut_m, first_rut_m + track_m):
        offset = (across_m - centre_m - meander_m) / rng.uniform(0.09, 0.22)
        depth_m = soil.rut_m * (1 + rng.uniform(0, 0.4) * noise.draw_line(0.6))
        surface_m = surface_m + depth_m * np.exp(-(offset**2)) * (1 - rng.uniform(0, 1) * offset**2)

    bearing = math.radians(soil.furrow_bearing_deg)
    distance_m = across_m * math.cos(bearing) + along_m * math.sin(bearing)
    phase = 2 * np.pi * (distance_m / soil.furrow_period_m + rng.random())
    phase = phase + rng.uniform(0, 0.6) * noise.draw_plan(0.4)
    surface_m = surface_m + soil.furrow_m * (
        np.sin(phase) + rng.uniform(-0.3, 0.3) * np.cos(2 * phase)
    )
    return np.asarray(surface_m, np.float32)


def draw_permittivity(soil: Soil, depth_m: F32, noise: Noise, rng: np.random.Generator) -> F32:
    """Return the static permittivity of cells at `depth_m` under the surface."""
    grain_m = rng.uniform(0.02, 0.07)
    logarithm = soil.mottling * noise.draw_volume(grain_m, grain_m * rng.uniform(0.4, 1))
    logarithm += soil.mottling * rng.uniform(0, 0.8) * noise.draw_plan(0.3)
    logarithm += math.log(soil.top_ratio) * np.exp(-((depth_m.clip(0) / soil.top_m) ** 2))
    relief = rng.uniform(0.03, 0.2) * noise.draw_plan(rng.uniform(0.15, 0.5))
    below = ((depth_m - soil.subgrade_m * np.exp(relief)) / rng.uniform(0.015, 0.06) + 0.5).clip(
        0, 1
    )
    reflection = min(max(soil.subgrade_reflection, -0.9), 0.9)
    logarithm += 2 * math.log((1 - reflection) / (1 + reflection)) * below
    permittivity = (soil.permittivity * np.exp(logarithm)).clip(1.2, 80)
    if soil.stones:
        size_m = rng.uniform(0.008, 0.025)
        stones = noise.draw_volume(size_m, size_m) + float(ndtri(soil.stones))
        permittivity += (3 * stones + 0.5).clip(0, 1) * (rng.uniform(4, 9) - permittivity)
    return np.asarray(permittivity, np.float32)


def draw_grass(soil: Soil, depth_m: F32, noise: Noise, rng: np.random.Generator) -> F32:
    """Return what clumps of vertical blades add to the air's permittivity."""
    if not soil.grass_m:
        return np.zeros_like(depth_m)
    plan = depth_m.shape[0], 1, depth_m.shape[2]
    clumps = noise.draw_plan(rng.uniform(0.015, 0.12))
    height_m = soil.grass_m * np.exp(rng.uniform(0, 0.3) * (clumps + rng.standard_normal(plan)))
    density = np.exp(rng.uniform(0.1, 0.9) * clumps)
    cover = rng.uniform(0.1, 1)  # the share of cells that hold blades
    blades = soil.grass_density * density / density.mean() * (rng.random(plan) < cover) / cover
    share = (1 + depth_m / height_m.astype(np.float32)).clip(0, 1)
    return np.asarray(blades.astype(np.float32) * share ** rng.uniform(0.05, 1), np.float32)
