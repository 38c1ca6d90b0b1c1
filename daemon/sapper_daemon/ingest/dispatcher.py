"""Grids one lane's scans and dispatches them to the workers, as fast as fusion finishes them."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import structlog

from sapper_config.settings import Settings
from sapper_daemon.ingest.background import BackgroundScans, load_background, save_background
from sapper_daemon.ingest.scan_queue import ScanQueue
from sapper_daemon.runtime.batch import Batch, pack_batch, split_channels
from sapper_daemon.runtime.checkpoints import (
    INGEST_STAGE,
    CheckpointStore,
    restore_stage,
    save_stage,
)
from sapper_daemon.runtime.shared_state import SharedState
from sapper_daemon.storage.capture import FIX_FIELDS, build_frame_dtype, convert_to_geometry
from sapper_daemon.storage.recorder import CaptureRecorder, ScanBlock
from sapper_protocol.codec import Malformed, encode
from sapper_protocol.inbound import Background, Open
from sapper_workers.grid.gridder import Gridder
from sapper_workers.layout import STEP_M
from sapper_workers.records import Rows
from sapper_workers.state import preserve_state

MAX_BATCHES_IN_FLIGHT = 5  # one in each stage, and one queued
BATCH_BYTES = 4 << 20
BATCH_TRACES = 4096
CHECKPOINT_SCANS = 250
CHECKPOINT_INTERVAL_S = 2.0  # at least, for a sender that is only limited by our throughput
WARM_UP_ROWS = 250  # without a checkpoint, the stages relearn the background from these
MAX_CRASHES = 3
FLUSH_DELAY_S = 0.2  # from the last movement of a live lane
MIN_MOVEMENT_M = 0.01
PROGRESS_STEP_M = 0.2  # between the progress reports of a live lane

type Outboxes = list[Callable[[bytes], object]]

log = structlog.get_logger()


class BatchDispatcher:
    def __init__(
        self, lane: Open, settings: Settings, shared: SharedState, recorder: CaptureRecorder
    ) -> None:
        self.lane, self._settings, self._shared, self._recorder = lane, settings, shared, recorder
        self._geometry = convert_to_geometry(lane.geometry)
        max_scan_count = BATCH_BYTES // build_frame_dtype(lane).itemsize
        self.batch_size = max(1, min(max_scan_count, BATCH_TRACES // self._geometry.channels))
        self.close_reason = ""
        self.flush_time = math.inf
        """When a provisional flush is due, unless the vehicle moves before."""
        self._queue = ScanQueue()
        self._flush_scans: deque[int] = deque()  # the sender asked for a flush before each
        self._end_m: float | None = None
        self._in_flight: deque[Batch] = deque()
        self._replay: Iterator[ScanBlock] | None = None
        self._is_last_batch_sent = False

    def restart(self, outboxes: Outboxes, background: BackgroundScans | None = None) -> None:
        """Start every stage anew through `outboxes`, and replay what has not been published."""
        shared, lane_id = self._shared, self.lane.lane
        self._outboxes = outboxes[: self._geometry.channels]
        self._shares = split_channels(self._geometry.channels, len(self._outboxes))
        self._checkpoints = CheckpointStore(self._settings, lane_id, len(self._outboxes))
        self._checkpoints.delete_old_lanes()
        self._gridder = Gridder(self._geometry, self._settings.radar)
        self._in_flight.clear()
        self._along_m = self._correction_m = 0.0
        self._movement_m = self._progress_m = math.inf
        self.flush_time, self._is_last_batch_sent = math.inf, False

        start, queued, crash_count = (
            shared.published_count,
            self._queue.blocks,
            shared.get_crash_count(),
        )
        stop = int(queued[0].marks["number"][0]) if queued else shared.received_count
        # At least one scan is replayed, to restore the position.
        # After two crashes the checkpoint itself is suspect.
        checkpoint = self._checkpoints.find_checkpoint(start - 1) if crash_count < 2 else None
        if crash_count >= MAX_CRASHES:
            log.error(
                "skipping scans that crash the pipeline", first=start, stop=shared.received_count
            )
            shared.counters.scans_shed += max(0, stop - start) + self._queue.drop_blocks()
            first = start = stop = shared.received_count
        elif checkpoint:
            first = checkpoint.next_scan
            restore_stage(self._settings.state_dir, checkpoint.name, INGEST_STAGE, self._gridder)
        elif start <= 2 * CHECKPOINT_SCANS:  # perhaps too early for a checkpoint
            first = 0
        else:
            step_m = max(STEP_M, shared.step_m, self._geometry.scan_spacing_m)
            first = self._recorder.find_warm_up_start(lane_id, start, WARM_UP_ROWS * step_m)
        blocks = self._recorder.read_blocks(lane_id, first, start, stop, self.batch_size)
        self._replay = blocks if first < stop else None
        self._published_count = self._next_scan = start

        now, model = time.monotonic(), checkpoint.model if checkpoint else self._get_model_name()
        self._checkpoint_scan, self._checkpoint_time = start, -math.inf
        self._checkpoint_model = model
        self._send_batch(
            None,
            now,
            model=model,
            open_message=encode(self.lane),
            checkpoint=checkpoint.name if checkpoint else "",
            is_published=True,
        )
        needs_priming = not checkpoint and first in (0, stop)
        if needs_priming and (background := background or self._find_background()):
            self._send_batch(self._gridder.prime(*background), now, is_published=True)

    def add_block(self, block: ScanBlock) -> None:
        self._queue.add_block(block)

    def request_flush(self, next_scan: int) -> None:
        """Flush after the block just added, which ends before `next_scan`."""
        self._recorder.record_flush()
        self._flush_scans.append(next_scan)

    def set_background(self, message: Background) -> None:
        """Calibrate on the sender's scans, in place of any carried over. Ignored in mid-lane."""
        shape = (self._geometry.channels, self._geometry.samples)
        if message.scans.shape[1:] != shape or message.scans.dtype != self.lane.dtype:
            raise Malformed(f"background scans must be {self.lane.dtype} {shape}, like the lane's")
        if not self._shared.received_count and not self.close_reason:
            odometer_m = message.odometer_m.astype(np.float64)
            self._recorder.record_background(self.lane.lane, message.scans, odometer_m)
            self.restart(self._outboxes, (message.scans, odometer_m))

    def close(self, reason: str, end_m: float | None = None) -> None:
        """`end_m` is the odometer reading at the lane's end, whose last scans may be missing."""
        self.close_reason, self._end_m = reason, end_m

    @property
    def backlog(self) -> int:
        """The number of queued scans."""
        return self._queue.scan_count

    @property
    def busy(self) -> bool:
        """Whether there is more to send as soon as the pipeline has room."""
        return bool(self._queue.blocks or self._replay or self._flush_scans or self.close_reason)

    @property
    def finished(self) -> bool:
        return self._is_last_batch_sent and not self._in_flight

    def advance(self, now: float) -> bool:
        """Send a batch if one is due and the pipeline has room. Return whether one was sent."""
        while self._in_flight and self._in_flight[0].id <= self._shared.finished_batch_id:
            if self._in_flight.popleft().close_reason == "finished":
                self._checkpoints.delete_lane()
        self._update_lag(now)
        if len(self._in_flight) >= MAX_BATCHES_IN_FLIGHT or self._is_last_batch_sent:
            return False
        stop_scan = self._flush_scans[0] if self._flush_scans else math.inf
        if self._replay:
            if block := next(self._replay, None):
                self._dispatch_block(block)
            else:
                self._replay = None
        elif stop_scan <= self._next_scan or (self._flush_scans and not self._queue.blocks):
            self._flush_scans.popleft()
            self._dispatch_flush(now)
        elif self._queue.blocks:
            self._dispatch_block(self._queue.take_block(self.batch_size, stop_scan))
        elif self.close_reason:
            self._dispatch_end(now)
        elif now >= self.flush_time:
            self._recorder.record_flush()
            self._dispatch_flush(now)
        else:
            return False
        return True

    def _get_model_name(self) -> str:
        return self._shared.get_model_name(self.lane.source)

    def _find_background(self) -> BackgroundScans | None:
        """Return scans from the radar's previous lane. The capture records them."""
        background = self._recorder.read_background(self.lane.lane)
        if not background and self.lane.source == "live" and not self._shared.received_count:
            background = load_background(self._settings.state_dir, self.lane)
            if background:
                self._recorder.record_background(self.lane.lane, *background)
        return background

    def _update_lag(self, now: float) -> None:
        """Shed scans on overload. The gridder reports the jump in position as missing ground."""
        shared, blocks = self._shared, self._queue.blocks
        if len(blocks) > 1:
            is_late = now - blocks[0].received > self._settings.limits.max_lag_s
            if self._queue.is_full or (is_late and not self.lane.can_wait):
                shared.counters.scans_shed += self._queue.drop_blocks(keep_count=1)
                shared.report_fault("overload", "scans arrive faster than they can be examined", 3)
        oldest_time = min(
            self._in_flight[0].arrival_time if self._in_flight else now,
            blocks[0].received if blocks else now,
        )
        shared.lag_s = max(0.0, now - oldest_time)

    def _dispatch_block(self, block: ScanBlock) -> None:
        marks, scans, arrival_time = block
        odometer_m, has_fix = marks["odometer_m"].copy(), ~np.isnan(marks["fix_m"])
        fixes, gridder_fixes = b"", None
        if has_fix.any():
            fields = np.column_stack([marks[name] for name in FIX_FIELDS])
            gridder_fixes = fields[:, 2:5]  # latitude, longitude, error_m
        rows = self._gridder.push(scans, odometer_m, gridder_fixes)
        positions_m = self._gridder.positions_m
        next_scan = int(marks["number"][-1]) + 1
        is_published = next_scan <= self._published_count
        if gridder_fixes is not None and not is_published:
            fields[:, 0] += positions_m - odometer_m
            fixes = fields[has_fix].tobytes()
        self._along_m = float(positions_m[-1])
        self._correction_m = self._along_m - float(odometer_m[-1])
        self._next_scan = max(self._next_scan, next_scan)
        if calibration := self._gridder.calibration:
            self._shared.step_m = calibration.step_m

        reports_progress = False
        if self.lane.source == "live":
            if abs(self._along_m - self._movement_m) >= MIN_MOVEMENT_M:
                self._movement_m, self.flush_time = self._along_m, arrival_time + FLUSH_DELAY_S
            if len(rows.marks) and abs(self._along_m - self._progress_m) >= PROGRESS_STEP_M:
                self._progress_m, reports_progress = self._along_m, not is_published
        model = self._get_model_name()
        checkpoint = "" if is_published else self._create_checkpoint_if_due(model, arrival_time)
        self._send_batch(
            rows if len(rows.marks) else None,
            arrival_time,
            model=model,
            checkpoint=checkpoint,
            is_published=is_published,
            reports_progress=reports_progress,
            fixes=fixes,
        )
        if checkpoint:
            save_stage(self._settings.state_dir, checkpoint, INGEST_STAGE, self._gridder)

    def _create_checkpoint_if_due(self, model: str, now: float) -> str:
        """A model change makes one due, so that no replay crosses the change."""
        if model == self._checkpoint_model and (
            self._next_scan - self._checkpoint_scan < CHECKPOINT_SCANS
            or (self.lane.can_wait and now - self._checkpoint_time < CHECKPOINT_INTERVAL_S)
        ):
            return ""
        self._checkpoint_scan, self._checkpoint_time = self._next_scan, now
        self._checkpoint_model = model
        return self._checkpoints.create_checkpoint(
            self._next_scan, model, self._shared.published_count
        )

    def _dispatch_flush(self, now: float) -> None:
        self.flush_time = math.inf
        with preserve_state(self._gridder):
            rows = self._gridder.finish()
        self._send_batch(rows, now, is_flush=True, reports_progress=True)

    def _dispatch_end(self, now: float) -> None:
        if self._end_m is not None:
            self._along_m = self._end_m + self._correction_m
        background = self._gridder.get_recent_scans() if self.lane.source == "live" else None
        self._send_batch(self._gridder.finish(), now, close_reason=self.close_reason)
        self._is_last_batch_sent, self.flush_time, self._shared.along_m = True, math.inf, math.nan
        if background:
            save_background(self._settings.state_dir, self.lane, background)

    def _send_batch(
        self, rows: Rows | None, arrival_time: float, model: str = "", **fields: Any
    ) -> None:
        shared = self._shared
        shared.dispatched_batch_id += 1
        if not fields.get("is_published"):
            shared.along_m = self._along_m
        batch = Batch(
            shared.dispatched_batch_id,
            len(self._outboxes),
            model or self._get_model_name(),
            has_pictures=shared.pictures and not fields.get("is_flush"),
            is_calibrated=self._gridder.calibration is not None,
            next_scan=self._next_scan,
            # During a replay, consoles keep seeing the position that the vehicle has reached.
            along_m=self._along_m if math.isnan(shared.along_m) else shared.along_m,
            origin_m=shared.origin_m,
            arrival_time=arrival_time,
            marks=rows.marks.tobytes() if rows else b"",
            **fields,
        )
        for index, (send, share) in enumerate(zip(self._outboxes, self._shares, strict=True)):
            arrays = (rows.traces[:, share], rows.reasons[:, share]) if rows else ()
            send(pack_batch(batch, index, *arrays))
        self._in_flight.append(batch)
