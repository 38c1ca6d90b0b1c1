"""Quantises the predictor's outputs into cells, with smoothing that keeps coverage compact."""

import numpy as np
from numpy.typing import NDArray

from sapper_workers.coverage.cells import (
    DEPTH_SHIFT,
    DEPTH_STEP_M,
    EXAMINED_LEVEL,
    LEVEL_EDGES,
    LEVEL_SHIFT,
    MAX_DEPTH_STEPS,
    REFERENCE_DEPTH_STEPS,
    Cells,
)
from sapper_workers.coverage.predictor import (
    CAUSES,
    DEPTH_SLOPE,
    FIRST_CAUSE,
    LOGIT,
    NOVELTY,
    THRESHOLD_SLOPE,
    WRONG_SCALE_LOGIT,
)
from sapper_workers.coverage.statistics import ALONG_4, BAND_COUNT
from sapper_workers.coverage.window import OWN, Features, has_tone
from sapper_workers.kernels.jit import inline_kernel, lean_kernel
from sapper_workers.records import F32, Reason

_EDGE_LOGITS = np.log(np.array(LEVEL_EDGES) / (1 - np.array(LEVEL_EDGES)))
_CAUSES = np.array(CAUSES, np.int64)
_CLUTTER, _ATTENUATION = int(Reason.CLUTTER), int(Reason.ATTENUATION)
_DISTORTED, _LEARNING = int(Reason.DISTORTED), int(Reason.LEARNING)
_ODOMETER, _INTERFERENCE = int(Reason.ODOMETER), int(Reason.INTERFERENCE)

_SMOOTHING = 0.12  # for each block: a time constant of 2.5 m
_MAX_LOGIT = 5.0
_MAX_EXCESS = 1.0  # of the smoothed logit over the present one, so that a loss shows at once
_MAX_DEFICIT = 2.0
_HYSTERESIS = 0.2  # logits
_DEPTH_HYSTERESIS = 0.5  # steps
_LEVEL_HOLD_BLOCKS = 4  # before the level may rise
_DETAIL_HOLD_BLOCKS = 24  # before the depth may rise, or the cause change
_WRONG_SCALE_ON, _WRONG_SCALE_OFF = 3.0, 0.0
_MAX_ATTENUATED_POWER = np.log(2 * 0.012**2)  # of soil clutter at the reference mine's depth

CHANNEL_LEVEL = np.dtype(
    [
        ("is_active", "?"),  # whether the fields below follow valid features
        ("has_wrong_scale", "?"),
        ("logit", "f8"),  # smoothed
        ("depth_slope", "f8"),
        ("wrong_scale_logit", "f8"),
        ("level", "i8"),  # as reported
        ("depth_steps", "i8"),
        ("cause", "i8"),
        ("age", "i8"),  # blocks since those changed
    ],
    align=True,
)


@inline_kernel
def _softplus(value: float) -> float:
    return float(max(value, 0.0) + np.log1p(np.exp(-abs(value))))


@inline_kernel
def _find_level(logit: float) -> int:
    level = 0
    for edge in _EDGE_LOGITS:
        level += logit >= edge
    return level


@inline_kernel
def _find_cause(outputs: F32, statistics: F32) -> int:
    if has_tone(statistics):
        return _INTERFERENCE
    best = 0
    for index in range(1, len(_CAUSES)):
        best = index if outputs[FIRST_CAUSE + index] > outputs[FIRST_CAUSE + best] else best
    if outputs[NOVELTY] > 1 and _CAUSES[best] == _CLUTTER:
        return _DISTORTED
    power = 0.5 * (statistics[ALONG_4 * BAND_COUNT + 2] + statistics[ALONG_4 * BAND_COUNT + 3])
    is_attenuated = _CAUSES[best] == _CLUTTER and power < _MAX_ATTENUATED_POWER
    return _ATTENUATION if is_attenuated else int(_CAUSES[best])


