from dataclasses import replace

import numpy as np
import pytest
from tests.support.radar_files import make_traces, write_npy, write_npz

import sapper
from sapper.formats.lane import write_lane
from sapper.recording import SCAN_FIX, LazyScans, Recording
from sapper_config.base import InputError


@pytest.mark.parametrize("compress", [False, True])
def test_a_lane_is_a_plain_archive_that_keeps_odometer_and_fixes(tmp_path, compress):
    scans = make_traces(channels=3)
    lane = replace(
        Recording.from_array(scans, 0.25, 0.075, [0, 0.2, 0.5]),
        odometer_m=np.cumsum(np.linspace(0, 0.1, 40)),
        fixes=np.array([(3, 0, 1, 50.5, -3.25, 0.02, 90)], SCAN_FIX),
    )
    write_lane(tmp_path / "a.npz", lane, compress)
    with np.load(tmp_path / "a.npz") as archive:
        np.testing.assert_array_equal(archive["scans"], scans)
        assert (archive["sample_interval_ns"], archive["scan_spacing_m"]) == (0.25, 0.075)
    again = sapper.read(tmp_path / "a.npz")
    assert (again.geometry, again.fixes) == (lane.geometry, lane.fixes)
    np.testing.assert_array_equal(again.odometer_m, lane.odometer_m)


def test_a_failed_write_leaves_the_old_lane(tmp_path):
    def fail(start, stop):
        raise OSError("the disk is full")

    path = write_npz(tmp_path / "a.npz", make_traces())
    before = path.read_bytes()
    broken = Recording(LazyScans((40, 1, 64), "i2", fail), sapper.read(path).geometry)
    with pytest.raises(OSError, match="full"):
        write_lane(path, broken)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("change", [np.asfortranarray, lambda scans: scans.astype(">f8")])
def test_any_order_of_axes_and_bytes(tmp_path, change):
    scans = make_traces(channels=2)
    for write, name in ((write_npz, "a.npz"), (write_npy, "a.npy")):
        recording = sapper.read(write(tmp_path / name, change(scans)), 0.1, sample_interval_ns=1)
        np.testing.assert_array_equal(recording.scans, scans)
        assert recording.scans.dtype.isnative


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2}, "version 2"),
        ({"scan_spacing_m": None}, "no array named scan_spacing_m"),
        ({"scan_spacing_m": 0}, "scan_spacing_m is 0"),
        ({"sample_interval_ns": np.nan}, "sample_interval_ns is nan"),
        ({"sample_interval_ns": "fast"}, "not a number"),
        ({"channel_across_m": [0, 1]}, "1 channels"),
        ({"channel_across_m": np.array([{}])}, "pickled"),
        ({"odometer_m": [1, 2]}, "each of 40 scans"),
        ({"fixes": np.array([(np.nan, 0, 0, 1, 1, 1, 1)], SCAN_FIX)}, "fixes"),
    ],
)
def test_a_malformed_lane_names_its_fault(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        sapper.read(write_npz(tmp_path / "a.npz", make_traces(), **changes))


def test_an_array_with_a_trace_in_each_column_is_not_misread(tmp_path):
    with pytest.raises(InputError, match="transpose"):
        sapper.read(write_npy(tmp_path / "a.npy", make_traces().T), 0.1, sample_interval_ns=1)


@pytest.mark.parametrize(
    "key",
    [
        3,
        -1,
        np.s_[5:5],
        np.s_[::7],
        np.s_[30:2:-4],
        np.s_[2:99, 1],
        np.s_[..., 3],
        [4, 1],
        (2, 0, 5),
    ],
)
def test_lazy_scans_index_as_an_array_does(monkeypatch, key):
    monkeypatch.setattr("sapper.recording.BATCH_BYTES", 3000)
    scans = make_traces(channels=2)
    lazy = LazyScans(scans.shape, scans.dtype, lambda start, stop: scans[start:stop])
    np.testing.assert_array_equal(lazy[key], scans[key], strict=True)
