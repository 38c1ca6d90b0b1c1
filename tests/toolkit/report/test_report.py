import base64
import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from tests.support.browser import CHROMIUM
from tests.support.daemon import LANES, build_environment, read_lane
from tests.support.events import GEOMETRY, LaneBuilder, write_journal
from tests.support.reports import read_alarm_statuses, read_table_cells

import sapper
from sapper.evaluation.ground import LaneTruth
from sapper.formats.truth import Target
from sapper.report import maps
from sapper.report.document import render_report
from sapper.report.evidence import LEFT, RIGHT, render_evidence_figures
from sapper.report.lane import ReportLane
from sapper_protocol import outbound
from sapper_workers.records import Evidence

MARKUP = "</title><script>alert('&')</script>"


def run_report(*arguments, cwd):
    command = [sys.executable, "-m", "sapper", "report", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=build_environment(), capture_output=True, text=True)


def build_worked_lane():
    """30 m with fixes, a dead channel, a fault, an override, and an alarm of each status."""
    lane = LaneBuilder(name=MARKUP, source="replay")
    lane.set_straight_track(30)
    measured = {"sensitivity": 0.95, "depth_m": 0.15}
    lane.add_coverage(0, 15, **measured), lane.add_coverage(18, 25, **measured)
    lane.add_coverage(15, 18, channels=(0, 2, 3), **measured)
    lane.add_coverage(15, 18, "not_examined", "dead", [1])
    lane.add_coverage(25, 30, "degraded", "attenuation", sensitivity=0.3, depth_m=0.05)
    for id in range(1, 7):
        lane.add_alarm(id, 4.0 * id, material="plastic", depth_m=0.07)
    lane.acknowledge(2, by=MARKUP), lane.acknowledge(3, marked=True)
    lane.withdraw_dig(lane.report_dig("false_alarm", 4, note="a typing error"))
    lane.report_dig("mine", 4, found=MARKUP, depth_m=0.12)
    lane.report_dig("false_alarm", 5), lane.report_dig("other", 6)
    lane.report_dig("missed", along_m=9.5, across_m=0.2, note=MARKUP)
    lane.change_fault("odometer", True, 15.0, MARKUP), lane.change_fault("odometer", False, 18.0)
    lane.add_event(outbound.Override, from_m=15.0, distance_m=3.0, by="Ana", note="")
    return lane


def test_a_recording_with_truth(tmp_path):
    result = run_report(LANES / "train/dirt-1.npz", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    page, alarms = (tmp_path / "report.html").read_text(), sapper.detect(read_lane()).alarms
    assert read_alarm_statuses(page) == {alarm.id: "open" for alarm in alarms}
    assert page.count("<image ") >= 2 * sum(alarm.kind == "mine" for alarm in alarms) > 0
    assert alarms[0].model in page and "detector.adapt_background" in page
    assert 'id="roc"' in page
    assert all(url.startswith(("#", "data:")) for url in re.findall(r'(?:src|href)="(.*?)"', page))
    assert not re.search(r"\b(clear|safe)\b|<script", re.sub(r"data:[^\"]*", "", page), re.I)


def test_a_journal_report_opens_with_the_work_that_is_left(tmp_path):
    lane = build_worked_lane()
    write_journal(tmp_path / "state", lane)
    details = ["--task", "T-17", "--site", MARKUP, "--organisation", "Org", "--radar-serial", "S9"]
    result = run_report("--state-dir", "state", *details, "--benchmark=-12.5,37.8", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "a typing error" not in page and 'id="roc"' not in page
    for text in ("REPLAY", "still open", "<dd>T-17", "<dd>Org", "<dd>S9", "at 12 cm", "by Ana"):
        assert text in page
    assert page.index("<h2>Left to dig") < page.index("<h2>To drive again") < page.index("<h3>Map")
    undug = read_table_cells(page, 'class="undug"')
    assert [row[1] for row in undug] == ["open", "acknowledged", "marked"]
    assert f"{lane.state.alarms[1].alarm.latitude:.7f}" in undug[0][6]
    ((*gap, _, from_benchmark),) = read_table_cells(page, 'class="gaps not_examined"')
    assert gap == ["15.00", "18.00", "0.12 to 0.38", "0.75", "1", "dead"]
    assert from_benchmark.startswith("15.00 m")
    assert read_table_cells(page, 'class="missed"')[0][:2] == ["9.50", "0.20"]
    assert read_table_cells(page, 'class="faults"')[0][1:4] == ["1.0", "15.00", "18.00"]
    sensitivities = [row[3] for row in read_table_cells(page, 'class="reasons"')]
    assert sensitivities[:2] == ["0.95 at depths down to 0.15 m", "0.30 at depths down to 0.05 m"]
    site_map = page[page.index('class="map site"') :].partition("</svg>")[0]
    for symbol in ("confirmed", "false_alarm", "other", "missed"):
        assert f'href="#{symbol}-mark"' in site_map
    assert '<polygon class="not_examined"' in site_map


@pytest.mark.skipif(
    not (CHROMIUM and shutil.which("pdftotext")), reason="needs Chromium and Poppler"
)
def test_a_printed_report_has_page_numbers_and_unbroken_values(tmp_path):
    from playwright.sync_api import sync_playwright

    simulation = LaneBuilder("b", "simulation")
    simulation.add_alarm(77)
    lanes = [build_worked_lane().state, simulation.state]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_content(render_report([ReportLane(lane) for lane in lanes]))
        pdf = page.pdf(prefer_css_page_size=True)
    text = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True).stdout.decode()
    pages = text.split("\f")[:-1]
    for number, page_text in enumerate(pages, 1):
        assert f"Page {number} of {len(pages)}" in page_text and "SIMULATION" in page_text
    alarm = lanes[0].alarms[1].alarm
    for value in ("acknowledged", "Confidence", f"{alarm.latitude:.7f}, {alarm.longitude:.7f}"):
        assert value in pages[0]
    assert "77" not in re.findall(r"mine\s(\d+)", pages[0]) and "Mine alarm 77" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "lane.pdf"], "ends in .html"),
        (["--state-dir", "."], "holds no journal"),
        (["absent.npz"], "absent.npz"),
        ([LANES / "train/dirt-1.npz", "--lane", "a"], "--lane chooses from a journal"),
        (["--state-dir", ".", "--detector", "hmm"], "as it was detected"),
    ],
)
def test_bad_input_leaves_the_previous_report(tmp_path, arguments, cause):
    (tmp_path / "report.html").write_text("kept")
    result = run_report(*arguments, cwd=tmp_path)
    assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1
    assert (tmp_path / "report.html").read_text() == "kept"


