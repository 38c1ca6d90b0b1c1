"""Fixes in a file beside the recording: NMEA marked with scan numbers (.dzg, .gps, .nmea), or .cor.

A sidecar is optional, so whatever is wrong with one is a warning. Where it might put an alarm
in the wrong place, it gives no coordinates at all.
"""

import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sapper.formats.contents import FileContents
from sapper.formats.text import read_ascii_lines
from sapper.recording import SCAN_FIX
from sapper_config.base import InputError
from sapper_workers.position.nmea import DAY_S, MarkedFixes, parse_marked_sentences
from sapper_workers.position.track import Fix

MAX_BYTES = 256 << 20
SCAN_INDEX_TOLERANCE = 2
"""How far past the last scan a fix may be numbered: some radars count from 1."""
_GPS_TRACE_LINE = re.compile(r"^\s*trace\s*#\s*(\d{1,12}).*", re.IGNORECASE)


def format_scan_marker(scan: float) -> str:
    """Return the line that says at which scan the sentences after it arrived."""
    return f"$PSAPS,{scan:.12g}"


def attach_fixes(
    contents: FileContents,
    path: Path | None,
    parse: Callable[[list[str]], MarkedFixes],
    traces_per_scan: int = 1,
) -> None:
    """Give `contents` the fixes in `path`, or a warning that says why there are none."""
    if path is None:
        return
    contents.files.append(path)
    try:
        parsed = parse(read_ascii_lines(path, MAX_BYTES))
        fixes = np.array([(scan, 0, time_s, *fix) for scan, time_s, fix in parsed.rows], SCAN_FIX)
        if np.isnan(fixes["latitude"]).all():
            raise InputError(_explain_no_fixes(parsed))
        scans, scan_count = fixes["scan"], len(contents.scans)
        if traces_per_scan > 1 and scans.max() > scan_count + SCAN_INDEX_TOLERANCE:
            scans //= traces_per_scan  # it counts the traces of every channel
        if scans.max() > scan_count + SCAN_INDEX_TOLERANCE:
            raise InputError(f"it counts to scan {scans.max():.0f}, but there are {scan_count}")
        if scans.min() < -1 or (np.diff(scans) < 0).any():
            raise InputError("its scan numbers run backward")
    except (InputError, OSError) as error:
        contents.warnings.append(f"{path.name} gives no coordinates: {error}")
        return
    if parsed.broken_line_count:
        contents.warnings.append(
            f"{path.name}: {parsed.broken_line_count} broken lines are ignored"
        )
    contents.warnings += [f"{path.name}: {problem}" for problem in parsed.problems]
    has_time = np.isfinite(fixes["time_s"])
    fixes["time_s"][has_time] = np.unwrap(fixes["time_s"][has_time], period=DAY_S)
    contents.fixes = fixes


def parse_gps(lines: list[str]) -> MarkedFixes:
    """Parse Sensors & Software's NMEA log, in which `Trace #N` counts from 1."""
    return parse_marked_sentences(
        _GPS_TRACE_LINE.sub(lambda match: format_scan_marker(int(match[1]) - 1), line)
        for line in lines
    )


def parse_cor(lines: list[str]) -> MarkedFixes:
    """Parse rows of trace (from 1), date, time, latitude, N or S, longitude, E or W, and more."""
    rows, broken_line_count = [], 0
    for line in filter(str.strip, lines):
        # A comma is a decimal mark only where something else separates the columns.
        cells = [cell.strip(",") for cell in line.upper().replace(";", " ").split()]
        cells = cells if len(cells) >= 7 else line.upper().replace(",", " ").split()
        try:
            trace, _, clock, north, north_south, east, east_west, *_ = cells
            hours, minutes, seconds, *fraction = clock.split(":")
            time_s = int(hours) * 3600 + int(minutes) * 60
            latitude = _parse_degrees(north, north_south, "NS", 90)
            longitude = _parse_degrees(east, east_west, "EW", 180)
            fix = Fix(latitude, longitude) if latitude or longitude else Fix(math.nan, math.nan)
            rows.append(
                (
                    _parse_finite(trace) - 1,
                    time_s + _parse_finite(".".join([seconds, *fraction])),
                    fix,
                )
            )
        except ValueError:
            broken_line_count += 1
    return MarkedFixes(rows, broken_line_count, True, [])


def _explain_no_fixes(parsed: MarkedFixes) -> str:
    if parsed.problems:
        return "; ".join(parsed.problems)
    if parsed.rows:
        return "the receiver had no fix"
    if parsed.has_marks:
        return "it is broken or empty"
    return "no $GSSIS, $PSAPS or Trace # line ties it to the scans"


def _parse_degrees(text: str, hemisphere: str, hemispheres: str, limit: float) -> float:
    """Parse decimal degrees, D:M or D:M:S."""
    degrees, *sixtieths = map(_parse_finite, text.split(":", 2))
    value = abs(degrees) + sum(part / 60**power for power, part in enumerate(sixtieths, 1))
    if value > limit or hemisphere not in tuple(hemispheres):
        raise ValueError(f"{text} {hemisphere} is not an angle")
    if not all(0 <= part <= 60 for part in sixtieths):
        raise ValueError(f"{text} has over 60 minutes or seconds")
    return -value if hemisphere == hemispheres[1] or text.startswith("-") else value


def _parse_finite(text: str) -> float:
    if not math.isfinite(value := float(text.replace(",", "."))):
        raise ValueError(f"{text} is not finite")
    return value
