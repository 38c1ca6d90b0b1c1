"""Ground on which a fault hides mines is not examined, and sound ground is."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from bench.sensitivity import compute_examined_fraction, detect_scans, read_lanes
from bench.sensitivity_faults import HARMLESS_CHANGES, KNOWN_FAULTS
from tests.support.detector import LANES, load_shipped_model

import sapper
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.channel_stage import ChannelBank
from sapper_workers.coverage.estimator import CoverageEstimator
from sapper_workers.coverage.faults import find_coverage_faults
from sapper_workers.coverage.predictor import FALLBACK_PATH
from sapper_workers.grid.gridder import Gridder
from sapper_workers.records import Reason

MODEL = load_shipped_model()
RADAR_REASONS = {reason.name.lower() for reason in Reason} - {"ok", "clutter", "attenuation"}
ONSET = 80
ONSET_M = ONSET * 0.075


@functools.cache
def read_lane():
    """Return 15 m of a full-wave lane that the predictor was not fitted to."""
    (lane,) = read_lanes([LANES / "train/dirt-2.npz"], MODEL)
    scans, odometer_m = lane.recording.scans[:200], lane.recording.odometer_m[:200]
    return lane._replace(recording=replace(lane.recording, scans=scans, odometer_m=odometer_m))


def inject_fault(name, first=ONSET, channels=slice(None), severity=1):
    lane = read_lane()
    scans = lane.recording.scans.copy()
    scans[first:, channels] = KNOWN_FAULTS[name](scans[first:], lane.bounce, severity)[:, channels]
    return scans


def get_reasons_at(result, along_m):
    return [s.reason for s in result.coverage if s.from_m <= along_m < s.to_m]


def estimate_cells(scans, batch_size=1000):
    """Return the position of the newest scan, and cells, for each row."""
    recording, settings = read_lane().recording, DetectorSettings()
    marks, traces, reasons = Gridder(recording.geometry).push(scans, recording.odometer_m)
    values, reasons = ChannelBank(MODEL, settings, 17).push(traces, reasons)
    estimator = CoverageEstimator(recording.geometry, MODEL, settings)
    parts = (slice(start, start + batch_size) for start in range(0, len(marks), batch_size))
    cells = [estimator.push(marks[part], values[part], reasons[part]) for part in parts]
    return marks["along_m"], np.concatenate(cells)


@pytest.mark.parametrize("change", HARMLESS_CHANGES)
def test_sound_ground_is_examined(change):
    lane = read_lane()
    result = detect_scans(lane, HARMLESS_CHANGES[change](lane.recording.scans), MODEL)
    assert compute_examined_fraction([result]) >= 0.95
    examined = [s for s in result.coverage if s.state == "examined"]
    assert all(s.sensitivity >= 0.8 and s.depth_m >= 0.1 for s in examined)


@pytest.mark.parametrize("first", [0, ONSET])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("receiver noise", {"noise", "glitch"}),
        ("interfering tone", {"interference"}),
        ("coupling only", {"frozen", "no_ground", "dead"}),
        ("frozen frame with noise", {"frozen"}),
        ("frames in a loop", {"looped"}),
        ("one channel copied", {"copied"}),
        ("transposed frames", RADAR_REASONS),
    ],
)
def test_a_fault_ends_the_examined_ground_and_is_named(fault, expected, first):
    result = detect_scans(read_lane(), inject_fault(fault, first), MODEL)
    ends_m = [s.to_m for s in result.coverage if s.state == "examined"]
    assert max(ends_m, default=0) < first * 0.075 + 0.7
    assert sum(reason in expected for reason in get_reasons_at(result, 12)) > 8
    assert all((s.sensitivity is None) == (s.state == "not_examined") for s in result.coverage)


@pytest.mark.parametrize(
    "fault", ["interfering tone", "frozen frame with noise", "one channel copied"]
)
def test_a_sudden_loss_is_a_fault_within_one_and_a_half_metres(fault):
    along_m, cells = estimate_cells(inject_fault(fault))
    has_fault = np.array(["sensitivity" in find_coverage_faults(row) for row in cells])
    assert ONSET_M <= along_m[has_fault & (along_m > 1)].min() <= ONSET_M + 1.5


def test_a_fault_on_some_channels_leaves_the_others_examined():
    scans = inject_fault("frozen frame with noise", channels=slice(3, 7), severity=0)
    reasons = get_reasons_at(detect_scans(read_lane(), scans, MODEL), 12)
    assert reasons[3:7] == ["frozen"] * 4
    assert reasons[9:] == ["ok"] * 8


def test_a_replay_of_nine_metres_is_a_loop():
    lane = read_lane()
    scans = lane.recording.scans[np.arange(200) % 120]
    assert get_reasons_at(detect_scans(lane, scans, MODEL), 12) == ["looped"] * 17


def test_the_traces_show_an_odometer_that_reads_a_third():
    recording = read_lane().recording
    result = sapper.detect(replace(recording, odometer_m=recording.odometer_m / 3))
    assert get_reasons_at(result, 4) == ["odometer"] * 17


def test_every_other_scan_repeated_is_one_stretch_for_each_channel():
    lane = read_lane()
    scans = lane.recording.scans.copy()
    scans[ONSET + 1 :: 2] = scans[ONSET::2]
    later = [s for s in detect_scans(lane, scans, MODEL).coverage if s.to_m > ONSET_M + 0.2]
    assert [(s.channel, s.reason) for s in later] == [(n, "repeated") for n in range(17)]


def test_sensitivity_follows_the_threshold():
    assert compute_examined_fraction([sapper.detect(read_lane().recording, threshold=100)]) == 0


def test_cells_do_not_depend_on_the_batch_size():
    scans = inject_fault("interfering tone")
    assert np.array_equal(estimate_cells(scans, 1)[1], estimate_cells(scans)[1])


def test_a_damaged_predictor_is_refused():
    with np.load(FALLBACK_PATH) as part:
        model = MODEL.replace_part("sensitivity", {**part, "bias1": np.zeros(3)})
    with pytest.raises(InputError, match=r"sensitivity/bias1 of shape \(32,\)"):
        sapper.detect(read_lane().recording, model=model)
