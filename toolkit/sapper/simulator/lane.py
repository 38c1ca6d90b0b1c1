"""One simulated drive. Any stretch of it can be computed on its own, in bounded memory."""

import math
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sapper.formats.truth import Target
from sapper.recording import Array, LazyScans, Recording
from sapper.simulator import echoes, scatterers
from sapper.simulator.items import Item
from sapper.simulator.radar import Radar, Receiver
from sapper.simulator.scatterers import ACROSS, ALONG, GROUND
from sapper.simulator.scene import TILE_M, Scene
from sapper.simulator.soil import SOILS, RandomField, Soil
from sapper_config.base import InputError
from sapper_workers.records import F64

MAX_SCANS = 50_000_000
BLOCK_BINS = 1 << 18
"""Scans are computed in blocks of about this many values, which fit the processor's cache."""
CHANGE_M = 2.0
"""The distance over which one soil turns into another."""


class RandomStream(IntEnum):
    """Separate random streams, so that adding a mine leaves the rest of a lane as it was."""

    ROAD = 0
    RECEIVER = 1
    ITEMS = 2
    SCATTERERS = 3
    NOISE = 4


class Simulation:
    """The same arguments give the same scans, in whatever pieces they are asked for."""

    def __init__(
        self,
        length_m: float = 50,
        seed: int = 0,
        radar: Radar | None = None,
        soil: Soil = SOILS["dirt"],
        scene: Scene | None = None,
    ) -> None:
        self.radar, self.soil, self.scene = radar or Radar(), soil, scene or Scene()
        self.length_m, self.seed = length_m, seed
        if not self.radar.step_m <= length_m <= MAX_SCANS * self.radar.step_m:
            raise InputError(f"a lane of {length_m:g} m does not hold 1 to {MAX_SCANS:,} scans")
        if seed < 0:
            raise InputError(f"the seed is {seed}: it must not be negative")
        for x in self.scene.items:
            if not (0 <= x.along_m < length_m and abs(x.across_m) < 1000 and -1 < x.depth_m < 100):
                raise InputError(f"the {x.type} at {x.along_m:g} m lies outside the lane's ground")
        self.geometry = self.radar.geometry
        self.count = round(length_m / self.radar.step_m)

        rng = self._create_rng(RandomStream.ROAD)
        self._heave, self._roll, self._drift = (
            RandomField(rng, m) for m in [(2, 9), (2, 9), (20, 200)]
        )
        self._ground = RandomField(rng, (1.2, 12), 1.5)
        self._moisture = RandomField(rng, (0.8, 10), 2)
        self._subgrade = RandomField(rng, (1.1, 5), 2.2)
        self._subgrade_contrast = RandomField(rng, (0.5, 3), 1)
        self._optics = echoes.Optics.from_radar(self.radar)
        plate = echoes.compute_plane_echo(self._optics, 0.0, self.radar.height_m, 0.0, 1.0)[1]
        self._receiver = Receiver(self.radar, plate, self._create_rng(RandomStream.RECEIVER))
        values = self.radar.channels * max(self._receiver.bins, self.radar.samples)
        self._block_scans = max(1, min(BLOCK_BINS // values, int(TILE_M / self.radar.step_m)))
        self._block = lru_cache(1)(self._compute_block)
        self._cloud = lru_cache(4)(self._compute_cloud)

    def get_soil(self, along_m: float) -> Soil:
        if self.scene.later_soil is None:
            return self.soil
        at_m = self.length_m / 2 if self.scene.change_at_m is None else self.scene.change_at_m
        return self.soil.blend(self.scene.later_soil, (along_m - at_m) / CHANGE_M + 0.5)

    def items(self) -> Iterator[Item]:
        """Everything in the lane, in order along it."""
        for tile in range(math.ceil(self.length_m / TILE_M)):
            inside = (x for x in self._draw_items(tile) if x.along_m <= self.length_m)
            yield from sorted(inside, key=lambda x: x.along_m)

    def truth(self) -> list[Target]:
        return [x.to_target() for x in self.items()]

    def scans(self, start: int = 0, stop: int | None = None) -> NDArray[np.int16]:
        """As [scan, channel, sample]."""
        start, stop, _ = slice(start, stop).indices(self.count)
        out = np.empty((max(0, stop - start), self.radar.channels, self.radar.samples), np.int16)
        size = self._block_scans
        for first in range(start - start % size, stop, size):
            a, b = max(start, first), min(stop, first + size)
            out[a - start : b - start] = self._block(first // size)[a - first : b - first]
        return out

    def batches(self, size: int = 256) -> Iterator[tuple[Array, F64]]:
        """Scans and their odometer readings."""
        for start in range(0, self.count, size):
            scans = self.scans(start, start + size)
            yield scans, np.arange(start, start + len(scans), dtype=float) * self.radar.step_m

    def recording(self, name: str = "simulated") -> Recording:
        """A recording whose scans are computed as they are read."""
        shape = (self.count, self.radar.channels, self.radar.samples)
        scans = LazyScans(shape, np.int16, self.scans)
        return Recording(scans, self.geometry, name, source="simulation")

    def _create_rng(self, stream: RandomStream, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, index % (1 << 32)])

    def _draw_items(self, tile: int) -> list[Item]:
        soil, size_m = self.get_soil((tile + 0.5) * TILE_M), (self.length_m, self.radar.width_m)
        return self.scene.draw_tile(tile, soil, size_m, self._create_rng(RandomStream.ITEMS, tile))

    def _compute_relief_m(self, soil: Soil) -> float:
        """An antenna on the ground follows it, so sees less of its rise and fall."""
        return 1.6 * soil.roughness_m * min(1, 0.2 + self.radar.height_m / 0.15)

    def _compute_cloud(self, tile: int) -> F64:
        soil, reach_m = self.get_soil((tile + 0.5) * TILE_M), self.radar.reach_m
        corner_m = np.array([tile * TILE_M, 0.18 - reach_m])
        size_m = np.array([TILE_M, self.radar.width_m - 2 * corner_m[1]])
        clouds = [
            scatterers.draw_background(
                soil, corner_m, size_m, self._create_rng(RandomStream.SCATTERERS, tile)
            )
        ]
        for x in self._draw_items(tile):
            clouds.append(scatterers.build_item_cloud(x, self.get_soil(x.along_m), self.radar))
        cloud = np.hstack(clouds)
        cloud[GROUND] = self._compute_relief_m(soil) * self._ground.sample_points(
            cloud[ALONG], cloud[ACROSS]
        )
        return cloud

    def _build_trace_parameters(
        self, along_m: F64, origin_m: float, rng: np.random.Generator
    ) -> echoes.TraceParameters:
        radar, across_m = self.radar, self.radar.across_m
        soils = [self.get_soil(x) for x in along_m]
        index, surface, relief_m, subgrade_m, subgrade = np.array(
            [
                (
                    s.index,
                    s.reflection,
                    self._compute_relief_m(s),
                    s.subgrade_m,
                    s.subgrade_reflection,
                )
                for s in soils
            ]
        ).T[..., None]
        lever = (across_m - across_m.mean()) / 3
        sway = self._heave.sample_grid(along_m, across_m) + lever * self._roll.sample_grid(
            along_m, across_m
        )
        antenna_m = radar.height_m + radar.heave_m * sway
        height_m = (antenna_m - relief_m * self._ground.sample_grid(along_m, across_m)).clip(0)
        surface = surface * (1 + 0.04 * self._moisture.sample_grid(along_m, across_m))
        subgrade_m, ahead_m, beside_m = (
            subgrade_m * np.exp(0.16 * self._subgrade.sample_grid(along_m + x, across_m + y))
            for x, y in ((0, 0), (0.01, 0), (0, 0.01))
        )
        # A sloping layer throws its echo away from the antenna.
        dip = index * np.hypot(ahead_m - subgrade_m, beside_m - subgrade_m) / 0.01
        subgrade = (
            subgrade
            * (1.4 + 0.6 * self._subgrade_contrast.sample_grid(along_m, across_m))
            / (1 + 8 * dip**2)
        )
        subgrade *= scatterers.compute_transmission(soils[len(soils) // 2], 2 * subgrade_m)
        jitter = rng.standard_normal(height_m.shape) + 3 * self._drift.sample_grid(
            along_m, across_m
        )
        return echoes.TraceParameters(
            along_m - origin_m,
            across_m,
            radar.half_offset_across_m,
            antenna_m,
            radar.time_zero_ns + radar.jitter_ns * jitter,
            index.ravel(),
            height_m,
            np.stack([np.zeros_like(subgrade_m), subgrade_m]),
            np.stack([surface, subgrade]),
        )

    def _compute_block(self, block: int) -> NDArray[np.int16]:
        radar, receiver, rng = (
            self.radar,
            self._receiver,
            self._create_rng(RandomStream.NOISE, block),
        )
        along_m = (
            block * self._block_scans + np.arange(self._block_scans, dtype=float)
        ) * radar.step_m
        from_m, to_m = along_m[0] - radar.reach_m, along_m[-1] + radar.reach_m
        # An item may reach out of its own tile, a wire by a few metres.
        tiles = range(math.floor(from_m / TILE_M - 0.5), math.floor(to_m / TILE_M + 0.5) + 1)
        cloud = np.hstack([self._cloud(tile) for tile in tiles])
        cloud = cloud[:, (from_m < cloud[ALONG]) & (cloud[ALONG] < to_m)]
        cloud[ALONG] -= from_m  # for single precision
        ordered = np.ascontiguousarray(cloud[:, np.argsort(cloud[ACROSS])], np.float32)
        impulses = np.empty((len(along_m), radar.channels, receiver.bins), np.float32)
        traces = self._build_trace_parameters(along_m, from_m, rng)
        echoes.compute_impulses(self._optics, ordered, traces, receiver.bin_ns, impulses)
        return receiver.digitise(impulses, rng)
