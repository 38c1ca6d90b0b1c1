"""The page in a real browser, against a real daemon."""

import csv
import re
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect
from tests.support.browser import expect_state, get_rows, is_hatched, open_page, read_plan_pixels
from tests.support.daemon import wait_until
from tests.support.vehicle import STEP_M, ScriptedRadar, find_road

from sapper.state import read_journal_lanes

MARKUP = '<img src=x onerror="throw 1">'
RECORD_TONES = """window.tones = [];
window.OscillatorNode = class extends OscillatorNode {
  constructor(context, options) { super(context, options); tones.push(options.frequency); }
};"""
ALARM_HZ, FAULT_HZ = 1760, 440


def has_heat(page, along_m):
    """The heat map's blues are darker than plain examined ground, and bluer than hatching."""
    red, _, blue = read_plan_pixels(page, along_m, 0.3).T
    return red.max() < 218 and blue.min() > 150


def test_alarm_acknowledgement_dig_reload_and_killed_daemon(browser, daemon, server):
    with open_page(browser, server.url, RECORD_TONES) as page:
        expect(page.locator("#headline")).to_have_text("Waiting for the radar")
        expect_state(page, "NO DATA")
        page.locator("#sound").click()
        with ScriptedRadar(daemon, find_road(), name=MARKUP) as radar:
            radar.drive(4.5)
            expect_state(page, "DETECTING")
            expect(page.locator("#source")).to_be_hidden()
            expect(page.locator("#examined-channels")).to_have_text("17 of 17")
            assert ALARM_HZ not in page.evaluate("tones")

            radar.drive(9)
            expect_state(page, "ALARM")
            expect(page.locator("#headline")).to_have_text(
                re.compile(r"^(2\.9|3\.0|3\.1) m behind the array, 0\.[789] m left$")
            )
            wait_until(lambda: ALARM_HZ in page.evaluate("tones"))
            expect(get_rows(page)).to_have_count(1)
            page.keyboard.press("a")
            expect_state(page, "DETECTING")
            (acknowledged,) = read_journal_lanes(daemon.state_dir)[0].alarms.values()
            assert acknowledged.status == "acknowledged"
            expect(get_rows(page)).to_have_attribute("data-alarm-id", str(acknowledged.alarm.id))

            page.keyboard.press("ArrowDown")
            expect(page.locator("#evidence svg image")).to_have_count(2)
            expect(page.locator("#evidence .state")).to_have_count(3)
            expect(page.locator("#scores")).to_contain_text("HMM")
            page.keyboard.press("d")
            page.get_by_label("A mine", exact=True).check()
            page.get_by_label("Note").fill(MARKUP)
            page.get_by_label("Your name").fill("Team 2")
            page.keyboard.press("Enter")
            expect(page.locator("#record")).to_contain_text(f"by Team 2: {MARKUP}")
            (dig,) = read_journal_lanes(daemon.state_dir)[0].digs.values()
            assert (dig.id, dig.verdict, dig.note) == (acknowledged.alarm.id, "mine", MARKUP)

            radar.drive(15)
            expect(page.locator("#headline")).to_contain_text("right")
            expect(get_rows(page).first).to_contain_text("cm")  # only a settled alarm has a depth
            before = get_rows(page).all_inner_texts()
            assert "NEW" in before[0] and "Dug: a mine" in before[1]
            page.reload()
            with open_page(browser, server.url) as second:
                for each in (page, second):
                    expect(get_rows(each)).to_have_text(before, use_inner_text=True)
                    expect_state(each, "ALARM")
                    expect(each.locator("#lanes")).to_contain_text(MARKUP)
                    assert not each.locator("img").count()
                    wait_until(lambda each=each: has_heat(each, 4))
                assert not re.search(r"\b(clear|safe)", second.locator("body").text_content(), re.I)

            page.locator("#sound").click()
            expect_state(page, "ALARM")
            page.evaluate("tones.length = 0")
            daemon.stop(signal.SIGKILL)
            expect(page.locator("#subline")).to_contain_text("no heartbeat")
        expect_state(page, "NO DATA")
        wait_until(lambda: FAULT_HZ in page.evaluate("tones"))
        # The alarm stays in view, but no longer as a distance from an array that may have moved.
        expect(page.locator("#secondary")).to_have_text(
            re.compile(r"^ALARM · At 1[12]\.\d m along")
        )
        for reading in ("#speed", "#along", "#examined-channels"):
            expect(page.locator(reading)).not_to_have_text(re.compile(r"\d"))
        expect(page.locator("#channels [data-state=unknown]")).to_have_count(17)
        page.locator("#acknowledge").click()
        expect(page.locator("#notice")).to_contain_text("Not acknowledged")
        assert get_rows(page).all_inner_texts() == before

        daemon.start()
        expect(page.locator("#headline")).not_to_have_text("Link lost")
        page.locator("#acknowledge").click()
        expect(page.locator("#secondary")).to_be_hidden()
        expect(get_rows(page)).to_have_count(2)


