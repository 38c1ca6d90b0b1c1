"""CPU time and size of every export and of the report, for a lane and one ten times as long.

python -m bench.exports [--length-m 1000] [--fragmented]
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from tests.support.events import LaneBuilder, write_journal

from sapper import exports
from sapper.report.document import render_report
from sapper.report.lane import ReportLane
from sapper.state import LaneState, read_journal_lanes
from sapper_protocol import outbound
from sapper_workers.records import Evidence, Geometry

GEOMETRY = Geometry(512, 0.02, 0.075, tuple(0.176 * channel for channel in range(17)))
ALARM_SPACING_M = 10
STATUS_LENGTH_M = 20
"""The mean distance between two changes of one channel's coverage."""
STATUSES = (
    {"state": "examined", "reason": "ok", "sensitivity": 0.95, "depth_m": 0.15},
    {"state": "examined", "reason": "ok", "sensitivity": 0.85, "depth_m": 0.1},
    {"state": "degraded", "reason": "clutter", "sensitivity": 0.5, "depth_m": 0.05},
    {"state": "not_examined", "reason": "repeated"},
)


def iterate_stretches(length_m: int, is_fragmented: bool) -> Iterator[outbound.Stretch]:
    """With `is_fragmented`, every other scan is not examined."""
    random, step_m = np.random.default_rng(0), GEOMETRY.scan_spacing_m
    for channel in range(GEOMETRY.channels):
        ends = np.arange(int(length_m / step_m) + 1)
        statuses = ends % 2 * 3
        if not is_fragmented:
            ends = np.unique([0, ends[-1], *random.choice(ends, length_m // STATUS_LENGTH_M)])
            statuses = random.choice(4, len(ends), p=(0.5, 0.3, 0.15, 0.05))
        for start, stop, status in zip(ends.tolist(), ends[1:].tolist(), statuses, strict=False):
            span = {"from_m": start * step_m, "to_m": stop * step_m}
            yield outbound.Stretch(channel=channel, **span, **STATUSES[status])


def write_lane(state_dir: Path, length_m: int, is_fragmented: bool) -> None:
    lane = LaneBuilder(geometry=GEOMETRY)
    lane.set_straight_track(length_m)
    lane.add_event(outbound.Coverage, stretches=list(iterate_stretches(length_m, is_fragmented)))
    for id, along_m in enumerate(range(5, length_m, ALARM_SPACING_M), 1):
        lane.add_alarm(id, along_m, 1.5, scores={"hmm": 10.0, "network": 3.0})
        if id % 2:
            lane.report_dig("false_alarm", id, by="Ana", found="rock")
    lane.close_lane()
    write_journal(state_dir, lane)


def write_report(path: Path, lanes: list[LaneState]) -> None:
    picture = np.random.default_rng(0).normal(size=(20, 48)).astype(np.float32)
    for lane in lanes:
        for id, state in lane.alarms.items():
            from_m = state.alarm.along_m - 0.75
            lane.evidence[id] = Evidence(picture, picture[:17], 8, from_m, 0.075, 0.1, (1,) * 20)
    path.write_text(render_report([ReportLane(lane) for lane in lanes]))


def measure_lane(length_m: int, is_fragmented: bool) -> dict[str, str]:
    writers: dict[str, Callable[[Path, list[LaneState]], object]] = {
        **{f"alarms{extension}": exports.write_alarms for extension in exports.ALARM_WRITERS},
        "merged.csv": partial(exports.write_alarms, merge=True),
        "coverage.csv": exports.write_coverage,
        "report.html": write_report,
    }
    with tempfile.TemporaryDirectory() as directory:
        write_lane(state_dir := Path(directory, "state"), length_m, is_fragmented)
        start_s = time.process_time()
        lanes = read_journal_lanes(state_dir)
        patch_count = len(lanes[0].coverage.compute_area().patches)
        results = {
            "read the journal": f"{time.process_time() - start_s:.2f} s, {patch_count} patches"
        }
        for name, write in writers.items():
            if name in ("alarms.json", "alarms.shp", "alarms.cot", "alarms.xml"):
                continue  # alarms.csv, alarms.shp.zip and alarms.zip include their work
            path, start_s = Path(directory, name), time.process_time()
            write(path, lanes)
            results[name] = (
                f"{time.process_time() - start_s:.2f} s, {path.stat().st_size / 1e6:.2f} MB"
            )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length-m", type=int, default=1000)
    parser.add_argument("--fragmented", action="store_true", help="every other scan is repeated")
    arguments = parser.parse_args()
    measure_lane(20, False)  # loads the libraries
    lengths_m = arguments.length_m, 10 * arguments.length_m
    short, long = (measure_lane(length_m, arguments.fragmented) for length_m in lengths_m)
    print("| Step | {} m | {} m |\n|---|---|---|".format(*lengths_m))
    for name in short:
        print(f"| {name} | {short[name]} | {long[name]} |")


if __name__ == "__main__":
    main()
