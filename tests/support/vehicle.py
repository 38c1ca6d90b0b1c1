"""Simulated roads, and a radar that a test drives along one."""

import itertools
import threading
from concurrent.futures import Future
from queue import Empty, SimpleQueue

from tests.support.daemon import TIMEOUT_S

import sapper
from sapper.simulator import Radar, Scene, Simulation, item

STEP_M = 0.075
MINES_ONLY = "[detector]\nwires = false\nanomalies = false\n"
TWO_MINES = ((6, 0.7), (12, 2.2))  # 0.8 m left and 0.7 m right

_seeds = itertools.count(1)


def simulate_road(mines, length_m, seed):
    items = [item("metal_large", *position, depth_m=0.05) for position in mines]
    return Simulation(length_m, seed, Radar(samples=128), scene=Scene(0, clutter=0, items=items))


def find_road(mines=TWO_MINES, length_m=20):
    """Return a new road on which the shipped model alarms at `mines` and nowhere else."""
    for seed in itertools.islice(_seeds, 30):
        road = simulate_road(mines, length_m, seed)
        alarms = sapper.detect(road.recording()).alarms
        if sum(alarm.kind == "mine" for alarm in alarms) == len(mines):
            return road
    raise AssertionError(f"no road of 30 has exactly {len(mines)} alarms")


class ScriptedRadar(threading.Thread):
    """Sends the scans that it is told to, and otherwise reports that the vehicle stands."""

    def __init__(self, daemon, road, source="live", name="lane", fixes=lambda indices: ()):
        super().__init__(daemon=True)
        self.scans, self._list_fixes = road.scans(), fixes
        self.sender = daemon.create_sender(road.recording(name), source)
        self._tasks = SimpleQueue()

    def run(self):
        self.sender.open()
        while True:
            try:
                task, result = self._tasks.get(timeout=0.05)
            except Empty:
                self.sender.idle()
                continue
            result.set_result(task())
            if task in (self.sender.close, self.sender.abandon):
                return

    def drive(self, to_m, from_m=None):
        first = self.sender.count if from_m is None else round(from_m / STEP_M)
        stop = min(round(to_m / STEP_M) + 1, len(self.scans))
        fixes = self._list_fixes(range(first, stop))
        self._run_task(lambda: self.sender.send(self.scans[first:stop], None, fixes, first))

    def finish_lane(self):
        self._run_task(self.sender.close)
        self.join()

    def disconnect(self):
        self._run_task(self.sender.abandon)
        self.join()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if self.is_alive():
            self.disconnect()

    def _run_task(self, task):
        self._tasks.put((task, result := Future()))
        result.result(TIMEOUT_S)
