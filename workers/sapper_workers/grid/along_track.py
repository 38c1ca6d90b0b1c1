"""Resamples scans at arbitrary positions into rows at even steps along the track.

Scans closer than a step are averaged, and rows are interpolated between those averages. Standing
still adds nothing. A reversal or a jump ends a pass, and blank rows separate it from the next.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.grid.calibration import MAX_STEP_M
from sapper_workers.kernels.jit import inline_kernel, inner_kernel, lean_kernel
from sapper_workers.kernels.matmul import allocate_aligned
from sapper_workers.kernels.simd import VECTOR_WIDTH, load, store
from sapper_workers.layout import PAD_ROWS, WINDOW
from sapper_workers.records import F32, F64, MARK, U8, UNUSABLE, Reason, Rows

REVERSAL_M = 0.6
"""Rolling back by less than this does not start a new pass."""
_GAP_SPACINGS = 1.75  # scans this many spacings apart have lost one between them
_STEP_TOLERANCE = 1e-4  # of a step: odometers are rounded
_MAX_USUAL_STEP_M = 0.25
_MISSING, _COARSE_STEP = int(Reason.MISSING), int(Reason.COARSE_STEP)
_MAX_ROWS_PER_SCAN = 2 * PAD_ROWS + 16  # that one scan can give
_OUTPUT_CAPACITY = 256 + _MAX_ROWS_PER_SCAN

_CURSOR = np.dtype(
    [
        ("step_m", "f8"),
        ("spacing_m", "f8"),  # the larger of the step and the radar's own spacing
        ("scan_step_m", "f8"),  # between the last two groups, unless scans were lost there
        ("previous_step_m", "f8"),  # between them in any case
        ("interval_ns", "f8"),
        ("low_m", "f8"),  # all ground between these two has been accounted for
        ("high_m", "f8"),
        ("rollback_m", "f8"),  # the furthest that the vehicle rolled back outside those; or NaN
        ("now_m", "f8"),  # the latest scan, and its number
        ("scan", "i8"),
        ("direction", "f8"),  # 1 or -1; 0 until the vehicle first moves
        ("front_m", "f8"),  # the furthest scan of this pass; NaN between passes
        ("closed_m", "f8"),  # the furthest scan of the last group
        ("last_m", "f8"),  # that group's mean position
        ("sum_m", "f8"),  # of the open group's positions
        ("members", "i8"),
        ("next", "i8"),  # the next row lies at this many steps
        ("rows", "i8"),  # written to the output so far
    ],
    align=True,
)


class _State(NamedTuple):
    cursor: NDArray[np.void]  # [1] of _PLACE
    sums: F32  # [channel, sample]: the open group
    counts: F64  # [channel]: its usable traces
    worst: U8  # [channel]: their worst reason, or if there are none, that of the latest trace
    last: F32  # [channel, sample]: the last group's mean
    last_reasons: U8
    marks: NDArray[np.void]  # the output
    traces: F32
    reasons: U8


@inner_kernel
def _append_blank_row(state: _State, along_m: float, one_m: float, other_m: float) -> int:
    """Start a blank row that accounts for the ground between two positions."""
    cursor = state.cursor[0]
    row = cursor["rows"]
    cursor["rows"] += 1
    mark = state.marks[row]
    mark["along_m"], mark["needed_m"], mark["scan"] = along_m, cursor["now_m"], cursor["scan"]
    mark["from_m"], mark["to_m"] = min(one_m, other_m), max(one_m, other_m)
    mark["step_m"], mark["interval_ns"] = cursor["step_m"], cursor["interval_ns"]
    if not np.isnan(along_m):
        cursor["low_m"], cursor["high_m"] = (
            min(cursor["low_m"], mark["from_m"]),
            max(cursor["high_m"], mark["to_m"]),
        )
    for channel in range(state.reasons.shape[1]):
        state.reasons[row, channel] = _MISSING
    for offset in range(0, state.last.size, VECTOR_WIDTH):
        store(state.traces[row], offset, 0.0)
    return int(row)


@inner_kernel
def _append_row(state: _State, fraction: float) -> None:
    """Write the next row, `fraction` of the way from the last group to the open one; NaN: blank."""
    cursor = state.cursor[0]
    along_m, half_m = (
        cursor["next"] * cursor["step_m"],
        0.5 * cursor["step_m"] * cursor["direction"],
    )
    cursor["next"] += int(cursor["direction"])
    edge_m = cursor["high_m"] if half_m > 0 else cursor["low_m"]
    # The first row on new ground starts exactly where the ground accounted for ends.
    behind_m = edge_m if abs(along_m - edge_m) < 1.5 * cursor["step_m"] else along_m - half_m
    if (along_m + half_m - edge_m) * half_m <= 1e-9:
        behind_m = along_m - half_m
    row = _append_blank_row(state, along_m, behind_m, along_m + half_m)
    for channel in range(0 if np.isnan(fraction) else len(state.counts)):
        old, new = state.last_reasons[channel], state.worst[channel]
        state.reasons[row, channel] = old if fraction < 0.5 else new
        if state.reasons[row, channel] >= UNUSABLE:
            continue
        if cursor["scan_step_m"] > MAX_STEP_M:
            state.reasons[row, channel] = max(state.reasons[row, channel], _COARSE_STEP)
        weight = fraction if max(old, new) < UNUSABLE else np.rint(fraction + 1e-9)
        scale = weight / max(state.counts[channel], 1.0)
        for offset in range(channel * WINDOW, (channel + 1) * WINDOW, VECTOR_WIDTH):
            store(
                state.traces[row],
                offset,
                load(state.last, offset) * (1 - weight) + load(state.sums, offset) * scale,
            )


@inner_kernel
def _close_group(state: _State) -> None:
    cursor = state.cursor[0]
    mean_m = cursor["sum_m"] / cursor["members"]
    span_m = abs(mean_m - cursor["last_m"])
    scan_step_m = abs(cursor["front_m"] - cursor["closed_m"]) / cursor["members"]
    # A long step is a gap only once: after that it is the radar's spacing at this speed.
    usual_step_m = max(cursor["spacing_m"], min(cursor["previous_step_m"], _MAX_USUAL_STEP_M))
    is_gap = scan_step_m > _GAP_SPACINGS * usual_step_m and cursor["members"] == 1
    cursor["previous_step_m"] = scan_step_m
    cursor["scan_step_m"] = cursor["spacing_m"] if is_gap else scan_step_m
    while True:
        ahead_m = (mean_m - cursor["next"] * cursor["step_m"]) * cursor["direction"]
        if ahead_m < -_STEP_TOLERANCE * cursor["step_m"]:
            break
        fraction = min(max(1 - ahead_m / span_m, 0.0), 1.0)
        if is_gap:
            is_uncovered = min(ahead_m, span_m - ahead_m) > 0.5 * cursor["spacing_m"]
            fraction = np.nan if is_uncovered else np.rint(fraction)
        _append_row(state, fraction)
    _store_group(state, mean_m)


@inner_kernel
def _store_group(state: _State, mean_m: float) -> None:
    for channel in range(len(state.counts)):
        scale = 1 / max(state.counts[channel], 1.0)
        for offset in range(channel * WINDOW, (channel + 1) * WINDOW, VECTOR_WIDTH):
            store(state.last, offset, load(state.sums, offset) * scale)
            store(state.sums, offset, 0.0)
        state.last_reasons[channel], state.counts[channel] = state.worst[channel], 0
    cursor = state.cursor[0]
    cursor["closed_m"], cursor["last_m"], cursor["sum_m"], cursor["members"] = (
        cursor["front_m"],
        mean_m,
        0.0,
        0,
    )


@inline_kernel
def _add_to_group(state: _State, traces: F32, reasons: U8) -> None:
    cursor = state.cursor[0]
    cursor["front_m"] = cursor["now_m"]
    cursor["sum_m"] += cursor["now_m"]
    cursor["members"] += 1
    for channel in range(len(reasons)):
        reason = reasons[channel]
        if reason < UNUSABLE:
            state.worst[channel] = (
                max(state.worst[channel], reason) if state.counts[channel] else reason
            )
            state.counts[channel] += 1
            for offset in range(channel * WINDOW, (channel + 1) * WINDOW, VECTOR_WIDTH):
                store(state.sums, offset, load(state.sums, offset) + load(traces, offset))
        elif not state.counts[channel]:
            state.worst[channel] = reason


@lean_kernel
def _end_pass(state: _State, to_m: float) -> None:
    """Append the pass's last rows and padding. Unvisited ground up to `to_m` is missing."""
    cursor = state.cursor[0]
    if not np.isnan(cursor["front_m"]):
        if cursor["members"]:
            _close_group(state)
        if cursor["direction"] == 0:
            _start_pass(state, 1.0)
        if (cursor["next"] * cursor["step_m"] - cursor["front_m"]) * cursor[
            "direction"
        ] < 0.5 * cursor["step_m"]:
            _append_row(state, 0.0)
        for _ in range(PAD_ROWS):
            _append_blank_row(state, np.nan, np.nan, np.nan)
        cursor["front_m"] = np.nan
    for reached_m in (cursor["rollback_m"], to_m):
        edge_m = min(max(reached_m, cursor["low_m"]), cursor["high_m"])
        if abs(reached_m - edge_m) > 1e-6:
            _append_blank_row(state, 0.5 * (edge_m + reached_m), edge_m, reached_m)
    cursor["rollback_m"] = np.nan


