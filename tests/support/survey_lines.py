"""Lines from a cart with one antenna on the ground: three pipes in layered, stony soil."""

import numpy as np

import sapper
from sapper.recording import Recording
from sapper_workers.records import Geometry

SAMPLES, PERIODS, TIME_ZERO = 256, 16, 2.5


def draw_survey_line(seed):
    """The recording, its pipes' positions, and the wavelength in its soil, in metres."""
    rng = np.random.default_rng(seed)
    ghz = np.exp(rng.uniform(np.log(0.25), np.log(1.0)))
    wavelength_m = rng.uniform(0.07, 0.14) / ghz
    x = np.arange(0, 45, rng.uniform(0.03, 0.1))  # in wavelengths, and times are in periods
    ratio = np.fft.rfftfreq(2 * SAMPLES, PERIODS / SAMPLES)[:120].astype("f4")
    spectra = np.zeros((len(x), len(ratio)), np.complex64)

    def wander(length):
        turns = x[:, None] / length * rng.normal(size=12) + rng.uniform(0, 7, 12)
        return np.cos(turns).sum(1) / 6**0.5

    def echo(time, strength, scale=1.0):
        pulse = (ratio / scale * np.exp((1 - (ratio / scale) ** 2) / 2)) ** order
        seen = (time < PERIODS) & (abs(strength) > 1e-4)
        turns = -2 * np.pi * np.outer(TIME_ZERO + time[seen], ratio).astype("f4")
        spectra[seen] += strength[seen, None] * pulse * (np.cos(turns) + 1j * np.sin(turns))

    def point(at, apex, strength):
        time = np.hypot(apex, 2 * (x - at))
        phase = np.exp(2j * np.pi * rng.random())
        echo(time, strength * phase * (apex / time) ** beam * np.exp(-loss * time))

    order, beam, loss = rng.uniform(2, 4), rng.uniform(1.5, 4), rng.uniform(0.1, 0.4)
    echo(0.015 * wander(1), 1 + 0.04 * wander(1), rng.uniform(0.7, 1))
    for top in rng.uniform(0.7, 9, 6):
        time = top + rng.uniform(0.1, 0.6) * wander(rng.uniform(2, 8))
        echo(time, rng.normal(0, 0.04) * (1 + 0.6 * wander(1.5)) * np.exp(-loss * top))
    for at, apex in rng.uniform((-2, 0.5), (47, 10), (150, 2)):
        point(at, apex, rng.normal(0, 0.02))
    pipes = rng.choice(np.arange(4, 43, 5), 3, replace=False) + rng.uniform(-0.5, 0.5, 3)
    for at in pipes:
        point(at, rng.uniform(1.2, 5.5), rng.uniform(0.08, 0.25))
    traces = np.fft.irfft(spectra * np.exp(2j * np.pi * rng.random()), 2 * SAMPLES)[:, :SAMPLES]
    traces += rng.normal(0, 0.002 * abs(traces).max(), traces.shape)
    geometry = Geometry(SAMPLES, PERIODS / SAMPLES / ghz, float(x[1] * wavelength_m), (0.0,))
    recording = Recording(traces[:, None].astype(np.float32), geometry, f"line-{seed}")
    return recording, pipes * wavelength_m, wavelength_m


def find_pipes(lines, detector, model=None):
    """For each pipe, whether one of its line's five strongest candidates is within a wavelength."""
    found = []
    for recording, pipes_m, wavelength_m in lines:
        alarms = sapper.detect(recording, detector, model, all=True).alarms
        best = sorted((a for a in alarms if a.kind == "mine"), key=lambda a: -a.score)[:5]
        found += [any(abs(a.along_m - at) < wavelength_m for a in best) for at in pipes_m]
    return np.array(found)
