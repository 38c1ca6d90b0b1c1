"""The parts of a model that training omits when its lanes have no examples for them."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

_WIRE_COMPONENTS, _WIRE_FEATURES = 5, 8
_MATERIAL_CLASSES, _SIGNATURE_SIZE, _SUBSPACE_RANK = 2, 42, 4

OPTIONAL_SHAPES: dict[str, Mapping[str, tuple[int, ...]]] = {
    "wires": {
        "filters": (6, 16, 2),
        "means": (_WIRE_COMPONENTS, _WIRE_FEATURES),
        "whiteners": (_WIRE_COMPONENTS, _WIRE_FEATURES, _WIRE_FEATURES),
        "log_weights": (_WIRE_COMPONENTS,),
        "is_wire": (_WIRE_COMPONENTS,),
        "threshold": (),
    },
    "materials": {
        "means": (_MATERIAL_CLASSES, _SIGNATURE_SIZE),
        "bases": (_MATERIAL_CLASSES, _SIGNATURE_SIZE, _SUBSPACE_RANK),
        "logistic": (2,),
        "least_explained": (),
        "velocity_m_per_ns": (),
    },
}


def validate_optional_parts(parts: Mapping[str, Mapping[str, NDArray[Any]]]) -> None:
    """Raise ValueError for a value out of range. The shapes have already been checked."""
    if "materials" in parts:
        velocity = float(parts["materials"]["velocity_m_per_ns"])
        if not 0.01 < velocity < 0.3:
            raise ValueError(
                f"materials/velocity_m_per_ns must be between 0.01 and 0.3; got {velocity:g}"
            )
