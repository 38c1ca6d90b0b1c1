"""Upgrading the arrays of older model files to the current format.

Formats 1 and 2 had their layers in the code. Format 3 stores them, so the migration only adds
arrays. A model's name leaves those arrays out, and is therefore the same before and after.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.layers import Layer
from sapper_workers.model.architecture import pack_architecture

# Each layer's rows, dilation, channels, depths and stride. The widths follow from the biases.
_FORMAT_2_KERNELS = {
    "network": (
        (3, 1, 1, 7, 2),
        (1, 1, 3, 3, 1),
        (3, 1, 1, 4, 2),
        (3, 2, 1, 4, 2),
        (1, 1, 3, 3, 1),
        (3, 2, 3, 1, 1),
    ),
    "autoencoder": (
        (3, 1, 1, 7, 2),
        (1, 1, 3, 4, 2),
        (3, 2, 1, 3, 1),
        (3, 2, 3, 1, 1),
        (1, 1, 1, 1, 1),
    ),
}


def derive_implied_arrays(arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Return the arrays of format 3 that a file of format 1 or 2 with these `arrays` implies."""
    implied: dict[str, NDArray[Any]] = {}
    for part, kernels in _FORMAT_2_KERNELS.items():
        biases = [arrays.get(f"{part}/bias{index}") for index in range(len(kernels))]
        widths = [bias.size for bias in biases if bias is not None]
        if len(widths) == len(kernels):
            layers = [Layer(*kernel, width) for kernel, width in zip(kernels, widths, strict=True)]
            layers[-1] = layers[-1]._replace(rectified=part == "network")
            packed = pack_architecture(layers, input_set=1, rotated=part == "network")
            implied |= {f"{part}/{name}": array for name, array in packed.items()}
    if (echoes := arrays.get("references/echoes")) is not None:
        # The bounce's shift and scale deviations were not recorded.
        implied["references/bounce"] = np.zeros((*echoes.shape[:-1], 2), np.int8)
    return implied
