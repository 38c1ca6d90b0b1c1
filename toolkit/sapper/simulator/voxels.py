"""Ground and the objects in it as cells of permittivity, for the full-wave solver."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sapper.simulator.items import METAL, Item
from sapper.simulator.radar import LIGHT_M_PER_NS
from sapper.simulator.soil import Soil
from sapper.simulator.terrain import Noise, draw_grass, draw_permittivity, draw_surface_m
from sapper.simulator.yee import CELL_M, COURANT, DEBYE_NS, DEBYE_RATE, TICK_NS
from sapper_workers.records import F32, F64

_SUBCELLS = 3  # samples of a cell along each axis, where an object lies
_CASE_M = 0.004
_ANTENNA_CLEARANCE_M = 0.015
_GROUND_SHAPES = "patch", "pothole"

type Region = tuple[slice, slice, slice]


def _sample_permittivity(item: Item, along_m: F64, across_m: F64, depth_m: F64) -> F64:
    """Return the permittivity at points relative to `item`'s axis and the surface; NaN outside."""
    plan = (along_m + 1j * across_m) * np.exp(-1j * math.radians(item.bearing_deg))
    side = plan.real + 1j * (depth_m - item.depth_m - item.height_m / 2)
    side = side * np.exp(-1j * math.radians(item.tilt_deg))
    u, v = side.real / item.radius_m, plan.imag / (item.radius_m * item.aspect)
    w, below_top_m = 2 * side.imag / item.height_m, side.imag + item.height_m / 2
    if item.shape == "ellipsoid":
        return np.where(u * u + v * v + w * w < 1, item.permittivity, np.nan)
    if item.shape == "cylinder":
        section = 1 - item.taper * u.clip(0) ** 2
        return np.where((v * v + w * w < section) & (abs(u) < 1), item.permittivity, np.nan)
    rim = np.maximum(abs(u), abs(v)) if item.shape == "box" else np.hypot(u, v)
    under_lid_m = below_top_m - item.cap_m * (rim > 0.55) - item.taper * item.height_m * rim**3
    hollow = (rim < item.gap_share) & (abs(under_lid_m - _CASE_M - item.gap_m / 2) < item.gap_m / 2)
    filling = np.where(hollow, 1.0, item.permittivity)
    fuze = (rim * item.radius_m < item.fuze_m) & (below_top_m < _CASE_M + 3 * item.fuze_m)
    return np.where((rim < 1) & (under_lid_m > 0) & (w < 1), np.where(fuze, METAL, filling), np.nan)


