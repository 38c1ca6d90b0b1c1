"""The reference mines and false alarms that a model file carries, at one byte a value.

They are stored as preprocessed rows, so any network or HMM can be evaluated on them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError
from sapper_workers.detectors.network import inference
from sapper_workers.grid.neighbours import NEIGHBOUR_SPACING_M, find_neighbours
from sapper_workers.layout import (
    BANDS,
    BOUNCE_DEVIATIONS,
    COLUMNS,
    DEPTH,
    EDGES,
    FEATURE_LAG,
    RESIDUAL,
    SEQUENCE,
    SPREAD,
)
from sapper_workers.learning.labelled_rows import (
    PATCH_ROWS,
    ROWS_BEFORE,
    SLACK_ROWS,
    LabelledCells,
    LabelledRows,
)
from sapper_workers.model.file import Model, Part
from sapper_workers.records import Geometry, Reason, Scored

CHANNELS = 9
"""The channels that are stored around a reference. Formats 1 and 2 stored 7."""
_ECHO_ROWS = slice(
    ROWS_BEFORE - SLACK_ROWS - inference.LAG, ROWS_BEFORE + SLACK_ROWS + inference.LAG + 1
)
_FRAME_ROWS = slice(ROWS_BEFORE - SLACK_ROWS - 1 + FEATURE_LAG - SEQUENCE // 2, PATCH_ROWS)
_FRAME = slice(EDGES.start, BANDS.stop)
_BOUNCE_GAINS = np.array([8, 32], np.float32)  # for the shift and the log scale, before arcsinh
_STEPS = 8  # to a unit of the compressed value; the error is far under the ground's own noise


def _get_shapes(channels: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array for patch reference."""
    echo_rows = _ECHO_ROWS.stop - _ECHO_ROWS.start
    return {
        "echoes": (echo_rows, channels, DEPTH),
        "bounce": (echo_rows, channels, 2),
        "spreads": (channels, DEPTH),
        "frames": (_FRAME_ROWS.stop - _FRAME_ROWS.start, channels, _FRAME.stop - _FRAME.start),
        "reasons": (PATCH_ROWS, channels),
        "near": (2 * SLACK_ROWS + 1, channels),
        "mine": (),
    }


def _quantize(values: NDArray[Any]) -> NDArray[np.int8]:
    return np.asarray(np.rint(values * _STEPS).clip(-127, 127), np.int8)


def _select_channels(geometry: Geometry, middle: int) -> list[int]:
    """Return neighbours of `middle` on both sides, or on one where the array ends."""
    neighbours, chosen = find_neighbours(geometry), [middle]
    for side in (0, 2) * CHANNELS:
        other = int(neighbours[chosen[-1 if side else 0], side])
        if other >= 0 and len(chosen) < CHANNELS:
            chosen.insert(len(chosen) if side else 0, other)
    return chosen


def pack_references(patches: Sequence[LabelledRows]) -> Part:
    """Return the model's part "references" for `patches`."""
    part = {
        name: np.zeros((len(patches), *shape), np.int8)
        for name, shape in _get_shapes(CHANNELS).items()
    }
    part["reasons"][...] = Reason.MISSING
    for index, patch in enumerate(patches):
        (label,) = patch.labels
        near = np.zeros(patch.scored.reasons.shape, bool)
        near[tuple(label.cells.T)] = True
        chosen = _select_channels(patch.geometry, int(near.sum(0).argmax()))
        values, near, used = patch.scored.values[:, chosen], near[:, chosen], slice(len(chosen))
        spread = values[ROWS_BEFORE, :, SPREAD]
        in_reach = (
            np.convolve(near.any(0), np.ones(3))[1:-1, None] > 0
        )  # channels that the HMM's map reads
        part["echoes"][index, :, used] = _quantize(
            np.arcsinh(values[_ECHO_ROWS, :, RESIDUAL] / spread)
        )
        bounce = values[_ECHO_ROWS, :, BOUNCE_DEVIATIONS]
        part["bounce"][index, :, used] = _quantize(2 * np.arcsinh(bounce * _BOUNCE_GAINS))
        part["spreads"][index, used] = _quantize(2 * np.log(spread))
        part["frames"][index, :, used] = _quantize(
            np.arcsinh(values[_FRAME_ROWS, :, _FRAME]) * 2 * in_reach
        )
        part["reasons"][index, :, used] = patch.scored.reasons[:, chosen]
        part["near"][index, :, used] = near[ROWS_BEFORE - SLACK_ROWS : ROWS_BEFORE + SLACK_ROWS + 1]
        part["mine"][index] = label.mine
    return part


def unpack_references(model: Model) -> LabelledRows:
    part = model.get_part("references")
    count = part.get("mine", np.empty(0)).size
    channels = np.atleast_1d(part.get("near", 0)).shape[-1]
    shapes = _get_shapes(channels)
    valid = all(name in part and part[name].shape == (count, *s) for name, s in shapes.items())
    if not (valid and part["mine"].any() and part["near"].any((1, 2)).all()):
        raise InputError(
            f"the model {model.name} holds no reference mines, so nothing learned from it could "
            "be checked: start from one that `sapper train` made"
        )
    values = np.zeros((count, PATCH_ROWS, channels, COLUMNS), np.float32)
    spread = np.exp(part["spreads"][:, None] / np.float32(2 * _STEPS))
    values[..., SPREAD] = spread
    values[:, _ECHO_ROWS, :, RESIDUAL] = np.sinh(part["echoes"] / np.float32(_STEPS)) * spread
    values[:, _FRAME_ROWS, :, _FRAME] = np.sinh(part["frames"] / np.float32(2 * _STEPS))
    bounce = np.sinh(part["bounce"] / np.float32(2 * _STEPS)) / _BOUNCE_GAINS
    values[:, _ECHO_ROWS, :, BOUNCE_DEVIATIONS] = bounce
    labels = [
        LabelledCells(
            np.argwhere(near) + np.array([index * PATCH_ROWS + ROWS_BEFORE - SLACK_ROWS, 0]),
            bool(mine),
        )
        for index, (near, mine) in enumerate(zip(part["near"], part["mine"], strict=True))
    ]
    reasons = part["reasons"].astype(np.uint8).reshape(-1, channels)
    geometry = Geometry(64, 0.1, 0.075, tuple(NEIGHBOUR_SPACING_M * i for i in range(channels)))
    return LabelledRows(geometry, Scored(values.reshape(-1, channels, COLUMNS), reasons), labels)


def attenuate_mines(rows: LabelledRows, gain: float) -> LabelledRows:
    """Return the mines as the network would see them in soil with more loss."""
    values = rows.scored.values.copy()
    values[..., RESIDUAL] *= gain
    mines = [label for label in rows.labels if label.mine]
    return replace(rows, scored=Scored(values, rows.scored.reasons), labels=mines)
