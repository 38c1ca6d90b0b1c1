"""Radar faults of random severity, applied to raw scans.

Each function takes float32 scans [scan, channel, sample] with zero mean and a ground bounce of 1,
and returns new ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, signal

from sapper.simulator.draws import draw_log_uniform
from sapper_workers.records import F32, Reason

type Array = NDArray[Any]


@dataclass(frozen=True)
class FaultContext:
    """What a fault needs to know of the radar."""

    random: np.random.Generator
    periods: F32
    """[sample]: time after the ground bounce, in periods of the pulse."""

    @property
    def ratios(self) -> F32:
        """The frequency of each `rfft` bin, relative to the pulse's."""
        return np.asarray(
            fft.rfftfreq(len(self.periods), self.periods[1] - self.periods[0]).astype(np.float32)
        )

    def draw(self, low: float, high: float) -> float:
        return draw_log_uniform(self.random, low, high)

    def draw_noise(self, shape: tuple[int, ...], low: float = 0.001, high: float = 0.03) -> F32:
        """Return white noise of `low` to `high` times the bounce's amplitude."""
        noise = self.random.standard_normal(shape, np.float32)
        return noise * np.float32(self.draw(low, high))

    def build_step(self, low: float, high: float) -> F32:
        """Return [sample]: a smooth step from 0 to 1, `low` to `high` periods after the bounce."""
        start = self.random.uniform(low, high)
        return np.asarray(0.5 + 0.5 * np.tanh((self.periods - start) * self.draw(2, 8)), np.float32)


def apply_filter(scans: Array, response: Array) -> Array:
    return np.asarray(fft.irfft(fft.rfft(scans) * response.astype(np.complex64), scans.shape[-1]))


def add_white_noise(scans: F32, context: FaultContext) -> Array:
    return scans + context.draw_noise(scans.shape, 0.003, 0.3)


def add_coloured_noise(scans: F32, context: FaultContext) -> Array:
    shape = (len(scans), 1, scans.shape[2]) if context.random.random() < 0.4 else scans.shape
    band = np.exp(-(((context.ratios - context.draw(0.3, 2)) / context.draw(0.2, 1.5)) ** 2))
    return scans + apply_filter(context.draw_noise(shape, 0.005, 0.5), band)


def weaken_transmitter(scans: F32, context: FaultContext) -> Array:
    return scans * context.draw(0.01, 0.7) + context.draw_noise(scans.shape, 0.001, 0.005)


def quantise(scans: F32, context: FaultContext) -> Array:
    step = context.draw(0.01, 0.6)
    return np.rint(scans / step) * step


def add_spikes(scans: F32, context: FaultContext) -> Array:
    hit = context.random.random(scans.shape, np.float32) < context.draw(0.001, 0.05)
    return scans + hit * context.draw_noise(scans.shape, 0.05, 1.5)


def jitter_traces(scans: F32, context: FaultContext) -> Array:
    shape = (len(scans), scans.shape[1] if context.random.random() < 0.5 else 1, 1)
    delays = context.random.standard_normal(shape, np.float32) * context.draw(0.02, 0.8)
    return apply_filter(scans, np.exp(-2j * np.pi * context.ratios * delays))


def drift_timing(scans: F32, context: FaultContext) -> Array:
    """Smooth changes of delay and gain, which make even a frozen frame look alive."""
    white = context.random.standard_normal((2, len(scans), scans.shape[1], 1))
    delays, gains = ndimage.gaussian_filter(
        white, (0, context.draw(1, 8), context.draw(0.5, 20), 0)
    )
    delays *= context.draw(0.03, 0.3) / delays.std()
    gains = 1 + gains * context.draw(0.003, 0.1) / gains.std()
    return apply_filter(scans, gains * np.exp(-2j * np.pi * context.ratios * delays))


def jitter_samples(scans: F32, context: FaultContext) -> Array:
    delays = context.random.standard_normal(scans.shape, np.float32) * context.draw(0.03, 1.5)
    return scans + np.gradient(scans, axis=2) * delays


def flicker_gain(scans: F32, context: FaultContext) -> Array:
    shape = (len(scans), scans.shape[1] if context.random.random() < 0.5 else 1, 1)
    return scans * np.exp(
        context.random.standard_normal(shape, np.float32) * context.draw(0.03, 0.7)
    )


