"""Each step of the wire finder against a slow, obvious version."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from sapper_workers.detectors.wires import components as parts
from sapper_workers.detectors.wires import energy_map as em
from sapper_workers.detectors.wires.godec import ITERATIONS, SPARSE_LEVEL, fit_low_rank
from sapper_workers.detectors.wires.line_fit import fit_line
from sapper_workers.layout import COLUMNS, RESIDUAL, SPREAD

ACROSS_M = np.arange(9) * 0.165
ROWS = 112


def godec(x):
    weights, trace = np.empty((2, 32), "f4")
    fit_low_rank(np.ascontiguousarray(x, "f4"), weights, trace)
    return np.outer(weights, trace)


def noise(seed, gain):
    rng = np.random.default_rng(seed)
    values = np.zeros((ROWS, 9, COLUMNS), "f4")
    values[..., RESIDUAL], values[..., SPREAD] = rng.normal(0, 2, (ROWS, 9, 48)), 2
    return values, rng.normal(0, gain, (6, 16, 2)).astype("f4")


def test_godec_matches_the_matrix_form_and_keeps_objects_out_of_the_background():
    rng = np.random.default_rng(0)
    background = np.outer(rng.uniform(0.8, 1.2, 32), rng.normal(0, 2, 32))
    x = background + rng.normal(0, 0.1, (32, 32))
    x[10:13, 5:9] += 6
    trace = x.mean(axis=0)
    low = np.tile(trace, (32, 1))
    for _ in range(ITERATIONS):
        rest = x - (x - low) * (abs(x - low) >= SPARSE_LEVEL)
        weights = rest @ trace / (trace @ trace)
        trace = weights @ rest / (weights @ weights)
        low = np.outer(weights, trace)
    assert godec(x) == pytest.approx(low, abs=1e-4)
    assert abs(godec(x) - background).max() < 0.3
    assert not godec(np.zeros((32, 32))).any()


def test_the_map_is_the_strongest_line_of_focused_apexes():
    values, filters = noise(1, 0.1)
    state = em.create_energy_map(ACROSS_M, 0.075, filters)
    for row in range(ROWS):
        em.add_row(state, row, values[row], np.arange(9), True)

    white = values[..., 8:40] / 2
    clean = np.zeros_like(white)
    for stop in range(32, ROWS + 1, 8):
        for channel in range(9):
            window = white[stop - 32 : stop, channel]
            clean[stop - 8 : stop, channel] = (window - godec(window))[-8:]

    def focus(row, channel, which):
        folded = clean[row : row + 6, channel] + clean[row : row - 6 : -1, channel]
        out = np.array([(folded[:, d : d + 16] * filters[..., which]).sum() for d in range(16)])
        return out / np.hypot(1, out / em.FOCUS_LIMIT)

    def line(row, skew_deg):
        slope = np.tan(np.radians(skew_deg)) * 0.165 / 0.075
        steps = range(max(3, 1 + int(0.55 * np.cos(np.radians(skew_deg)) / 0.165)))
        which = int(abs(skew_deg) > 30)
        halves = [
            np.mean([focus(row + round(s * k * slope), 4 + s * k, which) for k in steps], axis=0)
            for s in (-1, 1)
        ]
        return np.minimum(*halves).max()

    for row in (50, 61, 77):
        expected = [line(row, skew) for skew in em.SKEWS_DEG]
        assert state.strength[row, 4] == pytest.approx(max(expected), abs=1e-3)
        assert state.skew[row, 4] == np.argmax(expected)


def test_streamed_components_are_those_of_the_whole_map():
    values, filters = noise(2, 0.1)
    along_m = np.where(np.arange(ROWS) < ROWS - 24, 0.0, np.nan)
    state, streamed = em.create_energy_map(ACROSS_M, 0.075, filters), parts.create_components(9)
    found, at = [], 0
    while True:
        at = parts.advance_components(
            state,
            streamed,
            along_m,
            values,
            np.arange(9),
            at,
            np.empty((len(along_m), 9), np.float32),
        )
        if not streamed.counters[1]:
            break
        found.append(sorted(streamed.cells[: streamed.counters[1]].tolist()))

    cells = np.argwhere(state.strength[: ROWS - 24] >= parts.LEVEL)
    count, labels = connected_components((abs(cells[:, None] - cells) <= (parts.GAP, 1)).all(2))
    groups = [cells[labels == label] for label in range(count)]
    strong = [g.tolist() for g in groups if state.strength[tuple(g.T)].max() >= parts.PEAK]
    assert 1 < len(strong) < count
    assert sorted(found) == sorted(strong)


@pytest.mark.parametrize("slope", [0, 0.3, -1.2])
def test_the_line_fit_trims_away_a_strong_outlier(slope):
    along_m = 1000 + slope * ACROSS_M + np.random.default_rng(0).normal(0, 0.005, 9)
    along_m[7] += 0.5
    line = fit_line(ACROSS_M, along_m, np.where(np.arange(9) == 7, 2.0, 1.0))
    assert line == pytest.approx((1000, slope), abs=0.02)
