"""Threats and clutter as the field has them: many shapes, at any depth and attitude."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sapper.simulator.items import METAL, Item, draw_item

THREAT_SHARES = {
    "plastic_large": 0.17,
    "plastic_medium": 0.22,
    "plastic_square": 0.11,
    "plastic_small": 0.15,
    "plastic_bar": 0.02,
    "jerrycan": 0.1,
    "metal_large": 0.06,
    "metal_medium": 0.06,
    "metal_small": 0.01,
    "shell": 0.1,
}
CLUTTER_SHARES = {
    "rock": 0.33,
    "void": 0.07,
    "root": 0.07,
    "burrow": 0.04,
    "scrap_metal": 0.09,
    "can": 0.07,
    "bottle": 0.06,
    "brick": 0.06,
    "plank": 0.04,
    "wet_patch": 0.03,
    "refilled_hole": 0.05,
    "pothole": 0.035,
    "puddle": 0.03,
    "mound": 0.025,
}
REFERENCE_RADIUS_M, REFERENCE_DEPTH_M = 0.125, 0.1
_PLACEMENT_TRIES = 200


def _draw_name(shares: Mapping[str, float], rng: np.random.Generator) -> str:
    return str(rng.choice(list(shares), p=list(shares.values())))


def _draw_burial_m(height_m: float, small: bool, rng: np.random.Generator) -> float:
    """Return the soil over a threat: negative on the surface, 0 if flush."""
    surface_m = -height_m * (1 if rng.random() < 0.7 else rng.uniform(0.3, 1))
    shallow_m, deep_m = rng.uniform(0.015, 0.07 if small else 0.15), rng.uniform(0.15, 0.3)
    choices = surface_m, rng.uniform(0, 0.01), shallow_m, shallow_m if small else deep_m
    return float(rng.choice(choices, p=(0.13, 0.12, 0.54, 0.21)))


def draw_threat(rng: np.random.Generator) -> Item:
    """Draw a threat at the origin, over wider ranges than `TYPES` gives."""
    name = _draw_name(THREAT_SHARES, rng)
    threat, small = draw_item(name, 0, 0, rng), name == "plastic_small"
    radius_m, height_m = threat.radius_m * rng.uniform(0.92, 1.08), threat.height_m
    if name == "shell":
        height_m = height_m * rng.uniform(0.7, 1.1)
        radius_m *= rng.uniform(0.75, 1.15)
        threat = replace(threat, aspect=height_m / 2 / radius_m, taper=float(rng.random() < 0.6))
    else:
        height_m *= rng.uniform(0.65, 1.25)
        taper = rng.uniform(0, 0.5) * (rng.random() < 0.25)
        threat = replace(threat, cap_m=max(0, rng.uniform(-0.025, 0.025)), taper=taper)
    if threat.permittivity < METAL:
        homemade = name == "jerrycan"
        threat = replace(
            threat,
            permittivity=rng.uniform(1.9, 4.5) if homemade else rng.triangular(2.3, 2.9, 3.7),
            gap_m=max(0, rng.uniform(-0.005, 0.045 if homemade else 0.022 if small else 0.032)),
            gap_share=rng.uniform(0.8, 0.98) if homemade else rng.uniform(0.25, 0.95),
            fuze_m=rng.uniform(0.008, 0.025) * (rng.random() < (0.1 if small else 0.3)),
        )
        if name in ("jerrycan", "plastic_square") and rng.random() < 0.12:
            threat = replace(threat, type=f"metal_{threat.shape}", permittivity=METAL, gap_m=0)
    return replace(
        threat,
        radius_m=radius_m,
        height_m=height_m,
        depth_m=_draw_burial_m(height_m, small, rng),
        tilt_deg=rng.uniform(0, 30 if rng.random() < 0.3 else 7) * min(1, 0.16 / radius_m),
    )


def draw_clutter(rng: np.random.Generator) -> Item:
    """Draw an object that is no threat, at the origin."""
    name = _draw_name(CLUTTER_SHARES, rng)
    clutter = draw_item(name, 0, 0, rng)
    if name in ("pothole", "wet_patch", "refilled_hole"):
        return replace(clutter, height_m=clutter.height_m * rng.uniform(0.8, 2.2))
    if clutter.shape == "pothole":
        return clutter
    height_m, aspect, permittivity = clutter.height_m, clutter.aspect, clutter.permittivity
    if name == "rock":
        radius_m = 0.025 + 0.105 * rng.random() ** 1.3
        clutter, height_m = replace(clutter, radius_m=radius_m), 2 * radius_m * rng.uniform(0.35, 1)
    elif clutter.shape == "cylinder":
        height_m *= rng.uniform(1, 1.5) if name == "root" else 1
        aspect = height_m / 2 / clutter.radius_m
    if name == "bottle" and rng.random() < 0.35:
        permittivity = rng.uniform(30, 80)  # it holds water
    if name == "can" and rng.random() < 0.35:  # upright
        upright = {"shape": "disc", "radius_m": height_m / 2}
        clutter, height_m, aspect = replace(clutter, **upright), 2 * clutter.radius_m, 1  # type: ignore[arg-type]
    exposed = name not in ("void", "burrow", "root") and rng.random() < 0.25
    depth_m = -height_m * rng.uniform(0.3, 1) if exposed else 0.28 * rng.random() ** 1.5
    tilt_deg = rng.uniform(0, 8 if exposed else 30) * min(1, 0.1 / clutter.radius_m)
    return replace(
        clutter,
        depth_m=depth_m,
        height_m=height_m,
        aspect=aspect,
        permittivity=permittivity,
        tilt_deg=tilt_deg,
    )


def draw_reference_mine(depth_m: float, rng: np.random.Generator) -> Item:
    """Draw the mine that `examined` refers to: plastic, and 25 cm across."""
    mine = draw_item("plastic_medium", 0, 0, rng)
    return replace(mine, type="plastic_reference", radius_m=REFERENCE_RADIUS_M, depth_m=depth_m)


def place_item(
    item: Item,
    others: Sequence[Item],
    size_m: tuple[float, float],
    gap_m: float,
    rng: np.random.Generator,
) -> list[Item]:
    """Return `item` at a random position with `gap_m` between its edge and those of `others`,
    or nothing if there is no room. A buried threat may come with the hole that was dug for it.
    """
    margin_m = np.minimum((0.3, 0.15) if item.kind == "mine" else 0, np.divide(size_m, 2))
    positions = rng.uniform(margin_m, size_m - margin_m, (_PLACEMENT_TRIES, 2))
    for other in others:
        if other.shape not in ("wire", "patch"):
            reach_m = gap_m + min(other.radius_m, 0.25) + min(item.radius_m, 0.25)
            distance_m = np.hypot(*(positions - (other.along_m, other.across_m)).T)
            positions = positions[distance_m > reach_m]
    if not len(positions):
        return []
    along_m, across_m = positions[0].tolist()
    placed = [replace(item, along_m=along_m, across_m=across_m)]
    if item.kind == "mine" and item.depth_m >= 0 and rng.random() < 0.6:
        hole = draw_item("refilled_hole", along_m, across_m, rng)
        radius_m, height_m = item.radius_m + rng.uniform(0.03, 0.12), item.depth_m + item.height_m
        ratio = rng.uniform(0.68, 1.1)
        placed.append(replace(hole, radius_m=radius_m, height_m=height_m, permittivity=ratio))
    return placed


def draw_wire(items: Sequence[Item], size_m: tuple[float, float], rng: np.random.Generator) -> Item:
    """Draw a wire at any bearing. Most pass over one of the threats in `items`, or end at it."""
    along_m, across_m = rng.uniform(0, size_m).tolist()
    wire = draw_item(str(rng.choice(["wire", "curved_wire"])), along_m, across_m, rng)
    wire = replace(wire, bearing_deg=rng.uniform(0, 180), depth_m=rng.uniform(0.01, 0.1))
    if (threats := [x for x in items if x.kind == "mine"]) and rng.random() < 0.7:
        threat = threats[rng.integers(len(threats))]
        shift_m = np.subtract(
            (threat.along_m, threat.across_m), wire.compute_path_m(5)[rng.integers(5)]
        )
        along_m, across_m = np.add(shift_m, (along_m, across_m)).tolist()
    return replace(wire, along_m=min(max(along_m, 0), size_m[0] * 0.999), across_m=across_m)
