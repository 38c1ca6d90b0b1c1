"""Builds the events of a lane without a daemon."""

import itertools
import math

import numpy as np
from pyproj import Geod

from sapper.state import LaneState
from sapper_config.position import PositionSettings
from sapper_daemon.storage.capture import FIX_FIELDS
from sapper_daemon.storage.journal import Journal
from sapper_daemon.storage.lifecycle import prepare_journal
from sapper_protocol import outbound
from sapper_protocol.codec import encode
from sapper_protocol.fields import Shape
from sapper_workers.records import Geometry

GEOD = Geod(ellps="WGS84")
GEOMETRY = Geometry(128, 0.1, 0.075, (0.0, 0.25, 0.5, 0.75))
START_TIME = 1_800_000_000.0  # 2027-01-15 08:00:00 UTC


class LaneBuilder:
    """Applies each event to `state`, and keeps it in `events`. Events are 1 s apart."""

    def __init__(
        self, id="a", source="live", name="Road", geometry=GEOMETRY, first_seq=1, **position
    ):
        self.state, self.events, self.changes = LaneState(id), [], None
        self.fixes = np.empty((0, len(FIX_FIELDS)))
        self._envelope = {"session": "s", "lane": id, "source": source}
        self._seqs = itertools.count(first_seq)
        self._description = {
            "name": name,
            "geometry": Shape.model_validate(geometry),
            "dtype": "int16",
            "model": "m",
            "settings": {"position": PositionSettings(**position).model_dump(mode="json")},
        }
        self.add_event(outbound.Lane, state="open", **self._description)

    def add_event(self, event_type, **fields):
        seq = next(self._seqs)
        self.events.append(event_type(**self._envelope, seq=seq, time=START_TIME + seq, **fields))
        self.changes = self.state.apply_event(self.events[-1])
        return self.events[-1]

    def close_lane(self, reason="finished"):
        self.add_event(outbound.Lane, state="closed", reason=reason, **self._description)
        return self.state

    def set_straight_track(
        self, to_m, longitude=37.8, latitude=-12.5, heading_deg=90, lost_at_m=math.inf, error_m=0.02
    ):
        along_m = np.arange(0, to_m + 0.1, 0.5)
        origin = (np.full(len(along_m), value) for value in (longitude, latitude, heading_deg))
        longitudes, latitudes, _ = GEOD.fwd(*origin, along_m)
        fixes = np.full((len(along_m), len(FIX_FIELDS)), np.nan)
        fixes[:, 0], fixes[:, 3], fixes[:, 4] = along_m, longitudes, error_m
        fixes[:, 2] = np.where(along_m <= lost_at_m, latitudes, np.nan)
        self.fixes = fixes
        self.state.set_fixes(fixes)

    def add_alarm(self, id, along_m=5.0, across_m=0.5, kind="mine", **fields):
        location = self.state.locate_point(along_m, across_m)
        defaults = {"revision": 0, "score": 1.0, "confidence": 0.9, "model": "m", "settled": True}
        fields = defaults | (location._asdict() if location else {}) | fields
        position = {"along_m": along_m, "across_m": across_m, "raised_at_m": along_m + 0.5}
        return self.add_event(outbound.Alarm, id=id, kind=kind, **position, **fields)

    def add_coverage(self, from_m, to_m, state="examined", reason="ok", channels=None, **fields):
        channels = range(self.state.geometry.channels) if channels is None else channels
        fields |= {"from_m": from_m, "to_m": to_m, "state": state, "reason": reason}
        stretches = [outbound.Stretch(channel=channel, **fields) for channel in channels]
        return self.add_event(outbound.Coverage, stretches=stretches)

    def acknowledge(self, id, by="", note="", **fields):
        return self.add_event(outbound.Acknowledgement, id=id, by=by, note=note, **fields)

    def report_dig(self, verdict, id=None, along_m=5.0, across_m=0.5, by="", note="", **fields):
        fields |= {"along_m": along_m, "across_m": across_m, "by": by, "note": note}
        return self.add_event(outbound.Dig, verdict=verdict, id=id, **fields)

    def withdraw_dig(self, dig):
        return self.add_event(outbound.Withdrawal, dig=dig.seq, by="", note="")

    def change_fault(self, code, active, along_m=None, text="", blocking=True):
        fields = {"code": code, "active": active, "along_m": along_m, "blocking": blocking}
        return self.add_event(outbound.FaultChange, text=text, **fields)


def write_journal(state_dir, *lanes):
    """Store the events and fixes of `LaneBuilder`s, whose ranges of `seq` must not overlap."""
    state_dir.mkdir(exist_ok=True)
    prepare_journal(state_dir)
    journal = Journal(state_dir)
    for lane in lanes:
        for event in lane.events:
            journal.add_event(event, encode(event))
        if len(lane.fixes):
            journal.add_fixes(lane.state.id, lane.fixes.tobytes())
        journal.save()
    journal.close()
