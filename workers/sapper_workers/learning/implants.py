"""Synthetic examples for a site: the echoes of known mines, added to the site's own ground."""

from collections.abc import Sequence

import numpy as np

from sapper_workers.grid.neighbours import NEIGHBOUR_SPACING_M, find_neighbours
from sapper_workers.layout import (
    BOUNCE,
    BOUNCE_DEVIATIONS,
    COLUMNS,
    DEPTH,
    RESIDUAL,
    SAMPLES_PER_PERIOD,
    STEP_M,
    TOP,
)
from sapper_workers.learning.labelled_rows import (
    NEAR_M,
    PATCH_ROWS,
    ROWS_AFTER,
    ROWS_BEFORE,
    LabelledCells,
    LabelledRows,
)
from sapper_workers.records import F64, I64, Geometry, Reason, Scored

GAINS = (0.15, 1.0)
RADII_M = (0.15, 0.4)
"""Of the taper that cuts an echo out of its own ground. A narrow one imitates a small mine."""
_SAMPLES_PER_AIR_M = 2 / 0.3 * SAMPLES_PER_PERIOD  # there and back, at 1 GHz


def _follow_neighbours(neighbours: I64, channel: int, position: int, count: int) -> I64:
    """Return `count` adjacent channels with `channel` at `position`, and -1 beyond the array."""
    chain = np.full(count, -1)
    chain[position] = channel
    for index in range(position + 1, count):
        chain[index] = neighbours[chain[index - 1], 2] if chain[index - 1] >= 0 else -1
    for index in range(position - 1, -1, -1):
        chain[index] = neighbours[chain[index + 1], 0] if chain[index + 1] >= 0 else -1
    return chain


def implant_mines(
    donors: LabelledRows, hosts: Sequence[LabelledRows], count: int, seed: int = 0
) -> LabelledRows | None:
    """Return `count` patches, each with a mine of `donors` on empty ground of `hosts`.

    `donors` are patches, such as the references. The result is None if no ground is empty.
    """
    sites = [
        (host, neighbours, np.argwhere(host.empty[ROWS_BEFORE:-ROWS_AFTER]))
        for host in hosts
        if host.empty is not None and host.empty[ROWS_BEFORE:-ROWS_AFTER].any()
        for neighbours in [find_neighbours(host.geometry)]
    ]
    if not sites:
        return None
    random, mines = np.random.default_rng(seed), [label for label in donors.labels if label.mine]
    sizes, width = np.array([len(site[2]) for site in sites]), donors.geometry.channels
    values = np.empty((count, PATCH_ROWS, *donors.scored.values.shape[1:]), np.float32)
    reasons, labels = np.empty(values.shape[:3], np.uint8), []
    for index, site in enumerate(random.choice(len(sites), count, p=sizes / sizes.sum())):
        (host, neighbours, cells), mine = sites[site], mines[index % len(mines)]
        first = mine.cells[0, 0] // PATCH_ROWS * PATCH_ROWS
        centre_row, centre_channel = mine.cells.mean(0) - (first, 0)
        row, channel = cells[random.integers(len(cells))]
        chain = _follow_neighbours(neighbours, channel, round(centre_channel), width)
        values[index] = host.scored.values[row : row + PATCH_ROWS, chain]
        host_reasons = host.scored.reasons[row : row + PATCH_ROWS, chain]
        reasons[index] = np.where(chain < 0, Reason.MISSING, host_reasons)
        distance_m = np.hypot(
            (np.arange(PATCH_ROWS)[:, None] - centre_row) * STEP_M,
            (np.arange(width) - centre_channel) * NEIGHBOUR_SPACING_M,
        )
        taper = np.exp(-((distance_m / random.uniform(*RADII_M)) ** 2))[..., None]
        echo = donors.scored.values[first : first + PATCH_ROWS]
        gain = np.exp(random.uniform(*np.log(GAINS)))
        for columns in (RESIDUAL, BOUNCE_DEVIATIONS):
            values[index, ..., columns] += gain * taper * echo[..., columns]
        labels.append(LabelledCells(mine.cells + np.array([index * PATCH_ROWS - first, 0]), True))
    scored = Scored(values.reshape(-1, *values.shape[2:]), reasons.reshape(-1, width))
    return LabelledRows(donors.geometry, scored, labels)


def synthesise_small_mines(count: int, seed: int = 0) -> LabelledRows:
    """Return patches with only the echo of a small plastic mine, as donors for `implant_mines`.

    The echo is a reflection from the top and an inverted one from the bottom, on a hyperbola.
    """
    random, channels = np.random.default_rng(seed), 7

    def draw(low: float, high: float) -> F64:
        return random.uniform(low, high, (count, 1, 1, 1))

    across_m = NEIGHBOUR_SPACING_M * np.arange(channels)
    along_m = (np.arange(PATCH_ROWS) - ROWS_BEFORE) * STEP_M
    distance_m = np.hypot(along_m[:, None], across_m - across_m[channels // 2])[..., None]
    height_m = draw(0.25, 0.4)
    delay = draw(1, 6) + (np.hypot(height_m, distance_m) - height_m) * _SAMPLES_PER_AIR_M
    time = np.arange(DEPTH) - (BOUNCE - TOP) - delay

    def compute_ricker(time: F64) -> F64:
        phase = (np.pi * time / SAMPLES_PER_PERIOD) ** 2
        return np.asarray((1 - 2 * phase) * np.exp(-phase))

    echo = draw(0.5, 1) * compute_ricker(time - draw(2, 4)) - compute_ricker(time)
    values = np.zeros((count, PATCH_ROWS, channels, COLUMNS), np.float32)
    values[..., RESIDUAL] = 0.3 * echo
    cells = np.argwhere(distance_m[..., 0] < NEAR_M)
    labels = [LabelledCells(cells + np.array([i * PATCH_ROWS, 0]), True) for i in range(count)]
    reasons = np.zeros((count * PATCH_ROWS, channels), np.uint8)
    geometry = Geometry(64, 0.1, STEP_M, tuple(across_m.tolist()))
    return LabelledRows(geometry, Scored(values.reshape(*reasons.shape, COLUMNS), reasons), labels)
