"""SEG-Y revisions 0 to 2.1, in either byte order. Byte numbers count from 1, as the standard's."""

import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sapper.formats.binary import TraceFile
from sapper.formats.contents import FileContents
from sapper.formats.segy_positions import (
    COORDINATE_FIELDS,
    LANE_POSITION_LABEL,
    decode_coordinates,
    set_geometry,
)
from sapper.recording import Array
from sapper_config.base import InputError
from sapper_workers.records import MAX_CHANNELS, U8

TEXT_BYTES, HEADER_BYTES, TRACE_HEADER_BYTES = 3200, 3600, 240
IBM_FLOAT = 1
SAMPLE_TYPES = {
    **{IBM_FLOAT: "u4", 2: "i4", 3: "i2", 5: "f4", 6: "f8", 8: "i1"},
    **{9: "i8", 10: "u4", 11: "u2", 12: "u8", 16: "u1"},
}
BINARY_FIELDS = {
    "traces_per_ensemble": (3213, "H"),
    "interval": (3217, "H"),
    "samples": (3221, "H"),
    "sample_format": (3225, "H"),
    "measurement_system": (3255, "H"),
    "text_header_count": (3505, "h"),
}
REVISION_2_FIELDS = {
    "extended_traces_per_ensemble": (3261, "I"),
    "extended_samples": (3269, "I"),
    "exact_interval_us": (3273, "d"),
    "extra_trace_headers": (3507, "I"),
    "trace_count": (3513, "Q"),
    "first_trace_offset": (3521, "Q"),
    "trailer_count": (3529, "i"),
}
TRACE_FIELDS = {
    "ensemble": (9, "i4"),
    "trace_in_ensemble": (13, "i4"),
    "identification": (29, "i2"),
    "samples": (115, "u2"),
    "interval": (117, "u2"),
    **COORDINATE_FIELDS,
}
DEAD, DUMMY = 2, 3  # trace identification codes
MAX_TEXT_HEADERS = 1000
SIMULATION_LABEL = "SAPPER SOURCE: SIMULATION"


class _FileHeader:
    """The textual and binary headers. A field that the file's revision lacks reads as 0."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            data = file.read(HEADER_BYTES)
        if len(data) < HEADER_BYTES:
            raise InputError(f"it is cut short inside its header of {HEADER_BYTES} bytes")
        self.text = _decode_text(data[:TEXT_BYTES])
        # The sample format's code is under 256, so its first byte shows the byte order.
        self.order = "<" if data[3224] else ">"
        # Two single bytes, which some writers swap as though they were one number.
        minor, major = sorted(data[3500:3502])
        self.revision = major if (major, minor) in ((1, 0), (2, 0), (2, 1)) else 0
        fields = BINARY_FIELDS | (REVISION_2_FIELDS if self.revision == 2 else {})
        if (major, minor) == (2, 1):
            fields["extra_trace_headers"] = (3507, "H")
        self.values = dict.fromkeys(REVISION_2_FIELDS, 0) | {
            name: struct.unpack_from(self.order + code, data, byte - 1)[0]
            for name, (byte, code) in fields.items()
        }


def read_segy(path: Path) -> FileContents:
    header = _FileHeader(path)
    order, values = header.order, header.values
    traces = _open_traces(path, header)
    trace_fields = {name: (byte - 1, order + code) for name, (byte, code) in TRACE_FIELDS.items()}
    unit_m = 0.3048 if values["measurement_system"] == 2 else 1.0
    if not traces.scan_count:
        raise InputError("it holds no traces, or not one whole trace")

    first_traces = replace(traces, max_scans=min(traces.scan_count, 16 * MAX_CHANNELS))
    first_fields = first_traces.read_header_fields(trace_fields)[1]
    channels = _count_channels(header, first_fields, unit_m)
    if channels > 1:
        max_scans = traces.max_scans and traces.max_scans // channels
        traces = replace(traces, channels=channels, max_scans=max_scans)

    def find_dead(trace_headers: U8) -> NDArray[np.bool_]:
        return np.isin(trace_headers[..., 28:30].view(order + "i2")[..., 0], (DEAD, DUMMY))

    is_ibm = values["sample_format"] == IBM_FLOAT
    scans = traces.open_scans(_decode_ibm_floats if is_ibm else np.asarray, find_dead)
    contents = FileContents("SEG-Y", scans, None, None)
    contents.warnings = traces.list_truncation_warnings(values["trace_count"] // channels)
    if SIMULATION_LABEL in header.text:
        contents.source = "simulation"

    scan_indices, fields = traces.read_header_fields(trace_fields)
    if not np.isin(fields["samples"], (0, traces.samples)).all():
        raise InputError(f"it is damaged, or its traces are not all of {traces.samples} samples")
    numbers = fields["trace_in_ensemble"]
    if channels > 1 and (numbers[0] == numbers[1]).all() and (numbers != numbers[0]).any():
        raise InputError(f"its ensembles do not all have the same {channels} traces")
    intervals = np.unique(fields["interval"][fields["interval"] > 0])
    if len(intervals) > 1:
        raise InputError(f"its traces have sample intervals from {intervals[0]} to {intervals[-1]}")
    whole_interval = values["interval"] or int(fields["interval"][0, 0])
    _set_interval(contents, values["exact_interval_us"], whole_interval)
    set_geometry(contents, scan_indices, decode_coordinates(fields, unit_m, header.text))
    return contents


def _decode_text(data: bytes) -> str:
    """Return a textual header, which is in ASCII or EBCDIC, in upper case."""
    return data.decode("cp037" if data.count(0x40) > data.count(0x20) else "latin-1").upper()


def _open_traces(path: Path, header: _FileHeader) -> TraceFile:
    """Return the file's traces, as a single channel."""
    values, size = header.values, path.stat().st_size
    if (code := values["sample_format"]) not in SAMPLE_TYPES:
        raise InputError(f"its header is damaged, or its sample format ({code}) is not supported")
    if values["extra_trace_headers"] > 100:
        raise InputError(f"it is damaged: it has {values['extra_trace_headers']} trace headers")
    traces = TraceFile(
        path,
        HEADER_BYTES,
        header.order + SAMPLE_TYPES[code],
        values["extended_samples"] or values["samples"],
        header_bytes=TRACE_HEADER_BYTES * (1 + values["extra_trace_headers"]),
    )
    text_count = values["text_header_count"]
    if header.revision == 0:
        # These bytes are the writer's own, but some writers use them as later revisions do.
        spare_bytes = (size - HEADER_BYTES) % traces.scan_bytes
        fits = 0 < text_count <= 100 and spare_bytes == text_count * TEXT_BYTES % traces.scan_bytes
        text_count = text_count if fits and spare_bytes else 0
    elif text_count < 0 and not values["first_trace_offset"]:
        text_count = _count_text_headers(path)
    offset = values["first_trace_offset"] or HEADER_BYTES + text_count * TEXT_BYTES
    trailer_count, max_scans = values["trailer_count"], None
    if trailer_count and values["trace_count"]:
        max_scans = values["trace_count"]
    elif trailer_count > 0:
        max_scans = max(0, size - offset - trailer_count * TEXT_BYTES) // traces.scan_bytes
    elif trailer_count < 0:
        raise InputError("its header gives neither the number of traces nor of trailer records")
    return replace(traces, offset=min(offset, size), max_scans=max_scans)


