"""Sums the echoes of a cloud of scatterers into a train of impulses for each trace."""

import math
from typing import NamedTuple

import numpy as np

from sapper.simulator.radar import LIGHT_M_PER_NS, Radar
from sapper.simulator.scatterers import (
    ACROSS,
    ALONG,
    DELAY,
    DEPTH,
    GROUND,
    INDEX,
    ORDER,
    ROWS,
    SPECK,
    STRENGTH,
)
from sapper_workers.kernels.jit import inline_kernel, kernel
from sapper_workers.records import F32, F64

f4 = np.float32
POINT_SCATTERER_WIDTH = 2.2
NEAR_M = 0.05
"""An antenna is no point: nothing gets nearer to it than about this."""


class Optics(NamedTuple):
    """A radar as the kernels need it."""

    narrow_along: np.float32
    narrow_across: np.float32
    half_offset_m: np.float32
    reach_m: np.float32

    @classmethod
    def from_radar(cls, radar: Radar) -> Optics:
        along = (math.sqrt(2) - 1) / math.tan(math.radians(radar.beam_deg / 2)) ** 2
        return cls(f4(along), f4(along + 0.8), f4(radar.offset_m / 2), f4(radar.reach_m))


@inline_kernel
def trace_ray(
    optics: Optics, along: f4, across: f4, height: f4, depth: f4, index: f4
) -> tuple[f4, f4]:
    """The optical length of the ray from an antenna to a buried point, and the field there.

    The ray crosses the surface where a straight line to the point's apparent depth says that
    Snell's law would bend it. By Fermat's principle the error in length is of second order.
    """
    range2 = along * along + across * across
    apparent = height + depth / index
    apparent2 = apparent * apparent + f4(NEAR_M**2)
    slant2 = range2 + apparent2
    in_soil = depth / np.sqrt(index * index * slant2 - range2)  # share of the range
    in_air = f4(1) - in_soil
    air = np.sqrt(in_air * in_air * range2 + height * height)
    soil = np.sqrt(in_soil * in_soil * range2 + depth * depth)
    off_axis = optics.narrow_along * along * along + optics.narrow_across * across * across
    return air + index * soil, apparent2 / ((apparent2 + off_axis) * np.sqrt(slant2))


@inline_kernel
def _add_impulse(train: F32, position: f4, strength: f4) -> None:
    if f4(1) <= position < f4(len(train) - 2):
        whole = np.uint32(position)
        later = strength * (position - f4(whole))
        train[whole] += strength - later
        train[whole + np.uint32(1)] += later


@inline_kernel
def _trace_rays(
    optics: Optics, near: F32, first: int, last: int, antenna: tuple[f4, f4, f4], out: F32
) -> None:
    """Each echo's time and strength. Free of branches, so that it is vectorised."""
    across_m, half_across_m, height_m = antenna
    along, across, depth = near[ALONG, first:], near[ACROSS, first:], near[DEPTH, first:]
    ground, index = near[GROUND, first:], near[INDEX, first:]
    delay, strength, order = near[DELAY, first:], near[STRENGTH, first:], near[ORDER, first:]
    time_ns, echo = out[0], out[1]
    half, per_reach2 = optics.half_offset_m, f4(1) / (optics.reach_m * optics.reach_m)
    for i in range(last - first):
        x, y, height = along[i], across[i] - across_m, max(height_m - ground[i], f4(0))
        down, sent = trace_ray(optics, x - half, y - half_across_m, height, depth[i], index[i])
        up, heard = trace_ray(optics, x + half, y + half_across_m, height, depth[i], index[i])
        fade = min(max(f4(2) - f4(2) * (x * x + y * y) * per_reach2, f4(0)), f4(1))
        # A bump or a lump has some breadth, so it throws less to the sides than a point would.
        below = height + depth[i] / index[i] + f4(NEAR_M)
        broad = f4(POINT_SCATTERER_WIDTH) * f4(order[i] == f4(SPECK))
        fade *= below * below / (below * below + broad * (x * x + y * y))
        time_ns[i] = (down + up) * f4(1 / LIGHT_M_PER_NS) + delay[i]
        echo[i] = strength[i] * sent * heard * fade