@inline_kernel
def _start_pass(state: _State, direction: float) -> None:
    cursor = state.cursor[0]
    cursor["direction"] = direction
    cursor["next"] = int(np.rint(cursor["last_m"] / cursor["step_m"]))
    _append_row(state, 0.0)


@lean_kernel
def _consume_scans(state: _State, traces: F32, reasons: U8, odometer_m: F64, numbers: Any) -> int:
    """Consume scans until the output is nearly full, and return their number."""
    cursor = state.cursor[0]
    for scan in range(len(odometer_m)):
        if cursor["rows"] > len(state.marks) - _MAX_ROWS_PER_SCAN:
            return scan
        now_m = cursor["now_m"] = odometer_m[scan]
        cursor["scan"] = numbers[scan]
        if np.isnan(cursor["low_m"]):
            cursor["low_m"] = cursor["high_m"] = now_m
        moved_m = now_m - cursor["front_m"]
        if (
            abs(moved_m) > PAD_ROWS * cursor["step_m"]
            or moved_m * cursor["direction"] < -REVERSAL_M
        ):
            moved_m = np.nan
        if np.isnan(moved_m):
            edge_m = min(max(now_m, cursor["low_m"]), cursor["high_m"])
            first_m = np.rint(now_m / cursor["step_m"]) * cursor["step_m"]
            is_far = abs(first_m - edge_m) > cursor["step_m"]
            _end_pass(
                state,
                first_m - np.copysign(cursor["step_m"] / 2, now_m - edge_m) if is_far else edge_m,
            )
            cursor["direction"] = 0.0
            _add_to_group(state, traces[scan], reasons[scan])
            _store_group(state, now_m)
            continue
        if cursor["direction"] == 0 and abs(moved_m) > 0.25 * cursor["step_m"]:
            _start_pass(state, np.sign(moved_m))
        if moved_m * cursor["direction"] <= 0:
            is_outside = (
                max(cursor["low_m"] - now_m, now_m - cursor["high_m"]) > cursor["step_m"] / 2
            )
            if (
                is_outside
                and moved_m
                and not (now_m - cursor["rollback_m"]) * cursor["direction"] > 0
            ):
                cursor["rollback_m"] = now_m
            continue
        if cursor["members"] and abs(moved_m) > cursor["step_m"]:
            _close_group(state)
        _add_to_group(state, traces[scan], reasons[scan])
        if abs(now_m - cursor["closed_m"]) >= 0.6 * cursor["step_m"]:
            _close_group(state)
    return len(odometer_m)


