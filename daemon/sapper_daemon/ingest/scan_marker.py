"""Gives each scan of a lane its number, its position along the track and any fix."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from sapper_daemon.runtime.shared_state import SharedState
from sapper_daemon.storage.capture import FIX_FIELDS
from sapper_daemon.storage.recorder import ScanBlock
from sapper_daemon.storage.segment import MARK, TAG, Marks
from sapper_protocol.codec import Malformed
from sapper_protocol.inbound import Open, Scans
from sapper_workers.grid.gridder import MAX_ODOMETER_M
from sapper_workers.position.fixes import Fix
from sapper_workers.records import F64, I64

MAX_FIX_DELAY_S = 1.0
"""How long after its arrival the NMEA feed may hand a fix over."""
MAX_FIX_DELAY_MESSAGES = 64
"""How many messages after its scan a sender may send a fix."""
_EMPTY_MARK = np.array([(0, 0.0, *[math.nan] * 6, TAG)], MARK)


class ScanMarker:
    """`along_m` is the odometer reading of the scan before `received_count`, if that is known."""

    def __init__(self, lane: Open, shared: SharedState, along_m: float | None, now: float) -> None:
        self.along_m = along_m
        self._lane, self._shared = lane, shared
        self._shape = (len(lane.geometry.channel_across_m), lane.geometry.samples)
        self._dtype = np.dtype(lane.dtype)
        self._arrivals = deque([] if along_m is None else [(now, along_m)])
        self._recent_marks: deque[Marks] = deque(maxlen=MAX_FIX_DELAY_MESSAGES)

    def mark_scans(
        self, message: Scans, feed_fixes: Sequence[tuple[float, Fix]], now: float
    ) -> ScanBlock | None:
        """Return the scans that are new. `feed_fixes` have their arrival times."""
        shared, scans = self._shared, message.scans
        if scans.shape[1:] != self._shape or scans.dtype != self._dtype:
            raise Malformed(
                f"scans are {scans.dtype} {scans.shape[1:]}, "
                f"but the lane was opened for {self._dtype} {self._shape}"
            )
        stale_count = min(len(scans), max(0, shared.received_count - message.first))
        if stale_count:
            shared.counters.scans_duplicate += stale_count
            if stale_count == len(scans):
                return None
        marks = _EMPTY_MARK.repeat(len(scans) - stale_count)
        marks["number"] = np.arange(message.first + stale_count, message.first + len(scans))
        marks["odometer_m"] = odometer_m = self._compute_odometer_m(message, marks)

        if not self._arrivals:
            self._arrivals.append((now - 1e-3, float(odometer_m[0])))
        self._arrivals.append((now, float(odometer_m[-1])))
        if feed_fixes:
            self._attach_feed_fixes(marks, feed_fixes)
        if message.fixes:
            self._attach_message_fixes(marks, message, now)
        while self._arrivals[1][0] < now - MAX_FIX_DELAY_S:
            self._arrivals.popleft()

        self._recent_marks.append(marks)
        shared.counters.scans += len(marks)
        shared.counters.scans_missing += max(0, message.first - shared.received_count)
        self.along_m = float(odometer_m[-1])
        return ScanBlock(marks, scans[stale_count:], now)

    def _compute_odometer_m(self, message: Scans, marks: Marks) -> F64:
        origin_m, spacing_m = self._shared.origin_m, self._lane.geometry.scan_spacing_m
        if message.odometer_m is None:
            odometer_m: F64 = marks["number"] * spacing_m
        else:
            readings_m = message.odometer_m[-len(marks) :]
            if math.isnan(origin_m):
                origin_m = float(readings_m[0]) - int(marks["number"][0]) * spacing_m
            odometer_m = np.subtract(readings_m, origin_m, dtype=float)
        if max(map(abs, odometer_m.tolist())) >= MAX_ODOMETER_M:
            raise Malformed(f"a scan lies over {MAX_ODOMETER_M:.0f} m from the lane's first")
        self._shared.origin_m = origin_m
        return odometer_m

    def _attach_feed_fixes(self, marks: Marks, feed_fixes: Sequence[tuple[float, Fix]]) -> None:
        """Interpolate the odometer between the arrivals of messages."""
        fixes = np.array([(0, arrival, *fix) for arrival, fix in feed_fixes], float)
        times, positions_m = np.array(self._arrivals).T
        fixes[:, 0] = np.interp(fixes[:, 1], times, positions_m)
        indices = np.ceil(np.interp(fixes[:, 1], times[-2:], (-1, len(marks) - 1))).astype(int)
        _store_fixes(marks, np.maximum(indices, 0), fixes)

    def _attach_message_fixes(self, marks: Marks, message: Scans, now: float) -> None:
        previous, end = self._shared.received_count - 1, message.first + len(message.scans)
        rows = []
        for fix in message.fixes:
            scan, time_s = end if fix.scan is None else fix.scan, fix.time_s
            if time_s is None and self._lane.source != "replay":
                time_s = now
            position = (None, None) if fix.longitude is None else (fix.latitude, fix.longitude)
            if message.first > previous or scan > previous:
                rows.append((scan, time_s, *position, fix.uncertainty_m, fix.heading_deg))
        if rows:
            fixes, numbers, odometer_m = np.array(rows, float), marks["number"], marks["odometer_m"]
            indices = np.minimum(np.searchsorted(numbers, fixes[:, 0]), len(marks) - 1)
            if fixes[:, 0].min() < previous and self._recent_marks:
                earlier = np.concatenate(self._recent_marks)
                numbers = np.append(earlier["number"], numbers)
                odometer_m = np.append(earlier["odometer_m"], odometer_m)
            elif self.along_m is not None:
                numbers = np.append(previous, numbers)
                odometer_m = np.append(self.along_m, odometer_m)
            fixes[:, 0] = np.interp(fixes[:, 0], numbers, odometer_m)
            _store_fixes(marks, indices, fixes)


def _store_fixes(marks: Marks, indices: I64, fixes: F64) -> None:
    """Each fix is kept with the next scan; of several, the last."""
    for column, name in enumerate(FIX_FIELDS):
        marks[name][indices] = fixes[:, column]
