"""Files that place their own traces: arrays, projects, and lines with positions."""

import sys

import numpy as np
import pytest
from tests.support import radar_files as files
from tests.support.daemon import read_lane
from tests.support.radar_files import format_gga, make_traces

import sapper
from sapper.formats import READERS, expand_projects
from sapper.formats.outputs import RECORDING_SUFFIXES
from sapper_config.base import InputError


def test_a_mala_array_is_deinterleaved_and_its_channels_brought_abreast(tmp_path):
    scans = make_traces(channels=3)
    header = {"NUMBER_OF_CH": 3, "CH_X_OFFSETS": "0,1 0,3 0,6", "CH_Y_OFFSETS": "0 0.06 -0.02"}
    recording = sapper.read(files.write_mala(tmp_path / "a.rd3", scans, LAST_TRACE=120, **header))
    assert (recording.geometry.channel_across_m, recording.warnings) == ((0.1, 0.3, 0.6), ())
    for channel, ahead_m in enumerate((0, 0.06, -0.02)):
        live = recording.scans[:, channel].any(axis=1)
        np.testing.assert_array_equal(recording.scans[live, channel], scans[:, channel])
        assert recording.odometer_m[live] == pytest.approx(0.02 * np.arange(40) + ahead_m)


def test_a_mala_array_with_too_few_offsets_is_refused(tmp_path):
    header = {"NUMBER_OF_CH": 3, "CH_X_OFFSETS": "0.1 0.3"}
    with pytest.raises(InputError, match="2 values of CH_X_OFFSETS, not 3"):
        sapper.read(files.write_mala(tmp_path / "a.rd3", make_traces(channels=3), **header))


def test_a_jump_in_dt1_positions_is_a_gap(tmp_path):
    positions = 0.02 * np.arange(40) + 1.5 * (np.arange(40) >= 25)
    path = files.write_dt1(tmp_path / "a.dt1", make_traces(), positions=positions)
    np.testing.assert_allclose(sapper.read(path).odometer_m, positions, atol=1e-4)


def test_ground_under_a_gap_is_not_examined_and_later_alarms_keep_their_positions(tmp_path):
    lane = read_lane()
    kept = np.r_[0:150, 190:400]
    line = files.write_dt1(
        tmp_path / "a.dt1", lane.scans[kept, 7].astype("i2"), step=0.075, positions=0.075 * kept
    )
    whole = files.write_dt1(tmp_path / "b.dt1", lane.scans[:400, 7].astype("i2"), step=0.075)
    result, expected = (
        sapper.detect(sapper.read(path, sample_interval_ns=lane.geometry.sample_interval_ns))
        for path in (line, whole)
    )
    states = {s.state for s in result.coverage if s.from_m < 14 and s.to_m > 11.5}
    assert states == {"not_examined"}
    strongest = max((a for a in expected.alarms if a.along_m > 15), key=lambda a: a.score)
    assert files.count_reproduced_alarms([strongest], result.alarms) == 1


def test_a_placeholder_step_comes_from_the_fixes_or_is_refused(tmp_path):
    path = files.write_dt1(tmp_path / "a.dt1", make_traces(), step=1)
    with pytest.raises(InputError, match=r"placeholder step.*--step-m"):
        sapper.read(path)
    path.with_suffix(".GPS").write_text(
        "".join(
            f"Trace #{n + 1} at position {n}.0\r\n{format_gga(45 + n * 0.05 / 111_132, 7, n)}\r\n"
            for n in range(0, 40, 5)
        )
    )
    recording = sapper.read(path)
    assert recording.geometry.scan_spacing_m == pytest.approx(0.05, abs=1e-4)
    assert recording.fixes["scan"].tolist() == list(range(0, 40, 5))


def test_a_line_with_a_negative_step_is_turned_round_among_channels(tmp_path):
    scans = make_traces()
    forward = files.write_dt1(tmp_path / "a.dt1", scans)
    backward = files.write_dt1(tmp_path / "b.dt1", scans[::-1], step=-0.02, start=0.78)
    recording = sapper.read([forward, backward], channel_spacing_m=0.2)
    np.testing.assert_array_equal(recording.scans, np.stack([scans, scans], axis=1))
    unanchored = files.write_dt1(tmp_path / "c.dt1", scans[::-1], step=-0.02)
    with pytest.raises(InputError, match="sapper grid"):
        sapper.read([forward, unanchored])


def test_a_project_gives_its_lines_in_natural_order(tmp_path):
    lines = [make_traces(seed=seed) for seed in range(11)]
    project = files.write_gpz(tmp_path / "site.GPZ", *lines)
    for path, scans in zip(expand_projects([project]), lines, strict=True):
        np.testing.assert_array_equal(sapper.read(path).scans[:, 0], scans)
    with pytest.raises(InputError, match=r"11 lines: name one, such as .*line1\.dt1"):
        sapper.read(project)


def test_ids_invalid_sweeps_and_clock_trigger(tmp_path):
    codes = {7: b"R\x01\x06\0", 8: b"R\x08\0\0"}  # an invalid sweep, and an operator's marker
    path = files.write_ids(tmp_path / "a.dt", make_traces(), wheel=0, codes=codes)
    with pytest.raises(InputError, match="--speed-kmh"):
        sapper.read(path)
    recording = sapper.read(path, speed_kmh=3.6)
    assert np.flatnonzero(~recording.scans.any(axis=(1, 2))).tolist() == [7]
    assert recording.geometry.scan_spacing_m == pytest.approx(0.01)


def test_the_receivers_of_one_gprmax_run_are_scans_and_channels(tmp_path):
    h5py = pytest.importorskip("h5py", reason="h5py has no build for this Python")
    scans = make_traces(150, dtype="f4", channels=2)
    with h5py.File(tmp_path / "a.out", "w") as file:
        file.attrs["dt"] = 1e-10
        for number, (channel, scan) in enumerate(np.ndindex(2, 150), 1):
            file[f"rxs/rx{number}/Ez"] = scans[scan, channel]
            file[f"rxs/rx{number}"].attrs["Position"] = (0.3 * channel, 0.05 * scan, 1)
    recording = sapper.read(tmp_path / "a.out")
    np.testing.assert_array_equal(recording.scans, scans)
    assert (recording.geometry.scan_spacing_m, recording.geometry.channel_across_m) == (
        0.05,
        (0, 0.3),
    )


def test_without_h5py_a_gprmax_file_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "a.out").write_bytes(b"\x89HDF")
    with pytest.raises(InputError, match=r"^\S+a\.out: gprMax files need h5py.*Python 3\.14"):
        sapper.read(tmp_path / "a.out")


def test_every_format_that_is_read_is_protected_from_overwriting():
    assert set(READERS) == set(RECORDING_SUFFIXES)
