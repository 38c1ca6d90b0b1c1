"""How soon the browser console shows a scan or a fault, and whether it stays smooth.

    python -m bench.console [short long faults]

The sender, daemon, console and headless Chromium share the cores, and nothing draws on a GPU.
An item is on screen once the page has finished the frame that holds it: the compositor and
the display add up to two frames more.
"""

import signal
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from tests.support.browser import ConsoleServer, launch_chromium, open_page
from tests.support.daemon import Daemon, wait_until

from sapper.simulator import Radar, Scene, Simulation

STEP_M = 0.075
LONG_M, LONG_ALARMS = 20_000, 2_000
SLOW_FRAME_MS = 50

PROBE = """
const probe = (window.probe = { on: false, frames: [], rows: [], alarms: [], states: [] });
const now = () => performance.timeOrigin + performance.now();
// A task posted from a frame's callback runs once that frame has been recordPaint.
const recordPaint = (list, what) => requestAnimationFrame(() => {
  const channel = new MessageChannel();
  channel.port1.onmessage = () => list.push([what, now()]);
  channel.port2.postMessage(0);
});
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(url);
    this.addEventListener("message", ({ data }) => {
      if (!probe.on) return;
      const text = new Uint8Array(data, 4, new DataView(data).getUint32(0, true));
      const { rows } = JSON.parse(new TextDecoder().decode(text));
      if (rows) recordPaint(probe.rows, rows.cells);
    });
  }
};
probe.start = () => {
  Object.assign(probe, { on: true, frames: [], rows: [], alarms: [] });
  const tick = (time) => probe.on && probe.frames.push(time) && requestAnimationFrame(tick);
  requestAnimationFrame(tick);
};
addEventListener("DOMContentLoaded", () => {
  const watch = (id, then) => new MutationObserver(then)
    .observe(document.getElementById(id), { childList: true, subtree: true });
  watch("list", (changes) => probe.on && changes.flatMap((change) => [...change.addedNodes])
    .forEach((row) => row.dataset?.alarmId && recordPaint(probe.alarms, +row.dataset.alarmId)));
  watch("state", ([{ target }]) => recordPaint(probe.states, target.textContent));
});
"""


@cache
def simulate_loop():
    """Driven repeatedly. Mines alone give 1,200 alarms in 20 km, and clutter adds more."""
    lane = Simulation(300, seed=7, radar=Radar(samples=128), scene=Scene(mines_per_m2=0.02))
    return lane.recording("bench"), lane.scans()


class Fixture:
    def __init__(self, daemon, server, page, sender):
        self.daemon, self.server, self.page, self.sender = daemon, server, page, sender
        self._devtools = page.context.new_cdp_session(page)
        self._devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def send_scans(self, count):
        scans = simulate_loop()[1]
        self.sender.send(scans[(self.sender.count + np.arange(count)) % len(scans)])

    def stand_still(self, seconds):
        """Stands still for so long, once the daemon has caught up."""
        behind_m = (self.sender.count - 2) * STEP_M
        wait_until(lambda: self.sender.idle() or (self.daemon.get_status().along_m or 0) > behind_m)
        for _ in range(round(seconds / 0.1)):
            self.sender.idle()
            time.sleep(0.1)

    def read_metrics(self):
        metrics = self._devtools.send("Performance.getMetrics")["metrics"]
        server_s = sum(psutil.Process(self.server.process.pid).cpu_times()[:2])
        browser = [p for p in psutil.Process().children(recursive=True) if "chrom" in p.name()]
        cpu_times = {
            "server_s": server_s,
            "browser_s": sum(sum(p.cpu_times()[:2]) for p in browser),
        }
        return {metric["name"]: metric["value"] for metric in metrics} | cpu_times

    def drive(self, speed_kmh, seconds):
        self.stand_still(1)
        period_s, sent_ms = STEP_M * 3.6 / speed_kmh, {}
        self.page.evaluate("probe.start()")
        before, start_time = self.read_metrics(), time.monotonic()
        for n in range(round(seconds / period_s)):
            time.sleep(max(0, start_time + n * period_s - time.monotonic()))
            sent_ms[self.sender.count] = 1e3 * time.time()
            self.send_scans(1)
        after = self.read_metrics()
        probe = self.page.evaluate("(probe.on = false, {...probe, start: 0})")
        self._devtools.send("HeapProfiler.collectGarbage")

        alarms = self.daemon.read_record(self.sender.lane).alarms
        needed = {alarm.id: round(alarm.raised_at_m / STEP_M) for alarm in alarms}
        rows = [(cell, at) for cells, at in probe["rows"] for cell in cells]
        shown = {"scan": rows, "alarm": [(needed.get(id), at) for id, at in probe["alarms"]]}
        figures = {"alarms in the list": len(alarms)}
        for what, seen in shown.items():
            delays_ms = [at - sent_ms[scan] for scan, at in seen if scan in sent_ms]
            top = ("99%", 99) if what == "scan" else ("worst", 100)
            for name, percent in (("median", 50), top):
                figures[f"{what} to screen, {name} (ms)"] = np.percentile(delays_ms, percent)
        frames_ms = np.diff(probe["frames"])
        return figures | {
            "frames a second": 1e3 / frames_ms.mean(),
            f"frames over {SLOW_FRAME_MS} ms (%)": 100 * np.mean(frames_ms > SLOW_FRAME_MS + 1),
            "page's CPU a frame (ms)": 1e3
            * compute_increase(before, after, "TaskDuration")
            / len(frames_ms),
            "browser's CPU (% of a core)": 100
            * compute_increase(before, after, "browser_s")
            / seconds,
            "server's CPU (% of a core)": 100
            * compute_increase(before, after, "server_s")
            / seconds,
            "page's heap (MB)": self.read_metrics()["JSHeapUsedSize"] / 1e6,
            "server's memory (MB)": psutil.Process(self.server.process.pid).memory_info().rss / 1e6,
        }

    def time_reload_and_report(self):
        """How long the page takes to load again, and `sapper report` to run."""
        count = len(self.daemon.read_record(self.sender.lane).alarms)
        start_time = time.monotonic()
        self.page.reload()
        self.page.wait_for_function(
            "(count) => document.querySelectorAll('[data-alarm-id]').length >= count", arg=count
        )
        reloaded, out = time.monotonic(), self.daemon.directory / "report.html"
        self.daemon.run_cli("report", self.daemon.state_dir, "--out", out).check_returncode()
        return {
            "reload (s)": reloaded - start_time,
            "sapper report (s)": time.monotonic() - reloaded,
            "report's size (MB)": out.stat().st_size / 1e6,
        }


