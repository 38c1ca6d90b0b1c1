"""The console, the report and every export give the same alarms, statuses and areas."""

import csv
import io
import json
import re
import shutil
import subprocess
import zipfile
from collections import Counter
from dataclasses import replace
from urllib.request import urlopen
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pytest
from tests.support.browser import ConsoleServer
from tests.support.daemon import TIMEOUT_S, Daemon, read_lane, wait_until
from tests.support.events import GEOD, GEOMETRY, LaneBuilder, write_journal
from tests.support.reports import read_alarm_statuses, read_table_cells
from websockets.sync.client import connect

from sapper.exports import ALARM_WRITERS, write_alarms
from sapper.playback import replay_recording
from sapper.report.downloads import DOWNLOAD_FILES
from sapper.simulator.road import Road
from sapper.state import read_journal_lanes
from sapper_protocol import outbound

STATES = ("examined", "degraded", "not_examined")
MAP_FORMATS = (".geojson", ".kml", ".gpkg", ".shp", ".shp.zip")


def build_earlier_lane():
    """An incomplete simulation with widely spaced channels, a wire and a superseded alarm."""
    geometry = replace(GEOMETRY, channel_across_m=(0.0, 1.0, 2.0))
    lane = LaneBuilder("earlier", "simulation", "Žepče <road>", geometry)
    lane.set_straight_track(12)
    lane.add_coverage(0, 8, sensitivity=0.95, depth_m=0.15)
    lane.add_coverage(8, 12, "degraded", "noise", sensitivity=0.5, depth_m=0.05)
    lane.add_alarm(1, 3, 1, "wire", ends_m=(2, 0, 4, 2)), lane.add_alarm(2, 6), lane.add_alarm(3, 6)
    lane.report_dig("mine", 3), lane.add_alarm(3, 6, superseded_by=2)
    lane.add_event(outbound.Incomplete, reason="the disk was full")
    lane.close_lane()
    return lane


def drive_and_dig(daemon):
    """Replay a lane with a dead channel, respond to its alarms, and return their statuses."""
    scans = read_lane().scans[:300].copy()
    scans[200:240, 4] = 0
    recording = replace(read_lane(), scans=scans, odometer_m=read_lane().odometer_m[:300])
    recording = replace(recording, fixes=Road(22, 44.2, 17.9).compute_fixes(0.075))
    lane_id = replay_recording(recording, "replay", None, daemon.address)
    (lane,), client = read_journal_lanes(daemon.state_dir, [lane_id]), daemon.connect_console()
    statuses = {state.alarm.id: "open" for state in lane.list_alarms()}
    first, second, third, fourth, fifth, *_ = statuses
    client.acknowledge(first, by="Ana"), client.acknowledge(second, marked=True)
    client.withdraw(client.dig("false_alarm", third).seq), client.dig("mine", third)
    client.dig("false_alarm", fourth, found="rock"), client.dig("other", fifth, depth_m=0.1)
    client.dig("missed", along_m=9.5, across_m=2.0)
    responses = ("acknowledged", "marked", "mine", "false_alarm", "other")
    return lane_id, statuses | dict(zip(statuses, responses, strict=False))


def read_console_tables(server):
    """Return what the page is sent, once the console has caught up with the daemon."""
    with connect(server.url.replace("http", "ws") + "api/updates") as socket:
        socket.send("{}")
        data = socket.recv(TIMEOUT_S)
    update = json.loads(data[4 : 4 + int.from_bytes(data[:4], "little")])
    digs = [dig for _, _, dig in update.get("digs", ()) if dig and dig["verdict"] == "missed"]
    return update if digs and update["health"]["isLinked"] else None


def read_with_gdal(path, layer):
    if path.name.endswith(".geojson"):
        selection = ["-where", f"layer = '{layer.removesuffix('s')}'"]
    elif ".shp" in path.name:
        selection = ["alarms" if layer == "alarms" else f"alarms_{layer}"]
        path = path.parent if path.suffix == ".shp" else path
    else:
        selection = [layer]
    command = ["ogr2ogr", "-f", "CSV", "-lco", "GEOMETRY=AS_WKT", "/vsistdout/", path, *selection]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return list(csv.DictReader(io.StringIO(result.stdout)))


def parse_points(row):
    """Return [point, (longitude, latitude)] of a row that GDAL gave."""
    return np.array(re.findall(r"[(,](-?[\d.]+) (-?[\d.]+)", row["WKT"]), float)


def read_alarm_rows(path):
    """Return dictionaries that have at least the columns that every format shares."""
    if path.name.endswith(MAP_FORMATS):
        rows, axes = read_with_gdal(path, "alarms"), ("longitude", "latitude")
        return [row | dict(zip(axes, parse_points(row)[0], strict=True)) for row in rows]
    match path.suffix:
        case ".csv":
            return list(csv.DictReader(io.StringIO(path.read_text())))
        case ".json":
            return json.loads(path.read_text())
        case ".xlsx":
            header, *rows = openpyxl.load_workbook(path)["alarms"].values
            return [dict(zip(header, row, strict=True)) for row in rows]
        case ".zip":
            with zipfile.ZipFile(path) as package:
                names = (name for name in package.namelist() if name.endswith(".cot"))
                events = [ElementTree.fromstring(package.read(name)) for name in names]
        case _:
            events = ElementTree.parse(path).getroot()
    return [
        event.find("detail/sapper").attrib
        | {"id": key if (key := event.get("uid").rpartition(".")[2]).isdigit() else None}
        | {"latitude": event[0].get("lat"), "longitude": event[0].get("lon")}
        for event in events
    ]


