"""Radar faults of fixed severity, written apart from those that the predictor is fitted to.

Each takes float32 scans [scan, channel, sample], scaled to a ground bounce of 1 and sampled about
9 times a period, the sample index of the bounce, and a severity of 0 (mild) or 1 (severe).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

type Array = NDArray[Any]
type Fault = Callable[[Array, int, int], Array]


def create_noise(scans: Array, deviation: float) -> Array:
    return np.random.default_rng(scans.size).standard_normal(scans.shape, np.float32) * deviation


def create_tone(scans: Array, amplitude: float) -> Array:
    phases = np.random.default_rng(1).uniform(0, 2 * np.pi, (*scans.shape[:2], 1))
    return amplitude * np.sin(0.68 * np.arange(scans.shape[2]) + phases)


def extract_coupling(scans: Array, bounce: int) -> Array:
    return np.median(scans, 0) * np.clip((bounce - 6 - np.arange(scans.shape[2])) / 3, 0, 1)


def stow_array(scans: Array, bounce: int, severity: int) -> Array:
    coupling = extract_coupling(scans, bounce)
    ground = ndimage.shift(scans - coupling, (0, 0, (25, 60)[severity]), order=0)
    return coupling + ground * (0.3, 0.1)[severity] + create_noise(scans, 0.003)


def control_gain(scans: Array, _: int, severity: int) -> Array:
    envelope = ndimage.uniform_filter1d(np.abs(scans), (40, 14)[severity], axis=2)
    return scans / (envelope + (0.05, 0.005)[severity]) * 0.3


KNOWN_FAULTS: dict[str, Fault] = {
    "receiver noise": lambda s, _, n: s + create_noise(s, (0.04, 0.12)[n]),
    "weak transmitter": lambda s, _, n: s / (8, 25)[n] + create_noise(s, 0.004),
    "interfering tone": lambda s, _, n: s + create_tone(s, (0.05, 0.25)[n]),
    "coupling only": lambda s, b, n: extract_coupling(s, b) + create_noise(s, (0.002, 0.01)[n]),
    "stowed array": stow_array,
    "automatic gain control": control_gain,
    "frozen frame with noise": lambda s, _, n: s[0] + create_noise(s, (0.003, 0.03)[n]),
    "frames in a loop": lambda s, _, n: s[np.arange(len(s)) % (30, 5)[n]] + create_noise(s, 0.002),
    "one channel copied": lambda s, _, n: s[:, 8:9] + create_noise(s, (0.005, 0)[n]),
    "transposed frames": lambda s, _, n: (
        s.swapaxes(1, 2).reshape(s.shape) if n else s.reshape(len(s), -1, s.shape[1]).swapaxes(1, 2)
    ),
}

HARMLESS_CHANGES: dict[str, Callable[[Array], Array]] = {
    "unchanged": lambda s: s,
    "noise of 1% of the bounce": lambda s: s + create_noise(s, 0.01),
    "tone of 1% of the bounce": lambda s: s + create_tone(s, 0.01),
    "gain doubling along the lane": lambda s: s * np.linspace(1, 2, len(s))[:, None, None],
    "gain tripling along the trace": lambda s: s * np.linspace(1, 3, s.shape[2]),
    "8-bit samples": lambda s: np.rint(s * (127 / np.abs(s).max())).astype(np.int8),
}


def stick_bit(scans: Array, _: int, severity: int) -> Array:
    """One bit of a converter with 4096 counts for the bounce always reads 1."""
    return (np.rint(scans * 4096 + 20_000).astype(np.int32) | 1 << (8, 11)[severity]) / 4096


def mismatch_converters(scans: Array, _: int, severity: int) -> Array:
    """Of two interleaved converters, one takes its samples from an earlier scan."""
    mixed = scans.copy()
    mixed[..., 1::2] = np.roll(scans, (2, 15)[severity], axis=0)[..., 1::2]
    return mixed


def add_second_radar(scans: Array, bounce: int, severity: int) -> Array:
    """Another radar's pulse arrives at a random time in each trace."""
    pulse = np.median(scans[:, 0], 0) * (np.abs(np.arange(scans.shape[2]) - bounce) < 9)
    delays = np.random.default_rng(2).integers(scans.shape[2], size=(*scans.shape[:2], 1))
    return scans + (0.15, 0.8)[severity] * pulse[np.arange(scans.shape[2]) - delays]


def lose_packets(scans: Array, _: int, severity: int) -> Array:
    """Lost packets of 8 samples are filled with zeros."""
    shape = *scans.shape[:2], scans.shape[2] // 8 + 1
    received = np.random.default_rng(3).random(shape) > (0.05, 0.4)[severity]
    return scans * received.repeat(8, axis=2)[..., : scans.shape[2]]


def modulate_gain(scans: Array, _: int, severity: int) -> Array:
    """Ripple on the receiver's supply modulates its gain within each trace."""
    phases = np.random.default_rng(4).uniform(0, 2 * np.pi, (len(scans), 1, 1))
    return scans * (1 + (0.2, 0.9)[severity] * np.sin(0.25 * np.arange(scans.shape[2]) + phases))


UNSEEN_FAULTS: dict[str, Fault] = {
    "stuck converter bit": stick_bit,
    "interleaved converters": mismatch_converters,
    "a second radar": add_second_radar,
    "lost packets": lose_packets,
    "supply ripple": modulate_gain,
}
"""Written after the features, the checks and the training faults were fixed."""
