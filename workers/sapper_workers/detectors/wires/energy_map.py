"""From residuals to a map, over rows and channels, of how strongly a line passes through each.

An oblique wire is too faint to see in one trace, so each channel's hyperbola is first focused to
its apex, and the apexes are then summed along short lines in every direction.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.detectors.wires.godec import DEPTHS, ROWS, fit_low_rank
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned, copy_aligned
from sapper_workers.kernels.simd import (
    VECTOR_WIDTH,
    Vec,
    load,
    load_broadcast,
    maximum,
    minimum,
    reduce_max,
    splat,
    sqrt,
    store,
)
from sapper_workers.layout import BOUNCE, RESIDUAL_OFFSET, SPREAD_OFFSET, TOP
from sapper_workers.records import F32, F64, I64

GATE = BOUNCE - TOP
"""The residual is kept from the surface down."""
HOP = 8
"""GoDec's window slides by this many rows."""
WING = 5
"""Rows to either side of a hyperbola's apex."""
REACH = 7
"""Rows to either side of a line's middle."""
FOCUS_LAG = HOP - 1 + WING
MAP_LAG = FOCUS_LAG + REACH
RING = 128

SKEWS_DEG = np.array([-54, -48, -42, -35, -27, -18, -9, 0, 9, 18, 27, 35, 42, 48, 54.0])
"""The lines' angles from the cross-track direction. The antennas hardly see a wire beyond them."""
OBLIQUE_DEG = 30
"""From here on a wire's hyperbola is flatter, and has a filter of its own."""
HALF_LINE_M = 0.55
MAX_TAPS = 8
WHITE_LIMIT = 6.0
FOCUS_LIMIT = 5.0
"""Soft limits, in deviations, so that one strong channel cannot make a line."""


class Lines(NamedTuple):
    """The two halves of the line at each skew through each channel."""

    counts: I64  # [channel, skew, half]; 0 where the array is too narrow
    rows: I64  # [channel, skew, half, tap], from the line's middle
    offsets: I64  # the same shape: into a row of `EnergyMap.focused`


class EnergyMap(NamedTuple):
    """Rings of the last rows at each stage. Row `n` is kept at `n` modulo the ring's length."""

    white: F32  # [channel, ROWS, DEPTHS]
    clean: F32  # [channel, ROWS, DEPTHS]: less its low-rank part
    focused: F32  # [RING, channel, filter, apex depth]
    strength: F32  # [RING, channel]
    skew: NDArray[np.int8]  # [RING, channel]: index of the strongest line
    filters: F32  # [row from the apex, depth tap, filter]
    scratch: F32
    lines: Lines


