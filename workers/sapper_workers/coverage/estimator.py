"""The coverage stage: combines each trace's reason with the predicted sensitivity."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_config.detection import DetectorSettings
from sapper_workers.coverage.cells import (
    DEPTH_SHIFT,
    EXAMINED_LEVEL,
    LEVEL_SHIFT,
    REASON_MASK,
    REFERENCE_DEPTH_STEPS,
    Cells,
)
from sapper_workers.coverage.levels import CHANNEL_LEVEL, assign_levels
from sapper_workers.coverage.predictor import PART_NAME, load_predictor, predict_outputs
from sapper_workers.coverage.statistics import BLOCK_ROWS
from sapper_workers.coverage.window import WINDOW_LAG, FeatureExtractor
from sapper_workers.detectors.registry import calibrate_detector
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.model.file import Model
from sapper_workers.records import F32, I64, U8, Geometry, Reason

MIN_RUN_ROWS = 8
"""A shorter run between two worse traces takes their reason: no detector has context there."""
_RING_ROWS = 16
_ODOMETER, _COPIED = int(Reason.ODOMETER), int(Reason.COPIED)
_LONG_WAVELENGTH = int(Reason.LONG_WAVELENGTH)
_GLITCH, _NOISE = int(Reason.GLITCH), int(Reason.NOISE)


class _DelayState(NamedTuple):
    counters: I64  # rows so far; the last row with an odometer fault
    reasons: U8  # [row, channel]: a ring; 0 in rows that stand for no ground
    last_reasons: U8  # [channel]: those of the last row given out
    block_cells: Cells  # [channel]: the newest block's


@inline_kernel
def _close_short_runs(state: _DelayState, row: int, channel: int) -> int:
    """Return `row`'s reason after a morphological closing along the track."""
    reason, last = state.reasons[row % _RING_ROWS, channel], state.last_reasons[channel]
    for ahead in range(1, MIN_RUN_ROWS if last > reason else 0):
        reason = max(reason, min(state.reasons[(row + ahead) % _RING_ROWS, channel], last))
    state.last_reasons[channel] = reason
    return np.int64(reason).item()


@inline_kernel
def _combine_cell(cell: int, trace_reason: int, has_odometer_fault: bool) -> int:
    reason = max(cell & REASON_MASK, trace_reason)
    if reason >= _COPIED:
        return reason
    if has_odometer_fault or cell & REASON_MASK == _ODOMETER:
        return _ODOMETER
    if not trace_reason:
        return cell
    reason = trace_reason
    # The predictor was not fitted to these conditions, so it gives only an upper bound.
    level = (
        0
        if reason == _LONG_WAVELENGTH
        else min((cell >> LEVEL_SHIFT & 0b111) - 1, EXAMINED_LEVEL - 1)
    )
    depth_steps = min(cell >> DEPTH_SHIFT, REFERENCE_DEPTH_STEPS - 1) if level else 0
    return reason | (level + 1) << LEVEL_SHIFT | depth_steps << DEPTH_SHIFT


@lean_kernel
def _combine_rows(
    state: _DelayState, marks: NDArray[np.void], reasons: U8, block_cells: Cells, cells: Cells
) -> None:
    block = 0
    for index in range(len(marks)):
        row, is_ground = state.counters[0], not np.isnan(marks[index]["along_m"])
        state.counters[0] += 1
        completes_block = row % BLOCK_ROWS == BLOCK_ROWS - 1
        glitch_count = 0
        for channel in range(reasons.shape[1]):
            glitch_count += reasons[index, channel] == _GLITCH
        # Noise that makes most traces glitch is in the others too.
        least_reason = _NOISE if 2 * glitch_count > reasons.shape[1] else 0
        for channel in range(reasons.shape[1]):
            reason = max(np.int64(reasons[index, channel]).item(), least_reason) if is_ground else 0
            if reason == _ODOMETER:
                state.counters[1], reason = row, 0
            state.reasons[row % _RING_ROWS, channel] = reason
            if completes_block:
                state.block_cells[channel] = block_cells[block, channel]
        block += completes_block
        # An odometer fault is found late, so it also applies to the rows still held here.
        has_odometer_fault = row - state.counters[1] <= WINDOW_LAG
        for channel in range(reasons.shape[1]):
            reason = _close_short_runs(state, row - WINDOW_LAG, channel)
            cell = np.int64(state.block_cells[channel]).item()
            cells[index, channel] = _combine_cell(cell, reason, has_odometer_fault)


class CoverageEstimator:
    """One lane's cells, for the detector `detector` of `model` at `threshold`."""

    STATE = ("_extractor", "_levels", "_delay")
    lag = WINDOW_LAG
    """A row of cells describes the ground this many rows earlier."""

    def __init__(self, geometry: Geometry, model: Model, settings: DetectorSettings) -> None:
        self._settings = settings
        self._extractor = FeatureExtractor(geometry)
        self._levels = np.zeros(geometry.channels, CHANNEL_LEVEL)
        self._delay = _DelayState(
            counters=np.array([0, -_RING_ROWS]),
            reasons=np.zeros((_RING_ROWS, geometry.channels), np.uint8),
            last_reasons=np.zeros(geometry.channels, np.uint8),
            block_cells=np.full(geometry.channels, Reason.LEARNING, np.uint16),
        )
        self.set_model(model)

    def set_model(self, model: Model) -> None:
        name, threshold = self._settings.name, calibrate_detector(model, self._settings).threshold
        self._predictor = load_predictor(model.get_part(PART_NAME), name, threshold)

    def push(self, marks: NDArray[np.void], values: F32, reasons: U8) -> Cells:
        """Return cells [row, channel] for the channel stage's `values` and `reasons`."""
        features, predictor = self._extractor.push(marks, values, reasons), self._predictor
        block_cells = np.empty(features.valid.shape, np.uint16)
        if len(block_cells):
            outputs = predict_outputs(predictor, features)
            limits = predictor.threshold_excess, predictor.max_depth_m
            assign_levels(self._levels, features, outputs, *limits, block_cells)
        cells = np.empty(reasons.shape, np.uint16)
        _combine_rows(self._delay, marks, reasons, block_cells, cells)
        return cells
