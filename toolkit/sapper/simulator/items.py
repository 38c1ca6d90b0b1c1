"""The things that lie in a road, and the sizes and depths that they come in."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from sapper.formats.truth import Target, TargetKind
from sapper_config.base import InputError
from sapper_workers.records import F64

Shape = Literal["disc", "box", "ellipsoid", "cylinder", "wire", "pothole", "patch"]
Range = tuple[float, float]
METAL = 1e6
"""A permittivity that reflects everything."""


@dataclass(frozen=True)
class Item:
    kind: TargetKind
    type: str
    shape: Shape
    along_m: float
    across_m: float
    radius_m: float
    """Half its greatest length."""
    depth_m: float
    """Soil over its top; negative if it stands above the surface."""
    height_m: float
    permittivity: float
    """For a patch, as a multiple of the soil's."""
    aspect: float = 1.0
    """Width over length."""
    gap_m: float = 0.0
    """Air under the lid."""
    gap_share: float = 0.0
    """How much of the radius that air spans."""
    cap_m: float = 0.0
    """How far the pressure plate stands above the shoulders."""
    taper: float = 0.0
    """The share of the height that is lost at the rim, or of a cylinder's section at one end."""
    fuze_m: float = 0.0
    """The radius of a metal fuze. Only the full-wave solver models it, and the taper."""
    tilt_deg: float = 0.0
    bearing_deg: float = 90.0
    """Of its length or its tilt: 0 is along the track, 90 toward greater `across_m`."""
    bend_deg: float = 0.0
    """How far a wire turns from end to end."""

    def compute_path_m(self, count: int) -> F64:
        """A wire's course as [point, (along, across)], with its middle at the item's position."""
        length_m = np.linspace(-self.radius_m, self.radius_m, count)
        half_turn = math.radians(self.bend_deg) * length_m / (4 * self.radius_m)
        chord = length_m * np.sinc(half_turn / np.pi)
        angle = math.radians(self.bearing_deg) + half_turn
        return np.column_stack(
            [self.along_m + chord * np.cos(angle), self.across_m + chord * np.sin(angle)]
        )

    def to_target(self) -> Target:
        if self.shape == "wire":
            (along_m, across_m), end = self.compute_path_m(2).tolist()
            return Target("wire", self.type, along_m, across_m, 0.0, self.depth_m, *end)
        below_m = self.height_m / 2 if self.shape == "ellipsoid" else 0.0
        depth_m = self.depth_m + below_m
        return Target(self.kind, self.type, self.along_m, self.across_m, self.radius_m, depth_m)


class ItemType(NamedTuple):
    kind: TargetKind
    shape: Shape
    radius_m: Range
    depth_m: Range
    height_m: Range
    permittivity: Range
    aspect: Range = (1, 1)


