"""Each kernel against its slow, obvious version."""

import numpy as np
import pytest
from tests.support import oracle
from tests.support.detector import load_shipped_model, road

from sapper_config.detection import DetectorSettings
from sapper_workers import layout
from sapper_workers.channel_stage import ChannelBank, SequenceScorer
from sapper_workers.detectors.hmm import adaptation, gaussian_hmm
from sapper_workers.detectors.hmm.hybrid import INPUTS, summarise_states
from sapper_workers.grid.gridder import Gridder
from sapper_workers.grid.neighbours import find_neighbours
from sapper_workers.layout import BOUNCE, COLUMNS, EDGES, HMM, RESIDUAL, SHIFT, SPREAD, WINDOW
from sapper_workers.preprocessing import alignment, background, features
from sapper_workers.records import Geometry


@pytest.fixture(scope="module")
def rows():
    scans, geometry = road(("metal_large", 8, 1.5), ("plastic_large", 12, 1.5))
    rows = Gridder(geometry).push(scans, np.arange(len(scans)) * 0.075)
    real = ~np.isnan(rows.marks["along_m"])
    return np.ascontiguousarray(rows.traces[real, 7:10])


def make_ok_reasons(traces):
    return np.zeros(traces.shape[:2], np.uint8)


def run_alignment(traces, whole_samples=False):
    values = np.empty((*traces.shape[:2], COLUMNS), np.float32)
    aligner = alignment.create_aligner(traces.shape[1], whole_samples)
    alignment.align_traces(aligner, traces.astype(np.float32), make_ok_reasons(traces), values)
    return values


@pytest.fixture(scope="module")
def columns(rows):
    settings = DetectorSettings(adapt_background=False)
    return ChannelBank(load_shipped_model(), settings, 3).push(rows, make_ok_reasons(rows)).values


@pytest.mark.parametrize("samples", [75, 128, 512])
def test_decimation(samples):
    scans, geometry = road(length_m=5, samples=samples)
    gridder = Gridder(geometry)
    rows = gridder.push(scans, np.arange(len(scans)) * 0.075)
    actual, calibration = rows.traces[~np.isnan(rows.marks["along_m"])], gridder.calibration
    for channel in (0, 7, 16):
        bounce = calibration.channel_bounce_ns[channel] / geometry.sample_interval_ns
        ratio = calibration.interval_ns / geometry.sample_interval_ns
        expected = oracle.decimate(scans[:, channel].astype(float), bounce, ratio)
        np.testing.assert_allclose(actual[:, channel], expected / calibration.amplitude, atol=1e-4)


def make_pulses(shifts, scales, phase=0.0):
    time = np.arange(WINDOW) - BOUNCE - shifts[:, None]
    wave = np.exp(-((time / 3) ** 2)) * np.cos(2 * np.pi * time / 4.7 + phase)
    return (scales[:, None] * wave)[:, None]


@pytest.mark.parametrize("phase", [0, 1.3, np.pi])
def test_shifts_and_scales_are_recovered(phase):
    random = np.random.default_rng(0)
    shifts = 4 * np.sin(np.arange(400) / 30) + random.uniform(-0.7, 0.7, 400)
    scales = random.uniform(0.8, 1.2, 400)
    traces = 300 * make_pulses(shifts, scales, phase) + random.normal(0, 1.5, (400, 1, WINDOW))
    values = run_alignment(traces)[40:, 0]
    error = values[:, SHIFT] - shifts[40:]
    assert abs(error.mean()) < 0.05
    assert np.abs(error - error.mean()).max() < 0.05
    np.testing.assert_allclose(values[:, layout.SCALE], scales[40:], rtol=0.06)
    # Whatever the radar's phase, the bounce comes out as a positive peak at the surface.
    assert (values[:, RESIDUAL].argmax(1) == BOUNCE - layout.TOP).all()


def test_shifts_match_a_search(rows):
    actual = run_alignment(rows)[40:90, 1, SHIFT]
    reference = oracle.shift_traces(rows[1:32, 1], run_alignment(rows)[1:32, 1, SHIFT]).mean(0)
    expected = oracle.estimate_shifts(rows[40:90, 1], reference)
    assert np.std(expected) > 0.15
    assert np.std(actual - expected) < 0.05


def test_whole_sample_shifts(rows):
    shifts = run_alignment(rows, whole_samples=True)[..., SHIFT]
    assert shifts.any()
    assert (shifts == shifts.round()).all()


def test_subtraction(rows):
    values = run_alignment(rows)[1:]
    expected = oracle.subtract_background(values[:, 1, RESIDUAL].astype(float), values[:, 1, SHIFT])
    background.subtract_background(
        background.create_background_estimate(3), make_ok_reasons(values), values
    )
    np.testing.assert_allclose(values[:, 1, RESIDUAL], expected[0], atol=1e-5)
    np.testing.assert_allclose(values[:, 1, SPREAD], expected[1], atol=1e-5)


