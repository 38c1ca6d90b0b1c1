"""Connected components of the energy map, found incrementally as rows arrive."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors.wires.energy_map import MAP_LAG, RING, EnergyMap, add_row
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.records import F32, I64

LEVEL = 1.6
"""The strength from which a cell of the map is part of an object."""
PEAK = 2.1
"""An object with no stronger cell is dropped."""
GAP = 3
"""Cells this many rows apart are connected: an oblique line moves so far between channels."""
MAX_COMPONENT_ROWS = 64
"""An object is cut after this many rows."""


class Components(NamedTuple):
    counters: I64  # rows pushed, cells in the last component
    along_m: NDArray[np.float64]  # [RING]; NaN where a row stands for no ground
    open: NDArray[np.bool_]  # [RING, channel]: over LEVEL, and in no finished component
    cells: I64  # [cell, (row, channel)] of the last component


def create_components(channels: int) -> Components:
    return Components(
        np.zeros(2, np.int64),
        np.full(RING, np.nan),
        np.zeros((RING, channels), bool),
        np.zeros((RING * channels, 2), np.int64),
    )


@inline_kernel
def _flood_fill(components: Components, row: int, channel: int, newest: int) -> int:
    """Move the cells connected to one from `open` into `cells`, and count them."""
    components.cells[0, 0], components.cells[0, 1], components.open[row % RING, channel] = (
        row,
        channel,
        False,
    )
    done, count = 0, 1
    while done < count:
        row, channel = components.cells[done, 0], components.cells[done, 1]
        done += 1
        for other_row in range(row - GAP, min(row + GAP, newest) + 1):
            for other in range(max(channel - 1, 0), min(channel + 2, components.open.shape[1])):
                if components.open[other_row % RING, other]:
                    (
                        components.cells[count, 0],
                        components.cells[count, 1],
                        components.open[other_row % RING, other],
                    ) = other_row, other, False
                    count += 1
    return count


@inline_kernel
def _finish_component(energy: EnergyMap, components: Components, newest: int) -> bool:
    """Find a component that no later row can join, and whose peak reaches `PEAK`."""
    for channel in range(components.open.shape[1]):
        if not components.open[(newest - GAP) % RING, channel]:
            continue
        count = _flood_fill(components, newest - GAP, channel, newest)
        first, last, peak = newest, 0, 0.0
        for i in range(count):
            row = components.cells[i, 0]
            first, last = min(first, row), max(last, row)
            peak = max(peak, energy.strength[row % RING, components.cells[i, 1]])
        if last > newest - GAP and last - first < MAX_COMPONENT_ROWS:
            for i in range(count):
                components.open[components.cells[i, 0] % RING, components.cells[i, 1]] = True
        elif peak >= PEAK:
            components.counters[1] = count
            return True
    return False


@lean_kernel
def advance_components(
    energy: EnergyMap,
    components: Components,
    along_m: NDArray[np.float64],
    values: F32,
    order: I64,
    start: int,
    strengths: F32,
) -> int:
    """Take rows from `start` until a component is finished, and return the next index.

    `components.counters[1]` is then its size, or 0 if the rows ran out first.
    """
    # One row can finish several.
    if components.counters[1] and _finish_component(
        energy, components, components.counters[0] - 1 - MAP_LAG
    ):
        return start
    components.counters[1] = 0
    for index in range(start, len(along_m)):
        row = components.counters[0]
        components.counters[0] += 1
        components.along_m[row % RING] = along_m[index]
        add_row(energy, row, values[index], order, not np.isnan(along_m[index]))
        slot = (row - MAP_LAG) % RING
        for channel in range(len(order)):
            strengths[index, order[channel]] = energy.strength[slot, channel]
            components.open[slot, channel] = energy.strength[
                slot, channel
            ] >= LEVEL and not np.isnan(components.along_m[slot])
        if _finish_component(energy, components, row - MAP_LAG):
            return index + 1
    return len(along_m)


@lean_kernel
def count_open_rows(components: Components) -> int:
    """Return how many of the newest rows are not yet mapped, or lie in an unfinished component."""
    for count in range(MAP_LAG + GAP + MAX_COMPONENT_ROWS + GAP, MAP_LAG + GAP, -1):
        for channel in range(components.open.shape[1]):
            if components.open[(components.counters[0] - count) % RING, channel]:
                return count
    return MAP_LAG + GAP
