"""Plain hyperbolas under a single antenna."""

import numpy as np
from tests.support.detector import load_fixed_model
from tests.support.survey_lines import draw_survey_line

import sapper
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.hyperbola import THRESHOLD, HyperbolaDetector, calibrate_hyperbolas
from sapper_workers.layout import COLUMNS, DEPTH, RESIDUAL, SPREAD
from sapper_workers.records import Geometry

LINE = Geometry(64, 0.2, 0.075, (0.0,))


def compute_scores(times, batch=100):
    """Score a line that holds one reflector, at `times` [row] samples."""
    values = np.zeros((len(times), 1, COLUMNS), np.float32)
    phase = (np.arange(DEPTH) - times[:, None]) / 4.7
    values[:, 0, RESIDUAL] = 0.1 * np.cos(2 * np.pi * phase) * np.exp(-((phase / 0.7) ** 2))
    values[..., SPREAD] = 0.01
    detector, reasons = HyperbolaDetector(LINE, None), np.zeros((len(times), 1), np.uint8)
    parts = [slice(start, start + batch) for start in range(0, len(times), batch)]
    return np.concatenate([detector.compute_scores(values[p], reasons[p]) for p in parts])[:, 0]


def test_a_hyperbola_scores_at_its_apex_and_layers_do_not():
    offsets = np.arange(60) - 30
    scores = compute_scores(8 + np.hypot(12, 2.4 * offsets))
    assert scores.argmax() == 30 + 7
    np.testing.assert_array_equal(scores, compute_scores(8 + np.hypot(12, 2.4 * offsets), batch=1))
    for slope in (0, 0.3):
        assert compute_scores(20 + slope * offsets)[14:].max() < THRESHOLD < scores.max()


def test_it_does_not_run_on_an_array():
    array, model = Geometry(64, 0.2, 0.075, (0.0, 0.165, 0.33)), load_fixed_model()
    assert calibrate_hyperbolas(array, model, DetectorSettings()) is None
    assert calibrate_hyperbolas(LINE, model, DetectorSettings(anomalies=False)) is None
    assert calibrate_hyperbolas(LINE, model, DetectorSettings()) is not None


def test_the_default_detector_alarms_on_pipes():
    found, other_count, length_m = [], 0, 0
    for recording, pipes_m, wavelength_m in map(draw_survey_line, range(1000, 1020)):
        along_m = np.array([alarm.along_m for alarm in sapper.detect(recording).alarms])
        is_hit = abs(along_m[:, None] - pipes_m) < max(wavelength_m, 0.2)
        found += is_hit.any(axis=0).tolist()
        other_count += (~is_hit.any(axis=1)).sum()
        length_m += recording.length_m
    assert np.mean(found) >= 0.7
    assert other_count <= length_m / 3