def create_energy_map(across_m: F64, step_m: float, filters: F32) -> EnergyMap:
    """`across_m` is in ascending order."""
    channels = len(across_m)
    shape = (channels, len(SKEWS_DEG), 2, MAX_TAPS)
    lines = Lines(np.zeros(shape[:3], np.int64), *np.zeros((2, *shape), np.int64))
    for channel, skew, half in np.ndindex(shape[:3]):
        angle = np.radians(SKEWS_DEG[skew])
        side = np.arange(channel, channels) if half else np.arange(channel, -1, -1)
        offsets_m = across_m[side] - across_m[channel]
        rows = np.rint(offsets_m * np.tan(angle) / step_m).astype(int)
        is_within = (abs(offsets_m) <= HALF_LINE_M * np.cos(angle)) | (np.arange(len(side)) < 3)
        taps = np.flatnonzero(is_within & (abs(rows) <= REACH))
        if len(taps) >= 3:
            taps = taps[:: -(-len(taps) // MAX_TAPS)]
            oblique = abs(SKEWS_DEG[skew]) > OBLIQUE_DEG
            lines.counts[channel, skew, half] = len(taps)
            lines.rows[channel, skew, half, : len(taps)] = rows[taps]
            lines.offsets[channel, skew, half, : len(taps)] = (
                2 * side[taps] + oblique
            ) * VECTOR_WIDTH
    return EnergyMap(
        allocate_aligned(channels, ROWS, DEPTHS),
        allocate_aligned(channels, ROWS, DEPTHS),
        allocate_aligned(RING, channels, 2, VECTOR_WIDTH),
        allocate_aligned(RING, channels),
        np.zeros((RING, channels), np.int8),
        copy_aligned(filters),
        allocate_aligned(WING + 1, DEPTHS),
        lines,
    )


@inline_kernel
def _whiten_trace(energy: EnergyMap, channel: int, row: int, values: F32, is_ground: bool) -> None:
    """Gate and whiten one trace. At the end of each hop, take the low-rank part out of the hop."""
    white, clean = energy.white[channel], energy.clean[channel]
    for offset in range(0, DEPTHS, VECTOR_WIDTH):
        spread = maximum(load(values, SPREAD_OFFSET + GATE + offset), 1e-6)
        ratio = load(values, RESIDUAL_OFFSET + GATE + offset) / spread * is_ground
        store(
            white, row % ROWS * DEPTHS + offset, maximum(minimum(ratio, WHITE_LIMIT), -WHITE_LIMIT)
        )
    if row % HOP == HOP - 1:
        weights, trace = energy.scratch[0], energy.scratch[1]
        fit_low_rank(white, weights, trace)
        for slot in range(row % ROWS + 1 - HOP, row % ROWS + 1):
            for offset in range(0, DEPTHS, VECTOR_WIDTH):
                sparse = load(white, slot * DEPTHS + offset) - load(trace, offset) * weights[slot]
                store(clean, slot * DEPTHS + offset, sparse)


@inline_kernel
def _focus_hyperbola(energy: EnergyMap, channel: int, row: int) -> None:
    """Both matched filters at sixteen apex depths. They are symmetric along the track."""
    clean = energy.clean[channel]
    for k in range(WING + 1):
        before, after = (row - k) % ROWS * DEPTHS, (row + k) % ROWS * DEPTHS
        for offset in range(0, DEPTHS, VECTOR_WIDTH):
            store(
                energy.scratch,
                k * DEPTHS + offset,
                load(clean, before + offset) + load(clean, after + offset),
            )
    square = oblique = splat(0.0)
    for k in range(WING + 1):
        for tap in range(VECTOR_WIDTH):
            folded, offset = load(energy.scratch, k * DEPTHS + tap), 2 * (k * VECTOR_WIDTH + tap)
            square = square + folded * load_broadcast(energy.filters, offset)
            oblique = oblique + folded * load_broadcast(energy.filters, offset + 1)
    out = energy.focused[row % RING, channel]
    store(out, 0, square / sqrt(square * square * FOCUS_LIMIT**-2 + 1.0))
    store(out, VECTOR_WIDTH, oblique / sqrt(oblique * oblique * FOCUS_LIMIT**-2 + 1.0))


@inline_kernel
def _sum_half_line(energy: EnergyMap, channel: int, skew: int, half: int, row: int) -> Vec:
    count, per_row = energy.lines.counts[channel, skew, half], energy.focused.size // RING
    summed = splat(0.0)
    for tap in range(count):
        slot = (row + energy.lines.rows[channel, skew, half, tap]) & (RING - 1)
        summed = summed + load(
            energy.focused, slot * per_row + energy.lines.offsets[channel, skew, half, tap]
        )
    return summed * (1 / max(count, 1))


@lean_kernel
def add_row(energy: EnergyMap, row: int, values: F32, order: I64, is_ground: bool) -> None:
    """Take one row's `values[channel, column]`, and map the row MAP_LAG before it."""
    for channel in range(len(order)):
        _whiten_trace(energy, channel, row, values[order[channel]], is_ground)
        _focus_hyperbola(energy, channel, row - FOCUS_LAG)
    row -= MAP_LAG
    for channel in range(len(order)):
        best, best_skew = 0.0, 0
        for skew in range(len(SKEWS_DEG)):
            # The weaker half counts, so that a mine does not smear into a star of lines.
            weaker = minimum(
                _sum_half_line(energy, channel, skew, 0, row),
                _sum_half_line(energy, channel, skew, 1, row),
            )
            strength = reduce_max(weaker)
            if strength > best:
                best, best_skew = strength, skew
        energy.strength[row % RING, channel], energy.skew[row % RING, channel] = best, best_skew
