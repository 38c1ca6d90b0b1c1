"""Writes journals through the real publisher, without a daemon."""

import contextlib
import resource
from types import SimpleNamespace

import numpy as np

from sapper_config.position import PositionSettings
from sapper_daemon.fusion.publisher import EventPublisher
from sapper_daemon.runtime.shared_state import SharedState
from sapper_daemon.storage.capture import convert_to_geometry
from sapper_daemon.storage.journal import Journal
from sapper_daemon.storage.lifecycle import prepare_journal
from sapper_protocol import outbound
from sapper_workers.coverage.intervals import merge_stretches

SHAPE = {"samples": 16, "sample_interval_ns": 1, "scan_spacing_m": 0.1, "channel_across_m": [0, 1]}


def read_incomplete_reason(reader, lane):
    reasons = (
        event.reason for event in reader.read_lane_events(lane) if event.type == "incomplete"
    )
    return next(reasons, "")


def read_lane_record(reader, lane):
    """A lane as the journal holds it, independently of the toolkit's `LaneState`."""
    events = reader.read_events("lane", lane)
    return SimpleNamespace(
        name=lane,
        title=events[0].name,
        source=events[0].source,
        model=events[0].model,
        settings=events[0].settings,
        geometry=convert_to_geometry(events[0].geometry),
        state=events[-1].state,
        reason=events[-1].reason,
        alarms=[alarm for alarm in reader.read_alarms(lane) if alarm.superseded_by is None],
        coverage=merge_stretches(reader.read_coverage(lane)),
        incomplete=read_incomplete_reason(reader, lane),
    )


class JournalWriter:
    """One run of the daemon's storage; with `shared`, a restart of fusion within one run."""

    def __init__(self, state_dir, shared=None):
        self.damage = None if shared else prepare_journal(state_dir)
        self.shared, self.frames = shared or SharedState(), []
        self.journal = Journal(state_dir)
        self.publisher = EventPublisher(self.journal, self.shared, self.frames.append)

    def add_lane_event(self, lane, state):
        settings = {"position": PositionSettings().model_dump()}
        description = {"name": lane, "geometry": SHAPE, "dtype": "int16", "model": "m"}
        self.publisher.add_event(
            outbound.Lane, lane, "live", state=state, settings=settings, **description
        )
        self.publisher.commit()

    def drive(self, lane, from_m, to_m):
        """Publishes an alarm, evidence, a fix and coverage for each metre; returns the alarms."""
        alarms = []
        for along_m in range(from_m, to_m):
            self.shared.last_id += 1
            fields = {"id": self.shared.last_id, "revision": 0, "kind": "mine", "model": "m"}
            fields |= {"along_m": along_m, "across_m": 0, "raised_at_m": along_m + 1}
            alarms.append(
                self.publisher.add_event(
                    outbound.Alarm, lane, "live", score=1, confidence=0.5, **fields
                )
            )
            picture = np.random.default_rng(along_m).random((20, 64), np.float32)
            self.journal.add_evidence(
                outbound.Evidence(
                    id=fields["id"], lane=lane, source="live", along=picture, across=picture[:2],
                    channel=0, from_m=0, step_m=0.1, interval_ns=1, path=(),
                )
            )  # fmt: skip
            fix = [along_m, along_m, 48 + along_m * 9e-6, 37, 0.02, np.nan]
            self.journal.add_fixes(lane, np.array(fix).tobytes())
            stretch = {"from_m": along_m, "to_m": along_m + 1, "state": "examined", "reason": "ok"}
            stretches = [stretch | {"channel": n, "sensitivity": 0.9} for n in (0, 1)]
            self.publisher.add_event(outbound.Coverage, lane, "live", stretches=stretches)
            self.journal.set_progress(lane, 10 * along_m + 10, 0.0)
            self.publisher.commit()
        return alarms

    def drive_lane(self, lane, length_m):
        self.add_lane_event(lane, "open")
        alarms = self.drive(lane, 0, length_m)
        self.add_lane_event(lane, "closed")
        return alarms

    def read_history(self):
        events, after = [], 0
        while after < self.shared.last_seq:
            page, after = self.journal.get_history(after, self.shared.last_seq, "session")
            events += page
        return events


@contextlib.contextmanager
def forbid_file_writes():
    """Every write() of this process fails, as on a full disk. It binds root too."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