@inline_kernel
def _smooth_outputs(state: np.void, outputs: F32, threshold_excess: float) -> None:
    logit = outputs[LOGIT] - _softplus(outputs[THRESHOLD_SLOPE]) * threshold_excess
    # Outside the data that it was fitted to, the predictor is not evidence.
    logit = min(logit, _MAX_LOGIT - 20 * max(outputs[NOVELTY] - 0.85, 0.0))
    logit = logit if logit > -_MAX_LOGIT else -_MAX_LOGIT
    rate = _SMOOTHING if state["is_active"] else 1.0
    smoothed = state["logit"] + (logit - state["logit"]) * rate
    max_excess = min(max(0.5 * logit, 0.3 * _MAX_EXCESS), _MAX_EXCESS)
    state["logit"] = min(max(smoothed, logit - _MAX_DEFICIT), logit + max_excess)
    state["depth_slope"] += (_softplus(outputs[DEPTH_SLOPE]) - state["depth_slope"]) * rate
    wrong_scale = min(max(outputs[WRONG_SCALE_LOGIT], -_MAX_LOGIT), 2 * _MAX_LOGIT)
    previous = state["wrong_scale_logit"] if state["is_active"] else 0.0
    state["wrong_scale_logit"] = previous + (wrong_scale - previous) * 2 * _SMOOTHING


@inline_kernel
def _update_level(state: np.void, cause: int, max_depth_steps: int) -> None:
    logit, level, depth_steps = state["logit"], state["level"], state["depth_steps"]
    margin = (logit - _EDGE_LOGITS[EXAMINED_LEVEL - 1]) / max(state["depth_slope"], 1e-3)
    depth = min(max(REFERENCE_DEPTH_STEPS + margin, 0.0), 2.0 * MAX_DEPTH_STEPS)
    is_new, age = not state["is_active"], state["age"]
    has_risen = age >= _LEVEL_HOLD_BLOCKS and _find_level(logit - _HYSTERESIS) > level
    if is_new or has_risen or _find_level(logit + _HYSTERESIS) < level:
        level = _find_level(logit)
    has_deepened = age >= _DETAIL_HOLD_BLOCKS and depth > depth_steps + 1 + _DEPTH_HYSTERESIS
    if is_new or has_deepened or depth < depth_steps - _DEPTH_HYSTERESIS:
        depth_steps = int(depth)
    if level == state["level"] and not is_new and age < _DETAIL_HOLD_BLOCKS:
        cause = state["cause"]
    # A radar fault can be repaired, and costs unequal mines unequally, so it has a stricter limit.
    if level > EXAMINED_LEVEL or (level == EXAMINED_LEVEL and cause <= _ATTENUATION):
        depth_steps, cause = max(min(depth_steps, max_depth_steps), REFERENCE_DEPTH_STEPS), 0
    else:
        depth_steps = min(depth_steps, REFERENCE_DEPTH_STEPS - 1)
    state["age"] += 1
    if is_new or level != state["level"] or depth_steps != state["depth_steps"]:
        state["level"], state["depth_steps"], state["cause"], state["age"] = (
            level,
            depth_steps,
            cause,
            0,
        )
    elif cause != state["cause"] and age >= _DETAIL_HOLD_BLOCKS:
        state["cause"], state["age"] = cause, 0


@lean_kernel
def assign_levels(
    states: NDArray[np.void],
    features: Features,
    outputs: F32,
    threshold_excess: float,
    max_depth_m: float,
    cells: Cells,
) -> None:
    """Fill `cells` [block, channel]."""
    max_depth_steps = min(int(max_depth_m / DEPTH_STEP_M + 0.25), MAX_DEPTH_STEPS)
    for block in range(len(cells)):
        wrong_scale_sum = 0.0
        for channel in range(len(states)):
            state, fault = states[channel], features.faults[block, channel]
            if fault or not features.valid[block, channel]:
                state["is_active"] = False
                cells[block, channel] = fault if fault else _LEARNING | 1 << LEVEL_SHIFT
                continue
            _smooth_outputs(state, outputs[block, channel], threshold_excess)
            cause = _find_cause(outputs[block, channel], features.vectors[block, channel, OWN])
            _update_level(state, cause, max_depth_steps)
            state["is_active"] = True
            limit = _WRONG_SCALE_OFF if state["has_wrong_scale"] else _WRONG_SCALE_ON
            wrong_scale_sum += state["wrong_scale_logit"] - limit
            fields = (state["level"] + 1) << LEVEL_SHIFT | state["depth_steps"] << DEPTH_SHIFT
            cells[block, channel] = state["cause"] | fields
        for channel in range(len(states)):
            states[channel]["has_wrong_scale"] = wrong_scale_sum > 0
            if wrong_scale_sum > 0 and states[channel]["is_active"]:
                cells[block, channel] = _ODOMETER
