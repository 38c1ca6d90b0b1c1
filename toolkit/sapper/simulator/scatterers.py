"""Items and soil as clouds of points that each return one echo.

An echo is the pulse itself from a piece of wire, its first derivative from a facet (physical
optics), and its second from a speck much smaller than a wavelength (the Born approximation).
Summed over a plane, facets give back the pulse times the plane's reflection coefficient.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from sapper.simulator.items import METAL, Item
from sapper.simulator.radar import LIGHT_M_PER_NS, Radar
from sapper.simulator.soil import Soil
from sapper_workers.records import F64

ALONG, ACROSS, DEPTH, DELAY, STRENGTH, ORDER, INDEX, GROUND = range(8)
"""The rows of a cloud. GROUND is the surface's height over the point, and DELAY is in ns."""
ROWS = 8
WIRE, FACET, SPECK = range(3)

SPECKS_PER_M2 = 60
WIRE_WIDTH_M = 0.017
"""A wire returns as much as a metal strip this wide would by physical optics, at 1.2 GHz."""
MAX_FACETS_ACROSS = 48


def _build_cloud(
    soil: Soil, order: int, along_m: F64, across_m: F64, *rest: ArrayLike, buried: bool = True
) -> F64:
    """`rest` is depth, delay, and the reflection coefficient times the area."""
    cloud = np.zeros((ROWS, len(along_m)))
    for row, values in enumerate((along_m, across_m, *rest, order, soil.index)):
        cloud[row] = values
    cloud[STRENGTH] /= 2 * np.pi * LIGHT_M_PER_NS
    if buried:
        cloud[DEPTH] = cloud[DEPTH].clip(0)
        path_m = 2 * cloud[DEPTH] + cloud[DELAY].clip(0) * LIGHT_M_PER_NS / soil.index / 2
        cloud[STRENGTH] *= compute_transmission(soil, path_m)
    return cloud


def compute_transmission(soil: Soil, path_m: F64) -> F64:
    """What is left after crossing the surface twice and `path_m` of soil."""
    return (1 - soil.reflection**2) * 10 ** (-soil.loss_db_per_m * path_m / 20)


def draw_background(soil: Soil, corner_m: F64, size_m: F64, rng: np.random.Generator) -> F64:
    """The fine roughness and the mottling of a rectangle of road."""
    count = round(size_m.prod() * SPECKS_PER_M2)
    top, under = corner_m[:, None] + size_m[:, None] * rng.random((2, 2, count))
    # Raising a facet by h adds the derivative of its echo, times 2h/c.
    bumps = rng.normal(0, soil.roughness_m * 2 / LIGHT_M_PER_NS * 0.65 / SPECKS_PER_M2, count)
    lumps = rng.normal(0, soil.mottling * soil.index * 3.7e-4, count)
    depth_m = rng.uniform(0, 0.42, count)
    # Near the subgrade's depth, its own roughness adds to the mottling.
    near = np.exp(-(((depth_m / soil.subgrade_m - 1.15) / 0.35) ** 2))
    lumps += rng.normal(0, 1.5e-3, count) * soil.subgrade_reflection * near
    return np.hstack(
        [
            _build_cloud(soil, SPECK, top[0], top[1], 0, 0, bumps * soil.reflection, buried=False),
            _build_cloud(soil, SPECK, under[0], under[1], depth_m, 0, lumps),
        ]
    )


