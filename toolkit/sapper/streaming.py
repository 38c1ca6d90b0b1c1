"""Turns a recording into the batches that the daemon would have fed to the detector."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper.formats import Source, read
from sapper.recording import Recording, compute_batch_length
from sapper_config.base import InputError
from sapper_workers.records import F64

type RecordingInput = Recording | Source | Sequence[Source]
"""A recording, or whatever `sapper.read` takes."""

MAX_BACKGROUND_SAMPLES = 32_000_000


class ScanBatch(NamedTuple):
    scans: NDArray[Any]
    odometer_m: F64
    fixes: F64 | None
    """[scan, (latitude, longitude, error_m)], as `Gridder.push` takes them."""
    is_flushed: bool
    """Whether the daemon flushed its pending decisions after the last of these scans."""


def resolve_recording(source: RecordingInput) -> Recording:
    if isinstance(source, Recording):
        return source
    if not isinstance(source, str | os.PathLike | Sequence):
        raise InputError("give a path or a Recording; Recording.from_array takes an array")
    return read(source)


def iterate_batches(recording: Recording) -> Iterator[ScanBatch]:
    count, flush_stops = len(recording.scans), {index + 1 for index in recording.flush_after}
    bounds = {*range(0, count, compute_batch_length(recording.scans)), count}
    bounds |= {stop for stop in flush_stops if 0 < stop < count}
    fixes = None
    if recording.fixes.size:
        fixes = np.full((count, 3), np.nan)
        indices = np.rint(recording.fixes["scan"]).astype(int).clip(0, count - 1)
        names = "latitude", "longitude", "error_m"
        fixes[indices] = np.column_stack([recording.fixes[name] for name in names])
    for start, stop in itertools.pairwise(sorted(bounds)):
        part = slice(start, stop)
        part_fixes = None if fixes is None else fixes[part]
        yield ScanBatch(
            recording.scans[part], recording.odometer_m[part], part_fixes, stop in flush_stops
        )


def get_background_scans(
    recording: Recording, background: RecordingInput | None
) -> tuple[NDArray[Any], F64] | None:
    """Return the scans and positions to calibrate on: those of `background`, or the capture's."""
    if background is None:
        return recording.background
    background = resolve_recording(background)
    own, other = recording.geometry, background.geometry
    has_same_interval = math.isclose(own.sample_interval_ns, other.sample_interval_ns, rel_tol=1e-3)
    if (own.channels, own.samples) != (other.channels, other.samples) or not has_same_interval:
        own_text, other_text = (
            f"{g.channels} channels of {g.samples} samples at {g.sample_interval_ns:.4g} ns"
            for g in (own, other)
        )
        raise InputError(
            f"the background {background.name} has {other_text}, "
            f"but {recording.name} has {own_text}"
        )
    count = max(MAX_BACKGROUND_SAMPLES // (other.channels * other.samples), 1)
    return background.scans[:count], background.odometer_m[:count]
