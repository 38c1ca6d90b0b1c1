"""IDS GeoRadar .dt: records of one length, each starting with a letter that gives its kind."""

import math
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sapper.formats.binary import TraceFile
from sapper.formats.contents import FileContents
from sapper_config.base import InputError
from sapper_workers.records import U8

CODE_BYTES = 4
MAX_HEADER_RECORDS = 1000
INVALID_SWEEP_CODE = b"R\x01\x06\x00"

_COUNTS = struct.Struct("<4x11i")
TRACE_COUNT, SAMPLE_COUNT, WHEEL_ENABLED = 3, 4, 8  # among the H record's integers
NUMBER_WIDTH = 16
WINDOW_S, SCANS_PER_S, STEP_M = 2, 4, 6  # among the numbers that follow them as text


def read_ids(path: Path) -> FileContents:
    records, offset, record_bytes = _read_header_records(path)
    header = next((record for record in records if record.startswith(b"H")), None)
    if header is None:
        raise InputError("it is damaged: it has no H record before its traces")
    counts = _COUNTS.unpack_from(header)
    samples = counts[SAMPLE_COUNT]
    if not 0 < 2 * samples <= record_bytes - CODE_BYTES:
        raise InputError(f"it is damaged: {samples} samples do not fit {record_bytes}-byte records")
    traces = TraceFile(path, offset, "<i2", (record_bytes - CODE_BYTES) // 2, 1, CODE_BYTES)
    traces = _exclude_trailing_records(traces)

    def find_dead(codes: U8) -> NDArray[np.bool_]:
        is_invalid = (codes == np.frombuffer(INVALID_SWEEP_CODE, np.uint8)).all(axis=-1)
        return np.asarray(is_invalid | (codes[..., 0] != ord("R")))

    window_s = _parse_positive_number(header, WINDOW_S)
    contents = FileContents(
        "IDS dt",
        traces.open_scans(lambda scans: scans[..., :samples], find_dead),
        window_s * 1e9 / samples if window_s else None,
        None,
        warnings=traces.list_truncation_warnings(counts[TRACE_COUNT]),
    )
    if counts[WHEEL_ENABLED]:
        contents.step_m = _parse_positive_number(header, STEP_M)
    else:
        contents.scans_per_s = _parse_positive_number(header, SCANS_PER_S)
    for name, code in (("survey", b"I\0"), ("date", b"C\0")):
        text = next((record[CODE_BYTES:] for record in records if record.startswith(code)), b"")
        contents.metadata[name] = text.partition(b"\0")[0].decode("latin-1").strip()
    return contents


def _read_header_records(path: Path) -> tuple[list[bytes], int, int]:
    """Return the records before the first trace, that trace's offset, and the record length."""
    with path.open("rb") as file:
        start = file.read(6)
        record_bytes = int.from_bytes(start[4:], "little")
        if not start.startswith(b"V") or record_bytes < _COUNTS.size or record_bytes % 2:
            raise InputError("it is damaged, or not an IDS file: it does not start with a V record")
        file.seek(0)
        records: list[bytes] = []
        while not (record := file.read(record_bytes)).startswith(b"R"):
            if len(record) < record_bytes or len(records) == MAX_HEADER_RECORDS:
                raise InputError("it holds no traces")
            records.append(record)
    return records, len(records) * record_bytes, record_bytes


def _exclude_trailing_records(traces: TraceFile) -> TraceFile:
    count = traces.scan_count
    with traces.path.open("rb") as file:
        while count > max(0, traces.scan_count - MAX_HEADER_RECORDS):
            file.seek(traces.offset + (count - 1) * traces.scan_bytes)
            if (code := file.read(1)) == b"R" or not code.isalpha():
                break
            count -= 1
    return traces if count == traces.scan_count else replace(traces, max_scans=count)


def _parse_positive_number(header: bytes, index: int) -> float | None:
    text = header[_COUNTS.size + NUMBER_WIDTH * index :][:NUMBER_WIDTH]
    try:
        value = float(text.strip(b"\0 ").replace(b",", b"."))
    except ValueError:
        return None
    return value if 0 < value < math.inf else None
