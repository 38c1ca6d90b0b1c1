"""Data augmentation: a labelled lane as another radar might have recorded it, on other ground."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from sapper.formats.truth import Target
from sapper.recording import Recording
from sapper.simulator.draws import draw_log_uniform
from sapper.simulator.radar import LIGHT_M_PER_NS, Radar, draw_channel_responses
from sapper.simulator.soil import RandomField
from sapper.training.lanes import LabelledRecording, PreparedLane, prepare_lane
from sapper_config.base import InputError
from sapper_config.detection import RadarProfile
from sapper_workers.grid.gridder import Gridder
from sapper_workers.records import F32, F64, Geometry

IGNORED_TYPE = "ignored"
"""The type of a mine that a mix has faded out in part. It is neither a hit nor a false alarm."""
_MAX_DONOR_CLUTTER = 0.25  # two bounces that both move further do not add up to one
_LEAD_PERIODS = 2.2  # added before each trace, to make room for antenna coupling
_TAIL_PERIODS = 4.0
_CALIBRATION_SCANS = 1000


@dataclass(frozen=True)
class SourceLane:
    """A labelled lane in memory, with what its radar was measured to be."""

    scans: F32  # in units of the ground bounce
    odometer_m: F64
    geometry: Geometry
    targets: Sequence[Target]
    pulse_ghz: float
    bounce_ns: F64  # [channel]
    background: F32  # [channel, sample]: the median trace
    clutter: float  # the median distance of a trace from that, relative to its norm


def load_source(labelled: LabelledRecording, profile: RadarProfile | None = None) -> SourceLane:
    recording, targets = labelled
    scans, gridder = np.array(recording.scans[:], np.float32), Gridder(recording.geometry, profile)
    gridder.push(scans[:_CALIBRATION_SCANS], recording.odometer_m[:_CALIBRATION_SCANS])
    gridder.finish()
    if (calibration := gridder.calibration) is None:
        raise InputError(f"{recording.name} holds no radar echo to learn from")
    scans = np.nan_to_num(scans - scans.mean(-1, keepdims=True)) / np.float32(calibration.amplitude)
    background = np.median(scans[:_CALIBRATION_SCANS], axis=0)
    deviation = np.linalg.norm(scans[:_CALIBRATION_SCANS] - background, axis=-1)
    clutter = 1e-3 + float(np.median(deviation) / np.median(np.linalg.norm(background, axis=-1)))
    radar = calibration.pulse_ghz, calibration.channel_bounce_ns
    return SourceLane(
        scans, recording.odometer_m, recording.geometry, targets, *radar, background, clutter
    )


def _move_target(target: Target, start_m: float, stretch: float) -> Target:
    end_m = None if target.end_along_m is None else (target.end_along_m - start_m) * stretch
    return replace(target, along_m=(target.along_m - start_m) * stretch, end_along_m=end_m)


def _move_lane(lane: SourceLane, rows: slice, stretch: float) -> SourceLane:
    """Return `rows` of `lane` from position 0, with distances times `stretch`.

    `rows` runs backward if `stretch` is negative.
    """
    odometer_m = lane.odometer_m[rows]
    start_m, spacing_m = float(odometer_m[0]), lane.geometry.scan_spacing_m * abs(stretch)
    low_m, high_m = odometer_m.min() - 2, odometer_m.max() + 2
    targets = [t for t in lane.targets if low_m < t.along_m < high_m]
    return replace(
        lane,
        scans=lane.scans[rows],
        odometer_m=(odometer_m - start_m) * stretch,
        geometry=replace(lane.geometry, scan_spacing_m=spacing_m),
        targets=[_move_target(target, start_m, stretch) for target in targets],
    )


def cut_block(
    lane: SourceLane, scan_count: int, channel_count: int, rng: np.random.Generator
) -> SourceLane:
    """Return at most so many scans and channels of `lane`, driven either way."""
    first = int(rng.integers(max(len(lane.scans) - scan_count, 0) + 1))
    lane = _move_lane(lane, np.s_[first : first + scan_count], 1)
    if rng.random() < 0.5:
        lane = _move_lane(lane, np.s_[::-1], -1)
    # An even offset keeps the channels between antenna pairs at odd indices.
    first = int(rng.integers(max(lane.geometry.channels - channel_count, 0) // 2 + 1)) * 2
    channels = np.s_[first : first + channel_count]
    return replace(
        lane,
        scans=lane.scans[:, channels],
        geometry=replace(lane.geometry, channel_across_m=lane.geometry.channel_across_m[channels]),
        bounce_ns=lane.bounce_ns[channels],
        background=lane.background[channels],
    )


def _gate_bounce(lane: SourceLane) -> F32:
    """Return each channel's usual ground bounce [channel, sample], without what surrounds it."""
    time_ns = np.arange(lane.geometry.samples) * lane.geometry.sample_interval_ns
    periods = (time_ns - lane.bounce_ns[:, None]) * lane.pulse_ghz
    return np.asarray(lane.background * np.exp(-(periods**4)), np.float32)


