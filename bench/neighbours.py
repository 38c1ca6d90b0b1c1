"""Objects that lie close together: pairs of mines 0.4 m apart, and mines under wires.

Usage: python bench/neighbours.py [MODEL]. The lanes come from the ray simulator.
"""

import math
import sys

import numpy as np

import sapper
from sapper.simulator import SOILS, Radar, Scene, Simulation, item
from sapper_workers.model.file import load_model

PAIR_M = 0.4
HALO_M = 0.2
SITES_M = np.arange(4.0, 40, 3)
TYPES = "metal_large", "plastic_large", "plastic_medium"


def detect_items(items, soil, seed, model):
    scene = Scene(0, items=items)
    simulation = Simulation(SITES_M[-1] + 2, seed, Radar(samples=128), SOILS[soil], scene)
    alarms = sapper.detect(simulation.recording(), model=model).alarms
    return [alarm for alarm in alarms if alarm.kind != "wire"]


def count_near(alarms, mine, within_m=HALO_M):
    position_m = mine.along_m, mine.across_m
    return sum(math.dist((a.along_m, a.across_m), position_m) < within_m for a in alarms)


def draw_mine(rng, along_m, across_m):
    return item(str(rng.choice(TYPES)), along_m, across_m, depth_m=rng.uniform(0.03, 0.12))


def measure_soil(soil, seed, model):
    """Return, for each site: found alone, twice alone, pair resolved, found under a wire."""
    rng = np.random.default_rng(seed)
    mines = [draw_mine(rng, along_m, rng.uniform(1, 2)) for along_m in SITES_M]
    offsets_m = PAIR_M * np.exp(2j * np.pi * rng.random(len(mines)))
    seconds = [
        draw_mine(rng, mine.along_m + offset.real, mine.across_m + offset.imag)
        for mine, offset in zip(mines, offsets_m, strict=True)
    ]
    wires = [
        item("wire", m.along_m, m.across_m, radius_m=0.9, bearing_deg=bearing_deg, depth_m=0.02)
        for m, bearing_deg in zip(mines, rng.uniform(55, 125, len(mines)), strict=True)
    ]
    alone, paired, wired = (
        detect_items([*mines, *others], soil, seed, model) for others in ([], seconds, wires)
    )
    return [
        (
            count_near(alone, mine) > 0,
            count_near(alone, mine, 0.5) > 1,
            count_near(paired, mine) > 0 and count_near(paired, second) > 0,
            count_near(wired, mine) > 0,
        )
        for mine, second in zip(mines, seconds, strict=True)
    ]


def main():
    model = load_model(*sys.argv[1:2])
    sites = [site for seed, soil in enumerate(SOILS) for site in measure_soil(soil, seed, model)]
    labels = "found alone", "two alarms on one mine", "both of a pair found", "found under a wire"
    for label, fraction in zip(labels, np.mean(sites, axis=0), strict=True):
        print(f"{label}: {fraction:.2f} of {len(sites)}")


if __name__ == "__main__":
    main()
