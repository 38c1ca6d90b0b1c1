"""The antenna array and its electronics."""

import math
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator
from scipy import fft

from sapper_config.base import StrictModel
from sapper_workers.records import F32, F64, MAX_CHANNELS, MAX_SAMPLES, MIN_SAMPLES, Geometry

LIGHT_M_PER_NS = 0.2998
BINS_PER_PERIOD = 16
MAX_PERIODS = 2000
PLATE_COUNTS = 7000
"""What the digitiser reads for a metal sheet lying on the ground."""


class Radar(StrictModel):
    channels: int = Field(17, ge=1, le=MAX_CHANNELS)
    channel_spacing_m: float = Field(0.165, ge=0.01, le=1)
    samples: int = Field(512, ge=MIN_SAMPLES, le=MAX_SAMPLES)
    window_ns: float = Field(15, ge=1, le=2000)
    step_m: float = Field(0.075, ge=0.001, le=2)
    pulse_ghz: float = Field(1.2, ge=0.05, le=5)
    """Peak of the received spectrum."""
    pulse_order: float = Field(3, ge=1, le=12)
    """The spectrum is that of this derivative of a Gaussian: 1 is a monocycle, 2 a Ricker."""
    pulse_phase_deg: float = 90
    time_zero_ns: float = Field(1.9, ge=0)
    """When the pulse's centre leaves the antenna."""
    height_m: float = Field(0.24, ge=0, le=1)
    beam_deg: float = Field(125, ge=20, le=175)
    """Half-power width along the track. The dipoles lie across it, where the beam is narrower."""
    offset_m: float = Field(0.09, ge=0, le=1)
    """From transmitter to receiver, along the track."""
    staggered: bool = True
    """Odd channels join the antennas of the channels beside them."""
    polarisation: Literal["across", "along"] = "across"
    """Which way the dipoles lie. Only the full-wave solver models `along`."""
    coupling: float = Field(0.15, ge=0, le=2)
    """The direct wave. This and the noise are shares of the echo of a metal sheet."""
    noise: float = Field(0.0014, ge=0, le=1)
    ringing: float = Field(0.05, ge=0, le=0.5)
    gain_spread: float = Field(0.1, ge=0, le=0.5)
    delay_spread_ns: float = Field(0.08, ge=0, le=1)
    jitter_ns: float = Field(0.006, ge=0, le=0.2)
    heave_m: float = Field(0.014, ge=0, le=0.1)
    """How far the vehicle bounces, as a standard deviation."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window_ns * self.pulse_ghz > MAX_PERIODS:
            raise ValueError(f"a trace may span up to {MAX_PERIODS} periods of the pulse")
        return self

    @property
    def across_m(self) -> F64:
        return (0.18 + self.channel_spacing_m * np.arange(self.channels, dtype=float)).round(6)

    @property
    def width_m(self) -> float:
        return float(self.across_m[-1] + self.across_m[0])

    @property
    def half_offset_across_m(self) -> F64:
        odd = np.arange(self.channels, dtype=float) % 2
        return odd * (self.channel_spacing_m if self.staggered else 0)

    @property
    def reach_m(self) -> float:
        """Echoes from further away, over the ground, are too faint to compute."""
        return 0.5 + 1.25 * self.height_m

    @property
    def geometry(self) -> Geometry:
        across_m = tuple(self.across_m.tolist())
        return Geometry(self.samples, self.window_ns / self.samples, self.step_m, across_m)


ANTENNAS = {
    "default": Radar(),
    "ground": Radar(height_m=0.02, staggered=False, heave_m=0.002, coupling=0.5),
    "low": Radar(height_m=0.12, heave_m=0.008),
    # No training draw is like the next two.
    "wide": Radar(beam_deg=170),
    "monocycle": Radar(pulse_order=1, pulse_ghz=1.0),
}


def draw_channel_responses(
    radar: Radar, ghz: F64, rng: np.random.Generator
) -> NDArray[np.complex128]:
    """Each channel's gain, delay and ringing, as [channel, frequency]."""
    column = radar.channels, 1
    gain = rng.lognormal(0, radar.gain_spread, column)
    delay_ns = rng.normal(0, radar.delay_spread_ns, column)
    pitch = radar.pulse_ghz * rng.uniform(0.6, 1.0, column)
    decay_ns = rng.uniform(1.5, 3.5, column) / radar.pulse_ghz
    strength = radar.ringing * rng.uniform(0.5, 1.5, column) * 2 * radar.pulse_ghz
    phase = np.exp(2j * np.pi * rng.random(column))
    ring = strength * phase / (1 / decay_ns + 2j * np.pi * (ghz - pitch))
    return np.asarray(gain * (1 + ring) * np.exp(-2j * np.pi * ghz * delay_ns))


class Receiver:
    """Turns trains of impulses into what each channel's digitiser reads."""

    def __init__(self, radar: Radar, plate: float, rng: np.random.Generator) -> None:
        """`plate` is the impulse that a metal sheet would give."""
        self._radar = radar
        interval_ns = radar.window_ns / radar.samples
        # Room for the pulse's tails, which would otherwise wrap around the transform.
        spare = math.ceil(4 / radar.pulse_ghz / interval_ns)
        self._length = fft.next_fast_len(radar.samples + spare, real=True)
        period_ns = self._length * interval_ns
        self.bins: int = fft.next_fast_len(
            math.ceil(period_ns * radar.pulse_ghz * BINS_PER_PERIOD), real=True
        )
        self.bin_ns: float = period_ns / self.bins
        ghz = np.arange(min(self.bins, self._length) // 2) / period_ns
        ratio = ghz / radar.pulse_ghz
        pulse = (ratio * np.exp((1 - ratio**2) / 2)) ** radar.pulse_order
        pulse = pulse * PLATE_COUNTS * self._length / (2 * pulse.sum())
        response = (
            pulse
            * np.exp(1j * np.radians(radar.pulse_phase_deg))
            * draw_channel_responses(radar, ghz, rng)
        )
        # Sharing an impulse between two bins filters it, which this undoes.
        self._response = (response / plate / np.sinc(ghz * self.bin_ns) ** 2).astype(np.complex64)

        apart_m = np.hypot(radar.offset_m, 2 * radar.half_offset_across_m)[:, None]
        arrival_ns = radar.time_zero_ns + apart_m / LIGHT_M_PER_NS
        fading = ((radar.offset_m + 0.03) / (apart_m + 0.03)) ** 1.6
        direct = -1j * radar.coupling * fading * np.exp(-2j * np.pi * ghz * arrival_ns)
        self._direct = (response * direct).astype(np.complex64)

        # White noise whose strength in the pulse's band does not depend on the sampling.
        deviation = radar.noise * PLATE_COUNTS * math.sqrt(0.14 / (interval_ns * radar.pulse_ghz))
        noise = rng.standard_normal((1 << 19) + radar.samples, np.float32) * np.float32(deviation)
        self._noise = np.lib.stride_tricks.sliding_window_view(noise, radar.samples)

    def digitise(self, impulses: F32, rng: np.random.Generator) -> NDArray[np.int16]:
        """From [scan, channel, bin] to [scan, channel, sample]."""
        spectra = fft.rfft(impulses)[..., : self._response.shape[1]]
        spectra *= self._response
        spectra += self._direct
        # Stretches of one long record: fresh normal deviates would double the simulator's time.
        traces = self._noise[rng.integers(len(self._noise), size=impulses.shape[:2])]
        traces += fft.irfft(spectra, self._length)[..., : self._radar.samples]
        return np.rint(traces, out=traces).clip(-32768, 32767, out=traces).astype(np.int16)
