"""Writes captures within a size cap, and reads them back after a crash."""

import contextlib
import errno
import math
import os
import shutil
import time
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError
from sapper_daemon.storage import segment as layout
from sapper_daemon.storage.capture import list_segment_paths, open_segments
from sapper_daemon.storage.segment import MARK, Marks, Segment, SegmentHeader
from sapper_daemon.storage.sync_thread import SYNC_INTERVAL_S, SyncThread
from sapper_protocol.inbound import Open
from sapper_workers.records import F64

SEGMENT_BYTES = 32 << 20
RESERVED_DISK_BYTES = 256 << 20  # left free for the journal
RETRY_S = 1.0
_MAX_FRAMES_PER_WRITE = 256  # writev takes up to 1,024 buffers
_TRAILER = np.dtype([("checks", layout.CHECKS), ("mark", MARK)])


class ScanBlock(NamedTuple):
    """Scans of one lane, in order."""

    marks: Marks
    scans: NDArray[Any]
    received: float


class CaptureRecorder:
    """A failed write loses only the record of those scans, and sets `fault`."""

    def __init__(self, directory: Path, cap_bytes: int) -> None:
        self.directory = directory
        self.fault: str | None = None
        self._early_deletion_count = 0
        self._cap_bytes = cap_bytes
        self._segment_bytes = min(SEGMENT_BYTES, cap_bytes // 8)
        self._sequence, self._segment_sizes = _list_segments_by_age(directory)
        self._file: FileIO | None = None
        self._last_path: Path | None = None
        self._background: tuple[str, ScanBlock] | None = None
        self._syncer = SyncThread()
        self._frames_left = 0
        self._retry_at = self._sync_at = 0.0

    def append(self, lane: Open, origin_m: float, block: ScanBlock) -> None:
        if self.fault and time.monotonic() < self._retry_at:
            return
        try:
            start = 0
            while start < len(block.marks):
                if not self._file:
                    self._file = self._open_segment(lane, origin_m, block.marks["number"][start])
                stop = min(start + self._frames_left, len(block.marks))
                _write_frames(self._file, block.marks[start:stop], block.scans[start:stop])
                self._frames_left -= stop - start
                start = stop
                if not self._frames_left:
                    self.close_segment()
            self.fault = None
        except OSError as error:
            self.fault = f"scans are not being recorded: {error.strerror}"
            self._retry_at = time.monotonic() + RETRY_S
            self.close_segment()
            self._last_path = None
        if block.received >= self._sync_at:
            self._sync_at = block.received + SYNC_INTERVAL_S
            self._request_sync()

    def record_flush(self) -> None:
        """Note that the detector was flushed after the last appended scan."""
        if self._last_path:
            with contextlib.suppress(OSError), self._last_path.open("r+b", buffering=0) as file:
                file.seek(layout.FLUSH_OFFSET, os.SEEK_END)
                file.write(layout.FLUSHED)
            self._request_sync()

    def record_background(self, lane: str, scans: NDArray[Any], odometer_m: F64) -> None:
        """Store the scans that prime a new lane. Call it before the lane's first `append`."""
        marks = np.zeros(len(scans), MARK)
        marks["number"], marks["odometer_m"] = np.arange(-len(scans), 0), odometer_m
        marks["fix_m"], marks["tag"] = math.nan, layout.TAG
        self._background = (lane, ScanBlock(marks, np.ascontiguousarray(scans), 0.0))

    def read_background(self, lane: str) -> tuple[NDArray[Any], F64] | None:
        if self._background and self._background[0] == lane:
            block = self._background[1]
            return block.scans, block.marks["odometer_m"].copy()
        with contextlib.suppress(OSError):
            return next((s.read_background() for s in self._open_segments(lane)), None)
        return None

    def take_early_deletion_count(self) -> int:
        """Return how many segments low disk space has deleted since the last call."""
        count, self._early_deletion_count = self._early_deletion_count, 0
        return count

    def close_segment(self) -> None:
        file, self._file = self._file, None
        if file:
            with contextlib.suppress(OSError), file:
                if size := file.tell():
                    self._segment_sizes[Path(file.name)] = size
                    self._request_sync()
                else:
                    Path(file.name).unlink()

    def iterate_latest_segments(self, lane: str) -> Iterator[Segment]:
        """Yield a lane's segments that hold scans, the last first."""
        for segment in reversed(self._open_segments(lane)):
            with contextlib.suppress(OSError):
                if len(segment.marks):
                    yield segment

    def compare_scan(self, lane: str, number: int, scan: NDArray[Any]) -> bool | None:
        """Return whether the recorded scan `number` equals `scan`; None if it is not recorded."""
        name = _format_segment_name(number)
        paths = [path for path in list_segment_paths(self.directory / lane) if path.name <= name]
        with contextlib.suppress(InputError, OSError):
            for segment in open_segments(paths[-1:], verify=False)[0]:
                for index in np.flatnonzero(segment.marks["number"] == number).tolist():
                    return segment.read_scans(index, index + 1).tobytes() == scan.tobytes()
        return None

    def find_warm_up_start(self, lane: str, start: int, lead_m: float) -> int:
        """Return the number of the scan that lies `lead_m` of ground before scan `start`."""
        low, high = math.inf, -math.inf
        for segment in self.iterate_latest_segments(lane):
            earlier = segment.marks[segment.marks["number"] < start][::-1]
            lows = np.minimum.accumulate(np.append(low, earlier["odometer_m"]))
            highs = np.maximum.accumulate(np.append(high, earlier["odometer_m"]))
            if len(far := np.flatnonzero((highs - lows)[1:] >= lead_m)):
                return int(earlier["number"][far[0]])
            low, high = lows[-1], highs[-1]
        return 0

    def read_blocks(
        self, lane: str, first: int, start: int, stop: int, size: int
    ) -> Iterator[ScanBlock]:
        """Yield the recorded scans numbered `first` to `stop`, in blocks of up to `size`.

        No block spans scan `start`.
        """
        segments = self._open_segments(lane)
        # A segment's name is the number of its first scan.
        while len(segments) > 1 and segments[1].path.name <= _format_segment_name(first):
            del segments[0]
        for segment in segments:
            if segment.path.name >= _format_segment_name(stop):
                break
            with contextlib.suppress(OSError):  # pruned meanwhile: its ground is reported missing
                edges = [first, max(first, min(start, stop)), stop]
                low, middle, high = np.searchsorted(segment.marks["number"], edges)
                for begin, end in ((low, middle), (middle, high)):
                    for index in range(begin, end, size):
                        marks = segment.marks[index : min(index + size, end)]
                        scans = segment.read_scans(index, index + len(marks))
                        yield ScanBlock(marks, scans, time.monotonic())

    def _open_segments(self, lane: str) -> list[Segment]:
        try:
            return open_segments(list_segment_paths(self.directory / lane))[0]
        except InputError, OSError:
            return []

    def _request_sync(self) -> None:
        if self._last_path:
            self._syncer.request_sync(self._last_path)

    def _open_segment(self, lane: Open, origin_m: float, number: int) -> FileIO:
        self._sequence += 1
        header = layout.encode_header(SegmentHeader(lane, origin_m, self._sequence))
        frame_bytes = layout.build_frame_dtype(lane).itemsize
        self._frames_left = max(1, self._segment_bytes // frame_bytes)
        path = self.directory / lane.lane / _format_segment_name(number)
        self._segment_sizes.pop(path, None)
        self._prune_segments(len(header) + self._frames_left * frame_bytes)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file, self._last_path = FileIO(path, "w"), path
        _write_buffers(self._file, [header], len(header))
        if self._background and self._background[0] == lane.lane:
            _write_frames(self._file, *self._background[1][:2])
        self._background = None
        return self._file

    def _prune_segments(self, needed_bytes: int) -> None:
        sizes = self._segment_sizes
        total_bytes = sum(sizes.values()) + needed_bytes
        free_bytes = shutil.disk_usage(self.directory.parent).free - needed_bytes
        # A restart replays from the last two segments, so low space does not delete those.
        while sizes and (
            total_bytes > self._cap_bytes or (free_bytes < RESERVED_DISK_BYTES and len(sizes) > 2)
        ):
            self._early_deletion_count += total_bytes <= self._cap_bytes
            size = sizes.pop(path := next(iter(sizes)))
            path.unlink(missing_ok=True)
            total_bytes, free_bytes = total_bytes - size, free_bytes + size
            with contextlib.suppress(OSError):
                path.parent.rmdir()


def _format_segment_name(first_number: int) -> str:
    return f"{first_number:012}{layout.SUFFIX}"


def _list_segments_by_age(directory: Path) -> tuple[int, dict[Path, int]]:
    """Return the highest sequence number, and each segment's size, the oldest first.

    File times only order the lanes of version 1, which has no sequence numbers.
    """
    entries = []
    for lane_directory in directory.glob("*/"):
        stats = {path: path.stat() for path in list_segment_paths(lane_directory) if path.is_file()}
        sequence, lane_time = 0, min((stat.st_mtime_ns for stat in stats.values()), default=0)
        for path, stat in stats.items():
            with contextlib.suppress(InputError, OSError):  # then it ranks with its predecessor
                sequence = layout.read_header(path).sequence
            entries.append((sequence, lane_time, path, stat.st_size))
    entries.sort()
    return entries[-1][0] if entries else 0, {path: size for _, _, path, size in entries}


def _write_frames(file: FileIO, marks: Marks, scans: NDArray[Any]) -> None:
    trailers = np.zeros(len(marks), _TRAILER)
    trailers["mark"], checks = marks, trailers["checks"]
    checks["scan_sum"] = layout.compute_checksums(scans)
    checks["mark_sum"] = layout.compute_checksums(marks)
    data, size = trailers.tobytes(), _TRAILER.itemsize
    for start in range(0, len(marks), _MAX_FRAMES_PER_WRITE):
        indices = range(start, min(start + _MAX_FRAMES_PER_WRITE, len(marks)))
        buffers: list[Any] = []
        for index in indices:
            buffers += scans[index].data, data[index * size : (index + 1) * size]
        _write_buffers(file, buffers, len(indices) * (scans[0].nbytes + size))


def _write_buffers(file: FileIO, buffers: list[Any], size: int) -> None:
    if os.writev(file.fileno(), buffers) < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
