"""Maxwell's equations on Yee's grid (FDTD), in a box that travels with one transmitter.

Arrays are [across, down, along]. The walls are perfectly matched layers (PML), by Roden and
Gedney's recursive convolution. Soil has a conductivity and one Debye pole.
`yee_solver` has the update equations.
"""

import math
from collections.abc import Sequence

import numpy as np

from sapper.simulator.radar import LIGHT_M_PER_NS
from sapper_workers.records import F32, F64, I64

CELL_M = 0.015
COURANT = np.float32(0.575)
TICK_NS = float(COURANT) * CELL_M / LIGHT_M_PER_NS
ALONG_CELLS = 80
SIDE_CELLS = 28
"""From the outer antennas to the side walls."""
ABOVE_CELLS = 9
MAX_AXIS_CELLS = 256
SOURCE_AT_NS = 0.6
DEBYE_NS = 0.1
DEBYE_RATE = TICK_NS / (2 * DEBYE_NS + TICK_NS)
"""Half of the share of the polarisation that relaxes in one tick."""
MEDIUM_ARRAY_COUNT = 4
"""A medium is [array, across, down, along]. Its arrays are the gain from the curl for horizontal
and for vertical components, the share of the field that a tick keeps, and the Debye coupling."""
_SOURCE_WIDTH_NS = 0.14
_PML_CELLS = 6
_PML_NEPERS_PER_TICK = 1.1  # at the wall


def compute_source(time_ns: F64) -> F64:
    """Return the transmitter's current. Its band covers every pulse that the grid can carry."""
    x = (time_ns - SOURCE_AT_NS) / _SOURCE_WIDTH_NS
    return np.asarray(-x * np.exp(-x * x / 2))


def create_air(shape: tuple[int, int, int]) -> F32:
    """Return a medium of `shape` cells of air."""
    values = np.array([COURANT, COURANT, 1, 0], np.float32)
    return np.tile(values[:, None, None, None], (1, *shape))


def _compute_pml_profile(cell_count: int, offset: float) -> F64:
    position = np.arange(MAX_AXIS_CELLS) + offset
    depth = (1 - np.minimum(position - 0.5, cell_count - 1 - position) / _PML_CELLS).clip(0, 1)
    return np.asarray(np.exp(-_PML_NEPERS_PER_TICK * depth**2.5))


class Box:
    """A transmitter and its receivers: horizontal dipoles, `ABOVE_CELLS` under the lid."""

    def __init__(
        self, offset: int, beside: Sequence[int], along_track: bool, duration_ns: float, medium: F32
    ) -> None:
        """Receivers lie `offset` cells ahead and `beside` cells across. The box is as deep as
        `medium`, from which it takes the wave's highest speed at each depth.
        """
        self.shape = 2 * SIDE_CELLS + max(beside), medium.shape[2], ALONG_CELLS
        self.time_ns = TICK_NS * np.arange(math.ceil(duration_ns / TICK_NS), dtype=float)
        self.source = compute_source(self.time_ns).astype(np.float32)
        self.component = 0 if along_track else 1
        behind = (ALONG_CELLS - offset) // 2
        positions = [(0, behind), *((cells, behind + offset) for cells in beside)]
        self.antennas = np.array([(SIDE_CELLS + y, ABOVE_CELLS, x) for y, x in positions])
        """[transmitter, then each receiver; across, down and along]."""
        profiles = [_compute_pml_profile(n, half) for half in (0.0, 0.5) for n in self.shape]
        self.pml = np.concatenate(profiles, dtype=np.float32)
        """[field, axis, cell], flattened: the share of the PML's memory that a tick keeps."""
        self.first_dispersive_row = int(np.append(medium[3].any((0, 2)), True).argmax())
        gain = np.quantile(medium[0, ::3, :, ::7], 0.95, axis=(0, 2))
        index = np.sqrt(COURANT / gain.clip(COURANT / 80))
        self.active_rows = self._compute_light_cone(0.8 * (index - 1), max(beside))

    def _compute_light_cone(self, extra_index: F64, widest: int) -> I64:
        """Return [tick, across] spans of rows that the pulse has reached, and from which an echo
        can still reach a receiver. `extra_index` is the least refractive index less one.
        """
        down = np.arange(self.shape[1]) - ABOVE_CELLS
        delay = np.cumsum(extra_index)
        across = np.arange(self.shape[0])[:, None] - SIDE_CELLS
        outward = np.hypot(across, down) + delay
        back = np.hypot(across - across.clip(0, widest), down) + delay
        cells = self.time_ns[:, None, None] * LIGHT_M_PER_NS / CELL_M
        active = (outward <= cells + 3) & (back <= cells[-1] - cells + 3)
        first = active.argmax(2)
        spans = np.stack([first, first + active.sum(2)], -1).clip(1, self.shape[1] - 1)
        spans[:, [0, -1]] = 1
        return spans
