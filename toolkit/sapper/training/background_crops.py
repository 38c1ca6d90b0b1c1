"""Blocks of mine-free ground, and the random echoes that the autoencoder learns to remove."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d

from sapper.training.lanes import PreparedLane
from sapper_config.base import InputError
from sapper_workers.detectors.autoencoder import reconstruction
from sapper_workers.detectors.network.planes import compute_planes
from sapper_workers.grid.neighbours import NEIGHBOUR_SPACING_M, find_neighbours
from sapper_workers.kernels.layers import compute_lag
from sapper_workers.layout import BOUNCE, DEPTH, RESIDUAL, SAMPLES_PER_PERIOD, SPREAD, STEP_M, TOP
from sapper_workers.records import F32, I64, UNUSABLE, Reason

INPUT_SET = 1
REACH = compute_lag(reconstruction.LAYERS)
"""Rows to either side that a reconstruction needs."""
ROWS = 7 + 2 * REACH
WIDTHS = {1: 0.06, 3: 0.06, 7: 0.88}
"""Channels in a block, and the share of batches that have so many."""
MINE_MARGIN_M = 0.45
ECHO_SHARE = 0.7
AMPLITUDE = (0.02, 1.0)
"""Against the ground bounce's."""
RADIUS_M = (0.05, 0.25)
DELAY = (1, 14)
"""Samples from the ground bounce to the first wavelet."""
_FINE = 4
"""Steps to a sample in which an echo can be delayed."""


def draw_echoes(count: int, width: int, random: np.random.Generator) -> F32:
    """[block, row, channel, depth]: a few wavelets of any phase over a footprint of any shape.

    This is noise at the scale of an object. It holds nothing of a mine's or a material's own echo.
    """

    def draw(low: float, high: float, *shape: int) -> F32:
        return random.uniform(low, high, (count, *(shape or (1, 1)))).astype(np.float32)

    along_m = (np.arange(ROWS, dtype="f4") - ROWS // 2)[:, None] * STEP_M - draw(-0.25, 0.25)
    across_m = (
        np.arange(width, dtype="f4") - width // 2 - draw(-0.3, 0.3) * width
    ) * NEIGHBOUR_SPACING_M
    position = (along_m + 1j * across_m) * np.exp(1j * draw(0, np.pi))
    radius_m = draw(*RADIUS_M)
    distance_m = np.hypot((abs(position.real) - radius_m * draw(0, 1) ** 2).clip(0), position.imag)
    distance_m = (distance_m - radius_m / 2).clip(0)
    range_m = draw(0.2, 0.45)
    delay = (np.hypot(range_m, distance_m) - range_m) * draw(25, 38)
    gain = np.exp(draw(*np.log(AMPLITUDE).tolist()) - (distance_m / draw(0.1, 0.25)) ** 2)
    gain *= draw(0, 1) < ECHO_SHARE

    starts = BOUNCE - TOP + draw(*DELAY) + (draw(2, 8, 3, 1) * [[0], [1], [1]]).cumsum(axis=1)
    time = np.arange(-DEPTH, DEPTH, 1 / _FINE, dtype="f4") - starts.astype("f4")
    phase = time * draw(0.75, 1.15) * (2 * np.pi / SAMPLES_PER_PERIOD) + draw(0, 2 * np.pi, 3, 1)
    strengths = draw(0, 1, 3, 1) * np.array([[0], [1], [0.5]], "f4") + np.array(
        [[1], [0], [0]], "f4"
    )
    pulses = (strengths * np.exp(-((time / draw(2, 3.5)) ** 2).clip(0, 30)) * np.cos(phase)).sum(1)
    delayed = sliding_window_view(pulses, DEPTH * _FINE, axis=1)[..., ::_FINE]
    first = ((DEPTH - delay).clip(0) * _FINE).astype(int)
    return np.asarray(delayed[np.arange(count)[:, None, None], first] * gain[..., None])


def _find_blocks(lane: PreparedLane, width: int) -> I64:
    """The mine-free blocks of a lane, each as its first row and then its channels."""
    neighbours, chains = find_neighbours(lane.geometry), np.arange(lane.geometry.channels)[:, None]
    for _ in range(width - 1):
        chains = np.column_stack([chains, neighbours[chains[:, -1], 2]])
        chains = chains[chains[:, -1] >= 0]
    clear = (lane.compute_mine_distance_m() > MINE_MARGIN_M) & (
        lane.scored.reasons != Reason.LEARNING
    )
    invalid = ~(clear & (lane.scored.reasons < UNUSABLE))[:, chains].all(axis=2)
    rows, chain_indices = np.nonzero(
        ~maximum_filter1d(invalid, ROWS, axis=0, mode="constant", cval=1)
    )
    return np.column_stack([rows - ROWS // 2, chains[chain_indices]])


class BackgroundSampler:
    """Draws blocks from the ground of some lanes that is clear of their mines."""

    def __init__(self, lanes: Sequence[PreparedLane], seed: int) -> None:
        self._lanes, self._random = lanes, np.random.default_rng(seed)
        self._blocks = {}
        for width in WIDTHS:
            blocks = [
                np.insert(_find_blocks(lane, width), 0, n, axis=1) for n, lane in enumerate(lanes)
            ]
            if sum(map(len, blocks)):
                self._blocks[width] = np.concatenate(blocks)
        if not self._blocks:
            raise InputError(f"there is no {ROWS * STEP_M:.1f} m of examined ground without a mine")

    def draw_batch(self, traces: int) -> tuple[F32, F32]:
        """Inputs [block, row, channel, depth, plane] with random echoes, and the same without."""
        random, shares = self._random, np.array([WIDTHS[width] for width in self._blocks])
        width = int(random.choice(list(self._blocks), p=shares / shares.sum()))
        count, blocks = traces // max(width, 3), []
        for lane, row, *channels in random.choice(self._blocks[width], count).tolist():
            block = self._lanes[lane].scored.values[row : row + ROWS, channels, : SPREAD.stop]
            blocks.append(block[:: random.choice([-1, 1]), :: random.choice([-1, 1])])
        columns = np.array(blocks)
        # Dead channels and lost scans must not look foreign.
        usable = (random.random((count, 1, width)) > 0.02) & (
            random.random((count, ROWS, 1)) > 0.01
        )
        usable &= (np.arange(ROWS) < random.integers(ROWS // 2, 5 * ROWS, (count, 1)))[..., None]
        clean = compute_planes(columns, usable, INPUT_SET)
        columns[..., RESIDUAL] += draw_echoes(count, width, random)
        return compute_planes(columns, usable, INPUT_SET), clean