@kernel
def compute_plane_echo(
    optics: Optics, half_across_m: float, height_m: float, depth_m: float, index: float
) -> tuple[float, float]:
    """The time and strength of the echo of a level mirror."""
    length, field = trace_ray(
        optics, optics.half_offset_m, f4(half_across_m), f4(height_m), f4(depth_m), f4(index)
    )
    apparent_m = height_m + depth_m / index
    slant_m = math.sqrt(apparent_m**2 + NEAR_M**2 + optics.half_offset_m**2 + half_across_m**2)
    return float(2 * length / LIGHT_M_PER_NS), float(field * field * slant_m / 2)


class TraceParameters(NamedTuple):
    """Where some traces are taken, and the level layers under each."""

    along_m: F64  # [scan]
    across_m: F64  # [channel]
    half_across_m: F64  # [channel]
    antenna_m: F64  # [scan, channel]: over the mean surface
    start_ns: F64  # [scan, channel]
    soil_index: F64  # [scan]
    height_m: F64  # [scan, channel]: over the surface beneath
    layer_m: F64  # [layer, scan, channel]: depth
    reflection: F64  # [layer, scan, channel]


@kernel
def compute_impulses(
    optics: Optics, cloud: F32, traces: TraceParameters, bin_ns: float, out: F32
) -> None:
    """Fill `out[scan, channel, bin]`. The cloud is sorted across the track."""
    bins, per_ns = out.shape[2], f4(1 / bin_ns)
    near = np.empty((ROWS, cloud.shape[1]), f4)
    rays = np.empty((2, cloud.shape[1]), f4)
    trains = np.empty((3, bins), f4)
    for scan, along_m in enumerate(traces.along_m):
        count = 0
        for i in range(cloud.shape[1]):
            if abs(cloud[ALONG, i] - along_m) < optics.reach_m:
                for row in range(ROWS):
                    near[row, count] = cloud[row, i]
                near[ALONG, count] -= along_m
                count += 1
        for channel, across_m in enumerate(traces.across_m):
            half_m, start_ns = traces.half_across_m[channel], f4(traces.start_ns[scan, channel])
            first = np.searchsorted(near[ACROSS, :count], across_m - optics.reach_m)
            last = np.searchsorted(near[ACROSS, :count], across_m + optics.reach_m)
            antenna = f4(across_m), f4(half_m), f4(traces.antenna_m[scan, channel])
            _trace_rays(optics, near, int(first), int(last), antenna, rays)
            trains[:] = 0
            for i in range(last - first):
                train = trains[np.uint32(near[ORDER, first + i])]
                _add_impulse(train, (rays[0, i] + start_ns) * per_ns, rays[1, i])
            for layer in range(len(traces.layer_m)):
                height_m, depth_m = traces.height_m[scan, channel], traces.layer_m[layer]
                time_ns, echo = compute_plane_echo(
                    optics, half_m, height_m, depth_m[scan, channel], traces.soil_index[scan]
                )
                echo *= traces.reflection[layer, scan, channel]
                _add_impulse(trains[0], f4(time_ns + start_ns) * per_ns, f4(echo))
            _differentiate(trains, per_ns, out[scan, channel])


@inline_kernel
def _differentiate(trains: F32, per_ns: f4, out: F32) -> None:
    """The first train, plus the second's derivative and the third's second derivative."""
    plain, once, twice = trains[0], trains[1], trains[2]
    out[0] = out[-1] = 0
    for i in range(len(out) - 2):
        slope = (once[i + 2] - once[i]) * f4(0.5)
        curve = twice[i + 2] - f4(2) * twice[i + 1] + twice[i]
        out[i + 1] = plain[i + 1] + (slope + curve * per_ns) * per_ns
