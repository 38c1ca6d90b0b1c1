"""The parts and array shapes of a model file, and their validation."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.layers import compute_layer_shapes
from sapper_workers.layout import FEATURES
from sapper_workers.model.architecture import (
    AUTOENCODER_LAG,
    INPUT_SHAPES,
    NETWORK_LAG,
    list_heads,
    validate_architecture,
)
from sapper_workers.model.optional_parts import OPTIONAL_SHAPES, validate_optional_parts
from sapper_workers.records import F64

type Shapes = Mapping[str, tuple[int, ...]]
type Parts = Mapping[str, Mapping[str, NDArray[Any]]]

STATES = 3
MIXTURES = 3
HYBRID_FRAME = 2 * FEATURES
"""Edge features, then sub-band amplitudes."""
HYBRID_INPUTS = STATES * HYBRID_FRAME + 16
"""Each state's mean frame, then the states' durations, padded to a whole vector."""
HYBRID_HIDDEN = 64
RATES_PER_M2 = np.array([0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0])
"""The false-alarm rates at which a model records each detector's threshold."""


class Hmm(NamedTuple):
    start: F64  # [state]
    transitions: F64  # [from, to]
    weights: F64  # [state, mixture]
    means: F64  # [state, mixture, feature]
    covariances: F64  # [state, mixture, feature, feature]


_HMM: Shapes = {
    "start": (STATES,),
    "transitions": (STATES, STATES),
    "weights": (STATES, MIXTURES),
    "means": (STATES, MIXTURES, FEATURES),
    "covariances": (STATES, MIXTURES, FEATURES, FEATURES),
}
_CALIBRATION: Shapes = {"threshold": (), "thresholds": RATES_PER_M2.shape, "logistic": (2,)}
_REQUIRED: dict[str, Shapes] = {
    "mine": _HMM,
    "background": _HMM,
    "hybrid": {
        "hidden": (HYBRID_INPUTS, HYBRID_HIDDEN),
        "hidden_bias": (HYBRID_HIDDEN,),
        "output": (HYBRID_HIDDEN,),
        "output_bias": (),
    },
    **{f"scale-{detector}": _CALIBRATION for detector in ("default", "hmm", "hybrid", "energy")},
}


def _derive_network_shapes(part: Mapping[str, NDArray[Any]]) -> Shapes:
    layers, input_set, _ = architecture = validate_architecture("network", part, NETWORK_LAG)
    if (depth := architecture.depths[-1]) != 1:
        raise ValueError(f"network/layers must reduce the depth to 1; got {depth}")
    if not layers[-1].rectified:
        raise ValueError("the last of network/layers must be rectified")
    shapes = compute_layer_shapes(layers, INPUT_SHAPES[input_set][1])
    shapes |= {"output": (layers[-1].width,), "output_bias": ()}
    for head in list_heads(part):
        shapes |= {f"head-{head}": (layers[-1].width,), f"head-{head}-bias": ()}
    return shapes


def _derive_shapes(parts: Parts) -> dict[str, Shapes]:
    shapes = _REQUIRED | {name: part for name, part in OPTIONAL_SHAPES.items() if name in parts}
    shapes |= {name: _CALIBRATION for name in parts if name.startswith("scale-")}
    shapes["network"] = _derive_network_shapes(parts.get("network", {}))
    if autoencoder := parts.get("autoencoder"):
        layers, input_set, _ = validate_architecture("autoencoder", autoencoder, AUTOENCODER_LAG)
        shapes["autoencoder"] = compute_layer_shapes(layers, INPUT_SHAPES[input_set][1])
    return shapes


def validate_parts(parts: Parts) -> None:
    """Raise ValueError unless every detector can run with `parts`."""
    for part, arrays in parts.items():
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
                raise ValueError(f"{part}/{name} must hold only finite numbers")
    for part, shapes in _derive_shapes(parts).items():
        for name, shape in shapes.items():
            if name not in parts.get(part, {}) or parts[part][name].shape != shape:
                raise ValueError(f"it has no array {part}/{name} of shape {shape}")
    if ("autoencoder" in parts) != ("scale-autoencoder" in parts):
        raise ValueError("it has only one of the parts autoencoder and scale-autoencoder")
    validate_optional_parts(parts)
    for part in ("mine", "background"):
        hmm = Hmm(*(parts[part][name].astype(np.float64) for name in Hmm._fields))
        if np.linalg.eigvalsh(hmm.covariances).min() <= 0:
            raise ValueError(f"{part}/covariances are not positive definite")
        if any(p.min() < 0 or np.abs(p.sum(-1) - 1).max() > 1e-4 for p in hmm[:3]):
            raise ValueError(f"the {part} model's probabilities do not add up to 1")
