"""The road that the fault benchmarks drive, and their comparison with an undisturbed run."""

from collections import defaultdict
from functools import cache

import numpy as np
from tests.support.daemon import find_coverage_gaps, sum_coverage_m

import sapper
from sapper.recording import LazyScans, Recording
from sapper.simulator import Radar, Scene, Simulation

MATCH_RADIUS_M = {"mine": 0.25, "anomaly": 0.25, "wire": 1.0}
CONFIDENT = 0.9


@cache
def simulate_road():
    """150 m with mines and wires, which the benchmarks repeat."""
    scene = Scene(extras_per_m2={"wire": 0.02})
    lane = Simulation(150, seed=7, radar=Radar(samples=128), scene=scene)
    return Recording(lane.scans(), lane.geometry, "bench")


def read_scans(start, stop):
    scans = simulate_road().scans
    return scans[np.arange(start, stop) % len(scans)]


def detect_undisturbed(coverage, scan_count):
    """Runs `sapper.detect` without the scans that `coverage` reports as missing.

    A gap changes the background estimate for many metres, and with it the marginal alarms.
    """
    road, is_kept = simulate_road(), np.ones(scan_count, bool)
    positions_m = np.arange(scan_count) * road.geometry.scan_spacing_m
    for stretch in coverage:
        if stretch.channel == 8 and stretch.reason == "missing":
            is_kept[slice(*np.searchsorted(positions_m, (stretch.from_m, stretch.to_m)))] = False
    indices = np.flatnonzero(is_kept) % len(road.scans)
    shape = (len(indices), *road.scans.shape[1:])
    scans = LazyScans(shape, "int16", lambda start, stop: road.scans[indices[start:stop]])
    return sapper.detect(Recording(scans, road.geometry, odometer_m=positions_m[is_kept]))


def count_matches(alarms, others):
    """For each alarm, how many of `others` have its kind and position."""
    by_metre = defaultdict(list)
    for other in others:
        by_metre[other.kind, round(other.along_m)].append(complex(other.along_m, other.across_m))
    counts = [
        sum(
            abs(complex(alarm.along_m, alarm.across_m) - position) < MATCH_RADIUS_M[alarm.kind]
            for step in (-1, 0, 1)
            for position in by_metre[alarm.kind, round(alarm.along_m) + step]
        )
        for alarm in alarms
    ]
    return np.array(counts)


def is_examined(coverage, alarms):
    """Whether the channel nearest to each alarm is reported as examined there."""
    across_m = np.array(simulate_road().geometry.channel_across_m)
    spans = defaultdict(list)
    for stretch in coverage:
        if stretch.state == "examined":
            spans[stretch.channel].append((stretch.from_m, stretch.to_m))
    spans = {channel: np.array(rows) for channel, rows in spans.items()}
    results = []
    for alarm in alarms:
        low, high = spans.get(abs(across_m - alarm.across_m).argmin(), np.empty((0, 2))).T
        results.append(((low <= alarm.along_m) & (alarm.along_m <= high)).any())
    return np.array(results, bool)


def compare_with_undisturbed(record, scan_count):
    """Labels that start with `FAIL: ` must be 0."""
    clean = detect_undisturbed(record.coverage, scan_count)
    found, expected = (count_matches(clean.alarms, lane.alarms) for lane in (record, clean))
    is_missed = (found == 0) & is_examined(record.coverage, clean.alarms)
    is_confident = np.array([alarm.confidence >= CONFIDENT for alarm in clean.alarms])
    for index in np.flatnonzero(is_missed | (found > expected)):
        alarm = clean.alarms[index]
        gaps_m = [(s.from_m, s.to_m) for s in record.coverage if s.reason == "missing"]
        distance_m = abs(np.ravel(gaps_m) - alarm.along_m).min(initial=np.inf)
        print(
            f"{'missed' if is_missed[index] else 'doubled'}: {alarm.kind} at {alarm.along_m:.2f} m,"
            f" confidence {alarm.confidence:.2f}, {distance_m:.2f} m from a gap"
        )
    end_m = (scan_count - 1) * record.geometry.scan_spacing_m
    return {
        "alarms": len(record.alarms),
        "alarms of `sapper detect` on the same scans": len(clean.alarms),
        "  wires among them": sum(alarm.kind == "wire" for alarm in clean.alarms),
        "  found, %": 100 * np.mean(found > 0),
        "  missed on examined ground": is_missed.sum(),
        f"FAIL:     with confidence {CONFIDENT} or more": (is_missed & is_confident).sum(),
        "FAIL: alarms doubled": (found > expected).sum(),
        "metres reported as missing": sum_coverage_m(record.coverage, 8)["missing"],
        "FAIL: holes in the coverage": len(find_coverage_gaps(record.coverage, 17, end_m)),
    }
