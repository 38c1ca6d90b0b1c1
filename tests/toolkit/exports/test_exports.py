import csv
import json
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pytest
from tests.support.daemon import read_lane
from tests.support.events import GEOD, GEOMETRY, LaneBuilder

import sapper
from sapper.exports import ALARM_WRITERS, COVERAGE_WRITERS, Benchmark, write_alarms, write_coverage
from sapper.exports.summary import format_summary
from sapper_config.base import InputError
from sapper_workers.records import Stretch

MARKUP = '=HYPERLINK("x")<b>&]]>'
WIDE_GEOMETRY = replace(GEOMETRY, channel_across_m=(0.0, 1.0, 2.0))


def build_lane(longitude=37.8, id="a", source="live", **position):
    """40 m due east, with no fix after 30 m, and channel 1 dead from 10 to 20 m."""
    lane = LaneBuilder(id, source, MARKUP, **position)
    lane.set_straight_track(40, longitude, lost_at_m=30)
    lane.add_alarm(1, 5, 0.5, score=-3.25, scores={"hmm": 12})
    lane.add_alarm(2, 15, 0.4, "wire", ends_m=(16, 0, 14, 0.75))
    lane.add_alarm(3, 35, 0, "anomaly")
    measured = {"sensitivity": 0.95, "depth_m": 0.15}
    lane.add_coverage(0, 40, channels=(0, 2, 3), **measured)
    for from_m in (0, 20):
        lane.add_coverage(from_m, 2 * from_m or 10, channels=[1], **measured)
    lane.add_coverage(10, 20, "not_examined", "dead", [1])
    return lane


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def read_features(path, layer):
    features = json.loads(path.read_text())["features"]
    return [feature for feature in features if feature["properties"]["layer"] == layer]


def sum_polygon_areas_m2(path):
    areas_m2 = {"examined": 0, "not_examined": 0}
    for feature in read_features(path, "coverage"):
        ring = np.array(feature["geometry"]["coordinates"][0])
        assert np.ptp(ring[:, 0]) < 0.001 and (ring[0] == ring[-1]).all()
        areas_m2[feature["properties"]["state"]] += GEOD.polygon_area_perimeter(*ring.T)[0]
    return areas_m2


def test_csv_keeps_the_released_columns_first_and_text_as_text(tmp_path):
    lane = build_lane()
    lane.report_dig("false_alarm", 1, by="@Ana", note=MARKUP, found="rock", depth_m=0.08)
    write_alarms(tmp_path / "a.CSV", [lane.state])
    mine, _, unlocated = read_rows(tmp_path / "a.CSV")
    assert " ".join(mine).startswith("id lane kind along_m across_m score confidence raised_at_m")
    expected = {
        "score": "-3.25",
        "score_hmm": "12.0",
        "lane_name": f"'{MARKUP}",
        "source": "live",
        "lane_state": "open",
        "status": "false_alarm",
        "status_time": "2027-01-15T08:00:09Z",
        "status_by": "'@Ana",
        "status_note": f"'{MARKUP}",
        "found": "rock",
        "found_depth_m": "0.08",
    }
    assert {name: mine[name] for name in expected} == expected
    assert float(mine["latitude"]) == pytest.approx(lane.state.alarms[1].alarm.latitude, abs=1e-9)
    assert unlocated["latitude"] == unlocated["mgrs"] == ""


def test_gaps_and_missed_mines_have_coordinates(tmp_path):
    lane, benchmark = build_lane(), Benchmark(-12.5, 37.8)
    lane.report_dig("missed", along_m=12, across_m=0.375)
    write_alarms(tmp_path / "a.csv", [lane.state], benchmark=benchmark)
    missed = read_rows(tmp_path / "a.csv")[-1]
    assert (missed["id"], missed["status"], missed["kind"]) == ("", "missed", "mine")
    assert (missed["benchmark_distance_m"], missed["benchmark_bearing_deg"]) == ("12.0", "90.0")

    write_coverage(tmp_path / "c.csv", [lane.state], benchmark=benchmark)
    examined, _, dead, *_ = read_rows(tmp_path / "c.csv")
    assert (examined["sensitivity"], examined["depth_m"]) == ("0.95", "0.15")
    assert list(dead.values())[:8] == ["a", "1", "10.0", "20.0", "not_examined", "dead", "", ""]
    ends = (
        float(dead[f"{end}_{axis}"]) for end in ("from", "to") for axis in ("longitude", "latitude")
    )
    assert GEOD.inv(*ends)[::2] == pytest.approx((90, 10), abs=0.01)
    assert float(dead["benchmark_distance_m"]) == pytest.approx(10, abs=0.01)


@pytest.mark.parametrize("extension", ALARM_WRITERS)
def test_no_lane_and_an_empty_lane_still_give_files(tmp_path, extension):
    for lanes in ([], [LaneBuilder().state]):
        write_alarms(tmp_path / f"a{extension}", lanes, merge=not lanes)
        assert (tmp_path / f"a{extension}").stat().st_size
        if extension in COVERAGE_WRITERS:
            write_coverage(tmp_path / f"c{extension}", lanes)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("longitude", [37.8, 179.9999])
