"""Joining, aligning and selecting the channels of an array."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper.formats.contents import FileContents
from sapper.recording import Array, LazyScans, Scans, Spectra
from sapper_config.base import InputError
from sapper_workers.records import F64, I64

MAX_AHEAD_M = 30.0
MAX_RESAMPLED_SCANS = 20_000_000


class PlacedScans(NamedTuple):
    """Some channels' scans, and the position of each scan along a common track."""

    scans: Scans
    along_m: F64


def join_channels(parts: list[FileContents]) -> FileContents:
    """Put files side by side, where their own positions place them. Gaps become dead traces."""
    longest = max(parts, key=lambda part: len(part.scans))
    warnings = []
    for part in parts:
        check_compatible(part, longest)
        warnings += [f"{part.files[0].name}: {warning}" for warning in part.warnings]
    # Files without a step are joined scan by scan.
    step_m = longest.step_m or 1.0
    positions = _compute_positions(parts, step_m)
    reference_m = positions[parts.index(longest)]
    is_synchronous = all(
        np.allclose(along_m, reference_m[: len(along_m)], 0, step_m / 4) for along_m in positions
    )
    if is_synchronous:
        positions = [np.arange(len(part.scans), dtype=np.float64) * step_m for part in parts]
    placed = [PlacedScans(part.scans, x) for part, x in zip(parts, positions, strict=True)]
    scans, grid_m = resample_side_by_side(placed, step_m)
    for part, along_m in zip(parts, positions, strict=True):
        for edge, distance_m in (
            ("starts {} scans late", along_m.min() - grid_m[0]),
            ("ends {} scans early", grid_m[-1] - along_m.max()),
        ):
            if count := round(distance_m / step_m):
                name = part.files[0].name
                warnings.append(f"{name} {edge.format(count)}: that ground is not examined")

    located = max(range(len(parts)), key=lambda index: len(parts[index].fixes))
    first_channels = np.cumsum([0, *(part.scans.shape[1] for part in parts)])
    across_m = tuple(x for part in parts for x in part.channel_across_m or ())
    return replace(
        longest,
        scans=scans,
        source="simulation" if any(part.source == "simulation" for part in parts) else "recording",
        channel_across_m=across_m if len(set(across_m)) == scans.shape[1] else None,
        channel_ahead_m=tuple(
            x for part in parts for x in part.channel_ahead_m or [0.0] * part.scans.shape[1]
        ),
        channel_intervals_ns={
            int(first) + channel: interval_ns
            for part, first in zip(parts, first_channels, strict=False)
            for channel, interval_ns in part.channel_intervals_ns.items()
        },
        odometer_m=longest.odometer_m if is_synchronous else None,
        fixes=reindex_fixes(parts[located].fixes, (positions[located] - grid_m[0]) / step_m),
        spectra=None,
        flush_after=(),
        background=None,
        warnings=warnings,
        files=[path for part in parts for path in part.files],
    )


def align_channels(
    contents: FileContents, odometer_m: F64, step_m: float
) -> tuple[FileContents, F64]:
    """Shift each channel by `channel_ahead_m`, so that a scan's traces lie abreast.

    Returns the new contents and odometer. Positions are those of the channel nearest to offset 0.
    """
    ahead_m = np.array(contents.channel_ahead_m)
    if not np.abs(ahead_m).max() <= MAX_AHEAD_M:
        raise InputError(f"a channel's offset along the track is over {MAX_AHEAD_M:g} m")
    reference_m = ahead_m[np.abs(ahead_m).argmin()]
    shifts = np.round((ahead_m - reference_m) / step_m).astype(int)
    lead, trail = -int(shifts.min()), int(shifts.max())
    fixes = contents.fixes.copy()
    fixes["scan"] += lead
    fixes["past_m"] -= reference_m
    if not shifts.any():
        return replace(contents, fixes=fixes), odometer_m
    source = contents.scans

    def load(start: int, stop: int) -> Array:
        scans = np.zeros((stop - start, *source.shape[1:]), source.dtype)
        first = max(0, start - lead - trail)
        block = source[first:stop]
        for channel, delay in enumerate(shifts + lead):
            low, high = max(start, delay), min(stop, len(source) + delay)
            if low < high:
                rows = slice(low - delay - first, high - delay - first)
                scans[low - start : high - start, channel] = block[rows, channel]
        return scans

    shape = (len(source) + lead + trail, *source.shape[1:])
    before_m = odometer_m[0] + step_m * np.arange(-lead, 0)
    after_m = odometer_m[-1] + step_m * np.arange(1, trail + 1)
    aligned = replace(contents, scans=LazyScans(shape, source.dtype, load), fixes=fixes)
    return aligned, np.concatenate([before_m, odometer_m, after_m])


def select_channel(contents: FileContents, channel: int) -> FileContents:
    channel_count = contents.scans.shape[1]
    if not 0 <= channel < channel_count:
        raise InputError(f"--channel is {channel}, but its channels are 0 to {channel_count - 1}")
    selection = slice(channel, channel + 1)

    def select(scans: Scans) -> LazyScans:
        shape = (len(scans), 1, scans.shape[2])
        return LazyScans(shape, scans.dtype, lambda start, stop: scans[start:stop, selection])

    spectra, background = contents.spectra, contents.background
    return replace(
        contents,
        scans=select(contents.scans),
        spectra=spectra and Spectra(select(spectra.values), spectra.frequency_ghz),
        background=background and (background[0][:, selection], background[1]),
        sample_interval_ns=contents.channel_intervals_ns.get(channel, contents.sample_interval_ns),
        channel_across_m=contents.channel_across_m and contents.channel_across_m[selection],
        channel_ahead_m=contents.channel_ahead_m and contents.channel_ahead_m[selection],
        channel_intervals_ns={},
    )


