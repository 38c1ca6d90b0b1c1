"""The alarms and coverage of several lanes with a fixed model, against stored results.

After a deliberate change of results, `python -m tests.regression.test_results` stores them again.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sapper

ROOT = Path(__file__).parents[2]
MODEL_PATH = ROOT / "tests/stored/model-2.npz"
CASES = {
    "dirt": ("train/dirt-1", "default"),
    "gravel-hmm": ("train/gravel-1", "hmm"),
    "varied-hybrid": ("varied/varied-03", "hybrid"),
    "wires": ("wires/dirt-wires", "default"),
    "damaged": ("varied/varied-09", "default"),
}


def compute_results(case):
    lane, detector = CASES[case]
    recording = sapper.read(ROOT / f"bench/lanes/{lane}.npz")
    if case == "damaged":
        scans = np.array(recording.scans[:], np.float32)
        scans[100:140, 3], scans[200:210], scans[300, 9] = 0, scans[199], np.nan
        recording = replace(recording, scans=scans)
    result = sapper.detect(recording, detector, MODEL_PATH)
    alarms = [[a.id, a.kind, a.along_m, a.across_m, a.score] for a in result.alarms]
    coverage = [[s.channel, s.state, s.reason, s.from_m, s.to_m] for s in result.coverage]
    return {"alarms": alarms, "coverage": coverage}


@pytest.mark.parametrize("case", CASES)
def test_results_equal_the_stored_ones(case):
    expected = json.loads(Path(__file__).with_name(f"{case}.json").read_text())
    for name, rows in compute_results(case).items():
        # Processors round differently, which moves a score by a few hundredths.
        assert rows == [pytest.approx(row, abs=0.05) for row in expected[name]]


if __name__ == "__main__":
    for case in CASES:
        text = json.dumps(compute_results(case)).replace("], [", "],\n[")
        Path(__file__).with_name(f"{case}.json").write_text(f"{text}\n")
