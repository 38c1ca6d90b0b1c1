"""Networks of any architecture, from their description in a model file."""

import numpy as np
import pytest
from tests.support.detector import load_shipped_model
from tests.support.learning import load_prepared_lane
from tests.support.oracle import convolve_layers

from sapper_workers import layout
from sapper_workers.detectors.network.inference import LAG, Network
from sapper_workers.detectors.network.last_layer import LastLayer
from sapper_workers.detectors.network.planes import compute_planes
from sapper_workers.kernels.layers import Layer, compute_lag, compute_layer_shapes
from sapper_workers.model.architecture import pack_architecture
from sapper_workers.model.file import load_model
from sapper_workers.records import UNUSABLE, Reason

LAYERS = Layer(3, 1, 1, 6, 3, 16), Layer(1, 1, 3, 15, 1, 32), Layer(3, 3, 3, 1, 1, 32)


@pytest.fixture(scope="module")
def lane():
    return load_prepared_lane("train/dirt-1")


@pytest.fixture
def rows(lane):
    values, reasons = (array[200:270].copy() for array in lane.scored)
    reasons[20:24, 2] = Reason.MISSING
    return values, reasons


@pytest.fixture(scope="module")
def part(tmp_path_factory):
    random = np.random.default_rng(0)
    shapes = compute_layer_shapes(LAYERS, 6) | {"output": (32,), "output_bias": ()}
    shapes |= {"head-depth_m": (32,), "head-depth_m-bias": ()}
    arrays = {name: random.normal(0, 0.1, shape) for name, shape in shapes.items()}
    arrays |= pack_architecture(LAYERS, input_set=2, rotated=False)
    path = tmp_path_factory.mktemp("network") / "model.npz"
    load_shipped_model().replace_part("network", arrays).save(path)
    return load_model(path).get_part("network")


def test_the_planes_follow_their_definition(rows):
    values, reasons = rows
    residual, spread = values[..., layout.RESIDUAL], values[..., layout.SPREAD]
    shift, scale = (values[..., [i]] for i in (layout.SHIFT_DEVIATION, layout.SCALE_DEVIATION))
    assert shift.std() > 0.05 and scale.std() > 0.01

    def compress(x):
        return x / (x * x / 4 + 1) ** 0.25

    planes = [compress(residual / spread), compress(residual / 0.03), 1, np.log(spread / 0.01) / 2]
    planes += [compress(2 * shift), compress(8 * scale)]
    usable = reasons < UNUSABLE
    expected = np.stack(np.broadcast_arrays(*planes), -1) * usable[..., None, None]
    np.testing.assert_allclose(compute_planes(values, usable, 2), expected, atol=1e-5)
    np.testing.assert_allclose(
        compute_planes(values, usable, 1), expected[:, :, :45, :3], atol=1e-5
    )


def test_the_score_and_heads_equal_a_float_calculation(lane, rows, part):
    planes = compute_planes(rows[0], rows[1] < UNUSABLE, 2)
    features = convolve_layers(LAYERS, part, planes)[:, :, 0]
    outputs = Network(lane.geometry, part).compute_outputs(*rows)
    assert list(outputs) == ["score", "depth_m"]
    keys = ("output", "output_bias"), ("head-depth_m", "head-depth_m-bias")
    for output, (weights, bias) in zip(outputs.values(), keys, strict=True):
        actual = output[LAG + compute_lag(LAYERS) :]
        expected = (features @ part[weights] + part[bias])[: len(actual)]
        assert expected.std() > 0.1
        np.testing.assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize("split", [0, 5, 30])
def test_another_architecture_takes_over_as_if_it_had_always_run(lane, rows, part, split):
    network = Network(lane.geometry, load_shipped_model().get_part("network"))
    network.compute_outputs(*(array[:split] for array in rows))
    network.load_weights(part)
    actual = network.compute_outputs(*(array[split:] for array in rows))["score"]
    expected = Network(lane.geometry, part).compute_outputs(*rows)["score"]
    np.testing.assert_array_equal(actual, expected[split:])


def test_the_last_layer_alone_gives_the_networks_scores(lane, rows, part):
    cells = np.array([[40, 16], [20, 0], [40, 3], [21, 2], [33, 8]])
    inputs = Network(lane.geometry, part).collect_last_layer_inputs(*rows, cells)
    scores = Network(lane.geometry, part).compute_outputs(*rows)["score"][LAG:]
    np.testing.assert_array_equal(LastLayer(part).compute_logits(inputs), scores[tuple(cells.T)])


def test_rounding_does_not_hide_a_nan_residual(lane, rows, part):
    rows[0][5, 1, 20] = np.nan
    with pytest.raises(FloatingPointError):
        Network(lane.geometry, part).compute_outputs(*rows)
