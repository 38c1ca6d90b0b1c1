"""The FDTD update equations, run with one transmitter position for each thread.

A kernel updates one vector of cells that are adjacent along a row. `state` and `medium` hold
arrays of `size` cells each, `plane` is the cell count for each `across`, and `pml` is `Box.pml`.
"""

import math
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sapper.simulator.yee import (
    ALONG_CELLS,
    COURANT,
    DEBYE_RATE,
    MAX_AXIS_CELLS,
    MEDIUM_ARRAY_COUNT,
    Box,
)
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned, copy_aligned
from sapper_workers.kernels.simd import VECTOR_WIDTH, Vec, load, store
from sapper_workers.records import F32, I64

_TICKS_PER_SWEEP = 8
ELECTRIC, MAGNETIC, POLARISATION, ELECTRIC_PML, MAGNETIC_PML, STATE_ARRAY_COUNT = 0, 3, 6, 9, 14, 19
"""Where each group of arrays starts in a box's state: three components, or five PML memories."""
_POLARISATION_KEPT = np.float32(1 - 2 * DEBYE_RATE)
_INNER_CELLS = ALONG_CELLS - 2 * VECTOR_WIDTH  # of a row: they have no along-track PML memory


@inline_kernel
def _store_vector(state: F32, index: int, size: int, x: Vec, y: Vec, z: Vec) -> None:
    store(state, index, x)
    store(state, index + size, y)
    store(state, index + 2 * size, z)


@inline_kernel
def _stretch(
    inside: bool, slopes: tuple[Vec, Vec], state: F32, index: int, stride: int, kept: Vec | float
) -> tuple[Vec, Vec]:
    """Return two derivatives along one axis, corrected if the cells are `inside` its PML."""
    if not inside:
        return slopes
    first = (load(state, index) + slopes[0]) * kept
    second = (load(state, index + stride) + slopes[1]) * kept
    store(state, index, first - slopes[0])
    store(state, index + stride, second - slopes[1])
    return first, second


@inline_kernel
def _compute_curl(
    state: F32, pml: F32, size: int, plane: int, sign: int, across: int, down: int, along: int
) -> tuple[Vec, Vec, Vec]:
    """Of E by forward differences (`sign` 1), or of -H by backward ones (`sign` -1)."""
    cell = across * plane + down * ALONG_CELLS + along
    i = cell + (ELECTRIC if sign > 0 else MAGNETIC) * size
    memory = cell + (MAGNETIC_PML if sign > 0 else ELECTRIC_PML) * size
    profile = 3 * MAX_AXIS_CELLS if sign > 0 else 0
    j, k, row = i + size, i + 2 * size, sign * ALONG_CELLS
    x, y, z = load(state, i), load(state, j), load(state, k)
    by_along = load(state, j + sign) - y, load(state, k + sign) - z
    by_across = load(state, i + sign * plane) - x, load(state, k + sign * plane) - z
    by_down = load(state, i + row) - x, load(state, j + row) - y
    kept_across, kept_down = pml[profile + across], pml[profile + MAX_AXIS_CELLS + down]
    kept_along = load(pml, profile + 2 * MAX_AXIS_CELLS + along)
    at_end = along < VECTOR_WIDTH or along >= ALONG_CELLS - VECTOR_WIDTH
    packed = memory if along < VECTOR_WIDTH else memory - _INNER_CELLS
    yx, zx = _stretch(at_end, by_along, state, packed, 2 * VECTOR_WIDTH, kept_along)
    xy, zy = _stretch(kept_across < 1, by_across, state, memory + size, size, kept_across)
    xz, yz = _stretch(kept_down < 1, by_down, state, memory + 3 * size, size, kept_down)
    return zy - yz, xz - zx, yx - xy


@inline_kernel
def _update_magnetic(
    state: F32, pml: F32, size: int, plane: int, across: int, down: int, along: int
) -> None:
    i = MAGNETIC * size + across * plane + down * ALONG_CELLS + along
    x, y, z = load(state, i), load(state, i + size), load(state, i + 2 * size)
    curl_x, curl_y, curl_z = _compute_curl(state, pml, size, plane, 1, across, down, along)
    new_x, new_y, new_z = x - curl_x * COURANT, y - curl_y * COURANT, z - curl_z * COURANT
    _store_vector(state, i, size, new_x, new_y, new_z)