def _count_text_headers(path: Path) -> int:
    with path.open("rb") as file:
        file.seek(HEADER_BYTES)
        for count in range(1, MAX_TEXT_HEADERS + 1):
            record = file.read(TEXT_BYTES)
            if any("ENDTEXT))" in record.decode(codec).upper() for codec in ("latin-1", "cp037")):
                return count
    raise InputError("it is damaged: its extended textual headers have no EndText stanza")


def _count_channels(header: _FileHeader, fields: Array, unit_m: float) -> int:
    """Return the traces in each ensemble, if ensembles are the scans of an array, or else 1.

    Many writers put a line's trace count, or any number, in the binary header's field.
    """
    values, trace_count = header.values, len(fields)
    channels = values["extended_traces_per_ensemble"] or values["traces_per_ensemble"]
    ensembles, numbers = fields["ensemble"][:, 0], fields["trace_in_ensemble"][:, 0]
    starts = np.flatnonzero(np.diff(ensembles)) + 1
    if len(starts) and starts[0] > 1 and numbers[0] == numbers[starts[0]] != numbers[1]:
        channels = int(starts[0])
    elif len(starts) == trace_count - 1 and not np.ptp(numbers):
        return 1
    if LANE_POSITION_LABEL in header.text:
        return int(channels)
    if not 2 <= channels <= MAX_CHANNELS or trace_count < channels * min(channels, 16):
        return 1
    points = decode_coordinates(fields, unit_m, header.text).points_m[:, 0]
    grid = points[: trace_count // channels * channels].reshape(-1, channels)
    within = np.nan_to_num(np.diff(grid[:-1], axis=1)).mean()
    between = np.nan_to_num(grid[1:, 0] - grid[:-1, -1]).mean()
    is_one_line = abs(within) > 0 and abs(between - within) < abs(within) / 2
    return 1 if is_one_line else int(channels)


def _decode_ibm_floats(words: Array) -> Array:
    """Each word holds a sign bit, a base-16 exponent in excess 64, and a 24-bit fraction."""
    exponents = 4 * ((words >> 24) & 0x7F).astype(np.int32) - (4 * 64 + 24)
    with np.errstate(over="ignore"):
        values = np.ldexp((words & 0xFFFFFF).astype(np.float32), exponents)
    return np.asarray(np.copysign(values, words.view(np.int32), dtype=np.float32))


def _set_interval(contents: FileContents, exact_us: float, whole: int) -> None:
    """The original field counts whole microseconds, so radars put picoseconds in it."""
    interval_ns = exact_us * 1000 if exact_us else whole / 1000
    is_seismic = not exact_us and whole >= 1000 and whole % 250 == 0
    if 1e-4 <= interval_ns <= 10 and interval_ns * contents.scans.shape[2] >= 1 and not is_seismic:
        contents.sample_interval_ns = interval_ns
    elif exact_us or whole:
        stated = f"{exact_us:g} microseconds" if exact_us else f"{whole}, even as picoseconds,"
        contents.missing_interval_reason = f"a sample interval of {stated} is not a radar's"
