"""Peak tracking on synthetic score maps."""

import numpy as np
import pytest

from sapper_workers.alarms.peaks import PeakTracker
from sapper_workers.detectors.interface import Detector, DetectorOutput, DetectorSpec
from sapper_workers.kernels.row_buffer import RowBuffer
from sapper_workers.records import MARK, Geometry

GEOMETRY = Geometry(64, 0.2, 0.075, tuple(np.arange(9) * 0.165))
POSITIONS_M = np.arange(60)[:, None] * 0.075 + 1j * np.array(GEOMETRY.channel_across_m)


def find_peaks_m(scores, min_valley):
    marks, buffer = np.zeros(len(scores), MARK), RowBuffer(np.zeros((), MARK))
    marks["along_m"] = POSITIONS_M[:, 0].real
    tracker = PeakTracker(
        GEOMETRY, DetectorSpec("test", Detector, min_valley=min_valley), buffer, 0
    )
    buffer.append(marks)
    events = tracker.push(DetectorOutput(scores.astype(np.float32)), 1.0)
    return [complex(e.peak.along_m, e.peak.across_m) for e in events if e.phase == "settle"]


@pytest.mark.parametrize("bearing_deg", [0, 30, 60, 90, 135, 180])
def test_a_valley_separates_two_peaks_0_4_m_apart(bearing_deg):
    centres_m = 2 + 0.66j, 2 + 0.66j + 0.4 * np.exp(1j * np.radians(bearing_deg))
    strong, weak = (np.exp(-((abs(POSITIONS_M - centre) / 0.15) ** 2)) for centre in centres_m)
    peaks_m = find_peaks_m(np.maximum(14 * strong, 9 * weak), min_valley=2)
    assert len(peaks_m) == 2
    assert all(min(abs(peak - centre) for peak in peaks_m) < 0.1 for centre in centres_m)


def test_ripples_on_one_wide_peak_do_not_split_it():
    ripples = np.random.default_rng(0).uniform(0, 1.5, POSITIONS_M.shape)
    plateau = (abs(POSITIONS_M - (2 + 0.66j)) < 0.21) * (10 + ripples)
    assert len(find_peaks_m(plateau, min_valley=2)) == 1