@inline_kernel
def _update_electric(
    state: F32,
    pml: F32,
    size: int,
    plane: int,
    across: int,
    down: int,
    along: int,
    medium: F32,
    dispersive: bool,
) -> None:
    i = across * plane + down * ALONG_CELLS + along
    p = i + (POLARISATION - ELECTRIC) * size
    x, y, z = load(state, i), load(state, i + size), load(state, i + 2 * size)
    horizontal, vertical = load(medium, i), load(medium, i + size)
    kept = load(medium, i + 2 * size)
    curl_x, curl_y, curl_z = _compute_curl(state, pml, size, plane, -1, across, down, along)
    new_x, new_y = x * kept - curl_x * horizontal, y * kept - curl_y * horizontal
    new_z = z * kept - curl_z * vertical
    if dispersive:
        coupling = load(medium, i + 3 * size)
        p_x, p_y, p_z = load(state, p), load(state, p + size), load(state, p + 2 * size)
        store(state, p, p_x * _POLARISATION_KEPT + (new_x + p_x + x) * coupling)
        store(state, p + size, p_y * _POLARISATION_KEPT + (new_y + p_y + y) * coupling)
        store(state, p + 2 * size, p_z * _POLARISATION_KEPT + (new_z + p_z + z) * coupling)
        _store_vector(state, i, size, new_x + p_x, new_y + p_y, new_z + p_z)
    else:
        _store_vector(state, i, size, new_x, new_y, new_z)


@lean_kernel
def _run_ticks(
    state: F32,
    medium: F32,
    pml: F32,
    plane: int,
    active_rows: I64,
    first_dispersive_row: int,
    source: F32,
    antennas: I64,
    traces: F32,
) -> None:
    size = len(state) // STATE_ARRAY_COUNT
    plane_count = active_rows.shape[1]
    for first_tick in range(0, len(source), _TICKS_PER_SWEEP):
        for leading in range(plane_count + _TICKS_PER_SWEEP):
            # Each later tick trails by one plane, so it finds its inputs ready and still in cache.
            for tick in range(first_tick, min(first_tick + _TICKS_PER_SWEEP, len(source))):
                across = leading - (tick - first_tick)
                if not 0 <= across < plane_count:
                    continue
                for down in range(active_rows[tick, across, 0], active_rows[tick, across, 1]):
                    dispersive = down >= first_dispersive_row
                    for along in range(0, ALONG_CELLS, VECTOR_WIDTH):
                        _update_magnetic(state, pml, size, plane, across, down, along)
                    for along in range(0, ALONG_CELLS, VECTOR_WIDTH):
                        _update_electric(
                            state, pml, size, plane, across, down, along, medium, dispersive
                        )
                if across == antennas[0] % size // plane:
                    state[antennas[0]] += source[tick]
                for receiver in range(len(traces)):
                    if across == antennas[receiver + 1] % size // plane:
                        traces[receiver, tick] = state[antennas[receiver + 1]]


def solve_boxes(box: Box, medium: F32, corners: I64) -> Iterator[F32]:
    """Yield the field [receiver, tick] with the box at each of `corners` [across, along]."""
    cell_count, (width, depth, _) = math.prod(box.shape), box.shape
    # Arrays a whole number of pages apart would compete for the same cache sets.
    size = cell_count // 1024 * 1024 + 1024 + 27 * 16
    antennas = np.ravel_multi_index(tuple(box.antennas.T), box.shape) + box.component * size
    pml, buffers = copy_aligned(box.pml), threading.local()

    def allocate_buffers() -> None:
        buffers.state = allocate_aligned(STATE_ARRAY_COUNT * size)
        buffers.medium = allocate_aligned(MEDIUM_ARRAY_COUNT, size)

    def solve_box(corner: I64) -> F32:
        across, along = corner
        visible = medium[:, across : across + width, :, along : along + ALONG_CELLS]
        buffers.medium[:, :cell_count].reshape(visible.shape, copy=False)[...] = visible
        buffers.state[...] = 0
        traces = np.empty((len(antennas) - 1, len(box.source)), np.float32)
        rows = depth * ALONG_CELLS, box.active_rows, box.first_dispersive_row
        _run_ticks(buffers.state, buffers.medium.ravel(), pml, *rows, box.source, antennas, traces)
        return traces

    with ThreadPoolExecutor(len(os.sched_getaffinity(0)), initializer=allocate_buffers) as pool:
        yield from pool.map(solve_box, corners)
