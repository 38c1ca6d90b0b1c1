"""The source process: reads a box that cannot speak ZeroMQ, and sends its scans to ingest.

It is an ordinary sender, so a restart of ingest neither drops the box nor loses a scan.
"""

import hashlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import structlog

from sapper_config.raw import RawSettings
from sapper_daemon.ingest.raw_frames import FrameParser, build_raw_geometry, build_scan_runs
from sapper_daemon.ingest.raw_lane import RawLane
from sapper_daemon.ingest.raw_links import follow_file, read_stream
from sapper_daemon.ingest.raw_sequence import FrameSequencer, NumberedFrame
from sapper_daemon.runtime.context import ProcessContext
from sapper_daemon.runtime.shared_state import SharedState
from sapper_protocol import LinkError, Sender

RETRY_S = 0.2
PAUSE_S = 0.1
FAULT_S = 3.0

log = structlog.get_logger()


def run(context: ProcessContext) -> None:
    raw, shared = context.settings.raw, context.shared
    assert raw

    def follow_source() -> None:
        lane = RawLane(context, raw)
        while not shared.draining:
            try:
                if Path(raw.source).is_file():
                    _send_file(context, raw)
                else:
                    _send_connection(lane, shared, raw)
                cause = "the stream ended"
            except LinkError as error:
                lane.abandon()
                cause = f"the daemon refused them: {error}"
            except OSError as error:
                cause = error.strerror or str(error)
            shared.report_fault("radar_source", f"no scans from {raw.source}: {cause}")
            lane.handle_outage()
            time.sleep(RETRY_S)
        time.sleep(3600)

    shared.report_fault("radar_source", f"no scans from {raw.source} yet")
    context.run_in_thread(follow_source)


def _send_connection(lane: RawLane, shared: SharedState, raw: RawSettings) -> None:
    for frames in _read_frames(read_stream(raw.source), lane.sequencer, shared, raw):
        if frames is None:
            lane.handle_outage()
        elif frames:
            lane.send_frames(frames)
        else:
            lane.handle_pause()


def _send_file(context: ProcessContext, raw: RawSettings) -> None:
    """A file is one lane. After a restart it is read again, skipping what the daemon has."""
    path, shared, sender = Path(raw.source), context.shared, None
    try:
        for frames in _read_frames(follow_file(path), FrameSequencer(raw), shared, raw):
            for first, scans, odometer_m in build_scan_runs(raw, frames or ()):
                if not sender:
                    sender = Sender(
                        build_raw_geometry(raw),
                        raw.dtype,
                        name=path.name,
                        address=context.internal_address,
                        lane=_derive_lane_id(path, raw, scans[0].tobytes()),
                        can_wait=True,
                    )
                    sender.open()
                    shared.clear_fault("radar_source")
                if first + len(scans) > sender.received:
                    sender.send(scans, odometer_m, first=first)
            if sender and not frames:
                sender.attend()
    finally:
        if sender:
            try:
                sender.close()
            except LinkError as error:
                log.warning("lane not closed", lane=sender.lane, reason=str(error))


def _read_frames(
    stream: Iterable[bytes | None], sequencer: FrameSequencer, shared: SharedState, raw: RawSettings
) -> Iterator[list[NumberedFrame] | None]:
    """Yield frames; [] if the link is up and silent; None if it is down or sends only garbage."""
    parser, data_time, is_garbled = FrameParser(raw), time.monotonic(), False
    try:
        for data in stream:
            skipped_bytes = parser.skipped_bytes
            bad_count = sequencer.repaired_count + sequencer.dropped_count
            frames = []
            if data:
                frames, data_time = list(sequencer.push(parser.push(data))), time.monotonic()
            elif time.monotonic() - data_time > PAUSE_S:
                frames = list(sequencer.flush())
            if parser.skipped_bytes > skipped_bytes:
                is_garbled = True
                shared.counters.bytes_skipped += parser.skipped_bytes - skipped_bytes
                text = f"the frames from {raw.source} do not fit the layout"
                shared.report_fault("refused", text, FAULT_S)
            if sequencer.repaired_count + sequencer.dropped_count > bad_count:
                text = f"frames from {raw.source} are repeated, or have a corrupt header field"
                shared.report_fault("raw_link", text, FAULT_S)
            is_garbled &= not frames
            if frames or not data:
                yield None if data is None or is_garbled else frames
    except OSError:
        yield list(sequencer.flush()) or None
        raise
    else:
        yield list(sequencer.flush()) or None
    finally:
        shared.counters.bytes_skipped += parser.buffered_bytes
        sequencer.end_connection()


def _derive_lane_id(path: Path, raw: RawSettings, first_scan: bytes) -> str:
    """The id is stable for as long as it is the same file, read with the same layout."""
    digest = hashlib.sha256(f"{path.stat().st_ino} {raw!r}".encode() + first_scan)
    return f"file-{digest.hexdigest()[:16]}"
