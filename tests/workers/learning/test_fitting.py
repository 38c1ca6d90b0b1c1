"""The arithmetic of learning: references, gradients, units and safety checks."""

import numpy as np
import pytest
from tests.support.detector import load_shipped_model
from tests.support.learning import load_prepared_lane, make_dig_sample

from sapper.training.site_labels import label_lane
from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.hmm.gaussian_hmm import compute_emissions
from sapper_workers.layout import BOUNCE_DEVIATIONS
from sapper_workers.learning import mce, units
from sapper_workers.learning.labelled_rows import get_mine_mask, score_labels
from sapper_workers.learning.references import pack_references, unpack_references
from sapper_workers.learning.safety import (
    ModelRejectedError,
    check_confirmed,
    check_references,
    compute_margins,
)
from sapper_workers.model.file import load_model

DEFAULT = DetectorSettings()


def extract_mine_patches(name):
    lane = load_prepared_lane(name)
    return [make_dig_sample(lane, mine, True).patch for mine in lane.mines]


def test_a_patch_scores_as_its_lane_does_and_nearly_so_when_packed():
    model, patches = load_shipped_model(), extract_mine_patches("train/dirt-1")
    whole = score_labels([label_lane(load_prepared_lane("train/dirt-1"))], model, "default")
    np.testing.assert_allclose(score_labels(patches, model, "default"), whole, atol=1e-4)
    packed = unpack_references(model.replace_part("references", pack_references(patches)))
    for detector in ("default", "hmm"):
        exact, quantized = (score_labels(rows, model, detector) for rows in (patches, [packed]))
        assert np.median(np.abs(quantized - exact) / (np.abs(exact) + 3)) < 0.03
    exact, quantized = (
        rows.scored.values[tuple(rows.labels[0].cells.T)][:, BOUNCE_DEVIATIONS]
        for rows in (patches[0], packed)
    )
    assert np.abs(exact).max() > 0.05
    np.testing.assert_allclose(quantized, exact, rtol=0.04, atol=0.005)


def test_the_shipped_model_finds_its_references():
    references = [unpack_references(load_shipped_model())]
    margins = compute_margins(references, load_shipped_model(), DEFAULT)[get_mine_mask(references)]
    assert len(margins) >= 50 and margins.min() > 0


@pytest.mark.parametrize("part", [{}, {"mine": np.ones(3)}])
def test_a_model_without_valid_references_cannot_learn(part):
    with pytest.raises(InputError, match="no reference mines"):
        unpack_references(load_shipped_model().replace_part("references", part))


def test_the_mce_gradient_matches_finite_differences():
    random, hmm = np.random.default_rng(0), load_shipped_model().get_hmm("mine")
    observations = np.abs(random.normal(0, 1, (60, hmm.means.shape[-1]))).astype(np.float32)
    path, weights = random.integers(3, size=60).astype(np.uint8), random.normal(size=60)
    gradient = mce.compute_gradient(hmm, observations, path, weights)
    for rows in (slice(1, 2), slice(2, None)):  # means, then covariances
        step = np.zeros_like(gradient)
        step[:, rows] = 0.01 * gradient[:, rows] / np.linalg.norm(gradient[:, rows])
        up, down = (
            compute_emissions(mce.apply_step(hmm, sign * step), observations)[1][
                np.arange(60), path
            ]
            for sign in (1, -1)
        )
        assert (up - down) @ weights / 2 == pytest.approx((gradient * step).sum(), rel=0.01)


def apply_test_time_augmentation(values):
    """Average the values of each reflection and its rotation, if the shipped network does."""
    if not load_shipped_model().get_part("network")["rotated"]:
        return values
    reflections = values.reshape(-1, 4, values.shape[1])
    return ((reflections + reflections[:, ::-1]) / 2).reshape(values.shape)


@pytest.fixture(scope="module")
def reflections():
    patches = extract_mine_patches("train/loam-1")[:8]
    return [rows for patch in patches for rows in units.iterate_reflections(patch)]


@pytest.mark.parametrize("copies", [1, 40])  # 40 need more than the spare units
def test_units_do_in_the_network_what_they_did_when_fitted(reflections, copies, tmp_path):
    model = load_shipped_model()
    cells = units.extract_layer_inputs(reflections, model, 0.0, cell_count=30)
    weights = np.random.default_rng(0).normal(0, 0.05, cells.inputs.shape[-1])
    unit = units.Unit(weights, -float(np.median(cells.inputs @ weights)))
    for _ in range(copies):
        model = units.with_unit(model, unit, -0.5 / copies)
    model.save(tmp_path / "model.npz")
    scores = score_labels(reflections, load_model(tmp_path / "model.npz"), "default")
    assert unit(cells.inputs).max() > 0.1
    expected = apply_test_time_augmentation(cells.margins - 0.5 * unit(cells.inputs)).max(1)
    np.testing.assert_allclose(scores, expected, atol=0.01)  # the network rounds to int16


def test_the_mine_bank_scores_as_its_mines_did(reflections):
    cells = units.extract_layer_inputs(reflections, load_shipped_model(), 1.0, cell_count=1)
    model = load_shipped_model().replace_part("crowd", units.pack_mine_bank(cells))
    margins = apply_test_time_augmentation(units.unpack_mine_bank(model, 1.0).margins)
    np.testing.assert_allclose(margins, cells.margins, atol=0.1)


def test_the_checks_refuse_a_model_that_loses_one_mine():
    model, references = load_shipped_model(), [unpack_references(load_shipped_model())]
    network, confirmed = model.get_part("network"), extract_mine_patches("train/dirt-1")

    def lower_scores(amount):
        bias = network["output_bias"] - amount
        return model.replace_part("network", network | {"output_bias": bias})

    weakest = compute_margins(references, model, DEFAULT)[get_mine_mask(references)].min()
    check_references(model, lower_scores(weakest - 1e-3), DEFAULT)
    with pytest.raises(ModelRejectedError, match="of the reference mines"):
        check_references(model, lower_scores(weakest + 1e-3), DEFAULT)
    margins = compute_margins(confirmed, model, DEFAULT)
    margins[margins < 0], confirmed = np.inf, dict(enumerate(confirmed))
    check_confirmed(model, lower_scores(margins.min() - 1e-3), confirmed, DEFAULT)
    with pytest.raises(ModelRejectedError, match=rf"confirmed here \(dig {margins.argmin()}\)"):
        check_confirmed(model, lower_scores(margins.min() + 1e-3), confirmed, DEFAULT)