def resample_side_by_side(parts: Sequence[PlacedScans], step_m: float) -> tuple[LazyScans, F64]:
    """Return the parts' channels on one grid of `step_m`, and the grid's positions.

    Each grid point takes a part's nearest scan unchanged, or zeros if none is within a step.
    """
    start_m = min(part.along_m.min() for part in parts)
    scan_count = round((max(part.along_m.max() for part in parts) - start_m) / step_m) + 1
    if scan_count > min(MAX_RESAMPLED_SCANS, 100 * sum(len(part.scans) for part in parts)):
        raise InputError(f"the files' positions lie {scan_count * step_m:.0f} m apart")
    grid_m = start_m + step_m * np.arange(scan_count)
    source_indices = [find_nearest_scans(part.along_m, grid_m, step_m) for part in parts]
    first_channels = np.cumsum([0, *(part.scans.shape[1] for part in parts)])
    shape = (scan_count, int(first_channels[-1]), parts[0].scans.shape[2])
    dtype = np.result_type(*(part.scans.dtype for part in parts))

    def load(start: int, stop: int) -> Array:
        scans = np.zeros((stop - start, *shape[1:]), dtype)
        for part, indices, first in zip(parts, source_indices, first_channels, strict=False):
            rows = np.flatnonzero(indices[start:stop] >= 0)
            if len(rows):
                chosen = indices[start:stop][rows]
                block = part.scans[chosen.min() : chosen.max() + 1]
                scans[rows, first : first + block.shape[1]] = block[chosen - chosen.min()]
        return scans

    return LazyScans(shape, dtype, load), grid_m


def find_nearest_scans(along_m: F64, grid_m: F64, step_m: float) -> I64:
    """Return the index in `along_m` nearest to each of `grid_m`, or -1 in a gap or past an end."""
    order = np.argsort(along_m, kind="stable")
    sorted_m = along_m[order]
    # The small bias resolves ties the same way along the whole line, so no scan is repeated.
    nearest = np.searchsorted((sorted_m[1:] + sorted_m[:-1]) / 2, grid_m - 1e-3 * step_m)
    inside = (grid_m >= sorted_m[0]) & (grid_m <= sorted_m[-1])
    is_near = np.abs(sorted_m[nearest] - grid_m) <= np.where(inside, 0.9, 0.499) * step_m
    return np.where(is_near, order[nearest], -1)


def reindex_fixes(fixes: NDArray[np.void], new_indices: F64) -> NDArray[np.void]:
    """Return `fixes` for a lane in which the old scan n has index `new_indices[n]`."""
    if np.allclose(new_indices, np.arange(len(new_indices))):
        return fixes
    fixes = fixes.copy()
    fixes["scan"] = np.interp(fixes["scan"], np.arange(len(new_indices)), new_indices)
    if new_indices[-1] < new_indices[0]:
        fixes["past_m"] *= -1
        fixes["heading_deg"] = fixes["time_s"] = np.nan
    return fixes[np.argsort(fixes["scan"], kind="stable")]


def check_compatible(part: FileContents, other: FileContents, compare_steps: bool = True) -> None:
    quantities = [
        ("samples a trace", part.scans.shape[2], other.scans.shape[2], 0),
        ("ns between samples", part.sample_interval_ns, other.sample_interval_ns, 1e-4),
    ]
    if compare_steps:
        quantities += [
            ("m between scans", part.step_m, other.step_m, 0.02),
            ("scans a second", part.scans_per_s, other.scans_per_s, 1e-4),
        ]
    for quantity, value, other_value, tolerance in quantities:
        if not math.isclose(value or 0, other_value or 0, rel_tol=tolerance):
            raise InputError(
                f"{part.files[0].name} and {other.files[0].name} are not channels of one array: "
                f"they have {value or 0:g} and {other_value or 0:g} {quantity}"
            )


def compute_travelled_m(odometer_m: F64) -> F64:
    """Return each scan's distance from the first, positive toward the last."""
    return np.asarray((odometer_m - odometer_m[0]) * (np.sign(odometer_m[-1] - odometer_m[0]) or 1))


def locate_line(line: FileContents, first: FileContents) -> tuple[float | None, int]:
    """Return where `line` starts along `first`, if both say, and its direction: 1 or -1."""
    alignment = (line.direction / first.direction).real
    if abs(alignment) < 0.8:
        raise InputError(f"{line.files[0].name} is not parallel to {first.files[0].name}")
    start_m = None
    if line.start_point_m is not None and first.start_point_m is not None:
        start_m = ((line.start_point_m - first.start_point_m) / first.direction).real
    return start_m, 1 if alignment > 0 else -1


def _compute_positions(parts: list[FileContents], step_m: float) -> list[F64]:
    """Return each part's scan positions along the first part's direction."""
    positions = []
    for part in parts:
        along_m = np.arange(len(part.scans)) * (part.step_m or step_m)
        if part.odometer_m is not None and part.step_m:
            along_m = compute_travelled_m(part.odometer_m)
        start_m, direction = locate_line(part, parts[0])
        if direction < 0 and not start_m:
            raise InputError(
                f"{part.files[0].name} runs opposite to {parts[0].files[0].name}, from an unknown "
                "start: join parallel lines with `sapper grid`"
            )
        positions.append((start_m or 0) * bool(part.step_m) + direction * along_m)
    return positions
