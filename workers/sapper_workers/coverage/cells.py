"""The coverage of one channel in one row, packed into a uint16.

Bits 0-4 hold the `Reason`, bits 5-7 the sensitivity level plus one (0: none), and bits 8-10 the
depth in steps of `DEPTH_STEP_M`. A plain `Reason` value is therefore a cell with no sensitivity.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.records import Reason, State

type Cells = NDArray[np.uint16]

SENSITIVITY_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.85, 0.95)
"""The reported values. Each stands for the probabilities between two `LEVEL_EDGES`."""
LEVEL_EDGES = (0.2, 0.4, 0.6, 0.8, 0.9)
EXAMINED_LEVEL = 4
"""Index of the lowest `examined` level. If the cause is the radar, only the next one is."""
DEPTH_STEP_M = 0.05
MAX_DEPTH_STEPS = 5
REFERENCE_DEPTH_STEPS = 2

REASON_MASK = 0b11111
LEVEL_SHIFT = 5
DEPTH_SHIFT = 8


class CellStatus(NamedTuple):
    """The fields of a `Stretch` that follow its extent."""

    state: State
    reason: str
    sensitivity: float | None
    depth_m: float | None


@functools.cache
def decode_cell(cell: int) -> CellStatus:
    """Unpack `cell`."""
    cell = int(cell)
    reason, level = Reason(cell & REASON_MASK), (cell >> LEVEL_SHIFT & 0b111) - 1
    if level < 0:
        return CellStatus(reason.state, reason.name.lower(), None, None)
    depth_m = round((cell >> DEPTH_SHIFT) * DEPTH_STEP_M, 2)
    return CellStatus(reason.state, reason.name.lower(), SENSITIVITY_LEVELS[level], depth_m)