def test_the_demo_shows_its_alarms(browser):
    options = ["--console", "--port", "0", "--length-m", "15", "--speed-kmh", "60"]
    command = [sys.executable, "-m", "sapper", "demo", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = next(line.split()[-1] for line in demo.stdout if "http://" in line)
            with open_page(browser, url) as page:
                expect(page.locator("#headline")).to_have_text("The lane has ended")
                expect(page.locator("#source")).to_contain_text("SIMULATION")
                assert get_rows(page).count()
        finally:
            demo.terminate()


def test_nothing_stale_looks_healthy(browser, daemon, server):
    with open_page(browser, server.url) as page, ScriptedRadar(daemon, find_road()) as radar:
        radar.drive(4.5)
        expect_state(page, "DETECTING")

        server.process.send_signal(signal.SIGSTOP)  # the socket stays open, as on a dead network
        expect(page.locator("#subline")).to_contain_text("no link")
        expect_state(page, "NO DATA")
        server.stop()
        radar.drive(9)
        server.start()
        expect_state(page, "ALARM")
        page.locator("#acknowledge").click()
        expect_state(page, "DETECTING")

        radar.disconnect()
        expect(page.locator("#subline")).to_contain_text("no scans")
        expect_state(page, "NO DATA")
        page.locator("#silence").click()
        expect(page.locator("#silence")).to_be_hidden()
        expect_state(page, "NO DATA")

        expect(page.locator("#frozen")).to_have_css("opacity", "0")
        page.evaluate("""addEventListener("error", (event) => event.preventDefault());
                         document.getElementById("speed").remove()""")  # fmt: skip
        expect(page.locator("#frozen")).to_have_css("opacity", "1")


def test_a_replay_with_gaps_on_a_tablet(browser, daemon, server):
    tablet = {"viewport": {"width": 1024, "height": 768}, "has_touch": True}
    with (
        open_page(browser, server.url, **tablet) as page,
        ScriptedRadar(daemon, find_road(), "replay") as radar,
    ):
        radar.scans[round(15 / STEP_M) :, 3] = 0
        radar.drive(8)
        radar.drive(18, from_m=10)
        expect(page.locator("#source")).to_contain_text("REPLAY")
        expect(page.locator("#secondary")).to_contain_text("channel 3: dead, not examined")
        expect(page.locator("#channels li").nth(3)).to_have_attribute("data-state", "not_examined")
        expect(get_rows(page)).to_have_count(2)
        wait_until(lambda: not is_hatched(page, 16, 0.9))
        hatched = [is_hatched(page, *point) for point in ((3, 0.3), (9, 0.3), (16, -0.825), (19,))]
        assert hatched == [False, True, True, True]

        picture = "document.getElementById('scan').toDataURL()"
        for control in ("#raw", "#channel-down"):
            before = page.evaluate(picture)
            page.locator(control).tap()
            wait_until(lambda before=before: page.evaluate(picture) != before)
        expect(page.locator("#channel-name")).to_contain_text("Channel 9 · 0.2 m right")

        page.locator("#acknowledge-all").tap()
        page.locator("#confirm").tap()
        expect_state(page, "DEGRADED")

        get_rows(page).first.tap()
        page.locator("#theme").tap()
        expect(page.locator("html")).to_have_attribute("data-theme", "night")

        radar.finish_lane()
        expect(page.locator("#headline")).to_have_text("The lane has ended")
        expect_state(page, "NO DATA")
        page.locator("#export").tap()
        with page.expect_download() as download:
            page.get_by_role("button", name="Alarms (CSV)").tap()
        exported = csv.DictReader(download.value.path().read_text().splitlines())
        journalled = [
            state.alarm for state in read_journal_lanes(daemon.state_dir)[0].list_alarms()
        ]
        assert {int(row["id"]): float(row["along_m"]) for row in exported} == {
            alarm.id: pytest.approx(alarm.along_m, abs=1e-3) for alarm in journalled
        }
