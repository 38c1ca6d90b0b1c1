"""SEG-Y layouts and coordinates as other programs write them, and sapper's own output."""

import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import segyio
from tests.support.radar_files import make_traces, write_segy

import sapper
from sapper.formats.segy_writer import write_segy as write_own_segy
from sapper.recording import SCAN_FIX, Recording
from sapper_config.base import InputError

SCANS = make_traces(120, dtype="f4")
TRACE_BYTES = 240 + 4 * 64


def patch_file(path, *changes, append=b""):
    """Each change is a byte number from 1, a struct format and a value."""
    data = bytearray(path.read_bytes())
    for byte, code, value in changes:
        struct.pack_into(code, data, byte - 1, value)
    path.write_bytes(data + append)
    return path


def assert_clean_line(path):
    recording = sapper.read(path)
    np.testing.assert_array_equal(recording.scans[:, 0], SCANS)
    np.testing.assert_allclose(recording.odometer_m, 0.02 * np.arange(120), atol=1e-4)
    assert recording.warnings == ()


def test_ibm_floats_are_read_in_a_process_that_never_loaded_segyio(tmp_path):
    path = write_segy(tmp_path / "a.sgy", SCANS.round(), code=1)
    code = f"import sapper; print(sapper.read({str(path)!r}).scans[5, 0, 14:17].tolist())"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert output.stdout.strip() == str(SCANS[5, 14:17].round().tolist())


@pytest.mark.parametrize("seed", range(3))
def test_revision_0_ignores_the_unassigned_bytes(tmp_path, seed):
    junk = np.random.default_rng(seed).bytes(340)
    assert_clean_line(patch_file(write_segy(tmp_path / "a.sgy", SCANS), (3261, "340s", junk)))


@pytest.mark.parametrize("fields", [[(3529, ">i", 2)], [(3529, ">i", -1), (3513, ">Q", 120)]])
def test_trailer_records_are_not_traces(tmp_path, fields):
    path = write_segy(tmp_path / "a.sgy", SCANS, exact_us=2.5e-4)
    assert_clean_line(patch_file(path, *fields, append=b"@" * 6400))


@pytest.mark.parametrize(
    ("inserted", "field"),
    [
        (b" " * 3200 + "((SEG: EndText))".ljust(3200).encode("cp037"), (3505, ">h", -1)),
        (b" " * 3200, (3505, ">h", 1)),
        (b"x" * 77, (3521, ">Q", 3677)),
    ],
    ids=["end stanza", "counted", "offset"],
)
def test_the_first_trace_is_where_the_header_says(tmp_path, inserted, field):
    path = write_segy(tmp_path / "a.sgy", SCANS, exact_us=2.5e-4)
    data = path.read_bytes()
    path.write_bytes(data[:3600] + inserted + data[3600:])
    assert_clean_line(patch_file(path, field))


def test_extra_trace_headers_are_skipped(tmp_path):
    path = write_segy(tmp_path / "a.sgy", SCANS, exact_us=2.5e-4)
    traces = np.frombuffer(path.read_bytes()[3600:], "u1").reshape(120, -1)
    path.write_bytes(path.read_bytes()[:3600] + np.insert(traces, [240] * 240, 7, 1).tobytes())
    assert_clean_line(patch_file(path, (3507, ">I", 1)))


@pytest.mark.parametrize("is_numbered", [False, True])
def test_ensembles_are_scans_of_an_array(tmp_path, is_numbered):
    scan, channel = np.divmod(np.arange(120), 3)
    xy = np.column_stack([9000 + 200 * channel, 9000 - 50 * scan])
    numbers = {"FieldRecord": scan + 1, "TraceNumber": channel + 1} if is_numbered else {}
    path = write_segy(tmp_path / "a.sgy", SCANS, xy=xy, **numbers)
    recording = sapper.read(patch_file(path, (3213, ">H", 0 if is_numbered else 3)))
    np.testing.assert_array_equal(recording.scans, SCANS.reshape(40, 3, 64))
    assert recording.geometry.channel_across_m == (0, 0.2, 0.4)
    assert recording.geometry.scan_spacing_m == pytest.approx(0.05)


def test_an_ensemble_size_that_the_coordinates_contradict_is_ignored(tmp_path):
    assert_clean_line(patch_file(write_segy(tmp_path / "a.sgy", SCANS), (3213, ">H", 4)))


def test_an_ensemble_with_a_trace_missing_is_refused(tmp_path):
    scan, channel = np.divmod(np.delete(np.arange(121), 50), 3)
    xy = np.column_stack([50 * scan, 200 * channel])
    path = write_segy(tmp_path / "a.sgy", SCANS, xy=xy, FieldRecord=scan, TraceNumber=channel)
    with pytest.raises(InputError, match="same 3 traces"):
        sapper.read(path)