_METAL, _EXPLOSIVE = (METAL, METAL), (2.7, 3.1)
TYPES = {
    "metal_large": ItemType("mine", "disc", (0.14, 0.165), (0.04, 0.15), (0.08, 0.12), _METAL),
    "plastic_large": ItemType(
        "mine", "disc", (0.135, 0.16), (0.03, 0.15), (0.085, 0.11), _EXPLOSIVE
    ),
    "plastic_medium": ItemType(
        "mine", "disc", (0.095, 0.12), (0.03, 0.12), (0.075, 0.095), _EXPLOSIVE
    ),
    "plastic_small": ItemType(
        "mine", "disc", (0.055, 0.075), (0.015, 0.06), (0.045, 0.065), _EXPLOSIVE
    ),
    "metal_small": ItemType("mine", "disc", (0.07, 0.12), (0.02, 0.1), (0.04, 0.08), _METAL),
    "rock": ItemType(
        "clutter", "ellipsoid", (0.025, 0.12), (0, 0.2), (0.03, 0.14), (3.5, 10), (0.6, 1)
    ),
    "void": ItemType("clutter", "ellipsoid", (0.025, 0.055), (0.03, 0.17), (0.03, 0.06), (1, 1)),
    "root": ItemType(
        "clutter", "cylinder", (0.25, 0.58), (0.05, 0.19), (0.02, 0.04), (12, 24), (0.035, 0.075)
    ),
    "scrap_metal": ItemType(
        "clutter", "ellipsoid", (0.02, 0.055), (0.01, 0.14), (0.01, 0.03), _METAL, (0.3, 0.9)
    ),
    "pothole": ItemType(
        "clutter", "pothole", (0.08, 0.2), (0, 0), (0.006, 0.022), (1, 1), (0.7, 1)
    ),
    "wet_patch": ItemType(
        "clutter", "patch", (0.15, 0.4), (0, 0), (0.04, 0.1), (1.15, 1.5), (0.6, 1)
    ),
    "refilled_hole": ItemType("clutter", "patch", (0.1, 0.2), (0, 0), (0.08, 0.2), (0.75, 0.92)),
    "wire": ItemType("wire", "wire", (0.6, 1.2), (0.04, 0.09), (0, 0), _METAL),
    "curved_wire": ItemType("wire", "wire", (0.8, 1.3), (0.04, 0.09), (0, 0), _METAL),
    # Clutter that always looks the same, and enough like a mine to raise alarms.
    "slab": ItemType("clutter", "box", (0.13, 0.13), (0.07, 0.08), (0.05, 0.05), (25, 25)),
    "can": ItemType(
        "clutter", "cylinder", (0.04, 0.09), (0, 0.2), (0.05, 0.085), _METAL, (0.4, 0.7)
    ),
    "bottle": ItemType(
        "clutter", "cylinder", (0.08, 0.15), (0, 0.2), (0.055, 0.09), (1.05, 2.2), (0.25, 0.4)
    ),
    "brick": ItemType(
        "clutter", "box", (0.06, 0.125), (0, 0.2), (0.045, 0.08), (3.5, 8), (0.42, 0.6)
    ),
    "plank": ItemType(
        "clutter", "box", (0.18, 0.55), (0, 0.2), (0.015, 0.04), (1.8, 9), (0.1, 0.25)
    ),
    "burrow": ItemType(
        "clutter", "cylinder", (0.2, 0.6), (0.04, 0.25), (0.035, 0.08), (1, 1), (0.07, 0.15)
    ),
    "puddle": ItemType("clutter", "pothole", (0.1, 0.4), (0, 0), (0.008, 0.04), (25, 80), (0.5, 1)),
    "mound": ItemType(
        "clutter", "pothole", (0.05, 0.25), (0, 0), (-0.05, -0.015), (1, 1), (0.6, 1)
    ),
    "metal_medium": ItemType("mine", "disc", (0.095, 0.14), (0.03, 0.15), (0.06, 0.12), _METAL),
    "plastic_square": ItemType(
        "mine", "box", (0.1, 0.165), (0.03, 0.15), (0.07, 0.11), _EXPLOSIVE, (0.8, 1)
    ),
    "plastic_bar": ItemType(
        "mine", "box", (0.22, 0.45), (0.03, 0.15), (0.08, 0.11), _EXPLOSIVE, (0.18, 0.3)
    ),
    # A can of fuel oil, and a shell on its side.
    "jerrycan": ItemType(
        "mine", "box", (0.17, 0.23), (0.04, 0.14), (0.12, 0.17), (2.0, 2.3), (0.65, 0.75)
    ),
    "shell": ItemType(
        "mine", "cylinder", (0.22, 0.34), (0.04, 0.14), (0.1, 0.155), _METAL, (0.22, 0.24)
    ),
}
MINES = ("metal_large", "plastic_large", "plastic_medium", "plastic_small")


def draw_item(name: str, along_m: float, across_m: float, rng: np.random.Generator) -> Item:
    """An item of the named type, with its size, depth and attitude drawn from `rng`."""
    if name not in TYPES:
        raise InputError(f"there is no item named {name!r}: choose from {', '.join(TYPES)}")
    kind, shape, *ranges = TYPES[name]
    shares = rng.random(9).tolist()
    if name == "rock":
        shares[0] = shares[2] = shares[0] ** 2.5  # most are small
    radius_m, depth_m, height_m, permittivity, aspect = (
        low + share * (high - low) for (low, high), share in zip(ranges, shares, strict=False)
    )
    gap, tilt, bearing, bend = shares[5:]
    mine = shape == "disc"
    return Item(
        *(kind, name, shape, along_m, across_m, radius_m, depth_m, height_m, permittivity, aspect),
        gap_m=(0.01 + 0.01 * gap) * (mine and permittivity < METAL),
        gap_share=0.7,
        tilt_deg=9 * tilt * (kind == "mine"),
        bearing_deg=30 + 120 * bearing if shape == "wire" else 360 * bearing,
        bend_deg=math.copysign(20, bend - 0.5) + 80 * (bend - 0.5) if name == "curved_wire" else 0,
    )


def vary_mine(mine: Item, rng: np.random.Generator) -> Item:
    """The same kind of mine from another factory, laid with less care."""
    plastic = mine.permittivity < METAL
    return replace(
        mine,
        shape="box" if rng.random() < 0.1 else "disc",
        radius_m=mine.radius_m * rng.uniform(0.88, 1.1),
        depth_m=mine.depth_m * rng.uniform(0.7, 1.25),
        height_m=mine.height_m * rng.uniform(0.65, 1.2),
        permittivity=rng.uniform(2.4, 3.4) if plastic else METAL,
        aspect=rng.uniform(0.85, 1),
        gap_m=rng.uniform(0.004, 0.024) * plastic,
        gap_share=rng.uniform(0.45, 0.95),
        cap_m=max(0, rng.uniform(-0.02, 0.02)),
        tilt_deg=rng.uniform(0, 12),
    )


def item(name: str, along_m: float, across_m: float, seed: int = 0, **fields: Any) -> Item:
    """An item to place by hand: `item("plastic_small", 6.0, 1.5, depth_m=0.03)`."""
    return replace(draw_item(name, along_m, across_m, np.random.default_rng(seed)), **fields)