def assert_same_alarms(rows, expected_rows):
    assert len(rows) == len(expected_rows)
    for row, expected in zip(rows, expected_rows, strict=True):
        for name in ("id", "status", "lane", "lane_name", "source", "lane_state", "found"):
            assert str(row.get(name) or "") == expected[name], name
        for name in ("latitude", "longitude"):
            assert float(row[name]) == pytest.approx(float(expected[name]), abs=1e-8)


def sum_areas_m2(entries):
    areas_m2 = Counter()
    for lane_id, state, area_m2 in entries:
        areas_m2[lane_id, state] += float(area_m2)
    return {key: area_m2 for key, area_m2 in areas_m2.items() if area_m2}


def measure_polygons(path):
    for row in read_with_gdal(path, "coverage"):
        yield row["lane"], row["state"], abs(GEOD.polygon_area_perimeter(*parse_points(row).T)[0])


@pytest.mark.skipif(not shutil.which("ogr2ogr"), reason="GDAL's programs are not installed")
def test_console_report_and_exports_agree(tmp_path):
    write_journal(tmp_path / "state", build_earlier_lane())
    (downloads := tmp_path / "downloads").mkdir()
    with Daemon(tmp_path) as daemon, ConsoleServer(daemon.address) as server:
        lane_id, statuses = drive_and_dig(daemon)
        tables = wait_until(lambda: read_console_tables(server))
        for name in DOWNLOAD_FILES:
            with urlopen(f"{server.url}api/download/{name}", timeout=TIMEOUT_S) as response:
                (downloads / name).write_bytes(response.read())
        alarms, coverage, report = (tmp_path / n for n in ("alarms.csv", "c.csv", "report.html"))
        for arguments in (
            ["export", "--out", alarms, "--coverage", coverage],
            ["export", "--out", tmp_path / "merged.csv", "--merge"],
            ["report", "--out", report],
        ):
            result = daemon.run_cli(*arguments, "--state-dir", daemon.state_dir)
            assert result.returncode == 0 and "incomplete" in result.stderr, result.stderr
    statuses |= {1: "open", 2: "mine"}

    rows = read_alarm_rows(alarms)
    assert {int(row["id"]): row["status"] for row in rows[:-1]} == statuses
    assert (rows[-1]["status"], rows[0]["lane_name"]) == ("missed", "Žepče <road>")
    assert {(row["lane"], row["source"], row["lane_state"]) for row in rows} == {
        ("earlier", "simulation", "incomplete"),
        (lane_id, "replay", "closed"),
    }
    stretches = read_alarm_rows(coverage)
    areas_m2 = sum_areas_m2((row["lane"], row["state"], row["area_m2"]) for row in stretches)
    assert [areas_m2["earlier", state] for state in STATES] == pytest.approx([8.4, 4.2, 15.6])
    assert areas_m2[lane_id, "not_examined"] >= 3 * 0.16

    shown = (alarm for alarm in tables["alarms"] if alarm["successorId"] is None)
    assert {alarm["id"]: alarm["status"] for alarm in shown} == statuses
    entries = ((a["laneId"], *item) for a in tables["areas"] for item in a["areaM2"].items())
    assert sum_areas_m2(entries) == pytest.approx(areas_m2, abs=1e-3)

    page = report.read_text()
    assert read_alarm_statuses(page) == statuses
    assert len(read_table_cells(page, 'class="missed"')) == 1
    printed_m2 = [float(text) for text in re.findall(r"data-state=.*?<b>([\d.]+) m²", page)]
    expected_m2 = [areas_m2.get((id, state), 0) for id in ("earlier", lane_id) for state in STATES]
    assert printed_m2 == pytest.approx(expected_m2, abs=0.051)
    pages = (re.sub("<dt>Written.*", "", p.read_text()) for p in (report, downloads / report.name))
    assert len(set(pages)) == 1

    assert (downloads / "coverage.csv").read_bytes() == coverage.read_bytes()
    assert (downloads / "merged.csv").read_bytes() == (tmp_path / "merged.csv").read_bytes()
    assert_same_alarms(read_alarm_rows(tmp_path / "merged.csv"), rows)
    lanes = read_journal_lanes(daemon.state_dir)
    for extension in ALARM_WRITERS:
        (directory := tmp_path / extension.replace(".", "_")).mkdir()
        write_alarms(path := directory / f"alarms{extension}", lanes)
        if extension in (".csv", ".geojson", ".kml"):
            assert (downloads / path.name).read_bytes() == path.read_bytes()
        elif extension in (".xlsx", ".gpkg", ".shp.zip"):  # these hold the time of writing
            assert read_alarm_rows(downloads / path.name) == read_alarm_rows(path)
        assert_same_alarms(read_alarm_rows(path), rows)
        if extension in MAP_FORMATS:
            assert sum_areas_m2(measure_polygons(path)) == pytest.approx(
                areas_m2, rel=0.01, abs=0.05
            )
            wire, *_ = read_with_gdal(path, "wires")
            assert len(parse_points(wire)) == 2
    assert_same_alarms(read_alarm_rows(downloads / "alarms.cot.zip"), rows)