def _transfer_echoes(donor: SourceLane, ground: SourceLane) -> F32:
    """Return what differs from `donor`'s background, with the pulse and sampling of `ground`."""
    samples, donor_ns = ground.geometry.samples, donor.geometry.sample_interval_ns
    ghz = fft.rfftfreq(2 * samples, ground.geometry.sample_interval_ns)
    angles = np.outer(np.arange(donor.geometry.samples) * donor_ns, -2 * np.pi * ghz)
    transform = (np.exp(1j * angles) * (ghz < 0.5 / donor_ns)).astype(np.complex64)
    old, new = _gate_bounce(donor) @ transform, fft.rfft(_gate_bounce(ground), 2 * samples)
    power = abs(old) ** 2
    response = new * old.conj() / (power + 0.003 * power.max(1, keepdims=True) + 1e-12)
    echoes = (donor.scans - donor.background).reshape(-1, len(transform))
    spectra = (echoes @ transform.view(np.float32)).view(np.complex64)
    return np.asarray(fft.irfft(spectra.reshape(-1, *response.shape) * response)[..., :samples])


def mix_lanes(ground: SourceLane, donor: SourceLane, rng: np.random.Generator) -> SourceLane:
    """Add stretches of `donor`'s echoes to `ground`, as far as both reach.

    Echoes add linearly, so each object can be seen in the clutter of every other lane.
    """
    size = np.minimum(ground.scans.shape[:2], donor.scans.shape[:2]).tolist()
    ground, donor = (cut_block(lane, size[0], size[1], rng) for lane in (ground, donor))
    along_m, shift = ground.odometer_m, int(rng.integers(size[0]))
    waves = RandomField(rng, (4, 10)).sample_grid(along_m, np.zeros(1))[:, 0]
    mask = (3 * (waves - rng.uniform(-0.8, 0.3)) + 0.5).clip(0, 1)
    mask *= (abs(along_m - along_m[shift]) / 0.3).clip(0, 1)
    gain = 2 ** rng.uniform(-0.3, 0.3) * min(1, (_MAX_DONOR_CLUTTER / donor.clutter) ** 0.7)
    echoes = np.roll(_transfer_echoes(donor, ground), shift, axis=0)
    echoes *= (gain * mask).astype(np.float32)[:, None, None]

    targets, length_m = list(ground.targets), along_m[-1] + ground.geometry.scan_spacing_m
    old_m, new_m = donor.geometry.channel_across_m, ground.geometry.channel_across_m
    scale = np.ptp(new_m) / np.ptp(old_m) if len(old_m) > 1 else 1
    for target in donor.targets:
        if not 0 <= target.along_m < length_m:
            continue
        moved = _move_target(
            target, target.along_m - (target.along_m + along_m[shift]) % length_m, 1
        )
        moved = replace(moved, across_m=new_m[0] + (moved.across_m - old_m[0]) * scale)
        if moved.end_across_m is not None:
            moved = replace(moved, end_across_m=new_m[0] + (moved.end_across_m - old_m[0]) * scale)
        visible = np.interp(moved.along_m + np.array([-0.15, 0, 0.15]), along_m, mask)
        if visible.min() > 0.7:
            targets.append(moved)
        elif visible.max() > 0.1 and moved.kind == "mine":
            targets.append(replace(moved, type=IGNORED_TYPE))
    return replace(ground, scans=ground.scans + echoes, targets=targets)


def _draw_pulse_filter(ratio: F64, rng: np.random.Generator) -> NDArray[np.complex128]:
    """Return another bandwidth, centre and phase, at `ratio` times the pulse's frequency."""
    order, centre = rng.triangular(-0.6, 0.5, 3), rng.triangular(0.7, 0.93, 1.35)
    gain = (ratio / centre).clip(0.05) ** order
    gain = gain * np.exp(-((2 + order) / centre**2 - 2) * (ratio**2 - centre**2).clip(None, 9) / 2)
    phase = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.25) * np.log2(ratio.clip(0.25, 2.5)) ** 2
    response = gain.clip(0, 2.5) * np.exp(1j * phase)
    if rng.random() < 0.08:  # a resonance above the pulse's own frequency
        response *= 1 + rng.uniform(1, 5) / (1 + 1j * (ratio - rng.uniform(1.3, 1.8)) / 0.07)
    return np.asarray(response)


