"""A seeded radar over a random road: physical optics along refracted rays."""

from sapper.simulator.draws import draw_lane
from sapper.simulator.items import TYPES, Item, item
from sapper.simulator.lane import Simulation
from sapper.simulator.radar import ANTENNAS, Radar
from sapper.simulator.scene import Scene
from sapper.simulator.soil import SOILS, Soil

__all__ = [
    "ANTENNAS",
    "SOILS",
    "TYPES",
    "Item",
    "Radar",
    "Scene",
    "Simulation",
    "Soil",
    "draw_lane",
    "item",
]