def test_a_long_lane_keeps_its_smallest_gap_visible():
    lane = LaneBuilder()
    lane.add_coverage(0, 9000), lane.add_coverage(9000.005, 20_000), lane.add_alarm(1, 20_000.0)
    page = render_report([ReportLane(lane.state)])
    assert page.count('<svg class="map"') <= maps.MAX_STRIPS and "<title>Alarm 1</title>" in page
    widths = re.findall(r'<path class="not_examined" d="M[\d. ]+h([\d.]+)', page)
    assert widths == [str(maps.MIN_GAP_WIDTH)] and "&lt;0.01 m²" in page


def test_fragmented_coverage_gives_a_small_report():
    lane = LaneBuilder()
    lane.set_straight_track(600)
    stretches = [
        outbound.Stretch(channel=channel, from_m=n * 0.075, to_m=(n + 1) * 0.075, **label)
        for n in range(8000)
        for label in [{"state": ("examined", "not_examined")[n % 2], "reason": "repeated"}]
        for channel in range(4)
    ]
    lane.add_event(outbound.Coverage, stretches=stretches)
    page = render_report([ReportLane(lane.state)])
    ((from_m, to_m, _, area_m2, *_),) = read_table_cells(page, 'class="gaps not_examined"')
    assert (from_m, to_m, area_m2) == ("0.07", "600.00", "300.0") and len(page) < 400_000


def test_every_kind_of_alarm_and_an_empty_lane():
    lane = LaneBuilder()
    lane.set_straight_track(10), lane.add_coverage(0, 10)
    lane.add_alarm(1, material="plastic", depth_m=0.07), lane.add_alarm(3, kind="anomaly")
    lane.add_alarm(2, kind="wire", ends_m=(4, 0.1, 6, 0.5), bearing_deg=11.3)
    lane.add_alarm(9), lane.report_dig("mine", 9, note="merged later")
    lane.add_alarm(9, superseded_by=1)
    truth = LaneTruth([Target("mine", "buried", 8.0, 0.3, 0.1)], 10.0)
    page = render_report(
        [ReportLane(LaneBuilder("b").state, LaneTruth([], 1.0)), ReportLane(lane.state, truth)]
    )
    for text in ("plastic (estimate)", "7 cm", "11° to the track", "Anomaly alarm 3"):
        assert text in page
    assert page.count("<polyline") == 2  # one on each map
    assert "merged later" in page and "No ground was examined." in page
    assert read_table_cells(page, 'id="missed"') == [["a", "buried", "8.00", "0.30"]]


@pytest.mark.parametrize("step_m", [0.1, -0.1])
def test_the_pointer_is_over_the_echo_in_either_direction(step_m):
    along, across = np.zeros((20, 48), np.float32), np.zeros((3, 48), np.float32)
    along[5, 20] = across[0, 20] = 1
    evidence = Evidence(along, across, 0, 5 - 5 * step_m, step_m, 0.2, (-1,) * 20)
    shuffled = replace(GEOMETRY, channel_across_m=(0.5, 0.1, 0.3))
    for svg in render_evidence_figures(evidence, LaneBuilder().add_alarm(1), shuffled).values():
        png = base64.b64decode(re.search('base64,(.*?)"', svg)[1])
        row = np.asarray(Image.open(io.BytesIO(png)))[20]
        echo = (np.flatnonzero(row == 255).mean() + 0.5) / len(row)
        pointer = float(re.search(r'"pointer" d="M([\d.]+)', svg)[1])
        assert (pointer - LEFT) / (RIGHT - LEFT) == pytest.approx(echo, abs=0.02)
