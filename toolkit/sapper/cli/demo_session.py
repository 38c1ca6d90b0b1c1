"""The real daemon, in a directory and on sockets of its own, lane_id by the simulator."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import IO

import numpy as np

from sapper.cli.live import print_events
from sapper.evaluation.matching import compute_lane_area_m2, match_alarms
from sapper.playback import replay_recording
from sapper.simulator import Simulation
from sapper_daemon.runtime.lifetime import set_parent_death_signal
from sapper_daemon.storage.reader import JournalReader
from sapper_protocol import Console, LinkError, NoAnswer


def run_demo(length_m: float, speed_kmh: float, seed: int, console_port: int | None) -> None:
    lane = Simulation(length_m, seed)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sapper-demo-")))
        address, log = (
            f"ipc://{directory}/link",
            stack.enter_context((directory / "log").open("w+")),
        )
        print("Starting the daemon. The first start compiles the detector, and takes longer.")
        daemon = stack.enter_context(
            _start_command(log, "run", "--state-dir", directory, "--address", address)
        )
        lane.scans(0, 1)  # the simulator compiles meanwhile
        _wait_until_ready(daemon, address, log)
        web_console = None
        if console_port is not None:
            command = ("console", "--address", address, "--port", console_port)
            web_console = stack.enter_context(_start_command(None, *command))
            with contextlib.suppress(subprocess.TimeoutExpired):
                web_console.wait(3)  # time to open it, or to find its port taken
                raise LinkError("the browser console did not start")
        print(f"Driving {length_m:g} m of simulated road at {speed_kmh:g} km/h.", flush=True)
        id = _drive_lane(lane, speed_kmh, address)
        with JournalReader(directory) as reader:
            alarms = [alarm for alarm in reader.read_alarms(id) if alarm.superseded_by is None]
        matches = match_alarms(alarms, lane.truth(), compute_lane_area_m2(lane.geometry, length_m))
        hits = matches.mines[matches.mines["alarm"] >= 0]
        print(
            f"\nFound {len(hits)} of {len(matches.mines)} mines, "
            f"with {len(matches.false_alarms)} false alarms in {matches.area_m2:.0f} m2."
        )
        if len(hits):
            print(f"The median position error was {100 * np.median(hits['error_m']):.0f} cm.")
        print("This lane is simulated: it says nothing of how real mines would fare.", flush=True)
        if web_console:
            print("The console stays up until Ctrl-C.", flush=True)
            web_console.wait()


def _drive_lane(lane: Simulation, speed_kmh: float, address: str) -> str:
    lane_id: Future[str] = Future()

    def drive() -> None:
        try:
            lane_id.set_result(
                replay_recording(lane.recording("demo"), "simulation", speed_kmh, address)
            )
        except Exception as error:
            lane_id.set_exception(error)

    with Console(address) as console:

        def is_finished() -> bool:
            idle = console.heartbeat and not console.heartbeat.lane and console.caught_up
            return lane_id.done() and bool(lane_id.exception() or idle or console.faults)

        threading.Thread(target=drive, daemon=True).start()
        print_events(console, is_finished)
    return lane_id.result()


@contextlib.contextmanager
def _start_command(log: IO[str] | None, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    # The user's own settings could point it at a real radar or a real map.
    environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("SAPPER_")}
    with subprocess.Popen(
        [sys.executable, "-m", "sapper", *map(str, arguments)],
        stderr=log,
        env=environment,
        preexec_fn=set_parent_death_signal,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def _wait_until_ready(daemon: subprocess.Popen[bytes], address: str, log: IO[str]) -> None:
    console = Console(address, timeout_s=0.2)
    while daemon.poll() is None:
        with contextlib.suppress(NoAnswer):
            if console.status().ready:
                return
    log.seek(0)
    lines = log.read().strip().splitlines() or [f"exit code {daemon.returncode}"]
    raise LinkError(f"the daemon did not start: {lines[-1].removeprefix('sapper: ')}")
