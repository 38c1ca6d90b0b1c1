"""`sapper.detect`, and the commands on recordings as a user runs them."""

import csv
import json
import re
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from pyproj import Geod
from tests.support import radar_files as files

import sapper
from sapper.cli import main
from sapper.detection import detect_many
from sapper.formats.lane import write_lane
from sapper.simulator.road import Road, format_nmea
from sapper_config.base import InputError

LANE = Path(__file__).parents[2] / "bench" / "lanes" / "train" / "dirt-1.npz"


@cache
def detect_expected():
    return sapper.detect(LANE)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """The command line in this process, which has its kernels loaded: (exit code, out, err)."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["sapper", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        code = ended.value.code
        return (1, out, err + code) if isinstance(code, str) else (code, out, err)

    return run_cli


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def write_short_lane(path, change=lambda scans: None):
    lane = sapper.read(LANE)
    scans = lane.scans[:200].copy()
    change(scans)
    write_lane(path, sapper.Recording(scans, lane.geometry))
    return path


def test_the_command_writes_what_the_function_finds(tmp_path):
    command = [sys.executable, "-m", "sapper", "detect", LANE, "--out", "a.csv"]
    done = subprocess.run([*command, "--coverage", "c.csv"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    found, alarms = read_rows(tmp_path / "a.csv"), detect_expected().alarms
    assert len(found) == len(alarms) > 5
    for row, alarm in zip(found, alarms, strict=True):
        assert (int(row["id"]), row["lane"], row["kind"]) == (alarm.id, "dirt-1", alarm.kind)
        for name in ("along_m", "across_m", "score", "confidence", "raised_at_m"):
            assert float(row[name]) == pytest.approx(getattr(alarm, name), abs=1e-4)
    metres = np.zeros(17)
    for row in read_rows(tmp_path / "c.csv"):
        metres[int(row["channel"])] += float(row["to_m"]) - float(row["from_m"])
    np.testing.assert_allclose(metres, 50, atol=0.1)


def test_all_adds_candidates_with_ids_of_their_own():
    everything = sapper.detect(LANE, all=True).alarms
    assert [alarm for alarm in everything if not alarm.candidate] == detect_expected().alarms
    assert (
        len({alarm.id for alarm in everything}) == len(everything) > len(detect_expected().alarms)
    )


def test_evidence_is_kept_only_on_request():
    assert {alarm.id for alarm in detect_expected().alarms} <= set(
        sapper.detect(LANE, evidence=True).evidence
    )
    assert detect_expected().evidence == {}


def test_an_option_overrules_the_settings_file(run_cli):
    Path("s.toml").write_text('[detector]\nname = "hmm"\nthreshold = 1e9\n')
    assert "dirt-1: 0 alarms" in run_cli("detect", LANE, "--config", "s.toml")[1]
    run_cli("detect", LANE, "--config", "s.toml", "--false-alarms-per-m2", 0.1, "--out", "a.csv")
    assert (
        len(read_rows("a.csv"))
        == len(sapper.detect(LANE, "hmm", false_alarms_per_m2=0.1).alarms)
        > 0
    )


def test_many_recordings_give_the_same_on_all_cores_and_keep_their_names_apart(tmp_path):
    paths = [LANE, Path(shutil.copy(LANE, tmp_path)), write_short_lane(tmp_path / "short.npz")]
    counted = []
    results = detect_many(paths, jobs=2, progress=counted.append)
    assert [result.name for result in results] == [str(paths[0]), str(paths[1]), "short"]
    assert results[0].alarms == results[1].alarms == detect_expected().alarms
    assert results[2].alarms == sapper.detect(paths[2]).alarms
    assert sum(counted) == 2 * 667 + 200
    with pytest.raises(InputError, match="no such file"):
        detect_many([LANE, tmp_path / "gone.npz"], jobs=2)


def test_files_as_channels_give_the_arrays_alarms(run_cli):
    lane = sapper.read(write_short_lane(Path("whole.npz")))
    shape = {"DISTANCE_INTERVAL": 0.075, "TIMEWINDOW": 15, "FREQUENCY": None}
    paths = [
        files.write_mala(Path(f"{n}.rd3"), lane.scans[:, n].copy(), **shape) for n in range(17)
    ]
    run_cli("detect", *paths, "--as-channels", "--channel-spacing-m", 0.165, "--out", "a.csv")
    found = [(float(row["along_m"]), float(row["across_m"]) + 0.18) for row in read_rows("a.csv")]
    places = [(alarm.along_m, alarm.across_m) for alarm in sapper.detect(lane).alarms]
    assert places
    np.testing.assert_allclose(found, places, atol=1e-3)


def test_a_radar_driven_too_fast_leaves_ground_that_is_named_as_not_examined(run_cli):
    def stall(scans):
        scans[101:120] = scans[100]

    for command in ("detect", "info"):
        code, out, _ = run_cli(command, write_short_lane(Path("fast.npz"), stall))
        assert code == 0
        assert re.search(r"not examined +9\.\d%  repeated: all channels, 7\.5\d to 8\.9\d m", out)
        assert not re.search(r"(?<!not )(clear|safe)", out)


@pytest.mark.parametrize("origin", [(48, 37), (4, -74), (-12, 17), (-51, -58)])
def test_coordinates_add_under_5_cm_on_a_curved_road(run_cli, origin):
    road = Road(50, *origin)
    shutil.copy(LANE, "road.npz")
    Path("road.nmea").write_text(
        "\n".join(format_nmea(road.compute_fixes(0.075, hertz=1, latency_s=0.1)))
    )
    Path("s.toml").write_text("position.latency_s = 0.1")
    assert run_cli("detect", "road.npz", "--config", "s.toml", "--out", "a.geojson")[0] == 0
    features = json.loads(Path("a.geojson").read_text())["features"]
    points = [feature for feature in features if feature["properties"]["layer"] == "alarm"]
    assert len(points) == len(detect_expected().alarms)
    for point in points:
        row = point["properties"]
        latitude, longitude = np.ravel(road.locate(row["along_m"], row["across_m"] - 1.5))
        place = point["geometry"]["coordinates"]
        assert Geod(ellps="WGS84").inv(longitude, latitude, *place)[2] < 0.05


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("detect gone.npz", "gone.npz: there is no such file"),
        ("detect a.npz --detector best", "no detector 'best'"),
        ("detect a.npz --model gone.npz", "gone.npz"),
        ("detect a.npz --threshold nan", "threshold"),
        ("detect a.npz --threshold 1 --false-alarms-per-m2 0.1", "not both"),
        ("detect a.npz --out a.docx", ".geojson"),
        ("detect a.npz --out x.csv --coverage x.csv", "two outputs"),
        ("detect a.npz --out a.truth.csv", "is an input"),
        ("detect a.npz --profile s.toml", "no [radar] table"),
        ("convert a.npz a.npz", "is an input"),
        ("convert b.npz a.npz", "a.npz exists"),
        ("convert a.npz a.dzt", "must end in .npz"),
        ("calibrate a.npz --out s.toml", "more than a radar profile"),
        ("plot a.npz --show 17", "channels 0 to 16"),
        ("plot a.npz --from-m 90", "leave nothing"),
        ("plot a.npz --out a.gif", ".png"),
        ("info gone.dzt", "no such file"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_written(run_cli, arguments, cause):
    write_short_lane(Path("a.npz"))
    shutil.copy("a.npz", "b.npz")
    Path("s.toml").write_text("workers = 2")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, _, err = run_cli(*arguments.split())
    assert code == 1 and cause in err and len(err.splitlines()) == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_convert_keeps_samples_and_fixes(run_cli):
    path, scans = files.write_recording(Path(), "line.dzt")
    Path("line.DZG").write_text(f"$GSSIS,3,-1\n{files.format_gga(-1.5, 2.5)}\n")
    assert run_cli("convert", path, "out.npz", "--step-m", 0.05)[0] == 0
    with np.load("out.npz") as archive:
        np.testing.assert_array_equal(archive["scans"][:, 0, 2:], scans[:, 2:])
        assert archive["scan_spacing_m"] == 0.05
    assert sapper.read("out.npz").fixes[["scan", "latitude"]].tolist() == [(3, -1.5)]


def test_info_describes_even_what_cannot_be_detected_on(run_cli):
    files.write_dzt(Path("timed.dzt"), files.make_traces(), per_m=0)
    code, out, _ = run_cli("info", "timed.dzt", LANE, "--json")
    timed, lane = map(json.loads, out.splitlines())
    assert (code, timed["scans"], timed["step_m"], timed["scans_per_s"]) == (0, 40, None, 100)
    assert "--step-m" in timed["problems"][0]
    assert lane["problems"] == [] and lane["pulse_ghz"] == pytest.approx(1, abs=0.25)


def test_a_calibrated_profile_is_what_detect_measures_and_is_obeyed(run_cli):
    assert run_cli("calibrate", LANE, "--out", "radar.toml")[0] == 0
    radar = tomllib.loads(Path("radar.toml").read_text())["radar"]
    measured = detect_expected().calibration
    assert list(radar.values()) == pytest.approx([measured.pulse_ghz, measured.bounce_ns], 1e-5)
    Path("radar.toml").write_text("[radar]\npulse_ghz = 0.3")
    assert "long wavelength" in run_cli("detect", LANE, "--profile", "radar.toml")[1]


def test_plot_draws_the_lane_and_its_gaps(run_cli):
    from matplotlib.image import imread

    def black(path):
        picture = imread(path)[..., :3]
        return (picture[: len(picture) // 3].max(axis=2) < 0.1).sum()

    def kill(scans):
        scans[80:160, 3:8] = 0

    assert (
        run_cli(
            "plot", write_short_lane(Path("$a^$.npz")), "--truth", LANE.with_suffix(".truth.csv")
        )[0]
        == 0
    )
    assert run_cli("plot", write_short_lane(Path("dead.npz"), kill), "--out", "b.png")[0] == 0
    assert black("b.png") > black("$a^$.png") + 2000  # the hatching of ground not examined
    assert run_cli("plot", write_short_lane(Path("none.npz"), lambda scans: scans.fill(0)))[0] == 0


def test_a_long_lanes_picture_keeps_its_smallest_echo():
    from sapper.plots.images import MAX_COLUMNS, ColumnRaster

    columns, along_m = ColumnRaster((0, 7500), 0.075, (1,)), np.arange(100_000) * 0.075
    strength = np.ones((100_000, 1))
    strength[54_321] = 9
    columns.add_rows(along_m, strength, strength)
    assert len(columns.values) <= MAX_COLUMNS + 1
    assert columns.values[round(54_321 * 0.075 / columns.step_m)] == 9


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_a_recording_of_2_gb_takes_under_500_mb(tmp_path):
    """The file is 10 m of real traces and then a hole, which reads as dead ones."""
    from bench.readers import measure_peak_mb

    lane = sapper.read(LANE)
    scans = lane.scans[:130].repeat(16, axis=2).astype("i4")
    path = files.write_dzt(tmp_path / "big.dzt", scans, per_m=1 / 0.075, window_ns=15)
    sapper.detect(path)  # compiling takes memory of its own
    with path.open("r+b") as file:
        file.truncate(2 << 30)
    assert measure_peak_mb("detect", path, "--coverage", tmp_path / "c.csv") < 500
    assert float(read_rows(tmp_path / "c.csv")[-1]["to_m"]) > 1150