class Voxels:
    """Arrays are [across, down, along]; cell 0 of each lies at `corner_m`."""

    def __init__(
        self,
        soil: Soil,
        items: Sequence[Item],
        corner_m: tuple[float, float, float],
        shape: tuple[int, int, int],
        plan_cell_m: float,
        antenna_height_m: float,
        rng: np.random.Generator,
    ) -> None:
        self._soil = soil
        self._cells_m = plan_cell_m, CELL_M, plan_cell_m
        self._axes_m = [
            corner_m[axis] + self._cells_m[axis] * np.arange(shape[axis]) for axis in range(3)
        ]
        noise = Noise(shape, plan_cell_m, rng)
        self._surface_m = draw_surface_m(soil, self._axes_m[0], self._axes_m[2], noise, rng)
        down_m = self._axes_m[1].astype(np.float32)[:, None]
        self._horizontal = draw_permittivity(soil, down_m - self._surface_m, noise, rng)
        for item in items:
            if item.shape in _GROUND_SHAPES:
                self._disturb_ground(item)

        # Where the surface cuts a cell, air and soil act in parallel, or vertically in series.
        depth_m = down_m - self._surface_m
        ground, lower = ((depth_m / CELL_M + half).clip(0, 1) for half in (0.5, 1.0))
        between = (self._horizontal + np.roll(self._horizontal, -1, 1)) / 2
        grass = draw_grass(soil, depth_m, noise, rng)
        self._vertical = 1 / (1 - lower + lower / between) + grass * (1 - lower)
        self._horizontal = 1 + ground * (self._horizontal - 1) + grass * (1 - ground)
        self._lossy = np.maximum(ground, (grass > 0) * np.float32(0.5))
        self._metal = np.zeros(shape, bool)
        for item in items:
            if item.shape == "wire":
                self._add_wire(item)
            elif item.shape not in _GROUND_SHAPES:
                self._add_solid(item)
        air = np.s_[:, : np.searchsorted(self._axes_m[1], _ANTENNA_CLEARANCE_M - antenna_height_m)]
        self._horizontal[air] = self._vertical[air] = 1
        self._lossy[air] = self._metal[air] = 0

    def _find_region(self, item: Item) -> Region:
        tilt = math.sin(math.radians(item.tilt_deg))
        diagonal = math.hypot(1, item.aspect) if item.shape in ("box", "cylinder") else 1
        reach_m = item.radius_m * diagonal + item.height_m * tilt / 2 + self._cells_m[0]
        across, along = (
            slice(*np.searchsorted(self._axes_m[axis], (centre_m - reach_m, centre_m + reach_m)))
            for axis, centre_m in ((0, item.across_m), (2, item.along_m))
        )
        top_m = self._measure_surface_m(item) + item.depth_m
        margin_m = CELL_M + item.radius_m * tilt
        span_m = top_m - margin_m, top_m + item.height_m + margin_m
        return across, slice(*np.searchsorted(self._axes_m[1], span_m)), along

    def _measure_surface_m(self, item: Item) -> float:
        """Return the mean depth of the surface within 6 cm of `item`'s centre."""
        across, along = (
            int(np.abs(self._axes_m[axis] - centre_m).argmin())
            for axis, centre_m in ((0, item.across_m), (2, item.along_m))
        )
        reach = round(0.06 / self._cells_m[0])
        rows, columns = (
            slice(max(index - reach, 0), index + reach + 1) for index in (across, along)
        )
        return float(self._surface_m[rows, :, columns].mean())

    def _disturb_ground(self, item: Item) -> None:
        """A pothole lowers the surface, or raises it if its height is negative. If its
        permittivity is above 1, water of that permittivity fills it. A patch scales the soil's.
        """
        across, _, along = self._find_region(item)
        region = across, slice(None), along
        x, y = self._axes_m[2][along] - item.along_m, self._axes_m[0][across] - item.across_m
        plan = (x + 1j * y[:, None, None]) * np.exp(-1j * math.radians(item.bearing_deg))
        bowl = (1 - (np.hypot(plan.real, plan.imag / item.aspect) / item.radius_m) ** 2).clip(0)
        depth_m = self._axes_m[1][:, None] - self._surface_m[region]
        if item.shape == "patch":
            share = ((item.height_m * bowl**0.3 - depth_m) / 0.03).clip(0, 1)
            scaled = item.permittivity ** (share * (3 * bowl).clip(0, 1))
            self._horizontal[region] = 1 + (self._horizontal[region] - 1) * scaled
        elif item.permittivity > 1:
            share = ((item.height_m * bowl - depth_m) / CELL_M + 0.5).clip(0, 1) * (bowl > 0)
            self._horizontal[region] += share * (item.permittivity - self._horizontal[region])
        else:
            self._surface_m[region] += item.height_m * bowl

    def _add_solid(self, item: Item) -> None:
        region = self._find_region(item)
        if not (shape := self._metal[region].shape) or not math.prod(shape):
            return
        within = (np.arange(_SUBCELLS) - _SUBCELLS // 2) / _SUBCELLS
        across_m, down_m, along_m = (
            (axis[part, None] + within * cell_m).ravel()
            for axis, part, cell_m in zip(self._axes_m, region, self._cells_m, strict=True)
        )
        samples = _sample_permittivity(
            item,
            along_m - item.along_m,
            across_m[:, None, None] - item.across_m,
            down_m[:, None] - self._measure_surface_m(item),
        ).reshape([n for size in shape for n in (size, _SUBCELLS)])
        subcells, dielectric = (1, 3, 5), samples < METAL
        metal, share = (samples >= METAL).mean(subcells), dielectric.mean(subcells)
        self._metal[region] |= metal >= min(0.5, max(metal.max(), 0.01))
        filling = np.where(dielectric, samples, 0).mean(subcells)
        self._horizontal[region] = self._horizontal[region] * (1 - share) + filling
        filling = np.where(dielectric, 1 / samples, 0).mean(subcells)
        self._vertical[region] = 1 / ((1 - share) / self._vertical[region] + filling)
        if item.permittivity < 10:  # anything above that is wet, and as lossy as the soil
            self._lossy[region] *= 1 - share

    def _add_wire(self, wire: Item) -> None:
        """A wire conducts only along the grid's edges, so it steps along one axis at a time."""
        path_m = wire.compute_path_m(math.ceil(8 * wire.radius_m / CELL_M))
        along = np.searchsorted(self._axes_m[2], path_m[:, 0])
        across = np.searchsorted(self._axes_m[0], path_m[:, 1])
        along, across = np.r_[along, along[1:]], np.r_[across, across[:-1]]
        inside = (along % self._metal.shape[2] > 0) & (across % self._metal.shape[0] > 0)
        depth_m = self._measure_surface_m(wire) + wire.depth_m
        down = np.searchsorted(self._axes_m[1][:-1], depth_m - CELL_M / 2)
        self._metal[across[inside], down, along[inside]] = True

    def compute_index(self, ghz: float) -> tuple[NDArray[np.complex64], NDArray[np.bool_]]:
        """Return each cell's complex refractive index at `ghz`, and whether it is metal."""
        soil, phase = self._soil, 2 * math.pi * ghz * DEBYE_NS
        relaxing = (self._horizontal - 1).clip(0) * self._lossy * (soil.dispersion / (1 + phase**2))
        real = np.sqrt(self._horizontal - relaxing * phase**2)
        conduction = soil.loss_db_per_m / 8.686 * LIGHT_M_PER_NS / (2 * math.pi * ghz * soil.index)
        imaginary = relaxing * (phase / 2) / real + conduction * real * self._lossy
        return np.asarray(real - 1j * imaginary, np.complex64), self._metal

    def compute_medium(self) -> F32:
        """Return the update coefficients that `yee.MEDIUM_ARRAY_COUNT` describes."""
        soil = self._soil
        nepers_per_tick = 2 * soil.loss_db_per_m / 8.686 * LIGHT_M_PER_NS / soil.index * TICK_NS
        instantaneous = 1 - soil.dispersion * self._lossy
        horizontal = 1 + (self._horizontal - 1).clip(0) * instantaneous
        vertical = 1 + (self._vertical - 1).clip(0) * instantaneous
        debye = DEBYE_RATE * (self._horizontal - horizontal).clip(0) / horizontal
        scale = 1 / (1 + debye + nepers_per_tick / 2 * self._lossy)
        gain = COURANT * scale * ~self._metal
        arrays = gain / horizontal, gain / vertical, 2 * scale - 1, 2 * DEBYE_RATE * debye * scale
        return np.stack(arrays, dtype=np.float32)
