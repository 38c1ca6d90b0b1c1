"""What an operator does at the console, in Chromium. The tests share one daemon."""

import itertools
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect
from tests.support.browser import (
    ConsoleServer,
    expect_state,
    get_rows,
    locate_on_plan,
    open_page,
    read_plan_pixels,
)
from tests.support.daemon import Daemon, find_free_ports, wait_until
from tests.support.vehicle import MINES_ONLY, STEP_M, ScriptedRadar, find_road

from sapper.state import read_journal_lanes
from sapper_protocol.fields import Fix

LANDSCAPE = {"viewport": {"width": 1024, "height": 768}, "has_touch": True}
PORTRAIT = {"viewport": {"width": 800, "height": 1280}, "has_touch": True}
THREE_MINES = ((6, 0.7), (7, 2.2), (8, 1.2))
METRES_PER_DEGREE = 110_574  # of latitude, at the equator


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("operator")
    for arguments in (["viewer"], ["crew", "--allow", "send,watch,command"]):
        command = [sys.executable, "-m", "sapper", "keys", *arguments]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    settings = f'keys = "keys"\nlearn = false\n{MINES_ONLY}'
    address = f"tcp://127.0.0.1:{find_free_ports()}"
    with Daemon(directory, 1, settings, address, directory / "crew.key") as daemon:
        yield daemon


@pytest.fixture(scope="module")
def server(daemon):
    with ConsoleServer(daemon.address, "--key", daemon.key) as server:
        yield server


@pytest.fixture(autouse=True)
def acknowledge_remaining_alarms(daemon):
    yield
    for lane in read_journal_lanes(daemon.state_dir):
        for alarm_id in lane.open_alarms:
            daemon.connect_console().acknowledge(alarm_id)


@pytest.fixture
def page(browser, server):
    with open_page(browser, server.url, **LANDSCAPE) as page:
        yield page


def read_lane(daemon, radar):
    return read_journal_lanes(daemon.state_dir, [radar.sender.lane])[0]


def wait_for_alarms(daemon, radar, count):
    """Return the ids, in order along the lane."""

    def list_ids():
        lanes = {lane.id: lane for lane in read_journal_lanes(daemon.state_dir)}
        states = lanes[radar.sender.lane].list_alarms() if radar.sender.lane in lanes else []
        ids = [s.alarm.id for s in sorted(states, key=lambda state: state.alarm.along_m)]
        return len(ids) == count and ids

    return wait_until(list_ids)


def select_alarm(page, alarm_id):
    page.locator(f'[data-alarm-id="{alarm_id}"]').click()


def submit_dig(page, alarm_id, verdict, name):
    select_alarm(page, alarm_id)
    page.locator("#detail-dig").click()
    page.get_by_label(verdict, exact=True).check()
    page.get_by_label("Your name").fill(name)
    page.locator("#dig-submit").click()


def test_the_alarm_nearest_the_wheels_leads_and_a_tap_opens_it(daemon, page):
    with ScriptedRadar(daemon, find_road(THREE_MINES)) as radar:
        radar.drive(8.7)
        ids = wait_for_alarms(daemon, radar, 3)
        expect(page.locator("#open-count")).to_have_text("3 unacknowledged")
        expect(page.locator("#subline")).to_contain_text(f"Mine {ids[0]},")
        expect(page.locator("#interlock-verdict")).to_have_text("STOP")
        expect(page.locator("#interlock-detail")).to_have_text(
            re.compile(rf"alarm {ids[0]} .* 0\.[234] m ahead of the wheels")
        )
        expect(page.locator("#speed")).to_have_text("Standing")
        expect(page.locator("#along")).to_have_text("8.7 m")
        page.locator("#headline").tap()
        expect(page.locator("#detail-title")).to_have_text(f"Mine {ids[0]}")
        page.locator("#detail-acknowledge").tap()
        expect(page.locator("#subline")).to_contain_text(f"Mine {ids[1]},")
        page.locator("#acknowledge-all").tap()
        page.locator("#confirm").tap()
        expect(page.locator("#interlock-verdict")).to_have_text("GO")
        expect(page.locator("#headline")).to_contain_text("Standing")
        expect(page.locator("#speed-limit")).to_have_text(re.compile(r"\d\.\d km/h"))
        expect(page.locator("#sensitivity")).to_have_text(re.compile(r"\d+% to \d+ cm"))
        radar.finish_lane()