def add_tone(scans: F32, context: FaultContext) -> Array:
    random, scan_count = context.random, len(scans)
    shape = (scan_count, scans.shape[1] if random.random() < 0.6 else 1, 1)
    phases = random.uniform(0, 2 * np.pi, shape)
    if random.random() < 0.35:  # nearly locked to the radar's clock
        phases = phases[:1] + np.arange(scan_count)[:, None, None] * context.draw(0.05, 3)
    sweep = random.normal(0, 0.04) if random.random() < 0.3 else 0.0
    cycles = context.periods * (context.draw(0.4, 2) + sweep * context.periods)
    tone = np.sin((2 * np.pi * cycles + phases).astype(np.float32))
    return scans + tone * context.draw(0.003, 0.6)


def apply_gain_control(scans: F32, context: FaultContext) -> Array:
    size = max(3, round(context.draw(1, 6) / (context.periods[1] - context.periods[0])))
    power = ndimage.uniform_filter1d(scans**2, size, axis=2)
    floor = context.draw(0.002, 0.2) ** 2
    gain = (np.abs(power) + floor) ** -context.random.uniform(0.15, 0.5)
    return np.asarray(scans * gain * 0.5)


def apply_time_gain(scans: F32, context: FaultContext) -> Array:
    return np.asarray(scans * np.exp(context.periods.clip(-2, 6) * context.draw(0.03, 0.8)))


def filter_band(scans: F32, context: FaultContext) -> Array:
    ratios = context.ratios + 1e-3
    centre, width = context.draw(0.4, 1.8), context.draw(0.05, 0.6)
    resonance = 1 / (1 + 1j * (ratios - centre) / width)
    echo = context.random.uniform(-0.9, 0.9) * np.exp(-2j * np.pi * ratios * context.draw(0.4, 4))
    responses = (
        1 / (1 + 1j * ratios / context.draw(0.15, 1.5)) ** 3,
        1 / (1 - 1j * context.draw(0.5, 3) / ratios) ** 3,
        resonance,
        1 - resonance,
        np.exp(1j * context.draw(1, 20) * (ratios - 1) ** 2),
        1 + echo,
        1 / (1 - echo),
    )
    filtered = apply_filter(scans, responses[context.random.integers(len(responses))])
    return filtered + context.draw_noise(scans.shape, 0.0005, 0.004)


def distort_amplitude(scans: F32, context: FaultContext) -> Array:
    limit = context.draw(0.03, 1.5)
    if (choice := context.random.random()) < 0.3:
        return np.tanh(scans / limit) * limit
    if choice < 0.45:
        return (scans + limit) % (2 * limit) - limit
    if choice < 0.65:
        return np.asarray(np.abs(signal.hilbert(scans)))
    if choice < 0.85:
        return np.asarray(np.maximum(scans, scans * context.random.uniform(-1, 0.5)))
    return np.asarray(scans - scans.clip(-limit / 4, limit / 4))


def attenuate_subsurface(scans: F32, context: FaultContext) -> Array:
    gain = 1 - context.build_step(0.4, 1.5) * (1 - context.draw(0.01, 0.5))
    return scans * gain + context.draw_noise(scans.shape, 0.0005, 0.006)


def freeze_subsurface(scans: F32, context: FaultContext) -> Array:
    stale = scans[0] if context.random.random() < 0.5 else 0.0
    noise = context.draw_noise(scans.shape, 0.0003, 0.01)
    return scans + (stale + noise - scans) * context.build_step(0.5, 1.8)


def average_along_track(scans: F32, context: FaultContext) -> Array:
    size = round(context.draw(2, 30))
    smoothed = ndimage.uniform_filter1d(scans, size, axis=0)
    if context.random.random() < 0.4:
        smoothed = scans[0] + signal.lfilter(
            [2 / size], [1, 2 / size - 1], scans - scans[0], axis=0
        )
    return np.asarray(smoothed + context.draw_noise(scans.shape, 0.0002, 0.005))


def mix_channels(scans: F32, context: FaultContext) -> Array:
    mixed = ndimage.uniform_filter1d(scans, round(context.draw(3, 60)), axis=1)
    if context.random.random() < 0.25:
        mixed = np.roll(scans, context.random.integers(1, 9), axis=1)
    mixed = scans + (mixed - scans) * (1 - context.draw(0.03, 0.85))
    return np.asarray(mixed + context.draw_noise(scans.shape, 0.0003, 0.005))


def subtract_mean_trace(scans: F32, context: FaultContext) -> Array:
    size = round(context.draw(2, 60))
    return np.asarray(
        scans - ndimage.uniform_filter1d(scans, size, axis=int(context.random.random() < 0.3))
    )