def compute_increase(before, after, name):
    return after[name] - before[name]


@contextmanager
def start_fixture():
    with (
        tempfile.TemporaryDirectory() as directory,
        Daemon(Path(directory), settings="[limits]\ncapture_mb = 100") as daemon,
        ConsoleServer(daemon.address) as server,
        launch_chromium() as browser,
        open_page(browser, server.url, PROBE) as page,
    ):
        sender = daemon.create_sender(simulate_loop()[0], "simulation")
        sender.open()
        fixture = Fixture(daemon, server, page, sender)
        fixture.send_scans(50)  # past the metres that are held while the detector learns
        yield fixture
        sender.abandon()


def measure_short_drive():
    with start_fixture() as fixture:
        slow = fixture.drive(9, 20)
        return {"9 km/h": slow, "40 km/h": fixture.drive(40, 20) | fixture.time_reload_and_report()}


def measure_long_drive():
    """The page stays open while 20 km go by as fast as the daemon can take them."""
    with start_fixture() as fixture:
        while (
            fixture.sender.count * STEP_M < LONG_M
            or fixture.daemon.get_status().counters["alarms"] < LONG_ALARMS
        ):
            fixture.send_scans(1000)
        name = f"40 km/h at {fixture.sender.count * STEP_M / 1000:.0f} km"
        return {name: fixture.drive(40, 20) | fixture.time_reload_and_report()}


def measure_faults():
    """From each failure to NO DATA on the screen."""

    def time_to_fault(fixture, inject_fault, is_radar_up=True):
        fixture.stand_still(0.5)
        state = "document.getElementById('state').textContent"
        wait_until(lambda: fixture.sender.idle() or fixture.page.evaluate(state) != "NO DATA")
        injection_ms = 1e3 * time.time()
        inject_fault()

        def list_fault_times():
            if is_radar_up:
                fixture.sender.idle()
            time.sleep(0.05)
            states = fixture.page.evaluate("probe.states")
            return [at for word, at in states if word == "NO DATA" and at > injection_ms]

        return (wait_until(list_fault_times)[0] - injection_ms) / 1e3

    with start_fixture() as fixture:
        console, figures = fixture.server.process, {}
        figures["quiet radar (s)"] = time_to_fault(fixture, lambda: None, is_radar_up=False)
        figures["silent link (s)"] = time_to_fault(
            fixture, lambda: console.send_signal(signal.SIGSTOP)
        )
        console.send_signal(signal.SIGCONT)
        figures["killed daemon (s)"] = time_to_fault(fixture, fixture.daemon.process.kill)
        return {"to NO DATA": figures}


def measure(names=("short", "long", "faults")):
    """{column: {figure: value}}"""
    parts = {"short": measure_short_drive, "long": measure_long_drive, "faults": measure_faults}
    return {column: figures for name in names for column, figures in parts[name]().items()}


def main():
    columns = measure(sys.argv[1:]) if sys.argv[1:] else measure()
    print(f"{'':<32}" + "".join(f"{name:>18}" for name in columns))
    for row in dict.fromkeys(name for figures in columns.values() for name in figures):
        cells = (f"{figures[row]:.4g}" if row in figures else "" for figures in columns.values())
        print(f"{row:<32}" + "".join(f"{cell:>18}" for cell in cells))


if __name__ == "__main__":
    main()
