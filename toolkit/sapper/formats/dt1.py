"""Sensors & Software DT1, with its .HD and optional .GPS."""

import math
from pathlib import Path

import numpy as np

from sapper.formats import sidecars
from sapper.formats.binary import TraceFile
from sapper.formats.contents import FileContents
from sapper.formats.headers import TextHeader
from sapper.formats.positions import project_to_plane
from sapper.formats.text import find_sidecar
from sapper_config.base import InputError

TRACE_HEADER_BYTES = 128
POSITION_FIELD, SAMPLES_FIELD, WIDTH_FIELD = 1, 2, 5  # among a trace header's float32 fields
SAMPLE_TYPES = {2: "<i2", 4: "<f4"}
METRES_PER_UNIT = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("in", "inch", "inches"), 0.0254),
    "cm": 0.01,
    "mm": 0.001,
}


def read_dt1(path: Path) -> FileContents:
    header = TextHeader(path, ".hd")
    traces, warnings = _open_traces(path, header.get_integer("NUMBER OF PTS/TRC"))
    window_ns = header.get_number("TOTAL TIME WINDOW")
    expected_count = header.get_optional_number("NUMBER OF TRACES")
    contents = FileContents(
        "Sensors & Software DT1",
        traces.open_scans(),
        window_ns / traces.samples if window_ns else None,
        None,
        warnings=warnings + traces.list_truncation_warnings(expected_count),
        metadata=header.get_metadata(MHz="NOMINAL FREQUENCY", survey="SURVEY MODE"),
        files=[header.path],
    )
    sidecars.attach_fixes(contents, find_sidecar(path, ".gps"), sidecars.parse_gps)
    step, units = header.get_number("STEP SIZE USED"), header.get_text("POSITION UNITS").lower()
    unit_m = METRES_PER_UNIT.get(units)
    is_placeholder = step == 1 and (unit_m or 1) > 0.1
    if is_placeholder or header.get_text("TRIGGER MODE").lower().startswith("free"):
        _set_step_from_fixes(contents, header.path.name)
    elif unit_m:
        _set_step_from_headers(contents, traces, header, (step or 0) * unit_m, unit_m)
    elif step:
        contents.missing_step_reason = (
            f"{header.path.name} gives POSITION UNITS as {units[:20]!r}, not a length"
        )
    return contents


def _set_step_from_fixes(contents: FileContents, header_name: str) -> None:
    """A radar that runs freely numbers its traces 1 apart, whatever the distance."""
    cause = f"{header_name} has the placeholder step of a radar that ran freely"
    fixes = contents.fixes[np.isfinite(contents.fixes["latitude"])]
    if len(fixes) > 1 and np.ptp(fixes["scan"]) > len(contents.scans) / 2:
        origin = fixes[["latitude", "longitude"]][0].tolist()
        points_m = project_to_plane(fixes["latitude"], fixes["longitude"], origin)
        contents.set_positions(np.round(fixes["scan"]).astype(np.int64), points_m)
        contents.start_point_m, contents.direction = None, 1
    if contents.step_m:
        contents.warnings.append(f"{cause}: distances come from its fixes")
    contents.missing_step_reason = f"{cause}, and it has too few fixes"


def _set_step_from_headers(
    contents: FileContents, traces: TraceFile, header: TextHeader, step_m: float, unit_m: float
) -> None:
    """Use the traces' own positions, which show gaps, unless `step_m` contradicts them."""
    indices, fields = traces.read_header_fields({"position": (4 * POSITION_FIELD, "<f4")})
    with np.errstate(invalid="ignore"):
        positions = fields["position"][:, 0].astype(float)
    positions[~(np.abs(positions) < 1e7)] = np.nan
    resolution = float(np.spacing(np.float32(np.abs(np.nan_to_num(positions)).max())))
    contents.set_positions(indices, positions * unit_m + 0j, resolution * unit_m)
    if not step_m:
        return
    if not math.isclose(contents.step_m or 0, abs(step_m), rel_tol=0.1):
        if contents.step_m:
            contents.warnings.append(
                f"its traces are {contents.step_m:g} m apart by their headers; the "
                f"{abs(step_m):g} m of {header.path.name} is used, unless you give --step-m"
            )
        contents.odometer_m, contents.direction = None, 1
    if contents.odometer_m is None:
        contents.step_m = abs(step_m)
    start = header.get_optional_number("STARTING POSITION")
    end = header.get_optional_number("FINAL POSITION")
    # Some writers count the traces' positions from 0, whatever the .HD says.
    if start is not None and (contents.direction.real > 0 or not contents.start_point_m):
        contents.start_point_m = start * unit_m or contents.start_point_m or 0
    descent_m = ((start or 0) - (end or 0)) * unit_m
    if step_m < 0 or math.isclose(descent_m, step_m * traces.scan_count, rel_tol=0.1):
        contents.direction = -1


def _open_traces(path: Path, samples: int) -> tuple[TraceFile, list[str]]:
    """Use the trace header's sample width, if the file is laid out as that width says."""
    size = path.stat().st_size
    if size < TRACE_HEADER_BYTES:
        raise InputError("it holds no traces, or not one whole trace")
    first = np.fromfile(path, "<f4", WIDTH_FIELD + 1).tolist()
    if first[SAMPLES_FIELD] != samples:
        raise InputError(
            f"its first trace has {first[SAMPLES_FIELD]:g} samples, but its .HD says {samples}"
        )
    stated = first[WIDTH_FIELD]
    for width in sorted(SAMPLE_TYPES, key=lambda width: width != stated):
        traces = TraceFile(path, 0, SAMPLE_TYPES[width], samples, header_bytes=TRACE_HEADER_BYTES)
        count = traces.scan_count
        offsets = [index * traces.scan_bytes for index in {1, count - 1} if 0 < index < count]
        fits = all(
            np.fromfile(path, "<f4", 3, offset=offset)[SAMPLES_FIELD] == samples
            for offset in offsets
        )
        if fits and width == stated:
            return traces, []
        if fits and count and size % traces.scan_bytes == 0:
            return traces, [f"its traces say {stated:g} bytes a sample, but its size shows {width}"]
    raise InputError(f"it is damaged: its size does not fit traces of {stated:g} bytes a sample")
