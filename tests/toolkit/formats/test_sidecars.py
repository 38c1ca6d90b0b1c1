import numpy as np
import pytest
from tests.support.radar_files import format_gga, format_sentence, write_recording

import sapper
from sapper.formats.sidecars import format_scan_marker


def write_dzg(path, scans, north=1, east=1):
    lines = [
        f"$GSSIS,{scan},-1\n{format_gga(north * (40 + scan * 2e-7), east * 70, 86_398 + n)}\r\n"
        for n, scan in enumerate(scans)
    ]
    path.write_text("\n".join(lines))


@pytest.mark.parametrize(("north", "east"), [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_dzg_and_cor_give_fixes_in_every_hemisphere(tmp_path, north, east):
    write_dzg(tmp_path / "line.DzG", [0, 20, 39], north, east)
    (tmp_path / "line.COR").write_text(
        "".join(
            f"{scan + 1}\t2019-07-26\t{clock}\t{40 + scan * 2e-7:.9f}\t{'NS'[north < 0]}"
            f"\t70,0\t{'EW'[east < 0]}\t12.5\tM\t0.8\r\n"
            for scan, clock in ((0, "23:59:58"), (20, "23:59:59:000"), (39, "00:00:00"))
        )
    )
    for name in ("line.dzt", "line.rd3", "line.iprb"):
        fixes = sapper.read(write_recording(tmp_path, name)[0]).fixes
        assert fixes["scan"].tolist() == [0, 20, 39]
        np.testing.assert_allclose(fixes["latitude"], north * (40 + fixes["scan"] * 2e-7), 1e-10)
        assert fixes["longitude"].tolist() == [east * 70] * 3
        assert np.diff(fixes["time_s"]).tolist() == [1, 1]  # through midnight


@pytest.mark.parametrize(
    "junk", [b"", b"\0\xff<DZX><a>" * 50, b"$GSSIS,x\n$GPGGA,,\n1 2 3 4 5 6 7"]
)
@pytest.mark.parametrize(
    ("name", "suffix"),
    [("line.dzt", ".DZX"), ("line.dzt", ".DZG"), ("line.rd3", ".cor"), ("line.npz", ".nmea")],
)
def test_a_broken_sidecar_is_only_a_warning(tmp_path, name, suffix, junk):
    path, scans = write_recording(tmp_path, name)
    path.with_suffix(suffix).write_bytes(junk)
    recording = sapper.read(path)
    assert len(recording.scans) == len(scans)
    assert recording.build_track() is None
    assert [warning.split()[0] for warning in recording.warnings] == [f"line{suffix}"]


@pytest.mark.parametrize("scans", [[0, 20, 70], [0, 30, 10]])
def test_trace_numbers_that_do_not_fit_give_no_coordinates(tmp_path, scans):
    write_dzg(tmp_path / "line.dzg", scans)
    recording = sapper.read(write_recording(tmp_path, "line.dzt")[0])
    assert recording.build_track() is None
    assert "gives no coordinates" in recording.warnings[0]


def test_a_fix_whose_mark_is_lost_is_not_given_an_earlier_one(tmp_path):
    lines = [
        *(format_scan_marker(0), format_gga(40, 70, 0)),
        *("$PSA", format_gga(41, 70, 1)),
        *(format_scan_marker(20), format_gga(42, 70, 2)[:-1] + "x"),
        *(format_scan_marker(30.5), format_sentence("GPGSV,1,1,00"), format_gga(43, 70, 3)),
    ]
    (tmp_path / "line.nmea").write_text("\n".join(lines))
    recording = sapper.read(write_recording(tmp_path, "line.npz")[0])
    assert recording.fixes[["scan", "latitude"]].tolist() == [(0, 40), (30.5, 43)]
    assert "broken" in recording.warnings[0]


def test_a_plain_nmea_log_cannot_be_tied_to_scans(tmp_path):
    (tmp_path / "line.nmea").write_text(format_gga(40, 70))
    assert "$PSAPS" in sapper.read(write_recording(tmp_path, "line.npz")[0]).warnings[0]


@pytest.mark.parametrize(
    "row",
    [
        "3,2020-01-01,12:00:00,56.9005,S,24.1,E,10.0,M,0.8",
        "3, 2020-01-01, 12:00:00, 56.9005, S, 24.1, E, 10.0, M, 0.8",
        "3;2020-01-01;12:00:00;56,9005;S;24,1;E;10,0;M;0,8",
        "3\t2020-01-01\t12:00:00\t56:54:01.8\tS\t24:06:00\tE\t10.0\tM\t0.8",
        "3,2020-01-01,12:00:00,56:54.03,S,24:6:0,E",
    ],
)
def test_cor_separators_and_angles(tmp_path, row):
    (tmp_path / "line.cor").write_text(row)
    (fix,) = sapper.read(write_recording(tmp_path, "line.rd3")[0]).fixes
    assert fix[["scan", "latitude", "longitude"]].tolist() == pytest.approx(
        (2, -56.9005, 24.1), 1e-9
    )


def test_simulated_fixes_give_no_coordinates(tmp_path):
    (tmp_path / "line.dzg").write_text(f"$GSSIS,3,-1\n{format_gga(40, 70, quality=8)}\n")
    recording = sapper.read(write_recording(tmp_path, "line.dzt")[0])
    assert not len(recording.fixes) and "not measured" in recording.warnings[0]