class AlongTrackResampler:
    """One lane's rows."""

    STATE = ("_stream",)

    def __init__(self, channels: int) -> None:
        self._state = _State(
            cursor=np.zeros(1, _CURSOR),
            sums=allocate_aligned(channels, WINDOW),
            counts=np.zeros(channels),
            worst=np.zeros(channels, np.uint8),
            last=allocate_aligned(channels, WINDOW),
            last_reasons=np.zeros(channels, np.uint8),
            marks=np.zeros(_OUTPUT_CAPACITY, MARK),
            traces=allocate_aligned(_OUTPUT_CAPACITY, channels, WINDOW),
            reasons=np.zeros((_OUTPUT_CAPACITY, channels), np.uint8),
        )
        self._stream = self._state[:6]  # all but the output, which is empty between calls
        self._cursor = self._state.cursor[0]
        for name in ("low_m", "high_m", "front_m", "rollback_m"):
            self._cursor[name] = np.nan

    def set_grid(self, step_m: float, spacing_m: float, interval_ns: float) -> None:
        """Call before the first pass, or between two."""
        self._cursor["step_m"], self._cursor["interval_ns"] = step_m, interval_ns
        self._cursor["spacing_m"] = max(step_m, spacing_m)
        self._cursor["scan_step_m"] = self._cursor["previous_step_m"] = spacing_m

    def push(self, traces: F32, reasons: U8, odometer_m: F64, numbers: Any) -> list[Rows]:
        parts, offset = [], 0
        while offset < len(traces):
            offset += _consume_scans(
                self._state,
                traces[offset:],
                reasons[offset:],
                odometer_m[offset:],
                numbers[offset:],
            )
            parts.append(self._drain_output())
        return parts

    def end_pass(self) -> Rows:
        """The pass's last rows, and its padding."""
        _end_pass(self._state, float(self._cursor["low_m"]))
        return self._drain_output()

    def _drain_output(self) -> Rows:
        state, count = self._state, int(self._cursor["rows"])
        self._cursor["rows"] = 0
        return Rows._make(
            part[:count].copy() for part in (state.marks, state.traces, state.reasons)
        )
