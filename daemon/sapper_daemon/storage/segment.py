"""One file of a capture: a header and then fixed-size frames.

The header is `MAGIC`, the version and the length of the lane's Open message (little-endian uint32),
the lane's first odometer reading (float64), and that message. Version 2 adds the segment's sequence
number (uint64) and a CRC-32 of all the above.

A frame is a scan, in version 2 its `CHECKS`, and its `MARK`. The tag at its end lets frames
be found again after damage. Frames with negative numbers hold the lane's carried-over background.
"""

import math
import mmap
import struct
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError
from sapper_protocol.codec import Decoder, Malformed, encode
from sapper_protocol.inbound import Open
from sapper_workers.records import I64

SUFFIX = ".scans"
MAGIC = b"SAPSCANS"
VERSION = 2
TAG_BYTES = b"scanmark"
TAG = int.from_bytes(TAG_BYTES, "little")
FLUSHED = b"flushed!"
MARK = np.dtype(
    [
        ("number", "<i8"),
        ("odometer_m", "<f8"),  # the lane's first scan is at 0
        ("fix_m", "<f8"),  # the odometer when a fix arrived; NaN if none did since the last scan
        ("time_s", "<f8"),
        ("latitude", "<f8"),
        ("longitude", "<f8"),
        ("error_m", "<f8"),
        ("heading_deg", "<f8"),
        ("tag", "<u8"),
    ]
)
CHECKS = np.dtype(
    [
        ("scan_sum", "<u8"),  # see `compute_checksums`
        ("mark_sum", "<u8"),
        ("flush", "S8"),  # FLUSHED if the detector was flushed after this scan
    ]
)
FLUSH_OFFSET = -MARK.itemsize - len(FLUSHED)
"""Of the `flush` field, from the end of a frame."""
MAX_OPEN_BYTES = 1 << 16
MAX_ODOMETER_SPIKE_M = 0.5

type Marks = NDArray[np.void]

_HEADER = struct.Struct("<8sIId")
_HEADER_END = struct.Struct("<QI")
decode_open: Decoder[Open] = Decoder(Open)


class UnreadableSegmentError(InputError):
    """A segment's header is damaged or incomplete, as after a power cut."""


class SegmentHeader(NamedTuple):
    lane: Open
    origin_m: float
    sequence: int
    """Orders the segments of all lanes by creation; 0 in version 1."""
    version: int = VERSION
    size: int = 0


def build_frame_dtype(lane: Open, version: int = VERSION) -> np.dtype[np.void]:
    shape = (len(lane.geometry.channel_across_m), lane.geometry.samples)
    scan = ("scan", np.dtype(lane.dtype).newbyteorder("<"), shape)
    return np.dtype([scan, *[("checks", CHECKS)] * (version > 1), ("mark", MARK)])


def compute_checksums(items: NDArray[Any]) -> NDArray[np.uint64]:
    """Sum each item's bytes as little-endian words of up to 8 bytes, modulo 2 ** 64.

    This finds flipped bits and zeroed pages at several times the speed of a CRC.
    """
    data = items.reshape(len(items), -1).view(np.uint8)
    words = data.view(f"<u{math.gcd(data.shape[1], 8)}")
    checksums: NDArray[np.uint64] = np.add.reduce(words, axis=1, dtype=np.uint64)
    return checksums


def encode_header(header: SegmentHeader) -> bytes:
    message = encode(header.lane)
    data = _HEADER.pack(MAGIC, VERSION, len(message), header.origin_m) + message
    data += header.sequence.to_bytes(8, "little")
    return data + zlib.crc32(data).to_bytes(4, "little")


def read_header(path: Path) -> SegmentHeader:
    with path.open("rb") as file:
        data = file.read(_HEADER.size)
        if len(data) < _HEADER.size or not data.startswith(MAGIC):
            raise UnreadableSegmentError(f"{path} is not a sapper capture, or has lost its header")
        _, version, message_bytes, origin_m = _HEADER.unpack(data)
        if version > VERSION:
            raise UnreadableSegmentError(
                f"{path} is a version {version} capture: update sapper to read it"
            )
        message, sequence = file.read(min(message_bytes, MAX_OPEN_BYTES)), 0
        try:
            if version > 1:
                sequence, crc = _HEADER_END.unpack(end := file.read(_HEADER_END.size))
                if crc != zlib.crc32(data + message + end[:8]):
                    raise Malformed("its CRC is wrong")
            return SegmentHeader(decode_open(message), origin_m, sequence, version, file.tell())
        except (Malformed, struct.error) as error:
            raise UnreadableSegmentError(f"{path} has a damaged header: {error}") from None


class _FrameIndex(NamedTuple):
    offsets: I64
    marks: Marks
    is_flushed: NDArray[np.bool_]


