"""Short ray-traced training lanes, crowded with the objects that are hard to tell apart."""

from dataclasses import replace

import numpy as np

from sapper.simulator.draws import draw_radar, draw_soil
from sapper.simulator.items import MINES, Item, draw_item, vary_mine
from sapper.simulator.lane import Simulation
from sapper.simulator.radar import Radar
from sapper.simulator.scene import Scene
from sapper.simulator.soil import Soil

LENGTH_M = 9.0
EMPTY_LENGTH_M = 10.0
SHARES = {
    "plastic_small": 0.27,
    "plastic_medium": 0.14,
    "plastic_large": 0.07,
    "metal_large": 0.02,
    "metal_small": 0.01,
    "void": 0.15,
    "root": 0.10,
    "scrap_metal": 0.10,
    "rock": 0.10,
    "refilled_hole": 0.02,
    "pothole": 0.02,
}
_BETWEEN_M = 0.4
_WIRES_EVERY = 4  # lanes


def _draw_item(name: str, along_m: float, across_m: float, rng: np.random.Generator) -> Item:
    """Drawn more widely than the simulator's usual, and with none of the faint small rocks."""
    item = draw_item(name, along_m, across_m, rng)
    if item.kind == "mine":
        return vary_mine(item, rng) if rng.random() < 0.5 else _draw_typical_mine(item, rng)
    if name == "root":
        width_m = rng.uniform(0.02, 0.06)
        aspect = width_m / 2 / item.radius_m
        return replace(item, height_m=width_m, aspect=aspect, tilt_deg=rng.uniform(0, 6))
    if item.shape != "ellipsoid":
        return item
    radius_m = rng.uniform(0.05, 0.12) if name == "rock" else item.radius_m
    height_m = 2 * radius_m * rng.uniform(0.15 if name == "scrap_metal" else 0.4, 1)
    aspect = rng.uniform(0.3 if name == "scrap_metal" else 0.6, 1)
    return replace(
        item, radius_m=radius_m, height_m=height_m, aspect=aspect, tilt_deg=rng.uniform(0, 20)
    )


def _draw_typical_mine(mine: Item, rng: np.random.Generator) -> Item:
    """Around the shape that fits the training lanes' plastic mines best."""
    return replace(
        mine,
        permittivity=mine.permittivity + 0.1,
        gap_m=mine.gap_m * 0.85,
        gap_share=rng.uniform(0.5, 0.7),
        cap_m=rng.uniform(0, 0.015),
    )


def _scatter_items(items: list[Item], width_m: float, rng: np.random.Generator) -> None:
    """Add things wherever there is room. A thing keeps its turn, so that large ones get theirs."""
    while True:
        new = _draw_item(str(rng.choice(list(SHARES), p=list(SHARES.values()))), 0, 0, rng)
        places = rng.uniform((0.3, 0.1), (LENGTH_M - 0.3, width_m - 0.1), (300, 2))
        for old in items:
            reach_m = _BETWEEN_M + min(old.radius_m, 0.2) + min(new.radius_m, 0.2)
            places = places[np.hypot(*(places - (old.along_m, old.across_m)).T) > reach_m]
        if len(places):
            items.append(replace(new, along_m=float(places[0, 0]), across_m=float(places[0, 1])))
        elif new.radius_m < 0.08:
            return


def _draw_wired_mines(width_m: float, rng: np.random.Generator) -> list[Item]:
    """Wires across the lane, most of them over a mine or ending at one."""
    items = []
    for along_m in np.arange(0.9, LENGTH_M - 0.5, 1.2).tolist():
        wire = draw_item(str(rng.choice(["wire", "curved_wire"])), along_m, width_m / 2, rng)
        wire = replace(wire, radius_m=rng.uniform(0.5, 0.9), depth_m=rng.uniform(0.02, 0.09))
        items.append(wire)
        if rng.random() < 0.65:
            place = wire.compute_path_m(9)[rng.integers(9)] + rng.normal(0, 0.05, 2)
            at_m = place.clip(0.2, (LENGTH_M - 0.2, width_m - 0.2)).tolist()
            items.append(_draw_item(str(rng.choice(MINES[1:])), at_m[0], at_m[1], rng))
    return items


def _draw_radar(rng: np.random.Generator) -> Radar:
    """Any radar, and often a low one, whose in-between channels hear little of the ground."""
    radar = draw_radar(rng).model_copy(update={"channels": 11})
    if rng.random() < 0.7:
        height_m = rng.triangular(0.07, 0.12, 0.17)
        low = {"height_m": height_m, "staggered": True, "heave_m": rng.uniform(0.003, 0.01)}
        radar = radar.model_copy(update=low)
    return radar


def draw_crowded_lane(seed: int) -> Simulation:
    rng = np.random.default_rng([seed, 2])
    return _build_crowded_lane(seed, _draw_radar(rng), draw_soil(rng), rng)


def draw_empty_lane(seed: int) -> Simulation:
    """What crowded lanes lack: enough plain road to hold the rare patch that looks like a mine."""
    rng = np.random.default_rng([seed, 3])
    return Simulation(EMPTY_LENGTH_M, seed, _draw_radar(rng), draw_soil(rng), Scene(mines_per_m2=0))


def _build_crowded_lane(
    seed: int, radar: Radar, soil: Soil, rng: np.random.Generator
) -> Simulation:
    items = [] if seed % _WIRES_EVERY else _draw_wired_mines(radar.width_m, rng)
    _scatter_items(items, radar.width_m, rng)
    for mine in [x for x in items if x.kind == "mine" and rng.random() < 0.4]:
        hole = draw_item("refilled_hole", mine.along_m, mine.across_m, rng)
        height_m = mine.depth_m + mine.height_m
        items.append(replace(hole, radius_m=mine.radius_m + 0.06, height_m=height_m))
    return Simulation(LENGTH_M, seed, radar, soil, Scene(mines_per_m2=0, items=items))
