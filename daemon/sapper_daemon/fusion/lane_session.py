"""One lane in fusion: the array worker's detections in, journalled alarms and coverage out."""

import numpy as np
import structlog

from sapper_config.settings import Settings
from sapper_daemon.fusion.alarm_publisher import AlarmPublisher
from sapper_daemon.fusion.coverage_tracker import CoverageTracker
from sapper_daemon.fusion.lane_status import LaneStatus
from sapper_daemon.fusion.publisher import EventPublisher
from sapper_daemon.runtime.batch import Batch
from sapper_daemon.runtime.shared_state import COVERAGE_STATES, SharedState
from sapper_daemon.storage.capture import FIX_FIELDS, convert_to_geometry, decode_open
from sapper_daemon.storage.reader import add_fixes
from sapper_daemon.storage.schema import convert_stretches
from sapper_protocol import outbound
from sapper_workers.alarms.array_output import ArrayOutput
from sapper_workers.alarms.association_stage import AssociationStage
from sapper_workers.position.track import Track
from sapper_workers.records import MARK, Stretch

MAX_FIX_COUNT = 8000  # at least 2 km; the journal keeps them all
LANE_SETTINGS = {"detector", "radar", "position", "vehicle"}

log = structlog.get_logger()


class LaneSession:
    """Created from a lane's first batch, and again after each restart of the pipeline."""

    def __init__(
        self, first_batch: Batch, settings: Settings, shared: SharedState, publisher: EventPublisher
    ) -> None:
        self.lane = decode_open(first_batch.open_message)
        self._settings, self._shared, self._publisher = settings, shared, publisher
        self._last_batch, self._published_count = first_batch, first_batch.next_scan
        self._unsaved_fixes: list[bytes] = []
        geometry, lane_id = convert_to_geometry(self.lane.geometry), self.lane.lane
        journal = publisher.journal

        self.status = LaneStatus(geometry.channels, first_batch)
        self.track = Track(settings.position, geometry, keep=MAX_FIX_COUNT)
        fixes = journal.read(lambda reader: reader.read_fixes(lane_id, latest=1000))
        if fixes is not None:
            add_fixes(self.track, fixes[-MAX_FIX_COUNT:])
        extents_m = journal.read(lambda reader: reader.read_coverage_extent(lane_id)) or {}
        self._coverage = CoverageTracker(geometry.channels, extents_m)
        known = journal.read(lambda reader: reader.read_alarms(lane_id)) or []
        self._association = AssociationStage(shared.last_id + 1, known)
        # From a checkpoint the replay gives the earlier scores, so nothing needs withholding.
        is_decided = (lambda _: False) if first_batch.checkpoint else self._coverage.was_published
        self._alarms = AlarmPublisher(self.lane, known, self.track, shared, publisher, is_decided)
        if [event.state for event in journal.get_events("lane", lane_id)[-1:]] != ["open"]:
            self._publish_lane_state("open")

    def process_batch(self, batch: Batch, output: ArrayOutput | None) -> None:
        self._last_batch = batch
        if batch.fixes:
            add_fixes(self.track, np.frombuffer(batch.fixes).reshape(-1, len(FIX_FIELDS)))
            self._unsaved_fixes.append(batch.fixes)
        self.status.apply_batch(batch, output, self.lane.source == "live")
        if output is None:
            return
        update = self._association.push(output)
        if batch.close_reason:
            update.extend(self._association.finish())
        self._alarms.publish_update(update, batch.is_published)
        if batch.is_flush:  # provisional: the same ground is scored again when the vehicle moves
            self.status.pending_coverage = update.coverage
        else:
            row_count = len(batch.marks) // MARK.itemsize
            self._coverage.add_stretches(update.coverage, row_count, batch.is_published)

    def close(self) -> None:
        """Publish the rest of the lane. Call it after the batch that has a `close_reason`."""
        batch = self._last_batch
        self._alarms.settle_remaining()
        end_m = batch.along_m if batch.next_scan or batch.along_m else None
        self._publish_progress(self._coverage.take_stretches(is_final=True, end_m=end_m))
        self._publish_lane_state("closed", batch.close_reason)

    def get_provisional_coverage(self) -> list[Stretch]:
        return self._coverage.get_unpublished_stretches() + self.status.pending_coverage

    def publish_coverage(self) -> None:
        self._publish_progress(self._coverage.take_stretches())

    def _publish_progress(self, stretches: list[Stretch]) -> None:
        """Journal `stretches`, the new fixes, and the scan from which a restart must publish."""
        publisher, lane, batch = self._publisher, self.lane, self._last_batch
        if not stretches and batch.next_scan == self._published_count:
            return
        if stretches:
            messages = convert_stretches(stretches)
            publisher.add_event(outbound.Coverage, lane.lane, lane.source, stretches=messages)
        for stretch in stretches:
            state_index = COVERAGE_STATES.index(stretch.state)
            self._shared.coverage_m[state_index] += stretch.to_m - stretch.from_m
        if self._unsaved_fixes:
            publisher.journal.add_fixes(lane.lane, b"".join(self._unsaved_fixes))
            self._unsaved_fixes.clear()
        publisher.journal.set_progress(lane.lane, batch.next_scan, batch.origin_m)
        publisher.commit()
        self._shared.published_count = self._published_count = batch.next_scan

    def _publish_lane_state(self, state: str, reason: str = "") -> None:
        lane = self.lane
        self._publisher.add_event(
            outbound.Lane,
            lane.lane,
            lane.source,
            state=state,
            reason=reason,
            name=lane.name,
            geometry=lane.geometry,
            dtype=lane.dtype,
            model=self._last_batch.model,
            settings=self._settings.model_dump(mode="json", include=LANE_SETTINGS),
        )
        self._publisher.commit()
        self._publisher.sync()
        log.info(f"lane {state}", lane=lane.lane, source=lane.source, reason=reason or None)