def test_an_earlier_live_alarm_names_its_lane_and_is_marked_real(daemon, page):
    for source, name, to_m in (
        ("live", "North", 9),
        ("live", "South", 4),
        ("simulation", "Demo", 9),
    ):
        with ScriptedRadar(daemon, find_road(), source, name) as radar:
            radar.drive(to_m)
            radar.finish_lane()
        expect(page.locator("#lanes")).to_have_value(radar.sender.lane)
        expect(page.locator("#secondary")).to_contain_text("0.8 m left · In lane North")
    expect(page.locator("#source")).to_contain_text("REAL ALARM · from live lane North")
    expect(page.locator("#banner")).not_to_contain_text("not real")
    page.locator("#acknowledge").tap()
    expect(page.locator("#secondary")).to_contain_text("In lane Demo")
    expect(page.locator("#source")).to_have_text("SIMULATION · not real ground")


def test_a_missed_mine_is_checked_and_placed_as_on_the_plan(daemon, page):
    with ScriptedRadar(daemon, find_road(mines=())) as radar:
        radar.drive(10)
        expect(page.locator("#along")).to_have_text("10.0 m")
        page.locator("#missed").tap()
        page.get_by_label("Along the lane (m)").fill("9999")
        page.get_by_label("Across").fill("0.9")
        page.locator("#dig-submit").tap()
        expect(page.locator("#dig-error")).to_contain_text(
            "Refused: the lane runs from 0.0 m to 10"
        )
        assert not read_lane(daemon, radar).digs

        page.locator("#plan").tap(position=locate_on_plan(page, 2, -0.5))
        expect(page.get_by_label("Left", exact=True)).to_be_checked()
        expect(page.get_by_label("Across")).to_have_value(re.compile(r"0\.(49|5)"))
        page.get_by_label("Right", exact=True).check()
        page.get_by_label("Across").fill("0.9")
        page.get_by_label("Along the lane (m)").fill("4")
        wait_until(lambda: read_plan_pixels(page, 4, 0.9, 12)[:, 0].min() < 60)  # the draft marker
        page.get_by_label("What was found").fill("TM-62P")
        page.get_by_label("Depth (cm)").fill("12")
        page.locator("#dig-submit").tap()
        row = page.locator(".row", has_text="TM-62P")
        expect(row).to_contain_text("4.0 m · 0.9 m right")
        wait_until(lambda: (read_plan_pixels(page, 4, 0.9) == (196, 15, 27)).all(axis=1).any())
        (dig,) = read_lane(daemon, radar).missed_mines
        assert (dig.along_m, dig.across_m, dig.depth_m) == pytest.approx((4, 1.5 + 0.9, 0.12))

        row.tap()
        page.locator("#record button").tap()
        page.locator("#confirm").tap()
        expect(row).to_have_count(0)
        assert not read_lane(daemon, radar).digs
        radar.finish_lane()