def repeat_scans(scans: F32, context: FaultContext) -> Array:
    """A frozen frame, a loop, random picks among a few frames, or each frame held for a while."""
    random, index = context.random, np.arange(len(scans))
    count = round(context.draw(2, 40))
    choices = (
        index * 0,
        index % count,
        random.integers(count, size=len(index)),
        index // count * count,
    )
    order = choices[random.integers(len(choices))].clip(max=len(scans) - 1)
    repeated = drift_timing(scans[order], context) if random.random() < 0.4 else scans[order]
    return repeated + context.draw_noise(scans.shape, 0.001, 0.05)


def copy_channels(scans: F32, context: FaultContext) -> Array:
    random, index = context.random, np.arange(scans.shape[1])
    count = round(context.draw(2, 9))
    choices = index * 0 + random.choice(index), index % count, index // count * count
    copies = scans[:, choices[random.integers(len(choices))]]
    return copies + context.draw_noise(scans.shape, 0.0001, 0.03)


def reorder_traces(scans: F32, context: FaultContext) -> Array:
    """Channels in the wrong order, channels late by some scans, or scans out of order."""
    random, (scan_count, channel_count, _) = context.random, scans.shape
    scan_index, channel_index = np.indices((scan_count, channel_count))
    if (choice := random.random()) < 0.45:
        return scans[:, random.permutation(channel_count)]
    shape = channel_count if choice < 0.75 else (scan_count, 1)
    offsets = np.rint(random.normal(0, context.draw(1, 12), shape)).astype(int)
    return np.asarray(scans[(scan_index + offsets) % scan_count, channel_index])


def transpose_frames(scans: F32, context: FaultContext) -> Array:
    scan_count, channel_count, sample_count = scans.shape
    if context.random.random() < 0.5:
        return scans.transpose(0, 2, 1).reshape(scans.shape)
    return scans.reshape(scan_count, sample_count, channel_count).transpose(0, 2, 1)


def raise_array(scans: F32, context: FaultContext) -> Array:
    """The ground's echo comes later and weaker, or not at all, and the antenna coupling stays."""
    coupling = scans.mean(0) * (1 - context.build_step(-1.3, -0.9))
    delay = context.random.uniform(0.5, 9)
    ground = apply_filter(scans - coupling, np.exp(-2j * np.pi * context.ratios * delay))
    gain = 0.0 if context.random.random() < 0.3 else (1 + delay / 1.6) ** -context.draw(1, 2)
    return coupling + ground * gain + context.draw_noise(scans.shape, 0.001, 0.005)


def stretch_time(scans: F32, context: FaultContext) -> Array:
    """The sampling clock runs fast or slow."""
    index = np.interp(
        context.periods * context.draw(0.4, 2.5), context.periods, np.arange(scans.shape[2])
    )
    low, fraction = index.astype(int).clip(max=scans.shape[2] - 2), (index % 1).astype(np.float32)
    return np.asarray(scans[..., low] * (1 - fraction) + scans[..., low + 1] * fraction)


class Fault(NamedTuple):
    apply: Callable[[F32, FaultContext], Array]
    cause: Reason
    weight: float = 1.0


FAULTS = (
    Fault(add_white_noise, Reason.NOISE, 2.5),
    Fault(add_coloured_noise, Reason.NOISE, 1.5),
    Fault(weaken_transmitter, Reason.NOISE, 1.5),
    Fault(quantise, Reason.NOISE),
    Fault(add_spikes, Reason.NOISE, 0.5),
    Fault(jitter_samples, Reason.NOISE, 0.5),
    Fault(jitter_traces, Reason.DISTORTED),
    Fault(drift_timing, Reason.DISTORTED, 0.3),
    Fault(flicker_gain, Reason.DISTORTED, 0.5),
    Fault(add_tone, Reason.INTERFERENCE, 3),
    Fault(apply_gain_control, Reason.DISTORTED, 1.5),
    Fault(apply_time_gain, Reason.DISTORTED),
    Fault(filter_band, Reason.DISTORTED, 3.5),
    Fault(distort_amplitude, Reason.DISTORTED, 2),
    Fault(attenuate_subsurface, Reason.CLUTTER),  # which the estimator tells from attenuation
    Fault(freeze_subsurface, Reason.DISTORTED),
    Fault(average_along_track, Reason.DISTORTED),
    Fault(mix_channels, Reason.DISTORTED, 1.5),
    Fault(subtract_mean_trace, Reason.DISTORTED, 0.5),
    Fault(repeat_scans, Reason.DISTORTED, 2),
    Fault(copy_channels, Reason.DISTORTED, 1.5),
    Fault(reorder_traces, Reason.DISTORTED, 2.5),
    Fault(transpose_frames, Reason.DISTORTED, 0.7),
    Fault(raise_array, Reason.NOISE, 2),
    Fault(stretch_time, Reason.DISTORTED, 0.7),
)