def test_traces_marked_dead_are_not_examined(tmp_path):
    codes = np.where((np.arange(120) // 20) == 4, 2, 1)
    path = write_segy(tmp_path / "a.sgy", SCANS, TraceIdentificationCode=codes)
    np.testing.assert_array_equal(sapper.read(path).scans[:, 0], SCANS * (codes == 1)[:, None])


def test_degrees_minutes_and_seconds_across_a_whole_minute(tmp_path):
    minutes, seconds = np.divmod(59.9 + 0.002 * np.arange(120), 60)
    xy = np.column_stack(
        [np.full(120, -703_000_000), -np.round(1000 * (331_000 + 100 * minutes + seconds))]
    )
    recording = sapper.read(write_segy(tmp_path / "a.sgy", SCANS, xy=xy, CoordinateUnits=4))
    assert recording.geometry.scan_spacing_m == pytest.approx(0.0616, abs=1e-4)
    first = recording.fixes[["latitude", "longitude"]][0].tolist()
    assert first == pytest.approx((-33 - 10 / 60 - 59.9 / 3600, -70.5), abs=1e-8)


@pytest.mark.parametrize("units", [1, 2])
@pytest.mark.parametrize("has_fixes", [False, True])
def test_zond_floats(tmp_path, has_fixes, units):
    path = write_segy(
        tmp_path / "a.sgy", SCANS, "little", CoordinateUnits=units, SourceGroupScalar=1
    )
    for n in range(120):
        start = 3600 + n * TRACE_BYTES
        fix = [(start + 183, "<d", 2406.0), (start + 191, "<d", 5654 + n * 1.078e-5)]
        patch_file(path, (start + 73, "<f", 0.02 * n), (start + 77, "<f", 0), *fix * has_fixes)
    assert_clean_line(path)
    fixes = sapper.read(path).fixes
    assert fixes["latitude"][:1].tolist() == pytest.approx([56.9] * has_fixes)


@pytest.mark.parametrize("step_m", [0.01, 0.075])
@pytest.mark.parametrize("seed", range(3))
def test_noisy_coordinates_on_a_curve_keep_their_length_and_their_gap(tmp_path, step_m, seed):
    along_m = step_m * np.arange(600) + 2.0 * (np.arange(600) >= 350)
    points_m = 500 + 700j + 30 * np.exp(1j * along_m / 30)
    xy_m = np.column_stack([points_m.real, points_m.imag])
    xy_m += np.random.default_rng(seed).normal(0, 0.02, xy_m.shape)
    xy_m[100], xy_m[200] = xy_m[100] + 3, 0  # a wrong fix, and none
    path = write_segy(tmp_path / "a.sgy", make_traces(600, dtype="f4"), xy=np.round(1000 * xy_m))
    np.testing.assert_allclose(sapper.read(path).odometer_m, along_m, atol=0.07, rtol=0.002)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize("has_fixes", [False, True])
def test_a_written_file_reads_back_here_and_in_segyio(tmp_path, dtype, has_fixes):
    scans = make_traces(80, dtype=dtype, channels=3)
    odometer_m = 0.075 * np.arange(80) + 1.0 * (np.arange(80) > 50)
    fixes = [(n, 0, n, -20 + odometer_m[n] / 110_704, 130, 0.02, np.nan) for n in range(0, 80, 4)]
    lane = replace(
        Recording.from_array(scans, 0.1171875, 0.075, [0.18, 0.345, 0.51]),
        odometer_m=odometer_m,
        fixes=np.array(fixes * has_fixes, SCAN_FIX),
        source="simulation",
    )
    write_own_segy(tmp_path / "a.sgy", lane)
    again = sapper.read(tmp_path / "a.sgy")
    np.testing.assert_array_equal(again.scans, scans, strict=True)
    np.testing.assert_allclose(again.odometer_m, odometer_m, atol=1e-4)
    assert (again.geometry, again.source, again.warnings) == (lane.geometry, "simulation", ())
    with segyio.open(tmp_path / "a.sgy", ignore_geometry=True) as file:
        np.testing.assert_array_equal(file.trace.raw[:], scans.reshape(-1, 64))
        assert file.bin[segyio.BinField.Interval] == 117
        expected = (130 * 3_600_000, -20 * 3_600_000) if has_fixes else (0, 3450)
        assert (file.header[1][73], file.header[1][77]) == pytest.approx(expected, abs=1)
    if has_fixes:
        assert again.fixes[["latitude", "longitude"]][0].tolist() == pytest.approx((-20, 130), 1e-8)
