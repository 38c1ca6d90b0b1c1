"""`sapper evaluate` on surveyed truth and alarm lists, against positions that are known exactly."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from pyproj import Proj
from tests.support.daemon import LANES, read_lane
from tests.support.radar_files import make_traces

from sapper.cli.evaluate import evaluate
from sapper.formats.lane import write_lane
from sapper.recording import SCAN_FIX, Recording, compute_scans_hash
from sapper_config.base import InputError
from sapper_workers.model.file import Model, load_model

UTM = Proj(proj="utm", zone=34, south=True, datum="WGS84")
ORIGIN_M, RADIUS_M = 500_100 + 8_500_000j, 60
MINES = [(2.0, 1.0), (7.3, 0.4), (11.1, 1.6), (15.9, 0.2), (19.4, 1.2), (26.2, 0.7)]
DEPTHS_M = [0.1, -0.02, 0.03, 0.1, 0.2, ""]
ALARMS = [(2.1, 1.0, 9), (7.3, 0.5, 8), (11.1, 1.3, 3), (19.4, 1.2, 1), (3.5, 0.5, 7), (23, 1.5, 2)]
HEADER = "kind,type,radius_m,depth_m"


def convert_to_utm(along_m, across_m):
    """The lane starts eastward and bends to the left. Its middle is at 1 m across."""
    offset_m = 1j * RADIUS_M - 1j * (RADIUS_M + across_m - 1) * np.exp(1j * along_m / RADIUS_M)
    point_m = ORIGIN_M + 0.9996 * offset_m
    return point_m.real, point_m.imag


def convert_to_degrees(along_m, across_m):
    return UTM(*convert_to_utm(along_m, across_m), inverse=True)[::-1]


def write_table(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def write_truth(path, columns="along_m,across_m", convert=lambda *x: x, extra_rows=()):
    rows = [("mine", "a", 0.1, d, *convert(*x)) for x, d in zip(MINES, DEPTHS_M, strict=True)]
    return write_table(path, f"{HEADER},{columns}", [*rows, *extra_rows])


@pytest.fixture
def score(tmp_path, capsys):
    """Scores list.csv on a lane of 30 x 2.36 m, and returns the JSON entry and the warnings."""
    fixes = np.full(100, np.nan, SCAN_FIX)
    fixes["scan"], fixes["past_m"], fixes["error_m"] = 4 * np.arange(100), 0, 0.02
    fixes["latitude"], fixes["longitude"] = convert_to_degrees(0.3 * np.arange(100), 1)
    lane = Recording.from_array(make_traces(400, channels=3), 0.25, 0.075, [0, 1, 2])
    write_lane(tmp_path / "lane.npz", replace(lane, fixes=fixes))
    write_truth(tmp_path / "lane.truth.csv")
    write_table(tmp_path / "list.csv", "along_m,across_m,score", ALARMS)

    def run(**options):
        options.setdefault("alarms", [tmp_path / "list.csv"])
        evaluate([tmp_path / "lane.npz"], json=True, **options)
        output = capsys.readouterr()
        return json.loads(output.out)[options["alarms"][-1].stem], output.err

    return run


def get_counts(entry):
    found = entry["raised_pd"]["value"] * entry["mines"]
    return entry["mines"], round(found), round(entry["raised_rate"]["value"] * entry["area_m2"])


def test_halo_threshold_depths_and_output_tables(score, tmp_path):
    entry, warnings = score(mines=tmp_path / "mines.csv", roc=[tmp_path / "roc.csv"])
    assert (get_counts(entry), entry["area_m2"], warnings) == ((6, 4, 2), pytest.approx(70.8), "")
    assert entry["pd"]["value"] == 3 / 6  # 70.8 m2 allows one false alarm
    assert {name: (x["mines"], x["raised_pd"]) for name, x in entry["by_depth"].items()} == {
        "surface": (1, 1),
        "0 to 5 cm": (1, 1),
        "5 to 15 cm": (2, 0.5),
        "over 15 cm": (1, 1),
        "unknown": (1, 0),
    }
    mines, points = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        for name in ("mines.csv", "roc.csv")
    )
    assert [row["score"] for row in mines] == ["9.0", "8.0", "3.0", "", "1.0", ""]
    assert [row["mines_found"] + row["false_alarms"] for row in points] == [
        *("10", "20", "21", "31", "32", "42")
    ]
    assert get_counts(score(halo_m=0.1)[0]) == (6, 3, 3)
    assert get_counts(score(threshold=3)[0]) == (6, 3, 1)


def format_dms(along_m, across_m):
    for degrees, hemisphere in zip(convert_to_degrees(along_m, across_m), "SE", strict=True):
        minutes, seconds = divmod(abs(degrees) * 3600, 60)
        yield f"{minutes // 60:.0f}°{minutes % 60:.0f}'{seconds:.4f}″ {hemisphere}"


def measure_from_pegs(along_m, across_m):
    first, last, point = (
        complex(*convert_to_utm(*x)) for x in ((0, 3), (30, 3), (along_m, across_m))
    )
    local = (point - first) / np.sign(last - first) / 0.9996
    return local, abs(point - last) / 0.9996


PEGS = [("peg", "", "", "", *convert_to_degrees(x, 3), name) for x, name in ((0, "A"), (30, "B"))]
PEG_COLUMNS = "latitude,longitude,name,from_peg,to_peg"


@pytest.mark.parametrize(
    ("columns", "convert", "extra_rows"),
    [
        ("Lat,Long", convert_to_degrees, []),
        ("Latitude (deg),Longitude (deg)", format_dms, []),
        ("easting,northing", convert_to_utm, []),
        ("easting_m,northing_m,UTM zone", lambda *x: (*convert_to_utm(*x), "34L"), []),
        (
            f"{PEG_COLUMNS},along_m,across_m",
            lambda *x: ("", "", "", "A", "b", (p := measure_from_pegs(*x)[0]).real, -p.imag),
            PEGS,
        ),
        (
            f"{PEG_COLUMNS},from_distance_m,to_distance_m,side",
            lambda *x: (
                "",
                "",
                "",
                "A",
                "B",
                *map(abs, m := measure_from_pegs(*x)),
                "LR"[int(m[0].imag < 0)],
            ),
            PEGS,
        ),
    ],
)
def test_surveyed_truth_lands_within_2_cm(score, tmp_path, columns, convert, extra_rows):
    write_truth(tmp_path / "lane.truth.csv", columns, convert, extra_rows)
    entry, warnings = score(mines=tmp_path / "mines.csv")
    assert (get_counts(entry), warnings) == ((6, 4, 2), "")
    positions = np.loadtxt(tmp_path / "mines.csv", delimiter=",", skiprows=1, usecols=(4, 5))
    np.testing.assert_allclose(positions, MINES, atol=0.02)


def test_alarms_with_coordinates_and_no_scores(score, tmp_path):
    write_table(tmp_path / "list.csv", "lat,lon", [convert_to_degrees(*x[:2]) for x in ALARMS])
    entry, warnings = score()
    assert get_counts(entry) == (6, 4, 2) and "no scores" in warnings
    assert entry["median_latency_m"] is None


def test_an_alarm_list_as_a_spreadsheet_saves_it(score, tmp_path):
    expected, path = score()[0], tmp_path / "list.csv"
    text = path.read_text().upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    path.write_bytes(f"Run 4;;\r\n;;\r\n{text};;\r\n".encode("utf-8-sig"))
    assert score()[0] == expected


def test_numbered_alarms_count_and_comments_and_reported_misses_do_not(score, tmp_path):
    rows = [(f"#{n}", *alarm, "open") for n, alarm in enumerate(ALARMS)]
    rows += [("# dug", *MINES[3], 9, "open"), ("", *MINES[5], "", "missed")]
    write_table(tmp_path / "list.csv", "No.,along_m,across_m,score,status", rows)
    assert get_counts(score()[0]) == (6, 4, 2)


def test_a_boundary_leaves_out_the_run_up_and_holds_undriven_mines(score, tmp_path):
    corners = [("boundary", "", "", "", *x) for x in ((5, -1), (40, -1), (40, 3), (5, 3))]
    undriven = ("mine", "a", 0.1, 0.1, 35, 1)
    write_truth(tmp_path / "lane.truth.csv", extra_rows=[undriven])
    entry, warnings = score()
    assert get_counts(entry) == (6, 4, 2) and "beyond its end" in warnings
    assert get_counts(score(from_m=5, to_m=20)[0]) == (4, 3, 0)
    write_truth(tmp_path / "lane.truth.csv", extra_rows=[undriven, *corners])
    entry, warnings = score()
    assert get_counts(entry) == (6, 3, 1) and "count as missed" in warnings
    assert entry["area_m2"] == pytest.approx((29.9625 - 5) * 2.36)


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda x, y: (x + 0.5, y), "shifted by +0.50 m along"),
        (lambda x, y: (x - 1.6, y + 0.2), "shifted by -1.60 m along and +0.20 m across"),
        (lambda x, y: (x, 2 - y), "mirrored across"),
        (lambda x, y: (29.925 - x, 2 - y), "from the far end"),
        (lambda x, y: (y, x), "look swapped"),
    ],
)
def test_truth_that_does_not_fit_says_how(score, tmp_path, convert, cause):
    write_table(tmp_path / "list.csv", "along_m,across_m,score", [(*x, 1) for x in MINES])
    write_truth(tmp_path / "lane.truth.csv", convert=convert)
    assert cause in score()[1]


@pytest.mark.parametrize(
    ("columns", "convert", "cause"),
    [
        ("lat,lon", lambda *x: np.round(convert_to_degrees(*x), 5), "rounded to a metre"),
        ("lon,lat", convert_to_degrees, "km away: check .* swapped columns"),
        ("northing,easting", convert_to_utm, "not a UTM easting"),
        ("along_m,across_m,from_peg,to_peg", lambda *x: (*x, "A", "B"), "no row of kind peg"),
    ],
)
def test_unusable_surveys_are_refused(score, tmp_path, columns, convert, cause):
    write_truth(tmp_path / "lane.truth.csv", columns, convert)
    with pytest.raises(InputError, match=cause):
        score()


def test_paired_intervals_cancel_what_two_lists_share(score, tmp_path):
    lists = [tmp_path / "list.csv", tmp_path / "other.csv"]
    write_table(lists[1], "along_m,across_m,score", ALARMS)
    entry = score(alarms=lists)[0]
    assert entry["differences"]["list"]["raised_pd"] == {"value": 0, "low": 0, "high": 0}
    write_table(lists[1], "along_m,across_m,score", ALARMS[1:])
    difference = score(alarms=lists)[0]["differences"]["list"]["raised_pd"]
    assert (
        difference["low"] < difference["value"] == pytest.approx(-1 / 6) and not difference["high"]
    )


def test_small_plastic_mines_are_reported_apart(score, tmp_path):
    path = tmp_path / "lane.truth.csv"
    path.write_text(path.read_text().replace(",a,", ",plastic_small,", 2))
    entry = score()[0]
    assert get_counts(entry) == (6, 4, 2)
    assert (entry["small_mines"]["mines"], entry["small_mines"]["raised_pd"]) == (2, 1)
    assert entry["without_small_mines"]["raised_pd"]["value"] == 2 / 4


def test_every_model_is_scored_and_a_training_lane_is_recognised(tmp_path, capsys):
    hashes = np.frombuffer(compute_scans_hash(read_lane().scans.astype(float)), np.uint8)[None]
    for name, known in (("seen", hashes), ("unseen", ~hashes)):
        Model({**load_model().arrays, "training/lane_hashes": known}).save(tmp_path / f"{name}.npz")
    models = [tmp_path / "seen.npz", tmp_path / "unseen.npz"]
    evaluate([LANES / "train" / "dirt-1.npz"], ["energy"], models, json=True)
    output = capsys.readouterr()
    assert list(json.loads(output.out)) == ["energy/seen", "energy/unseen"]
    assert output.err.count("was trained on dirt-1") == 1
