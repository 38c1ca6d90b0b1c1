"""The open lane's latest position, motion and channel states. It reads no clock."""

import math
from collections import deque

import numpy as np

from sapper_daemon.runtime.batch import Batch
from sapper_protocol.outbound import Motion
from sapper_workers.alarms.array_output import ArrayOutput
from sapper_workers.coverage.cells import CellStatus, decode_cell
from sapper_workers.coverage.faults import find_coverage_faults
from sapper_workers.records import UNUSABLE, Reason, Stretch

SPEED_WINDOW_S = 1.0
LATENCY_WINDOW_S = 2.0
MIN_MOVEMENT_M = 0.01


class LaneStatus:
    def __init__(self, channel_count: int, first_batch: Batch) -> None:
        self.along_m, self.is_calibrated = first_batch.along_m, first_batch.is_calibrated
        self.decided_m: float | None = None
        self.decision_lag_m: float | None = None
        self.pending_coverage: list[Stretch] = []
        self.channels: list[CellStatus] = []
        self.faults: dict[str, str] = {}
        """Those that the latest rows show."""
        self._cells = np.full(channel_count, Reason.LEARNING, np.uint16)
        self._reasons = np.full(channel_count, Reason.LEARNING, np.uint8)
        self._channel_key = b""
        self._latest_decided_m: float | None = None
        self._positions: deque[tuple[float, float]] = deque()
        self._latencies: deque[tuple[float, float]] = deque()  # in descending order of latency
        self._direction: Motion | None = None
        self._movement_m: float | None = None
        self._movement_time = first_batch.arrival_time
        self._is_flushed = False
        self._update_channels()

    def apply_batch(self, batch: Batch, output: ArrayOutput | None, is_live: bool) -> None:
        self.along_m, self.is_calibrated = batch.along_m, batch.is_calibrated
        if batch.is_flush:
            self._is_flushed = True
        elif not batch.is_published:
            self._update_motion(batch)
        if output is None:
            return
        if not math.isnan(output.decided_m):
            self._latest_decided_m = output.decided_m
            if not (batch.is_flush or batch.is_published):
                self.decision_lag_m = abs(batch.along_m - output.decided_m)
        # On a live lane these two change together, so that the coverage reaches `decided_m`.
        if batch.reports_progress or not is_live:
            self.decided_m = self._latest_decided_m
            self.pending_coverage = [Stretch(*fields) for fields in batch.pending_coverage]
        if batch.is_flush:
            return
        if len(output.reasons):
            self._reasons = output.reasons
        if len(output.cells):
            self._cells = output.cells
        self._update_channels()

    def add_latency(self, latency_s: float, now: float) -> None:
        while self._latencies and self._latencies[-1][1] <= latency_s:
            self._latencies.pop()
        self._latencies.append((now, latency_s))
        while self._latencies[0][0] < now - LATENCY_WINDOW_S:
            self._latencies.popleft()

    @property
    def latency_s(self) -> float:
        """The maximum over the `LATENCY_WINDOW_S` up to the latest batch."""
        return self._latencies[0][1] if self._latencies else 0.0

    def get_motion(self, now: float) -> Motion | None:
        if self._is_flushed or now - self._movement_time > SPEED_WINDOW_S:
            return "standing"
        return self._direction

    def get_speed_kmh(self, now: float) -> float | None:
        """Negative in reverse."""
        if self.get_motion(now) == "standing":
            return 0.0
        if len(self._positions) < 2:
            return None
        (start_time, start_m), (end_time, end_m) = self._positions[0], self._positions[-1]
        return 3.6 * (end_m - start_m) / (end_time - start_time)

    def _update_motion(self, batch: Batch) -> None:
        positions, now = self._positions, batch.arrival_time
        if not positions or now > positions[-1][0]:
            positions.append((now, batch.along_m))
        while positions[0][0] < now - SPEED_WINDOW_S:
            positions.popleft()
        if self._movement_m is None:
            self._movement_m = batch.along_m
        elif abs(step_m := batch.along_m - self._movement_m) >= MIN_MOVEMENT_M:
            direction: Motion = "forward" if step_m > 0 else "reverse"
            while direction != self._direction and len(positions) > 2:
                positions.popleft()
            self._direction, self._is_flushed = direction, False
            self._movement_m, self._movement_time = batch.along_m, now

    def _update_channels(self) -> None:
        """A failed check shows at once, while the measured cells lag the array."""
        key = self._reasons.tobytes() + self._cells.tobytes()
        if key == self._channel_key:
            return
        self._channel_key = key
        is_unexamined = (self._reasons >= UNUSABLE) | (self._reasons == Reason.ODOMETER)
        cells = np.where(is_unexamined, self._reasons, self._cells)
        self.channels = [decode_cell(cell) for cell in cells.tolist()]
        self.faults = find_coverage_faults(cells)
        if (self._reasons >= UNUSABLE).all():
            reason = self.channels[0].reason
            self.faults = {"no_usable_channel": f"no channel has usable traces ({reason})"}