def test_polygons_cover_the_ground_that_they_name(tmp_path, longitude, side):
    path = tmp_path / "a.geojson"
    warnings = write_alarms(path, [build_lane(longitude, across_grows=side).state])
    assert "1 of 3 alarms have no coordinates" in warnings[0]
    assert [bool(f["geometry"]) for f in read_features(path, "alarm")] == [True, True, False]
    (wire,) = read_features(path, "wire")
    assert np.ptp(np.array(wire["geometry"]["coordinates"])[:, 0]) < 0.001
    expected_m2 = {"examined": 27.5, "not_examined": 2.5}
    assert sum_polygon_areas_m2(path) == pytest.approx(expected_m2, rel=0.002)


def test_coverage_with_no_fix_is_listed_without_a_geometry(tmp_path):
    assert write_coverage(tmp_path / "c.geojson", [build_lane().state])
    features = read_features(tmp_path / "c.geojson", "coverage")
    unlocated = [feature["properties"] for feature in features if not feature["geometry"]]
    assert {(row["from_m"], row["to_m"]) for row in unlocated} == {(30, 40)}


def test_ground_between_widely_spaced_channels_is_not_examined(tmp_path):
    lane = LaneBuilder(geometry=WIDE_GEOMETRY)
    lane.set_straight_track(10), lane.add_coverage(0, 10)
    write_alarms(tmp_path / "a.geojson", [lane.state])
    expected_m2 = {"examined": 10.5, "not_examined": 13}
    assert sum_polygon_areas_m2(tmp_path / "a.geojson") == pytest.approx(expected_m2, rel=0.002)
    write_coverage(tmp_path / "c.csv", [lane.state])
    strips = [row for row in read_rows(tmp_path / "c.csv") if row["state"] == "not_examined"]
    assert [(row["channel"], row["area_m2"]) for row in strips] == [("-1", "6.5")] * 2


def test_ground_crossed_with_a_stuck_odometer_is_not_drawn_as_examined(tmp_path):
    """The vehicle drives from 10 to 25 m east while the odometer stays at 10 m."""
    lane = LaneBuilder()
    lane.set_straight_track(40), lane.add_coverage(0, 25)
    lane.fixes[:, 0] -= (lane.fixes[:, 0] - 10).clip(0, 15)
    lane.state.set_fixes(lane.fixes)
    write_alarms(tmp_path / "a.geojson", [lane.state])
    features = read_features(tmp_path / "a.geojson", "coverage")
    assert len(features) >= 2
    for feature in features:
        east_m = [
            GEOD.inv(37.8, -12.5, *point)[2] for point in feature["geometry"]["coordinates"][0]
        ]
        assert max(east_m) < 10.5 or min(east_m) > 24.5


def test_kml_styles_follow_the_status_and_hold_no_markup_from_users(tmp_path):
    lane, simulation = build_lane(), build_lane(id="b", source="simulation")
    lane.report_dig("false_alarm", 1), lane.report_dig("missed")
    write_alarms(tmp_path / "a.kml", [lane.state, simulation.state])
    root = ElementTree.parse(tmp_path / "a.kml")
    assert root.findtext(".//{*}Data[@name='lane_name']/*") == MARKUP
    assert "<b>" not in root.findtext(".//{*}description")
    placemarks = root.findall(".//{*}Placemark")
    styles = {mark.findtext("{*}name"): mark.findtext("{*}styleUrl") for mark in placemarks}
    assert styles["false alarm 1"] == "#false_alarm" and styles["missed mine"] == "#confirmed_mine"
    assert styles["SIMULATION mine 1"] == styles["SIMULATION examined"] == "#simulation"


def test_an_atak_package_holds_one_event_in_each_file(tmp_path):
    lanes = [build_lane(id="x" * 80).state, build_lane(id="b", source="simulation").state]
    assert "2 of 6 alarms" in write_alarms(tmp_path / "a.cot", lanes)[0]
    events = ElementTree.parse(tmp_path / "a.cot").getroot()
    assert [event.get("type") for event in events] == ["a-s-G-E-X-M", "a-s-G-E-X"] + [
        "b-m-p-s-m"
    ] * 2
    with zipfile.ZipFile(tmp_path / "a.cot.zip") as package:
        manifest = ElementTree.fromstring(package.read("MANIFEST/manifest.xml"))
        files = [package.read(entry.get("zipEntry")) for entry in manifest.iter("Content")]
    assert [ElementTree.fromstring(data).get("uid") for data in files] == [
        e.get("uid") for e in events
    ]
    assert all(b"<point" in data[:256] for data in files)


