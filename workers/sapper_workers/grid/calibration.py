"""Measures a radar's pulse and ground bounce from a few metres of scans, and chooses its grid."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sapper_config.detection import RadarProfile
from sapper_workers.layout import BOUNCE, DEPTH, SAMPLES_PER_PERIOD, STEP_M, TOP
from sapper_workers.records import F32, F64, Geometry, Reason

MAX_AIR_GAP_NS = 8.0  # an antenna 1.2 m up
MAX_GRID_GHZ = 1.6  # a finer grid would end above the deeper mines
MIN_PULSE_GHZ = 0.5  # below this, half a wavelength in soil is wider than a small mine
MAX_STEP_M = 0.16  # beyond this, a small mine can lie between two scans
MIN_WINDOW_NS = 3.0  # to 15 cm and back in damp soil
_MAX_BOUNCE_CHANGE = 0.3  # an echo that varies more is no more likely to be the surface


@dataclass(frozen=True)
class Calibration:
    """A radar's measured properties, and the grid derived from them."""

    pulse_ghz: float
    bounce_ns: float
    step_m: float
    interval_ns: float
    reason: Reason
    """Why all of this radar's coverage is degraded, or OK."""
    notes: tuple[str, ...]
    channel_bounce_ns: F64 = field(repr=False, compare=False)
    amplitude: float = field(repr=False, compare=False)
    """Of the ground bounce, in the recording's own units."""

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {item.name: np.array(getattr(self, item.name)) for item in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        values: dict[str, Any] = {item.name: arrays[item.name].tolist() for item in fields(cls)}
        values["reason"], values["notes"] = Reason(values["reason"]), tuple(values["notes"])
        values["channel_bounce_ns"] = arrays["channel_bounce_ns"].copy()
        return cls(**values)


def _compute_median(values: NDArray[Any]) -> NDArray[Any]:
    """Return the median over the first axis; sorting is several times faster than `np.median`."""
    middle: NDArray[Any] = np.sort(values, axis=0)[len(values) // 2]
    return middle


def _compute_analytic_signal(traces: F32) -> tuple[NDArray[Any], float]:
    """Return band-passed analytic traces, and a first estimate of the period in samples."""
    samples = traces.shape[-1]
    spectra = np.fft.rfft(traces - traces.mean(-1, keepdims=True), 2 * samples)
    cycles = np.fft.rfftfreq(2 * samples).astype(np.float32)
    # Wow is strong, slow and constant, and noise is weak and wide: the pulse is what stands out
    # both in the traces and in their changes from scan to scan.
    amplitude = _compute_median(np.abs(spectra).reshape(-1, len(cycles))) * np.sqrt(cycles)
    change = _compute_median(np.abs(np.diff(spectra, axis=0)).reshape(-1, len(cycles)))
    merit = amplitude * (change + 0.02 * change.max() + 1e-20)
    weight = (merit / merit.max()) ** 3
    centre = float(weight @ cycles / weight.sum())
    ratio = cycles / centre
    spectra *= 2 * (1 - np.exp(-((ratio / 0.3) ** 4))) * np.exp(-((ratio / 3) ** 4))
    return np.fft.ifft(spectra, 2 * samples)[..., :samples], 1 / centre


def _pick_ground_bounces(
    envelopes: F32, change: F32, period: float, interval_ns: float, given_ns: float | None
) -> NDArray[np.intp]:
    """Return each channel's ground bounce: the early echo that is strong, persistent and varying.

    Antenna coupling may be stronger, but it is constant. A buried object's echo may be stronger
    too, but it moves along its hyperbola, and so has a low quartile over `envelopes` [scan, ...].
    """
    ordered = np.sort(envelopes, axis=0)
    envelope, persistent = ordered[len(ordered) // 2], ordered[len(ordered) // 5]
    time = np.arange(envelope.shape[1])
    first = np.argmax(envelope > 0.2 * envelope.max(1, keepdims=True), axis=1)
    early = time <= first[:, None] + max(MAX_AIR_GAP_NS / interval_ns, 1.5 * period)
    merit = (
        persistent
        * (np.minimum(change, _MAX_BOUNCE_CHANGE * persistent) + 0.02 * persistent)
        * early
    )
    merit /= merit.max(1, keepdims=True) + 1e-30
    if given_ns is None:
        common_pick, own_picks = merit.mean(0).argmax(), merit.argmax(1)
        common = merit * (np.abs(time - common_pick) <= 0.75 * period)
        # In a channel with a time zero of its own, the first arrival is offset as the bounce is.
        is_offset = np.abs(own_picks - common_pick - (first - np.median(first))) <= period
        picks = np.where(is_offset & (common.max(1) <= 0.4), own_picks, common.argmax(1))
    else:
        picks = np.full(len(envelope), min(round(given_ns / interval_ns), time[-1]))
    near = np.abs(time - picks[:, None]) <= 0.4 * period
    bounces: NDArray[np.intp] = (envelope * near).argmax(1)
    return bounces


def _choose_step_m(geometry: Geometry, pulse_ghz: float, on_ground: bool) -> float:
    """Return the step at which a hyperbola's slope, in samples a row, is as in training.

    Without an air gap the slope is about four times as steep; it scales with the frequency.
    """
    step_m = min(geometry.scan_spacing_m, STEP_M) if on_ground else STEP_M
    return max(step_m, STEP_M / 2, 0.02 / pulse_ghz, geometry.scan_spacing_m / 4)


def _find_limitations(geometry: Geometry, pulse_ghz: float, window_ns: float) -> dict[Reason, str]:
    limitations = {}
    if geometry.scan_spacing_m > MAX_STEP_M:
        limitations[Reason.COARSE_STEP] = (
            f"scans are {geometry.scan_spacing_m:.2f} m apart: a mine can lie between two"
        )
    if pulse_ghz < MIN_PULSE_GHZ:
        limitations[Reason.LONG_WAVELENGTH] = (
            f"the pulse is {1000 * pulse_ghz:.0f} MHz: its wavelength is too long to show a mine"
        )
    if window_ns < MIN_WINDOW_NS:
        limitations[Reason.SHORT_WINDOW] = (
            f"traces end {window_ns:.1f} ns after the ground bounce: deeper mines are out of view"
        )
    return limitations


def calibrate_radar(
    scans: F32, usable: NDArray[np.bool_], geometry: Geometry, profile: RadarProfile
) -> tuple[Calibration, NDArray[np.bool_]] | None:
    """Measure a radar from scans [scan, channel, sample], of which some traces are `usable`.

    Also return which channels have a steady echo, or return None if none has.
    """
    interval_ns = geometry.sample_interval_ns
    alive = np.flatnonzero(usable.any(0))
    if not len(alive):
        return None
    picks = np.linspace(0, 1, 20)
    rows = [np.flatnonzero(usable[:, channel]) for channel in alive]
    scan_indices = np.array([r[np.round(picks * (len(r) - 1)).astype(int)] for r in rows]).T
    traces = scans[scan_indices, alive].astype(np.float64)
    traces -= traces.mean(-1, keepdims=True)
    unit = float(np.median(np.abs(traces).max(-1)))
    traces /= unit
    # An echo is correlated from one scan to the next, and noise is not.
    correlation = (traces[1:] * traces[:-1]).sum(-1) / (traces[1:] ** 2).sum(-1)
    is_distinct = scan_indices[1:] > scan_indices[:-1]
    steady = (is_distinct & (correlation > 0.3)).sum(0) > is_distinct.sum(0) / 2
    if not steady.any():
        return None
    analytic, period = _compute_analytic_signal(traces[:, steady].astype(np.float32))
    envelope = _compute_median(np.abs(analytic))
    change = _compute_median(np.abs(analytic - analytic.mean(0)))
    bounces = _pick_ground_bounces(np.abs(analytic), change, period, interval_ns, profile.bounce_ns)

    delays = (np.arange(geometry.samples) - bounces[:, None]) / period
    phasors = _compute_median((analytic[..., 1:] * analytic[..., :-1].conj()).view(np.float32))
    phase_steps = (phasors.view(np.complex64) * np.exp(-((delays[:, 1:] / 0.7) ** 2))).sum(1)
    measured_ghz = (
        max(float(np.median(np.angle(phase_steps))) / (2 * np.pi), 0.3 / period) / interval_ns
    )
    pulse_ghz = profile.pulse_ghz or measured_ghz

    peak = envelope[np.arange(len(bounces)), bounces]
    coupling = np.median((envelope * (delays < -1.2)).max(1) / peak)
    variation = np.median(change[np.arange(len(bounces)), bounces] / peak)
    bounce_ns = float(np.median(bounces)) * interval_ns
    channel_bounce_ns = np.full(geometry.channels, bounce_ns)
    channel_bounce_ns[alive[steady]] = bounces * interval_ns
    grid_ns = 1 / (SAMPLES_PER_PERIOD * min(pulse_ghz, MAX_GRID_GHZ))
    window_ns = min(geometry.samples * interval_ns - bounce_ns, (TOP + DEPTH - BOUNCE) * grid_ns)
    limitations = _find_limitations(geometry, pulse_ghz, window_ns)
    calibration = Calibration(
        pulse_ghz=pulse_ghz,
        bounce_ns=bounce_ns,
        step_m=_choose_step_m(
            geometry, pulse_ghz, on_ground=bool(coupling < 0.15 and variation < 0.2)
        ),
        interval_ns=grid_ns,
        reason=max(limitations.keys() - {Reason.COARSE_STEP}, default=Reason.OK),  # checked by row
        notes=tuple(limitations.values()),
        channel_bounce_ns=channel_bounce_ns,
        amplitude=unit * float(np.median(peak)),
    )
    return calibration, np.isin(np.arange(geometry.channels), alive[steady])
