"""A fast approximation of the full-wave solver: exploding reflectors and split-step propagation.

Every change of refractive index radiates at time zero, and the waves travel up at half speed
(Loewenthal and others, 1976; Stoffa and others, 1990). One pass gives all traces of a lane, with
refraction, loss, shadows and the delay inside objects. It has only first-order multiples,
and no resonance or polarisation, so it gets wires and other thin objects wrong.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from sapper.recording import Recording
from sapper.simulator import yee
from sapper.simulator.full_wave import build_voxels, create_receiver, digitise_spectra
from sapper.simulator.lane import Simulation
from sapper.simulator.radar import LIGHT_M_PER_NS, Radar
from sapper.simulator.yee import CELL_M
from sapper_workers.records import F32, F64

PLAN_CELL_M = 0.03
_MAX_GHZ = 2.2
_MATERIAL_GHZ = 1.0  # the index is taken here, so loss grows in proportion to frequency
_LAYERS_PER_STEP = 2
_MULTIPLE_SHARE = np.float32(0.8)  # the rest spreads out on its second trip

type Complex = NDArray[np.complex64]


def _compute_vertical_wavenumber(wavenumber: NDArray[np.floating], plan_squared: F64) -> Complex:
    """Return [frequency, across, along], with the sign that makes evanescent waves decay."""
    squared = (wavenumber[:, None, None] ** 2 - plan_squared).astype(np.float32)
    root = np.sqrt(abs(squared))
    return np.where(squared > 0, root, root * np.complex64(-1j))


def _turn(angle: Complex) -> Complex:
    """Return exp(-i `angle`). NumPy's real functions are several times faster than its complex."""
    magnitude, result = np.exp(angle.imag), np.empty(angle.shape, np.complex64)
    result.real, result.imag = magnitude * np.cos(angle.real), -magnitude * np.sin(angle.real)
    return result


def _cross_layer(field: Complex, reflection: F32, transmitted: Complex, screen: Complex) -> None:
    """Delay `field` [frequency, across, along] by a layer, and add its top's echo and multiple."""
    echo, delay = reflection.astype(np.complex64), screen.copy()
    returned = transmitted * echo * -_MULTIPLE_SHARE
    for plane in field:
        plane *= delay
        plane *= plane * returned + transmitted
        plane += echo
        delay *= screen


def _propagate_up(index: Complex, metal: NDArray[np.bool_], ghz: F64, plan_squared: F64) -> Complex:
    """Return the plane waves [frequency, across, along] at the top of cells [down, across, along].

    `ghz` rises in even steps from one step.
    """
    wavenumber = 4 * np.pi * ghz / LIGHT_M_PER_NS
    field = np.zeros((len(ghz), *index.shape[1:]), np.complex64)
    reference, propagator = 0.0, field
    for down in range(len(index) - 1, 0, -1):
        above, below = index[down - 1].real, index[down].real
        reflection = np.where(metal[down], -1, (above - below) / (above + below)) * ~metal[down - 1]
        screen = _turn(index[down] * np.float32(wavenumber[0] * CELL_M))
        transmitted = ((1 - reflection**2) * ~metal[down]).astype(np.complex64)
        _cross_layer(field, reflection, transmitted, screen)
        if down % _LAYERS_PER_STEP == 1:
            mean = float(1 / np.mean(1 / index[down : down + _LAYERS_PER_STEP].real))
            if abs(mean - reference) > 0.05 * reference:
                reference, in_layer = mean, (wavenumber * mean).astype(np.float32)
                slant = (
                    _compute_vertical_wavenumber(in_layer, plan_squared) - in_layer[:, None, None]
                )
                propagator = _turn(slant * np.float32(_LAYERS_PER_STEP * CELL_M))
            field = fft.fft2(field, overwrite_x=True)
            field *= propagator
            if down > 1:
                field = fft.ifft2(field, overwrite_x=True)
    return field


