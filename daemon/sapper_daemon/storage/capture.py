"""Reads captures: a lane's raw scans, as a directory of segments that each stand alone."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sapper_config.base import InputError
from sapper_daemon.storage.segment import (
    MARK,
    SUFFIX,
    Marks,
    Segment,
    SegmentHeader,
    UnreadableSegmentError,
    build_frame_dtype,
    decode_open,
    read_header,
)
from sapper_protocol.fields import Shape
from sapper_workers.records import F64, Geometry

__all__ = [
    "FIX_FIELDS",
    "MARK",
    "Capture",
    "build_frame_dtype",
    "convert_to_geometry",
    "decode_open",
    "open_segments",
]

FIX_FIELDS = ["fix_m", "time_s", "latitude", "longitude", "error_m", "heading_deg"]


def convert_to_geometry(shape: Shape) -> Geometry:
    return Geometry(**vars(shape))


def list_segment_paths(directory: Path) -> list[Path]:
    return sorted(directory.glob(f"*{SUFFIX}"))


def open_segments(paths: list[Path], verify: bool = True) -> tuple[list[Segment], list[str]]:
    """Return a lane's segments, and why each unreadable header is so.

    A segment that has lost its header is read with that of another. Raises if none has one.
    """
    headers: dict[Path, SegmentHeader] = {}
    errors = []
    for path in paths:
        try:
            headers[path] = read_header(path)
        except UnreadableSegmentError as error:
            errors.append(error)
    if not headers:
        if errors:
            raise errors[0]
        return [], []
    segments, header = [], next(iter(headers.values()))
    for path in paths:
        header = headers.get(path, header)
        segments.append(Segment(path, header, verify))
    return segments, [str(error) for error in errors]


class Capture:
    """A lane's directory, or one segment of it. `verify` is that of `Segment`."""

    def __init__(self, path: Path, verify: bool = False) -> None:
        paths = list_segment_paths(path) if path.is_dir() else [path]
        self.files = tuple(paths)
        self._segments, self.warnings = open_segments(paths, verify)
        self._ends = np.cumsum([0, *(len(segment.marks) for segment in self._segments)])
        if not len(self):
            raise InputError(f"{path} holds no captured scans")
        lanes = [segment.header.lane for segment in self._segments]
        self.lane, self.geometry = lanes[0], convert_to_geometry(lanes[0].geometry)
        if any((lane.lane, lane.layout) != (self.lane.lane, self.lane.layout) for lane in lanes):
            raise InputError(f"{path} holds segments of more than one lane")
        self.warnings += [self._describe_damage(s) for s in self._segments if s.damaged_bytes]

    def __len__(self) -> int:
        return int(self._ends[-1])

    def read_marks(self) -> Marks:
        return np.concatenate([segment.marks for segment in self._segments])

    def read_flush_indices(self) -> tuple[int, ...]:
        """Return the indices of the scans after which the detector was flushed."""
        is_flushed = np.concatenate([segment.is_flushed for segment in self._segments])
        return tuple(np.flatnonzero(is_flushed).tolist())

    def read_background(self) -> tuple[NDArray[Any], F64] | None:
        """Return the scans and odometer that the detector was primed with, if any."""
        return self._segments[0].read_background()

    def read_scans(self, start: int, stop: int) -> NDArray[Any]:
        """By index in the capture, which equals the scan's number only if none is missing."""
        parts = [self._segments[0].read_scans(0, 0)]
        for segment, first, end in zip(self._segments, self._ends, self._ends[1:], strict=False):
            if start < end and first < stop:
                parts.append(segment.read_scans(max(start, first) - first, min(stop, end) - first))
        return parts[1] if len(parts) == 2 else np.concatenate(parts)

    def read_scans_around(
        self, along_m: float, before_m: float, after_m: float
    ) -> tuple[NDArray[Any], F64]:
        """Return the scans and odometer of the last pass over `along_m`, without standstills."""
        odometer = self.read_marks()["odometer_m"]
        near = np.flatnonzero(np.abs(odometer - along_m) <= 2 * self.geometry.scan_spacing_m)
        if not len(near):
            raise InputError(f"no scans at {along_m:.2f} m of lane {self.lane.lane} are kept")
        outside = np.flatnonzero((odometer < along_m - before_m) | (odometer > along_m + after_m))
        start = outside[outside < near[-1]].max(initial=-1) + 1
        stop = outside[outside > near[-1]].min(initial=len(odometer))
        moved = start + np.flatnonzero(np.diff(odometer[start:stop], prepend=np.inf))
        runs = np.split(moved, np.flatnonzero(np.diff(moved) > 1) + 1)
        scans = np.concatenate([self.read_scans(run[0], run[-1] + 1) for run in runs])
        return scans, odometer[moved]

    def _describe_damage(self, segment: Segment) -> str:
        numbers, name = segment.marks["number"], segment.path.name
        if len(numbers) and (lost_count := numbers[-1] - numbers[0] + 1 - len(numbers)) > 0:
            gap_m = segment.marks["odometer_m"][np.argmax(np.diff(numbers) > 1)]
            return f"{name} is damaged: it lacks {lost_count} of its scans, from {gap_m:.2f} m on"
        return f"{name} is cut short or damaged: {segment.damaged_bytes} bytes are left out"