def test_two_consoles_dig_and_acknowledge_under_their_own_names(browser, daemon, server, page):
    with ScriptedRadar(daemon, find_road()) as radar, open_page(browser, server.url) as other:
        page.locator("#operator").fill("Driver")
        radar.drive(9)
        (first_id,) = wait_for_alarms(daemon, radar, 1)
        submit_dig(other, first_id, "A mine", "Team 1")
        expect(other.locator("#record")).to_contain_text("by Team 1")
        submit_dig(page, first_id, "A false alarm", "Team 2")
        expect(page.locator("#dig-conflict")).to_be_visible()
        expect(page.locator("#dig-earlier")).to_contain_text(
            re.compile("Dug: a mine, .* by Team 1")
        )
        assert len(read_lane(daemon, radar).digs) == 1
        page.get_by_role("button", name="Record it as well").tap()
        expect(get_rows(other).first).to_contain_text("Dug: a mine (disputed)")

        page.locator("#record li", has_text="Team 2").get_by_role("button").tap()
        expect(page.locator("#confirm-question")).to_contain_text("the report by Team 2")
        page.locator("#confirm").tap()
        expect(get_rows(other).first).not_to_contain_text("disputed")
        assert [dig.by for dig in read_lane(daemon, radar).digs.values()] == ["Team 1 (crew)"]

        page.locator("#missed").tap()
        page.get_by_label("Note").fill("half typed")
        radar.drive(15)
        second_id = wait_for_alarms(daemon, radar, 2)[1]
        expect(page.locator("#acknowledge")).to_contain_text("as Driver")
        page.locator("#acknowledge").tap()
        expect(page.locator("#acknowledge")).to_be_hidden()
        expect(page.get_by_label("Note")).to_have_value("half typed")
        assert read_lane(daemon, radar).alarms[second_id].acknowledgement.by == "Driver (crew)"
        radar.finish_lane()


def test_a_dig_that_is_sent_again_after_a_lost_reply_is_recorded_once(daemon, page):
    def drop_reply(route):
        route.fetch()
        route.abort()

    with ScriptedRadar(daemon, find_road()) as radar:
        radar.drive(9)
        (alarm_id,) = wait_for_alarms(daemon, radar, 1)
        page.route("**/api/command", drop_reply, times=1)
        submit_dig(page, alarm_id, "Other find", "Team 1")
        expect(page.locator("#dig-error")).to_contain_text("Not confirmed")
        page.locator("#dig-submit").tap()
        expect(page.locator("#dig-dialog")).to_be_hidden()
        assert [dig.verdict for dig in read_lane(daemon, radar).digs.values()] == ["other"]
        radar.finish_lane()


def test_the_banners_buttons_never_move(daemon, page):
    with ScriptedRadar(daemon, find_road()) as radar:
        radar.scans[round(8 / STEP_M) :] = 0
        radar.drive(4)
        expect_state(page, "DETECTING")
        radar.drive(11)
        expect_state(page, "NO DATA")
        expect(page.locator("#acknowledge")).to_be_visible()
        acknowledge_box = page.locator("#acknowledge").bounding_box()
        silence_box = page.locator("#silence").bounding_box()
        page.locator("#acknowledge").tap()
        expect(page.locator("#acknowledge")).to_be_hidden()
        assert page.locator("#silence").bounding_box() == silence_box
        radar.finish_lane()
    with ScriptedRadar(daemon, find_road(), "replay") as radar:
        radar.drive(9)
        expect_state(page, "ALARM")
        assert page.locator("#acknowledge").bounding_box() == acknowledge_box
        radar.finish_lane()


