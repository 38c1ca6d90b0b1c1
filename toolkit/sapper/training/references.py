"""Choosing the reference mines and false alarms that ship inside a model."""

import zlib
from collections.abc import Sequence

import numpy as np

from sapper.simulator import draw_lane
from sapper.training.lanes import PreparedLane, prepare_simulation
from sapper.training.site_labels import label_lane
from sapper_config.base import InputError
from sapper_config.detection import DEFAULT_DETECTOR, DetectorSettings
from sapper_workers.detectors.columns import HMM
from sapper_workers.learning.labelled_rows import (
    LabelledRows,
    extract_patch,
    fill_sequence_columns,
    find_false_peaks,
    score_cells,
    score_labels,
)
from sapper_workers.learning.references import pack_references, unpack_references
from sapper_workers.learning.units import LayerInputs, extract_layer_inputs, pack_mine_bank
from sapper_workers.model.file import Model, Part
from sapper_workers.model.score_calibration import get_calibration

MAX_BYTES = 700_000
"""Of the compressed references."""
HEADROOM = 1.0
"""A reference mine scores this far over the threshold, which leaves learning room to move."""
_MINE_BANK_SIZE = 1100
_MINE_BANK_SEEDS = range(20_000, 20_050)


def _extract_false_alarms(lane: PreparedLane, model: Model) -> list[LabelledRows]:
    """Return the highest false peak of the network, and that of the HMM."""
    rows = fill_sequence_columns(label_lane(lane), model, HMM.name)
    along_m, selected = lane.marks["along_m"], []
    for detector in (DEFAULT_DETECTOR, HMM.name):
        scores = score_cells(rows, model, detector)
        for label in find_false_peaks(rows, scores, 1):
            row, channel = label.cells[scores[tuple(label.cells.T)].argmax()]
            position_m = along_m[row], lane.geometry.channel_across_m[channel]
            selected.append(
                extract_patch(lane.geometry, along_m, lane.scored, position_m, mine=False)
            )
    return selected


def _build_mine_bank(model: Model, lanes: Sequence[PreparedLane], threshold: float) -> Part:
    """Return the lanes' mines, and those of many simulated radars and soils.

    Without the simulated ones, digs could learn that another radar's mines are clutter.
    """
    drawn = map(prepare_simulation, map(draw_lane, _MINE_BANK_SEEDS))
    parts = []
    for subset, limit in ((lanes, _MINE_BANK_SIZE // 2), (drawn, _MINE_BANK_SIZE)):
        mines = extract_layer_inputs(map(label_lane, subset), model, threshold, 1)
        selected = np.flatnonzero(mines.margins[:, 0] > -0.5)
        chosen = np.random.default_rng(0).permutation(selected)[:limit]
        parts.append((mines.inputs[chosen], mines.margins[chosen]))
    return pack_mine_bank(
        LayerInputs(*(np.concatenate(both)[:_MINE_BANK_SIZE] for both in zip(*parts, strict=True)))
    )


def with_references(model: Model, lanes: Sequence[PreparedLane]) -> Model:
    """Add the mine bank and as many references as fit. `model` must be otherwise complete."""
    mines = [
        extract_patch(
            lane.geometry, lane.marks["along_m"], lane.scored, (m.along_m, m.across_m), True
        )
        for lane in lanes
        for m in lane.mines
    ]
    threshold = get_calibration(model, DetectorSettings()).threshold
    packed = unpack_references(model.replace_part("references", pack_references(mines)))
    scores = score_labels([packed], model, DEFAULT_DETECTOR)
    selected = [
        mines[index] for index in np.argsort(scores) if scores[index] >= threshold + HEADROOM
    ]
    if not selected:
        raise InputError("the network finds no mine of its own training lanes: train for longer")
    false_alarms = [one for lane in lanes for one in _extract_false_alarms(lane, model)]
    bank = _build_mine_bank(model, lanes, threshold)
    for count in range(160, 0, -4):
        # The weakest mines are the first that learning would lose, so most are of those.
        weak_first = np.linspace(0, 1, min(count, len(selected))) ** 1.5
        spread = np.arange(len(weak_first)) + weak_first**2 * (len(selected) - len(weak_first))
        subset = np.random.default_rng(0).permutation(len(false_alarms))[: count // 3 + 1]
        part = pack_references(
            [selected[int(index)] for index in spread] + [false_alarms[index] for index in subset]
        )
        if sum(len(zlib.compress(array.tobytes())) for array in part.values()) < MAX_BYTES:
            break
    return (
        model.replace_part("references", part)
        .replace_part("crowd", bank)
        .replace_part("origin", {})
    )
