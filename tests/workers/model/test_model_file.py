import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.support.detector import load_shipped_model

from sapper_config.base import InputError
from sapper_workers.model.file import SHIPPED, VERSION, load_model


def test_a_saved_model_opens_unchanged(tmp_path):
    load_shipped_model().save(tmp_path / "copy.npz")
    assert load_model(tmp_path / "copy.npz").name == load_shipped_model().name
    assert [path.name for path in tmp_path.iterdir()] == ["copy.npz"]


def test_the_shipped_model_is_small():
    assert SHIPPED.stat().st_size < 2_000_000


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": VERSION + 1}, "reads up to"),
        ({"version": "one"}, "no version"),
        ({"mine/means": np.zeros(3)}, "mine/means of shape"),
        ({"mine/means": np.full((3, 3, 16), np.nan)}, "finite"),
        ({"mine/covariances": np.zeros((3, 3, 16, 16))}, "positive definite"),
        ({"network/input_set": 3}, "input_set must be 1 or 2"),
        ({"network/layers": np.ones((2, 7))}, "no integer array network/layers"),
        ({"network/layers": [[3, 1, 1, 45, 2, 20, 1]]}, "multiple of 16"),
        ({"network/layers": [[2, 1, 1, 45, 2, 16, 1]]}, "odd number of rows"),
        ({"network/layers": [[3, 1, 1, 99, 2, 16, 1]]}, "depths of its input"),
        ({"network/layers": [[3, 1, 1, 45, 0, 16, 1]]}, "positive sizes"),
        ({"network/layers": [[3, 7, 1, 45, 2, 16, 1]]}, "at most 6 rows; got 7"),
        ({"network/layers": [[3, 1, 1, 5, 2, 16, 1]]}, "reduce the depth to 1"),
        ({"network/head-spare": np.zeros(3)}, "network/head-spare of shape"),
        ({"mine/start": np.ones(3)}, "add up"),
        ({"mine/start": np.array([{}, {}, {}])}, "pickle"),
    ],
)
def test_a_malformed_model_is_refused_with_the_cause(change, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", **{"version": VERSION, **load_shipped_model().arrays, **change})
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path / "bad.npz")


def test_a_missing_model_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.npz: No such file"):
        load_model(tmp_path / "absent.npz")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_damaged_file_is_refused_or_whole(tmp_path_factory, where, cut):
    data = bytearray(SHIPPED.read_bytes())
    at = int(where * len(data))
    data[at] ^= 0x55
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(data[:at] if cut else data)
    try:
        assert load_model(path).name == load_shipped_model().name
    except InputError as error:
        assert "\n" not in str(error)
