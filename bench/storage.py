"""CPU time of the journal, captures and ingest's parsers, on one input and on ten times as much.

python -m bench.storage
"""

import struct
import tempfile
import time
from pathlib import Path

import numpy as np
from tests.support.journal import (
    JournalWriter,
    forbid_file_writes,
    read_lane_record,
)
from tests.support.radar_files import format_gga

from sapper_config.position import PositionSettings
from sapper_config.raw import RawSettings
from sapper_daemon.ingest.raw_frames import FrameParser, build_raw_geometry, build_scan_runs
from sapper_daemon.ingest.raw_sequence import FrameSequencer
from sapper_daemon.ingest.scan_marker import ScanMarker
from sapper_daemon.runtime.shared_state import SharedState
from sapper_daemon.storage import salvage, schema
from sapper_daemon.storage.capture import Capture
from sapper_daemon.storage.reader import JournalReader
from sapper_daemon.storage.recorder import CaptureRecorder
from sapper_protocol.inbound import Open, Scans
from sapper_workers.position.nmea import parse_marked_sentences
from sapper_workers.position.track import Track

RAW = RawSettings(source="box", header_bytes=8, counter={"offset": 0}, odometer={"offset": 4})


def time_call(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure_journal(directory, count):
    """Each item is an alarm with its evidence image, a fix and a metre of coverage."""
    writer, path = JournalWriter(directory), directory / schema.FILE
    yield "journal: write, per alarm", time_call(writer.drive_lane, "a", count)
    yield "journal: read a lane", time_call(read_lane_record, JournalReader(directory), "a")
    yield "journal: serve history", time_call(writer.read_history)
    yield "journal: check at start", time_call(salvage.is_damaged, path)
    yield "journal: salvage", time_call(salvage.rebuild_journal, path, directory / "copy")
    with forbid_file_writes():
        write_s = time_call(writer.drive_lane, "b", count)
    yield "spill file: write", write_s
    yield "spill file: read a lane", time_call(read_lane_record, JournalReader(directory), "b")
    yield "spill file: merge", time_call(writer.journal.close)


def measure_capture(directory, count):
    lane = Open(lane="a", source="live", geometry=build_raw_geometry(RAW), dtype="int16")
    scans = np.ones((100, RAW.channels, RAW.samples), np.int16)

    def record(size):
        shared, recorder = SharedState(), CaptureRecorder(directory / str(size), 1 << 32)
        marker = ScanMarker(lane, shared, None, 0.0)
        for first in range(0, count, size):
            block = marker.mark_scans(Scans(lane="a", first=first, scans=scans[:size]), [], 0.0)
            recorder.append(lane, 0.0, block)
            shared.received_count += size
        recorder.close_segment()

    def read():
        capture = Capture(directory / "1" / "a", verify=True)
        for start in range(0, count, 100):
            capture.read_scans(start, start + 100)

    yield "capture: write, per 17 x 512 scan, singly", time_call(record, 1)
    yield "capture: write, 100 at a time", time_call(record, 100)
    yield "capture: verify and read", time_call(read)


def measure_parsers(_, count):
    def parse_frames():
        parser, sequencer, body = FrameParser(RAW), FrameSequencer(RAW), bytes(RAW.frame_bytes - 8)
        for number in range(count):
            frames = parser.push(struct.pack("<Ii", number, number) + body)
            list(build_scan_runs(RAW, sequencer.push(frames)))

    def build_track():
        track = Track(PositionSettings(), build_raw_geometry(RAW))
        for scan, time_s, fix in parse_marked_sentences(lines).rows:
            track.add_fix(scan * 0.25, fix, time_s)

    lines = [x for n in range(count) for x in (f"$PSAPS,{n}", format_gga(n * 2.25e-6, 37, n / 10))]
    yield "raw link: parse, per frame, singly", time_call(parse_frames)
    yield "NMEA: parse and check, per fix", time_call(build_track)


if __name__ == "__main__":
    print(f"{'microseconds per item':<44}{'500':>9}{'5,000':>9}")
    for measure in (measure_journal, measure_capture, measure_parsers):
        columns = []
        for count in (100, 500, 5000):  # the first warms up
            with tempfile.TemporaryDirectory() as directory:
                columns.append({k: 1e6 * s / count for k, s in measure(Path(directory), count)})
        for label in columns[0]:
            print(f"{label:<44}{columns[1][label]:>9.1f}{columns[2][label]:>9.1f}")