def test_a_gap_stops_the_vehicle_and_shows_its_extent_reason_and_coordinates(daemon, page):
    def list_fixes(indices):
        latitudes = ((scan, scan * STEP_M / METRES_PER_DEGREE) for scan in indices[::4])
        return [Fix(latitude=y, longitude=30, scan=n, uncertainty_m=0.02) for n, y in latitudes]

    with ScriptedRadar(daemon, find_road(mines=()), fixes=list_fixes) as radar:
        radar.drive(8)
        radar.drive(11.5, from_m=10)
        expect(page.locator("#interlock-detail")).to_contain_text("not examined (missing)")
        page.locator("#override").tap()
        page.get_by_label("Authorised by").fill("Leader")
        page.locator("#override-confirm").tap()
        expect(page.locator("#interlock-verdict")).to_have_text("GO")
        radar.drive(15)
        expect(page.locator("#override")).to_have_text("End override (1.5 m)")
        page.locator("#override").tap()
        expect(page.locator("#override")).to_have_text("Override")

        page.locator("#plan").tap(position=locate_on_plan(page, 9))
        expect(page.locator("#detail-title")).to_have_text("Not examined: missing")
        facts = page.locator("#facts")
        expect(facts).to_contain_text(re.compile(r"Along8\.\d\d m to (9\.9|10\.0)\d m"))
        expect(facts).to_contain_text("Drive it again")
        expect(facts).to_contain_text(re.compile(r"Start0\.00007\d\d, 30\.0000000"))
        radar.finish_lane()
        area_m2 = read_lane(daemon, radar).coverage.compute_area().area_m2["not_examined"]
        expect(page.locator("#unexamined")).to_have_text(f"{area_m2:.1f} m²")
        page.locator("#lane-record").tap()
        expect(page.locator("#record")).to_contain_text(
            re.compile(r"overridden for 5\.0 m from 11\.5 m, .* by Leader")
        )


def test_each_status_has_its_own_mark_on_the_plan(daemon, page):
    with ScriptedRadar(daemon, find_road()) as radar:
        radar.drive(9)
        (alarm_id,) = wait_for_alarms(daemon, radar, 1)
        radar.finish_lane()
    client, marks = daemon.connect_console(), []
    for status, change_status in (
        ("open", lambda: None),
        ("acknowledged", lambda: client.acknowledge(alarm_id)),
        ("marked", lambda: client.acknowledge(alarm_id, marked=True)),
        ("false_alarm", lambda: client.dig("false_alarm", alarm_id)),
        ("other", lambda: client.dig("other", alarm_id)),
        ("mine", lambda: client.dig("mine", alarm_id)),
    ):
        change_status()
        expect(page.locator(f'[data-alarm-id="{alarm_id}"]')).to_have_attribute(
            "data-status", status
        )
        page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
        marks.append(read_plan_pixels(page, 6, -0.8, radius=16))
    for first, second in itertools.combinations(marks, 2):
        assert (abs(first - second).max(axis=1) > 60).sum() > 40


def test_a_watch_only_key_has_no_commands_and_a_portrait_tablet_loses_nothing(browser, daemon):
    with (
        ConsoleServer(daemon.address, "--key", daemon.directory / "viewer.key") as server,
        open_page(browser, server.url, **PORTRAIT) as page,
        ScriptedRadar(daemon, find_road(THREE_MINES)) as radar,
    ):
        radar.drive(10)
        select_alarm(page, wait_for_alarms(daemon, radar, 3)[0])
        expect(page.locator("#operator-label")).to_have_text("Watch only")
        for control in ("acknowledge", "acknowledge-all", "detail-dig", "detail-mark", "missed"):
            expect(page.locator(f"#{control}")).to_be_disabled()
        page.keyboard.press("m")
        expect(page.locator("#dig-dialog")).to_be_hidden()

        expect(page.locator("#open-count")).to_have_text("3 unacknowledged")
        radar.disconnect()
        expect(page.locator("#silence")).to_be_visible()
        for viewport in (PORTRAIT["viewport"], LANDSCAPE["viewport"]):
            page.set_viewport_size(viewport)
            for selector in ("#help", "#open-count", "#count", "#sound", "#missed", "#secondary"):
                expect(page.locator(selector)).to_be_in_viewport(ratio=1)
            for control in page.locator("button:visible:not(#list *), select").all():
                expect(control).to_be_in_viewport(ratio=0.99)
                assert min(control.bounding_box()[side] for side in ("width", "height")) >= 44
            assert not page.evaluate("""[...document.querySelectorAll("#banner p, nav b")]
                .filter((node) => node.scrollWidth > node.clientWidth
                    || node.scrollHeight > node.clientHeight + 4).map((node) => node.id)""")