def build_item_cloud(item: Item, soil: Soil, radar: Radar) -> F64:
    if item.shape == "wire":
        return _build_wire_cloud(item, soil)
    # Seen from the air, an echo's phase turns slowly across an item, so facets can be coarse.
    spacing_m = min(0.036 / radar.pulse_ghz, item.radius_m / 2.5)
    spacing_m *= 2.5 if item.shape == "patch" and item.radius_m > 0.2 else 1
    u, v, area_m2 = _sample_footprint(item, spacing_m)
    turn = np.exp(1j * math.radians(item.bearing_deg))
    offset = (u + 1j * v * item.aspect) * item.radius_m * turn
    place = (item.along_m + offset.real, item.across_m + offset.imag)
    rim = np.minimum(np.hypot(u, v), 1)

    if item.shape == "pothole":
        delay_ns = 2 * item.height_m * (1 - rim**2) / LIGHT_M_PER_NS
        layers = [(0, 0, -soil.reflection * area_m2), (0, delay_ns, soil.reflection * area_m2)]
        return np.hstack(
            [_build_cloud(soil, FACET, *place, *layer, buried=False) for layer in layers]
        )
    if item.shape == "patch":
        change = (1 - item.permittivity**0.5) / (1 + item.permittivity**0.5) * area_m2
        bowl = np.sqrt(1 - rim**2)
        floor = (item.height_m * bowl, 0, -0.5 * change * bowl)  # a gradual boundary
        return np.hstack(
            [_build_cloud(soil, FACET, *place, *x) for x in [(0, 0, change * bowl), floor]]
        )

    if item.shape in ("ellipsoid", "cylinder"):
        thickness_m = item.height_m * np.sqrt(1 - (rim if item.shape == "ellipsoid" else v) ** 2)
        top_m = item.depth_m + (item.height_m - thickness_m) / 2
    else:
        shoulder_m = item.cap_m * (rim > 0.55)
        top_m, thickness_m = item.depth_m + shoulder_m, item.height_m - shoulder_m
    top_m = top_m + u * item.radius_m * math.tan(math.radians(item.tilt_deg))
    gap_m = np.where(rim < item.gap_share, item.gap_m, 0.0)
    # Physical optics overstates things smaller than a wavelength. Fitted to full-wave lanes.
    area_m2 *= 0.8 / (1 + (0.05 / (item.radius_m * radar.pulse_ghz)) ** 2)
    echoes = _compute_layers(item, soil, top_m.clip(0), thickness_m, gap_m)
    cloud = np.hstack(
        [_build_cloud(soil, FACET, *place, z, ns, r * area_m2) for z, ns, r in echoes]
    )
    return cloud[:, cloud[STRENGTH] != 0]


def _sample_footprint(item: Item, spacing_m: float) -> tuple[F64, F64, float]:
    """Even points over an item's outline, scaled to -1 to 1, and the area that each stands for."""
    half_area_m2 = item.radius_m**2 * item.aspect
    length, width = (
        min(MAX_FACETS_ACROSS, math.ceil(2 * item.radius_m * share / spacing_m))
        for share in (1, item.aspect)
    )
    if item.shape in ("box", "cylinder"):
        width = max(width, 8) if item.shape == "cylinder" and item.height_m > 0.05 else width
        u, v = ((np.arange(n) + 0.5) * 2 / n - 1 for n in (length, width))
        return np.repeat(u, width), np.tile(v, length), 4 * half_area_m2 / (length * width)
    count = math.ceil(length * width * np.pi / 4)
    seeds = np.arange(count)
    sunflower = np.sqrt((seeds + 0.5) / count) * np.exp(2.39996323j * seeds)
    return sunflower.real, sunflower.imag, np.pi * half_area_m2 / count


def _compute_layers(
    item: Item, soil: Soil, top_m: F64, thickness_m: F64, gap_m: F64
) -> list[tuple[F64, F64 | float, F64 | float]]:
    """The depth, delay and reflection coefficient of each echo from under one facet."""

    def step(above: F64 | float, below: F64 | float) -> F64 | float:
        return (above - below) / (above + below)

    inside = math.sqrt(item.permittivity)
    lid = np.where(gap_m > 0, 1.0, inside)
    top = step(soil.index, lid)
    echoes: list[tuple[F64, F64 | float, F64 | float]] = [(top_m, 0.0, top)]
    if item.kind == "mine":
        # The echo bounces off the surface from below, and off the top again.
        echoes.append((2 * top_m, 0.0, -0.7 * soil.reflection * top**2))
    if item.permittivity >= METAL:
        return echoes
    fill, through = step(lid, inside), 1 - top**2
    gap_ns = 2 * gap_m / LIGHT_M_PER_NS
    floor_ns = gap_ns + 2 * (thickness_m - gap_m) * inside / LIGHT_M_PER_NS
    floor = through * (1 - fill**2) * step(inside, soil.index)
    floor = floor / (
        1 + 0.35 * (item.height_m / item.radius_m) ** 2
    )  # the rest leaves by the sides
    again = 0.7 * floor * step(inside, soil.index) ** 2
    return [
        *echoes,
        (top_m, gap_ns, through * fill),
        (top_m, floor_ns, floor),
        (top_m, 2 * floor_ns, again),
    ]


def _build_wire_cloud(item: Item, soil: Soil) -> F64:
    path_m = item.compute_path_m(math.ceil(item.radius_m / 0.01) + 1)
    piece_m = np.diff(path_m, axis=0)
    # Only the field along a wire drives it, and the antennas are polarised across the track.
    driven_m = piece_m[:, 1] ** 2 / np.hypot(*piece_m.T)
    along_m, across_m = (path_m[1:] - piece_m / 2).T
    area = -driven_m * WIRE_WIDTH_M * 2 * np.pi * 1.2
    return _build_cloud(soil, WIRE, along_m, across_m, item.depth_m, 0, area)