def test_features(columns):
    values = columns.copy()
    features.extract_features(
        features.create_feature_state(3), make_ok_reasons(values), values, True
    )
    expected = oracle.compute_observations(values[:, 1, RESIDUAL], values[:, 1, SPREAD])
    assert expected.max() > 3
    np.testing.assert_allclose(values[:, 1, EDGES], expected, atol=2e-3)
    energy = ((values[:, 1, RESIDUAL] / values[:, 1, SPREAD]) ** 2).mean(1)
    energy = np.convolve(energy, np.full(5, 0.2))[: len(values)]
    np.testing.assert_allclose(values[:, 1, layout.ENERGY], np.log(energy + 1e-3), atol=1e-3)


def test_sequence_scores(columns):
    expected = oracle.compute_scores(
        columns[:, 1, EDGES],
        load_shipped_model().get_hmm("mine"),
        load_shipped_model().get_hmm("background"),
    )
    assert expected.max() > 20
    np.testing.assert_allclose(columns[:, 1, HMM], expected, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("part", ["mine", "background"])
def test_viterbi_matches_hmmlearn(part, columns):
    model, observations = load_shipped_model().get_hmm(part), columns[80:185, 1, EDGES]
    lengths = np.array([15, 1, 29, 15, 45])
    scores, paths = gaussian_hmm.decode_sequences(model, observations, lengths)
    pieces = np.split(observations, np.cumsum(lengths)[:-1])
    expected = [oracle.make_gmmhmm(model).decode(piece.astype(float)) for piece in pieces]
    np.testing.assert_allclose(scores, [score for score, _ in expected], rtol=1e-5, atol=1e-4)
    np.testing.assert_array_equal(paths, np.concatenate([path for _, path in expected]))


def test_the_background_update_is_the_pooled_estimate():
    trained, random = load_shipped_model().get_hmm("background"), np.random.default_rng(0)
    values = np.zeros((adaptation.REFIT_INTERVAL + 2 * layout.SEQUENCE_LAG, 1, COLUMNS), np.float32)
    values[:, 0, EDGES] = random.uniform(0, 0.05, (len(values), 16))
    values[::16, 0, EDGES] *= 30  # too far apart to make a sequence
    scorer = SequenceScorer(load_shipped_model(), DetectorSettings(), 1)
    scorer.fill_scores(make_ok_reasons(values), values)
    assert values[..., HMM].max() == layout.REJECTED

    added = values[2 * layout.SEQUENCE_LAG - 7 : -7, 0, EDGES].astype(float)
    nearest = gaussian_hmm.compute_emissions(trained, added)[0].reshape(-1, 9).argmax(1)
    counts = trained.weights.ravel() * adaptation.MAX_OBSERVATIONS / 3
    means, covariances = trained.means.reshape(9, 16), trained.covariances.reshape(9, 16, 16)
    floor = gaussian_hmm.VARIANCE_FLOOR * np.eye(16)
    for k in range(9):
        new = added[nearest == k]
        square = counts[k] * (covariances[k] - floor + np.outer(means[k], means[k])) + new.T @ new
        means[k] = (counts[k] * means[k] + new.sum(0)) / (counts[k] + len(new))
        counts[k] += len(new)
        covariances[k] = square / counts[k] - np.outer(means[k], means[k]) + floor
    weights = counts.reshape(3, 3) / counts.reshape(3, 3).sum(1, keepdims=True)
    expected = gaussian_hmm.create_scorer(trained._replace(weights=weights)).table
    assert not np.allclose(
        expected,
        gaussian_hmm.create_scorer(load_shipped_model().get_hmm("background")).table,
        atol=1e-2,
    )
    np.testing.assert_allclose(scorer._backgrounds.tables[0, :, :9], expected[:, :9], atol=1e-3)


def test_the_hybrid_is_a_perceptron_over_state_means(columns):
    row = columns[:, 1, layout.HYBRID].argmax()
    first, flat, falling, stop = columns[row, 1, layout.PATH].astype(int)
    frames = columns[row - 14 : row + 1, 1, EDGES.start : layout.BANDS.stop]
    states = frames[first:flat], frames[flat:falling], frames[falling:stop]
    inputs = np.r_[*(s.mean(0) for s in states), [len(s) / 5 for s in states], np.zeros(13)]
    actual = np.empty(INPUTS, np.float32)
    path = np.repeat([0, 1, 2], [len(s) for s in states]).astype(np.uint8)
    summarise_states(frames[first:stop].copy(), path, actual)
    np.testing.assert_allclose(actual, inputs, atol=1e-5)
    part = load_shipped_model().get_part("hybrid")
    hidden = np.maximum(inputs @ part["hidden"] + part["hidden_bias"], 0)
    assert columns[row, 1, layout.HYBRID] == pytest.approx(
        hidden @ part["output"] + part["output_bias"], abs=1e-3
    )


@pytest.mark.parametrize(
    ("across_m", "expected"),
    [
        ((0, 0.165, 0.33), [[-1, 0, 1], [0, 1, 2], [1, 2, -1]]),
        ((0.33, 0.165, 0), [[1, 0, -1], [2, 1, 0], [-1, 2, 1]]),
        ((0, 0.08, 0.16), [[-1, 0, 2], [-1, 1, -1], [0, 2, -1]]),
        ((0, 0.5), [[-1, 0, -1], [-1, 1, -1]]),
        ((0, 0), [[-1, 0, -1], [-1, 1, -1]]),
    ],
)
def test_neighbours(across_m, expected):
    assert find_neighbours(Geometry(64, 0.1, 0.075, across_m)).tolist() == expected
