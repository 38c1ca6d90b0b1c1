"""Rows that stand for no ground, from which the workers estimate a background before scoring."""

import numpy as np

from sapper_workers.layout import PAD_ROWS
from sapper_workers.records import I64, UNUSABLE, Reason, Rows

_MIN_WARM_UP_ROWS = 80


def _select_rows(rows: Rows, indices: list[int] | I64) -> Rows:
    selected = Rows._make(column[indices] for column in rows)
    for name in ("along_m", "from_m", "to_m"):
        selected.marks[name] = np.nan
    return selected


def build_reset_row(rows: Rows) -> Rows:
    """Return the row that makes the workers discard their background, to precede `rows`."""
    reset = _select_rows(rows, [0])
    reset.traces[:], reset.reasons[:] = 0, Reason.RESET
    return reset


def build_warm_up_rows(rows: Rows) -> Rows:
    """Return the ground of `rows`, forward and backward repeatedly, followed by padding."""
    ground = np.flatnonzero(~np.isnan(rows.marks["along_m"]))
    order = np.resize(np.r_[ground, ground[::-1]], max(_MIN_WARM_UP_ROWS, 2 * len(ground)))[::-1]
    marks, traces, reasons = _select_rows(rows, np.r_[order, [0] * PAD_ROWS])
    # Noise-free traces of level ground repeat exactly, and may be the only background there is.
    for channel in np.flatnonzero((reasons == Reason.REPEATED).any(0)):
        if len(usable := np.flatnonzero(rows.reasons[:, channel] < UNUSABLE)):
            repeated = np.flatnonzero(reasons[: len(order), channel] == Reason.REPEATED)
            nearest = usable[np.abs(usable - order[repeated, None]).argmin(1)]
            traces[repeated, channel] = rows.traces[nearest, channel]
            reasons[repeated, channel] = rows.reasons[nearest, channel]
    reasons[-PAD_ROWS:], traces[-PAD_ROWS:] = Reason.MISSING, 0
    return Rows(marks, traces, reasons)