def _draw_delays_ns(lane: SourceLane, rng: np.random.Generator) -> tuple[F64, F64]:
    """Return [scan, channel] delays: of heave and roll, and of drift and jitter."""
    along_m, across_m = lane.odometer_m, np.array(lane.geometry.channel_across_m)
    heave, roll = (RandomField(rng, (1.5, 9)).sample_grid(along_m, across_m) for _ in range(2))
    sway_m = rng.uniform(0, 0.016) * (heave + roll * (across_m - across_m.mean()) / 3)
    drift = RandomField(rng, (10, 100), 0.05).sample_grid(along_m, across_m)
    jitter_ns = rng.uniform(0, 0.011) * rng.standard_normal(sway_m.shape)
    return 2 * sway_m / LIGHT_M_PER_NS, jitter_ns + rng.uniform(0, 0.03) * drift


def apply_radar(
    lane: SourceLane, rng: np.random.Generator, noise_db: tuple[float, float] = (46, 62)
) -> Recording:
    """Add another pulse shape, heave and roll, antenna coupling, each channel's gain, delay,
    ringing, drift and jitter, and noise that lies `noise_db` under the ground bounce.
    """
    geometry, period_ns = lane.geometry, 1 / lane.pulse_ghz
    lead_ns, interval_ns = _LEAD_PERIODS * period_ns, geometry.sample_interval_ns
    samples = geometry.samples + round((lead_ns + period_ns) / interval_ns)
    length = fft.next_fast_len(samples + round(_TAIL_PERIODS * period_ns / interval_ns), real=True)
    ghz = fft.rfftfreq(length, interval_ns)

    def delay(delay_ns: F64) -> NDArray[np.complex64]:
        angle = (-2 * np.pi * ghz).astype(np.float32) * delay_ns.astype(np.float32)[..., None]
        return np.asarray(np.cos(angle) + 1j * np.sin(angle))

    sway_ns, timing_ns = _draw_delays_ns(lane, rng)
    spreading = np.exp(-sway_ns * rng.uniform(0.3, 0.7)).astype(np.float32)[..., None]
    spectra = fft.rfft(lane.scans * spreading, length) * delay(sway_ns + timing_ns)
    bounce = fft.rfft(_gate_bounce(lane), length)
    coupling = np.full((geometry.channels, 1), draw_log_uniform(rng, 0.05, 1.6))
    coupling[1::2] *= rng.uniform(0.2, 1)
    earlier_ns = rng.triangular(0.7, 1.4, 2.3) * period_ns
    direct = bounce * coupling * np.exp(2j * np.pi * rng.random())
    spectra += direct.astype(np.complex64) * delay(timing_ns - earlier_ns)

    electronics = Radar(
        channels=geometry.channels,
        pulse_ghz=min(max(lane.pulse_ghz, 0.05), 5),
        ringing=rng.uniform(0, 0.1),
        gain_spread=rng.uniform(0, 0.2),
        delay_spread_ns=rng.uniform(0, 0.1),
    )
    response = draw_channel_responses(electronics, ghz, rng) * delay(np.array(lead_ns))
    response *= _draw_pulse_filter(ghz / lane.pulse_ghz, rng)
    strength = np.median(abs(fft.ifft(2 * bounce * response, length)).max(1))
    scans = fft.irfft(spectra * (response / strength).astype(np.complex64), length)[..., :samples]
    noise = np.full((geometry.channels, 1), 10 ** (-rng.uniform(*noise_db) / 20), np.float32)
    if rng.random() < 0.2:  # channels between antenna pairs are weak
        noise[1::2] *= rng.uniform(1, 5)
    scans += noise * rng.standard_normal(scans.shape, np.float32)
    return Recording(scans, replace(geometry, samples=samples), "variant", lane.odometer_m)


def draw_variant(lane: SourceLane, rng: np.random.Generator) -> PreparedLane:
    """Return `lane` through another radar, and at times on another scale of time or distance."""
    # Stretching the track widens or narrows each hyperbola, and puts rows between the scans.
    if rng.random() < 0.35:
        lane = _move_lane(lane, np.s_[:], rng.uniform(0.85, 1.2))
    recording = apply_radar(lane, rng, (30, 46) if rng.random() < 0.1 else (44, 64))
    pulse_ghz = lane.pulse_ghz * 2 ** rng.uniform(-0.3, 0.25) if rng.random() < 0.25 else None
    return prepare_lane(recording, lane.targets, profile=RadarProfile(pulse_ghz=pulse_ghz))