def _observe(
    waves: Complex, radar: Radar, ghz: F64, top_m: float, across: F64, along: F64, scan_count: int
) -> Complex:
    """Return spectra [scan, channel, frequency] from plane waves `top_m` above the ground.

    `across` and `along` are the waves' wavenumbers. A pair of antennas that lie apart is taken
    as one at their midpoint, as high as their slant range.
    """
    wavenumber = (4 * np.pi * ghz / LIGHT_M_PER_NS).astype(np.float32)
    kept_across, kept_along = abs(across) < wavenumber[-1], abs(along) < wavenumber[-1]
    waves = waves[:, kept_across][..., kept_along] / waves[0].size
    across, along = across[kept_across, None], along[kept_along]
    vertical = _compute_vertical_wavenumber(wavenumber, across**2 + along**2)
    parallel = along if radar.polarisation == "along" else across
    sine_squared = ((parallel / wavenumber[:, None, None]) ** 2).clip(0, 1).astype(np.float32)
    waves = waves * np.sqrt(1 - sine_squared) * (vertical.real / wavenumber[:, None, None]) ** 2
    across_m = radar.across_m - radar.across_m[0] + yee.SIDE_CELLS * CELL_M
    along_m = np.arange(scan_count) * radar.step_m + yee.ALONG_CELLS / 2 * CELL_M
    to_scans = np.exp(1j * np.outer(along, along_m)).astype(np.complex64)
    spectra = np.empty((scan_count, radar.channels, len(ghz)), np.complex64)
    for apart_m in np.unique(radar.half_offset_across_m):
        channels = radar.half_offset_across_m == apart_m
        range_m = np.hypot(np.hypot(radar.height_m, radar.offset_m / 2), apart_m)
        flatter_m = range_m * apart_m**2 / (range_m**2 - apart_m**2)
        angle = vertical * np.float32(range_m - top_m)
        angle -= (across**2 * flatter_m / (2 * wavenumber[:, None, None])).astype(np.float32)
        to_channels = np.exp(1j * np.outer(across_m[channels], across)).astype(np.complex64)
        seen = to_channels @ (waves * _turn(angle)) @ to_scans
        spectra[:, channels] = seen.T / (2 * range_m)
    return spectra


def solve_split_step(
    drive: Simulation, name: str = "split-step", plan_cell_m: float = PLAN_CELL_M
) -> Recording:
    """Solve the same scene as `full_wave.solve`, in a few hundredths of the time."""
    radar, rng = drive.radar, np.random.default_rng([drive.seed, 1])
    index, metal = build_voxels(drive, plan_cell_m).compute_index(_MATERIAL_GHZ)
    first = int((index.real > 1.001).any((0, 2)).argmax()) - 1  # the last layer of air
    padding = [(0, 0), *((0, fft.next_fast_len(n) - n) for n in index.shape[::2])]
    index = np.pad(index[:, first:].swapaxes(0, 1), padding, "reflect")
    metal = np.pad(metal[:, first:].swapaxes(0, 1), padding, "reflect")
    top_m = radar.height_m + (yee.ABOVE_CELLS - first - 0.5) * CELL_M

    receiver = create_receiver(radar, rng)
    all_ghz = fft.rfftfreq(receiver.bins, receiver.bin_ns)
    ghz = all_ghz[1 : np.searchsorted(all_ghz, _MAX_GHZ)]
    across, along = (2 * np.pi * fft.fftfreq(n, plan_cell_m) for n in index.shape[1:])
    waves = _propagate_up(index, metal, ghz, across[:, None] ** 2 + along**2)
    spectra = np.zeros((drive.count, radar.channels, len(all_ghz)), np.complex64)
    spectra[..., 1 : len(ghz) + 1] = _observe(waves, radar, ghz, top_m, across, along, drive.count)
    scans = digitise_spectra(radar, receiver, spectra, rng)
    return Recording(scans, drive.geometry, name, source="simulation")
