"""A real `sapper console`, and the system's Chromium to open it."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import expect, sync_playwright
from tests.support.daemon import TIMEOUT_S, build_environment

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP = {"width": 1440, "height": 900}


class ConsoleServer:
    """`link` is what it printed, and `url` is that without any token."""

    def __init__(self, address, *options, port=0):
        self._arguments = ["console", "--address", address, *map(str, options)]
        self.port = port

    def start(self):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "sapper", *self._arguments, "--port", str(self.port)],
            env=build_environment(),
            stdout=subprocess.PIPE,
            text=True,
        )
        self.link = self.process.stdout.readline().split()[-1]
        self.url = self.link.partition("?")[0]
        self.port = int(self.url.rstrip("/").rpartition(":")[2])
        return self

    def stop(self, *_):
        with self.process:
            self.process.kill()

    __enter__, __exit__ = start, stop


@contextmanager
def launch_chromium():
    expect.set_options(timeout=1000 * TIMEOUT_S)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_page(browser, url, init_script="", **options):
    """A page that must raise no error. `init_script` runs before its own scripts."""
    with browser.new_context(**{"viewport": DESKTOP} | options) as context:
        context.set_default_timeout(1000 * TIMEOUT_S)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda m: "Content Security" in m.text and errors.append(m.text))
        if init_script:
            page.add_init_script(init_script)
        page.goto(url)
        yield page
        assert not errors, errors


def get_rows(page):
    return page.locator("#list [data-alarm-id]")


def expect_state(page, word):
    expect(page.locator("#state")).to_have_text(word)


def locate_on_plan(page, along_m, right_m=0.0):
    """Return the pixel of a point in the first 20 m of a 17-channel lane."""
    box = page.locator("#plan").bounding_box()
    x = 52 + (box["width"] - 120) * (along_m + 0.4) / 20
    return {"x": x, "y": 2 + (box["height"] - 24) * (0.5 + right_m / 2.805)}


def read_plan_pixels(page, along_m, right_m=0.0, radius=4):
    """Return [pixel, RGB] of a square of the plan."""
    script = """({ x, y, radius }) => [...document.getElementById("plan").getContext("2d")
        .getImageData(x - radius, y - radius, 2 * radius, 2 * radius).data]"""
    values = page.evaluate(script, locate_on_plan(page, along_m, right_m) | {"radius": radius})
    return np.reshape(values, (-1, 4))[:, :3]


def is_hatched(page, along_m, right_m=0.0):
    red = read_plan_pixels(page, along_m, right_m)[:, 0]
    return bool(red.min() < 100 and red.max() > 200)