class Segment:
    """Without `verify`, only marks are checked, so that opening it need not read every scan."""

    def __init__(self, path: Path, header: SegmentHeader, verify: bool = True) -> None:
        self.path, self.header, self._verify = path, header, verify
        self._frame = build_frame_dtype(header.lane, header.version)
        self._size = path.stat().st_size

    @cached_property
    def _index(self) -> _FrameIndex:
        empty = _FrameIndex(np.empty(0, np.int64), np.empty(0, MARK), np.empty(0, bool))
        if self._size < self._frame.itemsize:
            return empty
        with self.path.open("rb") as file:
            data = mmap.mmap(file.fileno(), self._size, access=mmap.ACCESS_READ)
        runs = [empty, *self._find_frames(data)]
        index = _FrameIndex(*map(np.concatenate, zip(*runs, strict=True)))
        if self.header.version == 1:
            is_plausible = ~_find_spikes(index.marks)
            index = _FrameIndex._make(column[is_plausible] for column in index)
        return index

    @cached_property
    def _background_count(self) -> int:
        return int((self._index.marks["number"] < 0).sum())

    @property
    def marks(self) -> Marks:
        """Those of the intact frames."""
        return self._index.marks[self._background_count :]

    @property
    def is_flushed(self) -> NDArray[np.bool_]:
        return self._index.is_flushed[self._background_count :]

    @property
    def damaged_bytes(self) -> int:
        intact_bytes = len(self._index.marks) * self._frame.itemsize
        return max(0, self._size - self.header.size - intact_bytes)

    def read_scans(self, start: int, stop: int) -> NDArray[Any]:
        """Return the scans of `marks[start:stop]`."""
        return self._read_frames(self._index.offsets[self._background_count :][start:stop])

    def read_background(self) -> tuple[NDArray[Any], NDArray[np.float64]] | None:
        if not (count := self._background_count):
            return None
        odometer_m = self._index.marks["odometer_m"][:count].copy()
        return self._read_frames(self._index.offsets[:count]), odometer_m

    def _read_frames(self, offsets: I64) -> NDArray[Any]:
        parts = [np.empty(0, self._frame)["scan"]]
        for run in np.split(offsets, np.flatnonzero(np.diff(offsets) != self._frame.itemsize) + 1):
            if len(run):
                parts.append(np.fromfile(self.path, self._frame, len(run), offset=run[0])["scan"])
        return np.concatenate(parts)

    def _find_frames(self, data: mmap.mmap) -> list[_FrameIndex]:
        """Take each run of frames that end in a tag, and search for the next tag after it."""
        size, start, runs = self._frame.itemsize, self.header.size, []
        has_checksums = self._verify and self.header.version > 1
        while (tag_at := data.find(TAG_BYTES, start)) >= 0:
            first = tag_at + len(TAG_BYTES) - size
            # A frame that is out of step has gained or lost bytes, unless its checksum disagrees.
            if first < 0 or not (has_checksums or (first - start) % size == 0):
                first += size
            frames = np.frombuffer(data, self._frame, (len(data) - first) // size, first)
            is_untagged = np.append(frames["mark"]["tag"] != TAG, True)
            frames = frames[: is_untagged.argmax()]
            start = first + len(frames) * size
            if len(frames):
                runs.append(self._index_frames(frames, first))
        return runs

    def _index_frames(self, frames: NDArray[np.void], offset: int) -> _FrameIndex:
        marks, is_flushed = frames["mark"].copy(), np.zeros(len(frames), bool)
        is_intact = np.isfinite(marks["odometer_m"])
        if self.header.version == 1:
            is_intact &= marks["number"] >= 0
        else:
            checks = frames["checks"]
            is_intact &= compute_checksums(marks) == checks["mark_sum"]
            if self._verify:
                is_intact &= compute_checksums(frames["scan"]) == checks["scan_sum"]
            is_flushed = checks["flush"] == FLUSHED
        offsets = offset + np.flatnonzero(is_intact) * self._frame.itemsize
        return _FrameIndex(offsets, marks[is_intact], is_flushed[is_intact])


def _find_spikes(marks: Marks) -> NDArray[np.bool_]:
    """Flag the marks that contradict both neighbours. Version 1 has no checksum to do it."""
    is_spike = np.zeros(len(marks), bool)
    for name, tolerance in (("number", 0), ("odometer_m", MAX_ODOMETER_SPIKE_M)):
        values = marks[name].astype(np.float64)
        before, value, after = values[:-2], values[1:-1], values[2:]
        with np.errstate(over="ignore"):
            distance = np.minimum(abs(value - before), abs(value - after))
            is_spike[1:-1] |= distance > abs(after - before) + tolerance
    return is_spike
