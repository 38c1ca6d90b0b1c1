"""The simulator's speed, and its echoes beside those of the full-wave training lanes.

Run with `python bench/simulator.py`.
"""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from sapper.simulator import SOILS, Simulation
from sapper.training.lanes import prepare_lane, read_labelled
from sapper_workers.layout import BOUNCE, RESIDUAL, TOP

SURFACE = BOUNCE - TOP


def microseconds_per_scan():
    """For 17 x 512 samples, on one core."""
    Simulation(1).scans()
    simulation, began = Simulation(500), time.process_time()
    for _ in simulation.batches():
        pass
    return (time.process_time() - began) / simulation.count * 1e6


def peaks(lanes):
    """The median peak of the residual over each type of object, and over ground at large."""
    found = defaultdict(list)
    for lane in lanes:
        residual = abs(lane.scored.values[..., RESIDUAL][..., SURFACE + 2 :]).max(axis=2)
        for target in lane.targets:
            row, channel = lane.find_cell(target.along_m, target.across_m)
            found[target.type].append(residual[row - 1 : row + 2, channel].max())
        for row in np.flatnonzero(~np.isnan(lane.marks["along_m"]))[::10]:
            found["any ground"] += list(residual[row - 1 : row + 2].max(axis=0))
    return {name: np.median(values) for name, values in found.items()}


def main():
    paths = sorted(Path(__file__).with_name("lanes").glob("train/*.npz"))
    drives = [Simulation(50, n, soil=SOILS[p.stem.split("-")[0]]) for n, p in enumerate(paths)]
    full_wave = peaks(prepare_lane(*read_labelled(path)) for path in paths)
    simulated = peaks(prepare_lane(drive.recording(), drive.truth()) for drive in drives)
    print(f"{'Peak, as a share of the bounce':32}{'full-wave':>10}{'simulator':>10}")
    for name in sorted(full_wave, key=full_wave.get, reverse=True):
        print(f"{name:32}{full_wave[name]:10.2f}{simulated[name]:10.2f}")
    print(f"\n{microseconds_per_scan():.0f} microseconds a scan; one lasts 30,000 at 9 km/h")


if __name__ == "__main__":
    main()