def test_recordings_of_one_name_from_two_sites_have_different_uids(tmp_path):
    lanes = [build_lane(longitude, "FILE____001").state for longitude in (37.8, 38.8)]
    for lane in lanes:
        lane.opened_time = None
    write_alarms(tmp_path / "a.xml", lanes)
    assert len({event.get("uid") for event in ElementTree.parse(tmp_path / "a.xml").getroot()}) == 4


def test_xlsx_holds_no_formula_and_continues_a_long_table(tmp_path, monkeypatch):
    monkeypatch.setattr("sapper.exports.tables.MAX_SHEET_ROWS", 2)
    lane = build_lane()
    lane.acknowledge(1, by="{=A1}", note="bell \x07")
    write_alarms(tmp_path / "a.xlsx", [lane.state])
    workbook = openpyxl.load_workbook(tmp_path / "a.xlsx")
    row_counts = {sheet.title: sheet.max_row - 1 for sheet in workbook}
    assert row_counts == {"alarms": 2, "alarms 2": 1, "gaps": 1, "lanes": 1}
    row = {
        name.value: cell
        for name, cell in zip(workbook["alarms"][1], workbook["alarms"][2], strict=True)
    }
    assert (row["lane_name"].value, row["status_by"].value) == (MARKUP, "{=A1}")
    assert [row[name].data_type for name in ("lane_name", "status_by", "score")] == ["s", "s", "n"]


def test_a_shapefile_says_when_it_cuts_text_and_drops_a_stale_index(tmp_path):
    lane = build_lane()
    lane.acknowledge(1, note="ü" * 200)
    (tmp_path / "a.qix").write_bytes(b"index of the previous export")
    assert "status_note is cut" in " ".join(write_alarms(tmp_path / "a.shp", [lane.state]))
    assert "ü" * 127 in (tmp_path / "a.dbf").read_bytes().decode(errors="replace")
    assert not (tmp_path / "a.qix").exists()


def test_a_bad_output_is_refused_and_changes_nothing(tmp_path):
    (tmp_path / "road.truth.csv").write_text("kept")
    for write, name, cause in (
        (write_alarms, "a.pdf", ".geojson"),
        (write_coverage, "a.cot", "coverage is"),
        (write_alarms, "none/a.csv", "no directory"),
        (write_alarms, "road.truth.csv", "--overwrite"),
    ):
        with pytest.raises(InputError, match=cause):
            write(tmp_path / name, [build_lane().state])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_an_archive_or_geopackage_is_replaced_only_if_it_holds_nothing_else(tmp_path):
    lanes, archive_path, package_path = (
        [build_lane().state],
        tmp_path / "a.zip",
        tmp_path / "a.gpkg",
    )
    for path in (archive_path, package_path) * 2:
        write_alarms(path, lanes)
    with zipfile.ZipFile(archive_path, "w") as archive:
        archive.writestr("road.dzt", "scans")
    with closing(sqlite3.connect(package_path)) as database, database:
        database.execute("INSERT INTO gpkg_contents (table_name, data_type) VALUES ('x', 'tiles')")
    for path in (archive_path, package_path):
        with pytest.raises(InputError, match="holds other data"):
            write_alarms(path, lanes)
        write_alarms(path, lanes, overwrite=True)


def test_a_simulated_recording_is_exported_as_a_simulation(tmp_path):
    lane = read_lane()
    short = {"scans": lane.scans[:120], "odometer_m": lane.odometer_m[:120]}
    detection = sapper.detect(replace(lane, source="simulation", **short))
    write_alarms(tmp_path / "a.csv", [detection]), write_coverage(tmp_path / "c.csv", [detection])
    for name in ("a.csv", "c.csv"):
        assert {row["source"] for row in read_rows(tmp_path / name)} == {"simulation"}
    assert next(format_summary(detection)).endswith("in a simulation")


def build_summary(coverage, geometry):
    fields = {"name": "a", "source": "recording", "alarms": []}
    return list(format_summary(SimpleNamespace(**fields, coverage=coverage, geometry=geometry)))


def test_the_summary_names_the_smallest_gap():
    coverage = [Stretch(channel, 0, 999, "examined", "ok", 0.95, 0.15) for channel in range(4)]
    coverage[2] = replace(coverage[2], to_m=998.9)
    assert build_summary(coverage, GEOMETRY) == [
        "a: 0 alarms",
        "  examined 99%",
        "    sensitivity 0.95 at depths down to 0.15 m",
        "  not examined  <0.1%  unreported: channel 2, 998.90 to 999.00 m",
    ]


def test_the_summary_measures_the_area_between_the_edges_of_the_array():
    coverage = [Stretch(channel, 0, 10, "examined", "ok") for channel in range(3)]
    assert build_summary(coverage, WIDE_GEOMETRY)[1:] == [
        "  examined 45%",
        "  not examined  55.3%  between channels: 2 strips, 0.00 to 10.00 m",
    ]
    assert build_summary([], WIDE_GEOMETRY)[1:] == ["  examined 0%"]
