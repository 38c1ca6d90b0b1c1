"""Run-length encoding of cells into stretches of ground."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_workers.coverage.cells import decode_cell
from sapper_workers.coverage.intervals import ADJACENCY_TOLERANCE_M
from sapper_workers.kernels.jit import kernel
from sapper_workers.records import F64, Stretch


@kernel
def _find_runs(marks: NDArray[np.void], cells: NDArray[Any]) -> F64:
    """Return [run, (channel, from_m, to_m, cell)]."""
    runs, run_count = np.empty((cells.size, 4)), 0
    for channel in range(cells.shape[1]):
        first_run = run_count
        for row in range(len(marks)):
            from_m, to_m, cell = marks[row]["from_m"], marks[row]["to_m"], cells[row, channel]
            if not to_m > from_m:
                continue
            last = runs[max(run_count - 1, 0)]
            gap_m = max(from_m - last[2], last[1] - to_m)
            if run_count > first_run and last[3] == cell and gap_m <= ADJACENCY_TOLERANCE_M:
                last[1], last[2] = min(last[1], from_m), max(last[2], to_m)
            else:
                run = runs[run_count]
                run[0], run[1], run[2], run[3] = channel, from_m, to_m, cell
                run_count += 1
    return runs[:run_count]


def build_stretches(marks: NDArray[np.void], cells: NDArray[Any]) -> list[Stretch]:
    """Return the runs of equal `cells` [row, channel] over the ground of `marks` [row]."""
    return [
        Stretch(int(channel), from_m, to_m, *decode_cell(int(cell)))
        for channel, from_m, to_m, cell in _find_runs(marks, cells).tolist()
    ]
