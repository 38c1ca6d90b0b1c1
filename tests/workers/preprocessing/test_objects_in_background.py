"""An object must not be absorbed by alignment or by the background estimate."""

import numpy as np
import pytest

from sapper_config.detection import DetectorSettings
from sapper_workers import layout
from sapper_workers.channel_stage import Preprocessor
from sapper_workers.preprocessing.alignment import MAX_OBJECT_ROWS
from sapper_workers.records import Reason

ROWS, START = 260, 200


def make_pulse(delay):
    phase = (np.pi * (np.arange(layout.WINDOW) - layout.BOUNCE - delay) / 4.7) ** 2
    return (1 - 2 * phase) * np.exp(-phase)


def make_ground(rows):
    random = np.random.default_rng(0)
    traces = make_pulse(random.normal(0, 0.15, (rows, 1))) * random.normal(1, 0.03, (rows, 1))
    return traces + random.normal(0, 0.005, traces.shape)


def preprocess(traces):
    reasons = np.zeros((len(traces), 1), np.uint8)
    values, reasons = Preprocessor(DetectorSettings(), 1).push(traces[:, None], reasons)
    return values[:, 0], reasons[:, 0]


@pytest.mark.parametrize(("delay", "gain"), [(-3, 2), (-5, 3), (-5, 7), (0, 6), (-8, 3)])
def test_a_mine_on_the_surface_is_visible_and_leaves_no_trace(delay, gain):
    traces, mine = make_ground(ROWS), slice(START, START + 6)
    bare, _ = preprocess(traces)
    traces[mine] = gain * make_pulse(delay) + 0.2 * traces[mine]
    values, reasons = preprocess(traces)
    assert (reasons[50:] == Reason.OK).all()
    if delay >= -7:
        np.testing.assert_allclose(values[mine, layout.SHIFT_DEVIATION], delay, atol=0.6)
        np.testing.assert_allclose(values[mine, layout.SCALE_DEVIATION], np.log(gain), atol=0.15)
    else:
        assert np.abs(values[mine, layout.RESIDUAL]).max(1).min() > gain / 2
    after = np.s_[mine.stop :, layout.BOUNCE_DEVIATIONS]
    assert (np.abs(values[after] - bare[after]).max(0) < (0.6, 0.1)).all()


@pytest.mark.parametrize(("gain", "unreported_rows"), [(7, MAX_OBJECT_ROWS), (0.1, 0)])
def test_a_bounce_that_is_faint_or_stays_wrong_is_lost(gain, unreported_rows):
    traces = make_ground(ROWS)
    traces[START:] *= gain
    assert np.flatnonzero(preprocess(traces)[1] == Reason.BOUNCE_LOST)[0] == START + unreported_rows


def test_a_mine_that_fills_a_third_of_a_short_line_does_not_set_the_spread():
    line = make_ground(19)
    line[6:13] += 0.2 * make_pulse(14 + 0.3 * np.arange(-3, 4)[:, None] ** 2)
    warm_up = np.resize(np.r_[line, line[::-1]], (80, layout.WINDOW))[::-1]
    values = preprocess(np.r_[warm_up, line])[0][80:]
    assert (
        np.abs(values[9, layout.RESIDUAL] / values[9, layout.SPREAD]).max() > 15
    )  # 3 if unlimited
