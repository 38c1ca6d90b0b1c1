"""Sends a recording to the daemon, as a radar would or as fast as it will go."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from sapper.recording import Recording
from sapper_config.base import InputError
from sapper_protocol import Sender
from sapper_protocol.fields import Fix, Source
from sapper_protocol.sender import MESSAGE_BYTES

IDLE_INTERVAL_S = 0.2
PACED_BATCH_SCANS = 16  # reading or simulating more at a time would send them in bursts


def replay_recording(
    recording: Recording,
    source: Source = "replay",
    speed_kmh: float | None = 9.0,
    address: str | None = None,
    key: Path | None = None,
    progress: Callable[[int], None] = lambda scans: None,
    on_busy: Callable[[str], None] = lambda reason: None,
) -> str:
    """Return the lane's id once it is all published. `speed_kmh=None` sends at full speed."""
    if speed_kmh is not None and not 0 < speed_kmh < math.inf:
        raise InputError(f"speed_kmh must be above 0; got {speed_kmh:g}")
    odometer_m, scans = recording.odometer_m, recording.scans
    driven_m = np.abs(np.diff(odometer_m, prepend=odometer_m[0])).cumsum()
    due_s = driven_m * (3.6 / speed_kmh if speed_kmh else 0.0)
    size = PACED_BATCH_SCANS if speed_kmh else max(1, MESSAGE_BYTES // scans[:1].nbytes)
    lane = (recording.geometry, scans.dtype, source, recording.name)
    flush_stops = [index + 1 for index in recording.flush_after]
    background = recording.background
    with Sender(
        *lane, address, key, can_wait=True, on_busy=on_busy, background=background
    ) as sender:
        start_time = time.monotonic()
        for batch, odometer in recording.iter_batches(size):
            first, offset = sender.count, 0
            while offset < len(batch):
                while (wait_s := start_time + due_s[first + offset] - time.monotonic()) > 0:
                    time.sleep(min(wait_s, IDLE_INTERVAL_S))
                    if wait_s > IDLE_INTERVAL_S:
                        sender.idle()
                due_count = (
                    int(np.searchsorted(due_s, time.monotonic() - start_time, "right")) - first
                )
                stop = min(len(batch), max(offset + 1, due_count))
                if flush := bool(flush_stops and flush_stops[0] <= first + stop):
                    stop = flush_stops.pop(0) - first
                fixes = list(_iterate_fixes(recording, first + offset, first + stop))
                sender.send(batch[offset:stop], odometer[offset:stop], fixes, flush=flush)
                progress(stop - offset)
                offset = stop
    return sender.lane


def _iterate_fixes(recording: Recording, start: int, stop: int) -> Iterator[Fix]:
    """Yield the fixes that belong with the scans from `start` to `stop`."""
    if not len(fixes := recording.fixes):
        return
    edges = (
        start - 1 if start else -math.inf,
        stop - 1 if stop < len(recording.scans) else math.inf,
    )
    for row in fixes[slice(*np.searchsorted(fixes["scan"], edges, "right"))].tolist():
        fields = dict(zip(fixes.dtype.names or (), row, strict=True))
        fix = {name: value if math.isfinite(value) else None for name, value in fields.items()}
        past_scans = (fix.pop("past_m") or 0.0) / recording.geometry.scan_spacing_m
        fix["scan"], fix["uncertainty_m"] = (
            max(0.0, fields["scan"] + past_scans),
            fix.pop("error_m"),
        )
        if fix["heading_deg"] is not None:
            fix["heading_deg"] %= 360
        yield Fix(**fix)
