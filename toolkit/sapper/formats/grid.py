"""Parallel survey lines as one lane, with a channel for each line."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sapper.formats import ReadOptions, build_recording
from sapper.formats.channels import (
    PlacedScans,
    check_compatible,
    compute_travelled_m,
    find_nearest_scans,
    locate_line,
    reindex_fixes,
    resample_side_by_side,
)
from sapper.formats.contents import FileContents
from sapper.formats.positions import project_from_plane, project_to_plane
from sapper.recording import Array, Recording
from sapper_config.base import InputError
from sapper_workers.records import F32, F64, MAX_CHANNELS

MAX_COMPARED_SHAPE = (2000, 256)
"""Lines are decimated to this many scans and samples for comparison."""
SIMILARITY_MARGIN = 0.05
"""The gain in correlation between neighbouring lines that counts as evidence."""
PRECISE_FIX_M = 0.1


@dataclass
class _Line:
    recording: Recording
    along_m: F64
    """Each scan's position in the box."""
    envelope: F32
    """[scan, sample] of every `stride`th scan's echoes, which time zero and phase hardly change."""
    stride: int
    offset_m: float | None = None
    """How far its fixes lie to the right of the first line's."""

    @property
    def is_reversed(self) -> bool:
        return bool(self.along_m[-1] < self.along_m[0])


def build_box(
    parts: Sequence[FileContents],
    options: ReadOptions,
    line_spacing_m: float,
    zigzag: bool | None = None,
    starts_m: Sequence[float] = (),
) -> Recording:
    """Return `parts`, in order across the box, as one lane along the first line's direction.

    A line goes where its headers or precise fixes put it. `zigzag` reverses alternate lines that
    do not say so themselves; if it is None, lines that look reversed are refused. `starts_m`
    gives the position of each line's first scan.
    """
    if not 0.001 <= line_spacing_m <= 100:
        raise InputError(f"--line-spacing-m must be between 0.001 and 100; got {line_spacing_m:g}")
    if not 2 <= len(parts) <= MAX_CHANNELS:
        raise InputError(f"a box has 2 to {MAX_CHANNELS} lines; got {len(parts)}")
    if starts_m and len(starts_m) != len(parts):
        raise InputError(f"--starts-m gives {len(starts_m)} positions for {len(parts)} lines")
    lines = []
    for part in parts:
        check_compatible(part, parts[0], compare_steps=False)
        lines.append(_open_line(part, parts[0], options))
    _place_by_fixes(lines, line_spacing_m)

    first = lines[0].along_m
    unanchored = [
        line.is_reversed and bool(line.along_m.max() < first.min() + 0.2 * np.ptp(first))
        for line in lines
    ]
    for index, line in enumerate(lines):
        if zigzag and index % 2 and not line.is_reversed:
            line.along_m, unanchored[index] = -line.along_m, True
    _anchor_reversed_lines(lines, unanchored)
    for line, start_m in zip(lines, starts_m, strict=False):
        line.along_m = line.along_m - line.along_m[0] + start_m

    warnings = [
        f"{line.recording.name}: {warning}" for line in lines for warning in line.recording.warnings
    ]
    if _look_reversed(lines):
        if zigzag is None:
            raise InputError(
                "alternate lines look reversed: give --zigzag, or --no-zigzag if all were walked "
                "in one direction"
            )
        walked = "in one direction" if zigzag else "in a zigzag"
        warnings.append(f"neighbouring lines match better as if they were walked {walked}")
    return _join_lines(lines, line_spacing_m, warnings, keep_origin=bool(starts_m))


