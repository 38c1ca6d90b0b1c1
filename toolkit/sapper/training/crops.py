"""An endless stream of labelled blocks of rows and channels, for the network to learn from."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper.simulator import Simulation, draw_lane
from sapper.simulator.crowded import draw_crowded_lane, draw_empty_lane
from sapper.training.labels import label_cells
from sapper.training.lanes import PreparedLane, prepare_simulation
from sapper.training.variants import SourceLane, cut_block, draw_variant, mix_lanes
from sapper.training.wires import draw_wire_lane
from sapper_config.base import InputError
from sapper_workers.detectors.network.planes import compute_planes
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.model.architecture import NETWORK_LAG
from sapper_workers.records import F32, UNUSABLE

INPUT_SET = 2
OUTPUT_ROWS = 32
INPUT_ROWS = OUTPUT_ROWS + 2 * NETWORK_LAG
WIDTHS = 11, 7, 3, 1
"""A crop has the most of these channel counts that its lane allows,"""
NARROW_SHARE = 0.3
"""and this share of lanes also gives crops of 1 or 3 channels, which stand for narrow arrays."""
MIXED_SHARE = 0.5
_MAX_VARIANT_M = 12.0
_SIMULATION_SEEDS = 10**6, 2**31  # clear of the seeds that tests and benchmarks use
_SIMULATIONS: dict[Callable[[int], Simulation], float] = {
    draw_crowded_lane: 0.62,
    draw_empty_lane: 0.24,
    partial(draw_lane, length_m=10): 0.1,
    partial(draw_wire_lane, length_m=10): 0.04,
}

type LaneSampler = Callable[[np.random.Generator], PreparedLane]
type Group = tuple[LaneSampler, float]
"""A source of lanes, and its share of the crops."""


class Crops(NamedTuple):
    planes: NDArray[np.float16]  # [crop, INPUT_ROWS, channel, depth, plane]
    labels: F32  # [crop, OUTPUT_ROWS, channel, Label]


def draw_simulated_lane(rng: np.random.Generator) -> PreparedLane:
    """Return a new ray-traced lane. These add radars and plain road that full-wave lanes lack."""
    draw = list(_SIMULATIONS)[rng.choice(len(_SIMULATIONS), p=list(_SIMULATIONS.values()))]
    return prepare_simulation(draw(int(rng.integers(*_SIMULATION_SEEDS))))


class VariantSampler:
    """Draws variants of `lanes`, each in proportion to its traces, often mixed with a donor."""

    def __init__(self, lanes: Sequence[SourceLane], donors: Sequence[SourceLane]) -> None:
        self._lanes, self._donors = lanes, donors
        sizes = np.array([lane.scans[..., 0].size for lane in lanes])
        # Smooth ground gives its objects with little else.
        weights = np.array([lane.geometry.channels**2 / max(lane.clutter, 0.1) for lane in donors])
        self._lane_shares, self._donor_shares = sizes / sizes.sum(), weights / weights.sum()

    def __call__(self, rng: np.random.Generator) -> PreparedLane:
        lane = self._lanes[rng.choice(len(self._lanes), p=self._lane_shares)]
        donor = self._donors[rng.choice(len(self._donors), p=self._donor_shares)]
        same_step = lane.geometry.scan_spacing_m == donor.geometry.scan_spacing_m
        if same_step and rng.random() < MIXED_SHARE:
            return draw_variant(mix_lanes(lane, donor, rng), rng)
        scan_count = round(_MAX_VARIANT_M / lane.geometry.scan_spacing_m)
        return draw_variant(cut_block(lane, scan_count, lane.geometry.channels, rng), rng)


def _draw_channels(neighbours: list[list[int]], width: int, rng: np.random.Generator) -> list[int]:
    """Return up to `width` neighbouring channels, from one side of the array to the other."""
    channels = [int(rng.integers(len(neighbours)))]
    while len(channels) < width:
        left, right = neighbours[channels[0]][0], neighbours[channels[-1]][2]
        if max(left, right) < 0:
            break
        if right < 0 or (left >= 0 and rng.random() < 0.5):
            channels.insert(0, left)
        else:
            channels.append(right)
    return channels[: next(count for count in WIDTHS if count <= len(channels))]


def cut_crops(lane: PreparedLane, width: int, rng: np.random.Generator) -> Iterator[Crops]:
    """Yield single crops that cover `lane` about once, some with a dead channel or lost scans."""
    along_m, across_m = lane.marks["along_m"], np.array(lane.geometry.channel_across_m)
    real, neighbours = np.flatnonzero(~np.isnan(along_m)), find_neighbours(lane.geometry).tolist()
    for _ in range(max(len(real) // OUTPUT_ROWS, 1)):
        last = max(real[-1] - OUTPUT_ROWS + 1, real[0])
        first = np.clip(rng.integers(real[0] - 4, last + 5), real[0], last) - NETWORK_LAG
        rows = (first + np.arange(INPUT_ROWS)).clip(0, len(along_m) - 1)[:: rng.choice((-1, 1))]
        channels = _draw_channels(neighbours, width, rng)[:: rng.choice((-1, 1))]
        usable, fault = lane.scored.reasons[rows[:, None], channels] < UNUSABLE, rng.random()
        if fault < 0.1 and len(channels) > 2:
            usable[:, rng.integers(len(channels))] = False
        elif fault < 0.16:
            usable[(row := rng.integers(INPUT_ROWS)) : row + rng.integers(1, 3)] = False
        output_m = along_m[rows[NETWORK_LAG:-NETWORK_LAG]]
        if fault > 0.88:  # the lane ends, or the vehicle stops
            row = rng.integers(OUTPUT_ROWS // 2, OUTPUT_ROWS)
            usable[NETWORK_LAG + row :], output_m[row - 1 :] = False, np.nan
        planes = compute_planes(lane.scored.values[rows[:, None], channels], usable, INPUT_SET)
        labels = label_cells(output_m, across_m[channels], lane.targets)
        yield Crops(planes.astype(np.float16)[None], labels[None])


def draw_crops(groups: Sequence[Group], trace_count: int, rng: np.random.Generator) -> list[Crops]:
    """Return at least `trace_count` traces of new crops, with one entry for each width."""
    shares = np.array([share for _, share in groups])
    by_width: dict[int, list[Crops]] = defaultdict(list)
    while trace_count > 0:
        sampler, _ = groups[rng.choice(len(groups), p=shares / shares.sum())]
        with suppress(InputError):  # a rare draw leaves no echo to calibrate on
            lane = sampler(rng)
            for width in (WIDTHS[0], *rng.choice(WIDTHS[2:], int(rng.random() < NARROW_SHARE))):
                for crop in cut_crops(lane, width, rng):
                    by_width[crop.planes.shape[2]].append(crop)
                    trace_count -= INPUT_ROWS * crop.planes.shape[2]
    return [Crops(*map(np.concatenate, zip(*crops, strict=True))) for crops in by_width.values()]
