"""What lies where in a lane."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sapper.simulator.items import MINES, Item, draw_item, vary_mine
from sapper.simulator.soil import Soil
from sapper_config.base import InputError

TILE_M = 5.0
"""A lane is drawn in stretches of this length, each from its own seed."""
CLUTTER_PER_M2 = {
    "void": 0.04,
    "root": 0.03,
    "scrap_metal": 0.05,
    "pothole": 0.03,
    "wet_patch": 0.035,
    "refilled_hole": 0.03,
}
MIN_SEPARATION_M = 1.0
"""The least distance from a random mine to any other thing that could raise an alarm."""
MAX_PER_M2 = 20


@dataclass(frozen=True)
class Scene:
    mines_per_m2: float = 0.14
    mine_types: Sequence[str] = MINES
    clutter: float = 1.0
    """Scales the number of rocks, voids, roots, scrap, potholes and patches."""
    extras_per_m2: Mapping[str, float] = field(default_factory=dict)
    """Further types to scatter, such as `wire`, `slab` or `jerrycan`."""
    items: Sequence[Item] = ()
    """Placed by the caller, besides the random ones."""
    lead_in_m: float = 3.5
    """No random mine or extra lies before this."""
    varied_mines: bool = False
    """Draw the mines' shapes and fillings more widely, for training."""
    later_soil: Soil | None = None
    change_at_m: float | None = None
    """Where the soil turns into `later_soil`; the lane's middle if left out."""

    def __post_init__(self) -> None:
        rates = {"mines_per_m2": self.mines_per_m2, "clutter": self.clutter, **self.extras_per_m2}
        for name, rate in rates.items():
            if not 0 <= rate <= MAX_PER_M2:
                raise InputError(f"{name} is {rate:g}: it must be 0 to {MAX_PER_M2}")
        for name in (*self.mine_types, *self.extras_per_m2):
            draw_item(name, 0, 0, np.random.default_rng(0))

    def draw_tile(
        self, index: int, soil: Soil, size_m: tuple[float, float], rng: np.random.Generator
    ) -> list[Item]:
        """The items whose centres lie in one tile of a lane of `size_m`."""
        (length_m, width_m), start_m = size_m, index * TILE_M
        middle_m = start_m + TILE_M / 2
        placed = [x for x in self.items if abs(x.along_m - middle_m) < TILE_M + x.radius_m]
        taken = list(placed)

        def count(per_m2: float) -> int:
            return int(per_m2 * TILE_M * width_m + rng.random())

        names = [name for name, rate in self.extras_per_m2.items() for _ in range(count(rate))]
        names += map(str, rng.choice(self.mine_types, count(self.mines_per_m2)))
        # Keeping off a tile's ends keeps them apart from the next tile's.
        low = (start_m + MIN_SEPARATION_M / 2, min(0.3, width_m / 2 - 0.06))
        high = (start_m + TILE_M - MIN_SEPARATION_M / 2, width_m - low[1])
        for name in names:
            for along_m, across_m in rng.uniform(low, high, (20, 2)).tolist():
                new = draw_item(name, along_m, across_m, rng)
                if new.shape == "wire":
                    new = draw_item(name, along_m, (across_m + 2 * width_m) / 5, rng)
                if all(_are_separated(new, other, MIN_SEPARATION_M) for other in taken):
                    if self.lead_in_m <= along_m <= length_m - MIN_SEPARATION_M:
                        varied = self.varied_mines and new.shape == "disc"
                        taken.append(vary_mine(new, rng) if varied else new)
                    break

        clutter = []
        for name, rate in {"rock": soil.rocks_per_m2, **CLUTTER_PER_M2}.items():
            places = rng.random((rng.poisson(rate * self.clutter * TILE_M * width_m), 2))
            for along_m, across_m in (places * (TILE_M, width_m) + (start_m, 0)).tolist():
                new = draw_item(name, along_m, across_m, rng)
                if all(x.shape == "wire" or _are_separated(new, x, 0) for x in taken):
                    clutter.append(new)
        own = [x for x in placed if x.along_m // TILE_M == index]
        return own + taken[len(placed) :] + clutter


def _are_separated(one: Item, other: Item, least_m: float) -> bool:
    distance_m = math.hypot(one.along_m - other.along_m, one.across_m - other.across_m)
    return distance_m >= max(least_m, one.radius_m + other.radius_m + least_m / 2)