def _open_line(part: FileContents, first: FileContents, options: ReadOptions) -> _Line:
    recording = build_recording(part, options, load=False)
    start_m, direction = locate_line(part, first)
    along_m = (start_m or 0) + direction * compute_travelled_m(recording.odometer_m)
    scan_count, channel_count, samples = recording.scans.shape
    stride = -(-scan_count // MAX_COMPARED_SHAPE[0])
    traces = recording.scans[::stride, channel_count // 2, :: -(-samples // MAX_COMPARED_SHAPE[1])]
    residual = np.nan_to_num(traces.astype(float), posinf=0, neginf=0)
    is_dead = np.ptp(residual, axis=1) == 0
    residual -= residual.mean(axis=1, keepdims=True)
    residual -= residual[~is_dead].mean(axis=0) if not is_dead.all() else 0
    envelope = np.abs(np.fft.ifft(np.fft.rfft(residual), residual.shape[1]))
    mean = envelope[~is_dead].mean(axis=0) if not is_dead.all() else envelope[0]
    envelope = (envelope - mean) / (mean + 0.2 * mean.max() + 1e-300)
    envelope[is_dead] = 0
    return _Line(recording, along_m, envelope.astype(np.float32), stride)


def _place_by_fixes(lines: list[_Line], line_spacing_m: float) -> None:
    """Take directions from the fixes, and starts too if the fixes reproduce the line spacing."""
    fits, origin = [], None
    for line in lines:
        fixes = line.recording.fixes[np.isfinite(line.recording.fixes["latitude"])]
        travelled_m = compute_travelled_m(line.recording.odometer_m)
        fix_m = np.interp(fixes["scan"], np.arange(len(travelled_m)), travelled_m) + fixes["past_m"]
        if len(fixes) < 2 or not np.ptp(fix_m) > 0:
            return
        origin = origin or fixes[["latitude", "longitude"]][0].tolist()
        points_m = project_to_plane(fixes["latitude"], fixes["longitude"], origin)
        slope, start = np.polyfit(fix_m, points_m, 1)
        if not 0.7 < abs(slope) < 1.3:
            return
        fits.append((slope, start, start + slope * travelled_m[-1] / 2))
    slopes, starts, middles = np.array(fits).T / np.sign(fits[0][0])
    if (np.abs(slopes.real) < 0.6).any():
        return
    offsets_m = -(middles - middles[0]).imag
    expected_m = line_spacing_m * np.arange(len(lines))
    tolerance_m = min(PRECISE_FIX_M, line_spacing_m / 2)
    is_precise = np.abs(np.abs(offsets_m) - expected_m).max() < tolerance_m
    for line, slope, start, offset_m in zip(lines, slopes, starts, offsets_m, strict=True):
        travelled_m = np.sign(slope.real) * compute_travelled_m(line.recording.odometer_m)
        if is_precise:
            line.along_m = (start - starts[0]).real + travelled_m
        elif slope.real < 0 and not line.is_reversed:
            line.along_m = -line.along_m
        line.offset_m = float(offset_m)


def _anchor_reversed_lines(lines: list[_Line], unanchored: list[bool]) -> None:
    """Place reversed lines whose positions count back from 0, not from the box's far end.

    Such a line starts at the far baseline. If it matches its neighbours clearly better there, it
    instead ends at the near baseline, or starts where the previous line ended.
    """
    far_m = max(np.abs(line.along_m).max() for line in lines)
    for index in np.flatnonzero(unanchored):
        line = lines[index]
        neighbours = [
            lines[other]
            for other in (index - 1, index + 1)
            if 0 <= other < len(lines) and not unanchored[other]
        ]
        shifts_m = [far_m, -line.along_m.min(), lines[index - 1].along_m.max()]
        scores = [
            sum(_correlate(other, line, line.along_m + shift_m) for other in neighbours)
            for shift_m in shifts_m
        ]
        scores[0] += SIMILARITY_MARGIN
        line.along_m = line.along_m + shifts_m[int(np.argmax(scores))]


def _look_reversed(lines: list[_Line]) -> bool:
    """Whether neighbouring lines correlate better when one of each pair is turned round."""
    far_m = max(line.along_m.max() for line in lines)
    gains = []
    for line, neighbour in pairwise(lines):
        along_m = neighbour.along_m
        turned = max(
            _correlate(line, neighbour, pivot_m - along_m)
            for pivot_m in (far_m, along_m.min() + along_m.max(), line.along_m.max())
        )
        gains.append(turned - max(0, _correlate(line, neighbour, along_m)))
    return bool(np.median(gains) > SIMILARITY_MARGIN * (1 + 3 / len(gains)))


def _correlate(line: _Line, other: _Line, other_along_m: F64) -> float:
    """Return the correlation of two lines' envelopes, with `other` at `other_along_m`."""
    step_m = other.recording.geometry.scan_spacing_m * other.stride
    indices = find_nearest_scans(
        other_along_m[:: other.stride], line.along_m[:: line.stride], step_m
    )
    first, second = line.envelope[indices >= 0], other.envelope[indices[indices >= 0]]
    norm = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(np.vdot(first, second)) / norm if norm else 0.0


def _join_lines(
    lines: list[_Line], line_spacing_m: float, warnings: list[str], keep_origin: bool
) -> Recording:
    geometries = [line.recording.geometry for line in lines]
    steps_m = [geometry.scan_spacing_m for geometry in geometries]
    step_m = float(np.median(steps_m)) if max(steps_m) < 1.002 * min(steps_m) else max(steps_m)
    placed = [PlacedScans(line.recording.scans, line.along_m) for line in lines]
    scans, grid_m = resample_side_by_side(placed, step_m)

    width_m = line_spacing_m * (len(lines) - 1)
    last_offset_m = lines[-1].offset_m or 0
    side = int(np.sign(last_offset_m)) if abs(abs(last_offset_m) - width_m) < width_m / 2 else 0
    # `across_m` grows to the right, so lines that advance to the left have negative positions.
    centres_m = (side or 1) * line_spacing_m * np.arange(len(lines))
    across_m: list[float] = []
    for line, geometry, centre_m in zip(lines, geometries, centres_m, strict=True):
        offsets_m = np.array(geometry.channel_across_m)
        offsets_m -= (offsets_m.min() + offsets_m.max()) / 2
        across_m += np.round(centre_m + (-1) ** line.is_reversed * offsets_m + 0.0, 9).tolist()

    index = min(
        range(len(lines)),
        key=lambda index: (not len(lines[index].recording.fixes), abs(2 * index + 1 - len(lines))),
    )
    fixes = reindex_fixes(lines[index].recording.fixes, (lines[index].along_m - grid_m[0]) / step_m)
    if len(fixes):
        fixes = _shift_fixes(fixes, side and centres_m.mean() - centres_m[index])
        if not side:
            fixes["error_m"] = np.hypot(np.nan_to_num(fixes["error_m"], nan=2.5), width_m)
            warnings.append(
                "the fixes do not show on which side of the first line the others lie: "
                "coordinates are uncertain by the width of the box"
            )
    first = lines[0].recording
    return Recording(
        scans,
        replace(first.geometry, scan_spacing_m=step_m, channel_across_m=tuple(across_m)),
        odometer_m=grid_m if keep_origin else np.empty(0),
        warnings=tuple(warnings),
        fixes=fixes,
        files=tuple(path for line in lines for path in line.recording.files),
        source=first.source,
        single_antenna=len(across_m) == len(lines),
    )


def _shift_fixes(fixes: Array, right_m: float) -> Array:
    """Return one line's `fixes`, moved `right_m` to the right of their direction of travel."""
    fixes, known = fixes.copy(), np.isfinite(fixes["latitude"])
    if right_m and known.sum() > 1:
        origin = fixes[["latitude", "longitude"]][known][0].tolist()
        points_m = project_to_plane(fixes["latitude"][known], fixes["longitude"][known], origin)
        points_m -= 1j * right_m * np.sign(np.polyfit(fixes["scan"][known], points_m, 1)[0])
        fixes["latitude"][known], fixes["longitude"][known] = project_from_plane(points_m, origin)
    return fixes
