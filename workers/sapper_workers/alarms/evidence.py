"""What the channel stage saw around an object: its scores, and the radar image."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sapper_workers import layout
from sapper_workers.alarms.history import RowHistory
from sapper_workers.alarms.peaks import Peak
from sapper_workers.detectors.interface import ScoreColumn
from sapper_workers.kernels.row_buffer import KEPT_ROWS
from sapper_workers.records import Alarm, Evidence

HALF_ROWS = 12
_NEAR_ROWS = 2
NEEDED_ROWS = layout.SEQUENCE_LAG + _NEAR_ROWS
"""Rows past a peak by which all of its evidence is known."""


def get_channel_scores(
    history: RowHistory, peak: Peak, columns: Iterable[ScoreColumn]
) -> dict[str, float]:
    """Return the highest single-channel score near `peak` in each of `columns`."""
    channels, scores = slice(max(peak.channel - 1, 0), peak.channel + 2), {}
    for name, column, lag in columns:
        rows = history.values.get_rows(peak.row + lag - _NEAR_ROWS, peak.row + lag + _NEAR_ROWS + 1)
        scores[name] = float(rows[:, channels, column].max())
    return scores


def build_evidence(history: RowHistory, row: int, across_m: float, newest_row: int) -> Evidence:
    """Return the ground around `row` and `across_m`, as far as it is known at `newest_row`."""
    values, channel = history.values, history.find_channel(row, across_m)
    first, stop = row - HALF_ROWS, min(row + HALF_ROWS, newest_row) + 1
    path = np.full(stop - first, -1)
    if newest_row >= row + layout.SEQUENCE_LAG:
        bounds = values.get_row(row + layout.SEQUENCE_LAG)[channel, layout.PATH]
        starts = bounds.astype(int) + HALF_ROWS - layout.SEQUENCE // 2
        for state in range(3):
            path[starts[state] : starts[state + 1]] = state
    before, mark, after = history.marks.get_rows(row - 1, min(row + 1, newest_row) + 1)[[0, 1, -1]]
    is_reverse = before["along_m"] > mark["along_m"] or after["along_m"] < mark["along_m"]
    step_m = float(-mark["step_m"] if is_reverse else mark["step_m"])
    return Evidence(
        along=values.get_rows(first, stop)[:, channel, layout.RESIDUAL].copy(),
        across=values.get_row(row)[:, layout.RESIDUAL].copy(),
        channel=channel,
        from_m=float(mark["along_m"]) - HALF_ROWS * step_m,
        step_m=step_m,
        interval_ns=float(mark["interval_ns"]),
        path=tuple(path.tolist()),
    )


def build_wire_evidence(history: RowHistory, wire: Alarm, newest_row: int) -> Evidence:
    """Return the ground around a wire's middle, or around the oldest part that is still kept."""
    row = history.find_row(wire.along_m, newest_row - KEPT_ROWS + HALF_ROWS, newest_row)
    along_m, across_m = history.marks.get_row(row)["along_m"], wire.across_m
    if wire.ends_m and abs(along_m - wire.along_m) > 0.1 and wire.ends_m[0] != wire.ends_m[2]:
        fraction = (along_m - wire.ends_m[0]) / (wire.ends_m[2] - wire.ends_m[0])
        across_m = np.interp(fraction, (0, 1), wire.ends_m[1::2])
    evidence = build_evidence(history, row, across_m, newest_row)
    return replace(evidence, path=(-1,) * len(evidence.path))
