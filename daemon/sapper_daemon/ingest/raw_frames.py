"""Splits an acquisition box's byte stream into frames, and frames into scans. No I/O."""

from collections.abc import Iterable, Iterator
from itertools import groupby, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError
from sapper_config.raw import CounterField, OdometerField, RawSettings
from sapper_daemon.ingest.raw_sequence import NumberedFrame, RawFrame
from sapper_workers.records import F64, Geometry


class ScanRun(NamedTuple):
    """Scans with consecutive numbers."""

    first: int
    scans: NDArray[Any]
    odometer_m: F64 | None


def build_raw_geometry(raw: RawSettings) -> Geometry:
    try:
        return Geometry(raw.samples, raw.sample_interval_ns, raw.scan_spacing_m, raw.across_m)
    except InputError as error:
        raise InputError(f"settings: raw: {error}") from None


class FrameParser:
    """Splits the stream of one connection."""

    def __init__(self, raw: RawSettings) -> None:
        self.skipped_bytes = 0
        """Bytes that were part of no whole frame."""
        self._raw, self._sync, self._size = raw, bytes.fromhex(raw.sync), raw.frame_bytes
        self._buffer = bytearray()
        self._skipped_at_last_frame = 0

    @property
    def buffered_bytes(self) -> int:
        return len(self._buffer)

    def push(self, data: bytes) -> list[RawFrame]:
        self._buffer += data
        frames: list[RawFrame] = []
        while block := self._take_whole_frames():
            fields = (self._read_field(f, block) for f in (self._raw.counter, self._raw.odometer))
            parts = (block[at : at + self._size] for at in range(0, len(block), self._size))
            first, *others = map(RawFrame, *fields, parts, strict=False)
            lost_count = round((self.skipped_bytes - self._skipped_at_last_frame) / self._size)
            self._skipped_at_last_frame = self.skipped_bytes
            frames += first._replace(lost_count=lost_count), *others
        return frames

    def _take_whole_frames(self) -> bytes:
        buffer, sync, size = self._buffer, self._sync, self._size
        while True:
            if not buffer.startswith(sync[: len(buffer)]):
                index = buffer.find(sync)
                self._skip_bytes(index if index > 0 else max(1, len(buffer) - len(sync) + 1))
                continue
            count = 0
            # A frame that lost bytes overlaps the next, whose sync is then out of position.
            while (end := (count + 1) * size) <= len(buffer) and sync.startswith(
                buffer[end : end + len(sync)]
            ):
                count += 1
            if count or len(buffer) < size:
                block = bytes(buffer[: count * size])
                del buffer[: count * size]
                return block
            self._skip_bytes(1)

    def _skip_bytes(self, count: int) -> None:
        del self._buffer[:count]
        self.skipped_bytes += count

    def _read_field(
        self, field: CounterField | OdometerField | None, block: bytes
    ) -> Iterable[Any]:
        if not field:
            return repeat(0)
        dtype, count = _get_dtype(self._raw, field.dtype), len(block) // self._size
        return list(np.ndarray(count, dtype, block, field.offset, self._size).tolist())


def build_scan_runs(raw: RawSettings, frames: Iterable[NumberedFrame]) -> Iterator[ScanRun]:
    sample = _get_dtype(raw, raw.dtype)
    strides = (raw.frame_bytes, raw.trace_bytes, sample.itemsize)
    if raw.interleaved:
        strides = (raw.frame_bytes, sample.itemsize, raw.channels * sample.itemsize)
    offset = raw.header_bytes + raw.trace_header_bytes
    for _, group in groupby(enumerate(frames), lambda item: item[1].position.number - item[0]):
        positions, data = zip(*(frame for _, frame in group), strict=True)
        shape = (len(data), raw.channels, raw.samples)
        scans, odometer_m = np.ndarray(shape, sample, b"".join(data), offset, strides), None
        if raw.odometer:
            ticks = np.array([position.ticks for position in positions], np.float64)
            odometer_m = ticks * raw.odometer.metres_per_unit
        yield ScanRun(positions[0].number, scans, odometer_m)


def _get_dtype(raw: RawSettings, name: str) -> np.dtype[Any]:
    return np.dtype(name).newbyteorder("<" if raw.byte_order == "little" else ">")
