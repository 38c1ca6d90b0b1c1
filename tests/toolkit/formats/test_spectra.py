"""Stepped-frequency lanes and Touchstone directories."""

import numpy as np
import pytest
from tests.support.daemon import read_lane
from tests.support.radar_files import count_reproduced_alarms, write_npz, write_touchstone

import sapper
from sapper.cli.convert import convert
from sapper_config.base import InputError
from sapper_workers.grid.spectra import SpectrumTransform

FREQUENCY_GHZ = np.linspace(0.31, 3.01, 136)


def make_echo(delay_ns):
    return np.exp(-2j * np.pi * FREQUENCY_GHZ * delay_ns)


def write_sweeps(directory, names, style="RI"):
    for number, name in enumerate(names):
        write_touchstone(directory / name, FREQUENCY_GHZ, make_echo(3 + number), style)


def find_echo_delays(recording):
    """Relative to the first trace's; None for a dead trace."""
    times_ns = recording.scans[:, 0].argmax(axis=1) * recording.geometry.sample_interval_ns
    alive = recording.scans.any(axis=(1, 2))
    return [round(t - times_ns[0]) if a else None for t, a in zip(times_ns, alive, strict=True)]


@pytest.mark.parametrize("notch", ["none", "left out", "zero"])
def test_a_full_wave_lane_as_spectra_keeps_its_alarms(tmp_path, notch):
    lane = read_lane()
    geometry = lane.geometry
    frequency_ghz = np.fft.rfftfreq(geometry.samples, geometry.sample_interval_ns)
    spectra = np.fft.rfft(lane.scans).astype(np.complex64)
    kept = (frequency_ghz > 0.2) & (frequency_ghz < 3)
    notched = (abs(frequency_ghz - 0.92) < 0.04) | (abs(frequency_ghz - 1.57) < 0.07)
    kept &= ~notched | (notch != "left out")
    spectra *= ~notched | (notch != "zero")
    arrays = {"scan_spacing_m": 0.075, "channel_across_m": geometry.channel_across_m}
    arrays |= {"sample_interval_ns": None, "frequency_ghz": frequency_ghz[kept]}
    path = write_npz(tmp_path / "a.npz", spectra[..., kept], **arrays)
    expected = sapper.detect(lane).alarms
    assert (
        count_reproduced_alarms(expected, sapper.detect(path).alarms) >= 0.95 * len(expected) > 10
    )


def test_a_notch_does_not_make_a_strong_echo_ring_over_a_weak_one():
    transform, spectrum = SpectrumTransform(FREQUENCY_GHZ), make_echo(3) + 0.02 * make_echo(6)
    notched = np.where(abs(FREQUENCY_GHZ - 0.92) < 0.07, np.nan, spectrum)
    clean, filled = transform.compute_traces(np.array([[spectrum], [notched]]))
    assert abs(filled - clean).max() < 0.004 * clean.max()
    np.testing.assert_array_equal(transform.compute_traces(notched[None, None])[0], filled)


@pytest.mark.parametrize(
    ("frequency_ghz", "cause"),
    [
        (FREQUENCY_GHZ * 1e9, "in GHz"),
        (np.geomspace(0.3, 3, 100), "even steps"),
        (np.r_[FREQUENCY_GHZ, 0.31], "twice"),
        (FREQUENCY_GHZ[:4], "8 to"),
        (np.r_[FREQUENCY_GHZ, np.nan], "in GHz"),
    ],
)
def test_unusable_frequencies_are_named(frequency_ghz, cause):
    with pytest.raises(InputError, match=cause):
        SpectrumTransform(frequency_ghz)


@pytest.mark.parametrize(
    ("names", "style", "expected"),
    [
        ([f"p{n}.s2p" for n in (8, 9, 10, 11)], "RI", [0, 1, 2, 3]),
        ([f"x_{x}.S1P" for x in (-0.05, 0, 0.05, 0.1, 0.15)], "DB", [0, 1, 2, 3, 4]),
        ([f"{n}.s2p" for n in (1, 2, 4, 5, 6)], "DB", [0, 1, None, 2, 3, 4]),
    ],
)
def test_sweeps_are_traces_in_order_of_their_numbers(tmp_path, names, style, expected):
    write_sweeps(tmp_path, names, style)
    with pytest.raises(InputError, match="--step-m"):
        sapper.read(tmp_path)
    assert find_echo_delays(sapper.read(tmp_path, 0.05)) == expected


def test_converted_sweeps_stay_complex(tmp_path):
    write_sweeps(tmp_path, ["1.s2p", "2.s2p"])
    convert([tmp_path], tmp_path / "a.npz", step_m=0.05)
    with np.load(tmp_path / "a.npz") as archive:
        np.testing.assert_allclose(archive["scans"][1, 0], make_echo(4), atol=1e-6)
        np.testing.assert_allclose(archive["frequency_ghz"], FREQUENCY_GHZ)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["p1.s2p", "p2.s2p", "calibration.s2p"], "differ in more than their numbers"),
        (["x1y1.s2p", "x1y2.s2p", "x2y1.s2p", "x2y2.s2p"], "sapper grid"),
    ],
)
def test_sweeps_that_are_not_one_line_are_refused(tmp_path, names, cause):
    write_sweeps(tmp_path, names)
    with pytest.raises(InputError, match=cause):
        sapper.read(tmp_path, 0.05)


def test_a_damaged_sweep_is_named(tmp_path):
    write_sweeps(tmp_path, ["1.s2p", "2.s2p"])
    (tmp_path / "2.s2p").write_text((tmp_path / "2.s2p").read_text()[:-300])
    with pytest.raises(InputError, match=r"2\.s2p"):
        sapper.read(tmp_path, 0.05)
