"""A simulated drive solved from Maxwell's equations: slow, but with no ray approximation."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from sapper.recording import Recording
from sapper.simulator import yee
from sapper.simulator.lane import Simulation
from sapper.simulator.radar import LIGHT_M_PER_NS, Radar, Receiver
from sapper.simulator.soil import RandomField
from sapper.simulator.voxels import Voxels
from sapper.simulator.yee import CELL_M, Box
from sapper.simulator.yee_solver import solve_boxes
from sapper_config.base import InputError
from sapper_workers.records import F32, F64

AFTER_BOUNCE_NS = 8.4
"""How long after the ground bounce echoes are computed."""
MAX_DEPTH_M = 0.52
MAX_OFFSET_M = 0.45
MAX_CELL_COUNT = 120_000_000
"""About 7 GB at the peak: 110 m of lane under the default array."""
_FADE_NS = 0.6


def build_voxels(drive: Simulation, plan_cell_m: float = CELL_M) -> Voxels:
    """Return all the ground that the boxes cover, in cells that are `plan_cell_m` wide."""
    radar, soil = drive.radar, drive.soil
    bottom_m = min(MAX_DEPTH_M, AFTER_BOUNCE_NS * LIGHT_M_PER_NS / soil.index / 2 + 0.1)
    top_m = -radar.height_m - yee.ABOVE_CELLS * CELL_M
    side_m, end_m = yee.SIDE_CELLS * CELL_M, yee.ALONG_CELLS / 2 * CELL_M
    shape = (
        round((2 * side_m + radar.channel_spacing_m * (radar.channels + 1)) / plan_cell_m),
        math.ceil((bottom_m - top_m) / CELL_M),
        round((2 * end_m + radar.step_m * drive.count) / plan_cell_m),
    )
    if math.prod(shape) > MAX_CELL_COUNT:
        raise InputError(
            f"the lane needs {math.prod(shape):,} cells, and the solver takes up to "
            f"{MAX_CELL_COUNT:,}: simulate several shorter lanes"
        )
    corner_m, rng = (
        (radar.across_m[0] - side_m, top_m, -end_m),
        np.random.default_rng([drive.seed, 0]),
    )
    return Voxels(soil, list(drive.items()), corner_m, shape, plan_cell_m, radar.height_m, rng)


def build_medium(drive: Simulation) -> F32:
    """Return the solver's coefficients, for a radar that fits its grid."""
    for name in ("step_m", "channel_spacing_m", "offset_m"):
        length_m = getattr(drive.radar, name)
        if abs(length_m / CELL_M - round(length_m / CELL_M)) > 1e-6:
            raise InputError(f"{name} must be a multiple of the {CELL_M} m cells; got {length_m:g}")
    if drive.radar.offset_m > MAX_OFFSET_M:
        raise InputError(f"offset_m must be at most {MAX_OFFSET_M}; got {drive.radar.offset_m:g}")
    return build_voxels(drive).compute_medium()


def _solve_fields(
    drive: Simulation, medium: F32, progress: Callable[[int], object]
) -> tuple[F64, F32]:
    """Return times, and the field [scan, channel, tick] that the ground returns at them."""
    radar = drive.radar
    step, spacing = round(radar.step_m / CELL_M), round(radar.channel_spacing_m / CELL_M)
    beside = [0, 2 * spacing] if radar.staggered else [0]
    duration_ns = yee.SOURCE_AT_NS + 2 * radar.height_m / LIGHT_M_PER_NS + AFTER_BOUNCE_NS
    offset = round(radar.offset_m / CELL_M)
    create_box = partial(Box, offset, beside, radar.polarisation == "along", duration_ns)
    box = create_box(medium)
    air = yee.create_air(box.shape)
    (direct,) = solve_boxes(create_box(air), air, np.zeros((1, 2), np.int64))
    channels = range(0, radar.channels, len(beside))
    corners = np.array([(c * spacing, n * step) for c in channels for n in range(drive.count)])
    fields = np.empty((drive.count, radar.channels + 1, len(box.time_ns)), np.float32)
    for index, field in enumerate(solve_boxes(box, medium, corners)):
        across, along = corners[index]
        fields[along // step, across // spacing :][: len(beside)] = field - direct
        progress(int(index % len(channels) == 0))
    return box.time_ns, fields[:, :-1]


def create_receiver(radar: Radar, rng: np.random.Generator) -> Receiver:
    return Receiver(radar, 1 / math.hypot(2 * radar.height_m, radar.offset_m, 0.1), rng)


def _deconvolve_source(time_ns: F64, fields: F32, ghz: F64) -> NDArray[np.complex64]:
    """Return the ground's response [scan, channel, frequency] to an impulse."""
    waves = np.exp(-2j * np.pi * np.outer(time_ns, ghz))
    # The far field of one driven cell, a metre away.
    sent = yee.compute_source(time_ns) @ waves * (2j * np.pi * ghz)
    sent *= CELL_M**3 / (4 * np.pi * LIGHT_M_PER_NS**2 * yee.TICK_NS)
    fade = np.sin(np.pi / 2 * ((time_ns[-1] - time_ns) / _FADE_NS).clip(0, 1)) ** 2
    inverse = waves * fade[:, None] * sent.conj() / (abs(sent) ** 2 + 1e-4 * abs(sent).max() ** 2)
    return np.asarray(fields @ inverse.astype(np.complex64))


def digitise_spectra(
    radar: Radar, receiver: Receiver, spectra: NDArray[np.complex64], rng: np.random.Generator
) -> NDArray[np.int16]:
    """Add the vehicle's heave, the radar's pulse and its electronics to the ground's response."""
    ghz = fft.rfftfreq(receiver.bins, receiver.bin_ns)
    along_m = np.arange(len(spectra), dtype=float) * radar.step_m
    heave_m = radar.heave_m * RandomField(rng, (2, 9), 20).sample_grid(along_m, radar.across_m)
    late_ns = 2 * heave_m / LIGHT_M_PER_NS + rng.normal(0, radar.jitter_ns, heave_m.shape)
    spectra *= np.exp(-2j * np.pi * ghz * (radar.time_zero_ns + late_ns[..., None]))
    return receiver.digitise(fft.irfft(spectra, receiver.bins), rng)


def solve(
    drive: Simulation,
    name: str = "full-wave",
    progress: Callable[[int], object] = lambda scan_count: None,
) -> Recording:
    """Solve the drive's radar, soil and items, with a surface and mottling of their own.

    The antennas are bare dipoles, so the radar's `beam_deg` is not used, nor a change of soil.
    """
    time_ns, fields = _solve_fields(drive, build_medium(drive), progress)
    receiver = create_receiver(drive.radar, rng := np.random.default_rng([drive.seed, 1]))
    spectra = _deconvolve_source(time_ns, fields, fft.rfftfreq(receiver.bins, receiver.bin_ns))
    scans = digitise_spectra(drive.radar, receiver, spectra, rng)
    return Recording(scans, drive.geometry, name, source="simulation")
