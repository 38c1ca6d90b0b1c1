"""Measures the claim `examined` under radar faults, on sound data and on field lanes.

python -m bench.sensitivity {faults,unseen,sound,field,speed} [LANE...] [--model FILE]

docs/coverage.md has the results, and bench/sensitivity_calibration.py draws its plot.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bench.sensitivity_faults import HARMLESS_CHANGES, KNOWN_FAULTS, UNSEEN_FAULTS, Array, Fault

import sapper
from sapper.detection import Detection
from sapper.formats.truth import Target, find_truth_file, read_truth
from sapper.recording import Recording
from sapper.simulator import Simulation
from sapper_config.detection import DetectorSettings
from sapper_workers.channel_stage import ChannelBank
from sapper_workers.coverage.area import compute_coverage_area
from sapper_workers.coverage.estimator import CoverageEstimator
from sapper_workers.grid.gridder import Gridder
from sapper_workers.model.file import Model, load_model
from sapper_workers.pipeline import Pipeline
from sapper_workers.records import Stretch

TEST_LANES = Path(__file__).with_name("lanes") / "test"
HALO_M = 0.25


class Lane(NamedTuple):
    recording: Recording  # scaled to a ground bounce of 1
    mines: list[Target]  # small ones aside
    bounce: int  # sample index


def read_lanes(paths: Sequence[Path], model: Model) -> Iterator[Lane]:
    for path in paths:
        recording, targets = sapper.read(path), read_truth(find_truth_file(path))
        first = replace(recording, scans=recording.scans[:50], odometer_m=recording.odometer_m[:50])
        calibration = sapper.detect(first, model=model).calibration
        assert calibration
        scans = np.asarray(recording.scans[:], np.float32) / calibration.amplitude
        scans -= scans.mean(2, keepdims=True)
        mines = [t for t in targets if t.kind == "mine" and "small" not in t.type]
        bounce = round(calibration.bounce_ns / recording.geometry.sample_interval_ns)
        yield Lane(replace(recording, scans=scans), mines, bounce)


def detect_scans(lane: Lane, scans: Array, model: Model) -> Detection:
    return sapper.detect(replace(lane.recording, scans=scans), model=model)


def is_found(mine: Target, result: Detection) -> bool:
    return any(
        np.hypot(alarm.along_m - mine.along_m, alarm.across_m - mine.across_m) <= HALO_M
        for alarm in result.alarms
        if alarm.kind != "wire"
    )


def find_stretch(mine: Target, result: Detection) -> Stretch:
    channel = np.abs(np.array(result.geometry.channel_across_m) - mine.across_m).argmin()
    own = [stretch for stretch in result.coverage if stretch.channel == channel]
    return min(own, key=lambda s: max(s.from_m - mine.along_m, mine.along_m - s.to_m))


def compute_examined_fraction(results: Sequence[Detection]) -> float:
    areas = [compute_coverage_area(result.coverage, result.geometry) for result in results]
    return sum(area.area_m2["examined"] for area in areas) / sum(area.total_m2 for area in areas)


def measure_fault(
    lanes: Sequence[Lane], fault: Fault, severity: int, onset: float, model: Model
) -> tuple[float, float]:
    """Return the share of the mines after `onset` that are lost, and lost on examined ground."""
    outcomes = []
    for lane in lanes:
        scans = np.array(lane.recording.scans[:])
        first = round(onset * len(scans))
        scans[first:] = fault(scans[first:], lane.bounce, severity)
        result = detect_scans(lane, scans, model)
        for mine in lane.mines:
            if mine.along_m >= lane.recording.odometer_m[first]:
                is_lost = not is_found(mine, result)
                outcomes.append(
                    (is_lost, is_lost and find_stretch(mine, result).state == "examined")
                )
    lost, silent = np.mean(outcomes, 0).tolist()
    return lost, silent


def report_faults(lanes: Sequence[Lane], model: Model, faults: dict[str, Fault]) -> None:
    found = []
    for lane in lanes:
        result = detect_scans(lane, lane.recording.scans[:], model)
        found.append(lane._replace(mines=[mine for mine in lane.mines if is_found(mine, result)]))
    print(f"{sum(len(lane.mines) for lane in found)} mines are found with no fault")
    print("lost / lost on examined ground, in %: mild and severe, from the start and from 30%")
    for name, fault in faults.items():
        cases = [measure_fault(found, fault, n, onset, model) for onset in (0, 0.3) for n in (0, 1)]
        print(f"{name:28}", *(f"{100 * lost:5.0f} /{100 * silent:3.0f}" for lost, silent in cases))


def report_sound(lanes: Sequence[Lane], model: Model) -> None:
    for name, change in HARMLESS_CHANGES.items():
        results = [detect_scans(lane, change(lane.recording.scans[:]), model) for lane in lanes]
        per_km = sum(len(r.coverage) for r in results) / sum(r.length_m for r in results) * 1000
        print(f"{name:30} {compute_examined_fraction(results):6.1%}, {per_km:.0f} stretches a km")


def report_field(lanes: Sequence[Lane], model: Model) -> None:
    results = [detect_scans(lane, lane.recording.scans[:], model) for lane in lanes]
    outcomes = []
    for lane, result in zip(lanes, results, strict=True):
        shallow = [mine for mine in lane.mines if (mine.depth_m or 0) <= 0.15]
        own = [(find_stretch(m, result).state == "examined", is_found(m, result)) for m in shallow]
        outcomes += own
        fraction, found_count = compute_examined_fraction([result]), sum(hit for _, hit in own)
        print(f"{result.name:16} {fraction:4.0%} examined, {found_count} of {len(own)} found")
    print(f"examined {compute_examined_fraction(results):.1%}; threats down to 15 cm:")
    for is_examined, label in ((True, "on examined ground"), (False, "on other ground")):
        hits = [found for examined, found in outcomes if examined == is_examined]
        print(f"  {sum(hits)} of {len(hits)} found {label}")


def measure_microseconds(push: Callable[[slice], object], count: int, batch_size: int) -> float:
    """Return the CPU time of `push` for each of `count` scans, after the first 128."""
    push(slice(128))
    start_s = time.process_time()
    for start in range(128, count, batch_size):
        push(slice(start, start + batch_size))
    return 1e6 * (time.process_time() - start_s) / (count - 128)


def report_speed(model: Model) -> None:
    simulation, settings = Simulation(96, seed=1), DetectorSettings()
    scans, geometry = simulation.scans(), simulation.geometry
    odometer_m = np.arange(len(scans), dtype=float) * geometry.scan_spacing_m
    marks, traces, reasons = Gridder(geometry).push(scans, odometer_m)
    values, reasons = ChannelBank(model, settings, geometry.channels).push(traces, reasons)

    def create_stages() -> dict[str, Callable[[slice], object]]:
        gridder, estimator = Gridder(geometry), CoverageEstimator(geometry, model, settings)
        pipeline = Pipeline(geometry, model, settings)
        return {
            "grid stage": lambda part: gridder.push(scans[part], odometer_m[part]),
            "coverage stage": lambda part: estimator.push(marks[part], values[part], reasons[part]),
            "whole default detector": lambda part: pipeline.push(scans[part], odometer_m[part]),
        }

    print("CPU microseconds for each 17 x 512 scan, in batches of 128 and of 1")
    stages = create_stages(), create_stages()
    for name in stages[0]:
        times = (
            measure_microseconds(s[name], len(scans), n)
            for s, n in zip(stages, (128, 1), strict=True)
        )
        print(f"{name:24}", *(f"{microseconds:7.1f}" for microseconds in times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", choices=["faults", "unseen", "sound", "field", "speed"])
    parser.add_argument("lanes", nargs="*", type=Path, default=sorted(TEST_LANES.glob("*.npz")))
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    if arguments.report == "speed":
        report_speed(model)
        return
    lanes = list(read_lanes(arguments.lanes, model))
    if arguments.report == "sound":
        report_sound(lanes, model)
    elif arguments.report == "field":
        report_field(lanes, model)
    else:
        report_faults(lanes, model, KNOWN_FAULTS if arguments.report == "faults" else UNSEEN_FAULTS)


if __name__ == "__main__":
    main()
