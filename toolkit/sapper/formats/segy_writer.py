"""Writing a recording as big-endian SEG-Y revision 2.0, with an ensemble for each scan."""

import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sapper.formats import segy
from sapper.formats.segy_positions import ARC_SECONDS, LANE_POSITION_LABEL, LANE_POSITION_SCALE
from sapper.recording import Array, Recording
from sapper_config.base import InputError
from sapper_config.files import replace_atomically
from sapper_workers.position.track import Track
from sapper_workers.records import F64

SAMPLE_FORMATS = {"int16": 3, "int32": 2, "float32": 5, "float64": 6}
WRITER_LABEL = "WRITER: "
TRACE_FIELDS = segy.TRACE_FIELDS | {
    "sequence_in_line": (1, "i4"),
    "sequence_in_file": (5, "i4"),
    "inline": (189, "i4"),
    "crossline": (193, "i4"),
    "along_scalar": (201, "i2"),
}


def write_segy(
    path: Path,
    recording: Recording,
    progress: Callable[[int], object] = lambda scans: None,
    writer: str = "",
) -> None:
    """Write `recording` in batches, and call `progress` with the scan count of each."""
    geometry, track = recording.geometry, recording.build_track()
    reach_m = max(np.abs(recording.odometer_m).max(), *map(abs, geometry.channel_across_m))
    if reach_m * LANE_POSITION_SCALE >= 2**31:
        raise InputError(f"SEG-Y holds positions up to 214 km; the lane reaches {reach_m:.0f} m")
    sample_type = next(
        (name for name in SAMPLE_FORMATS if np.can_cast(recording.scans.dtype, name)), "float64"
    )
    names = [name for name in TRACE_FIELDS if not name.startswith(("float", "double"))]
    record_type = np.dtype(
        {
            "names": [*names, "data"],
            "formats": [
                *(">" + TRACE_FIELDS[name][1] for name in names),
                (np.dtype(sample_type).newbyteorder(">"), geometry.samples),
            ],
            "offsets": [*(TRACE_FIELDS[name][0] - 1 for name in names), segy.TRACE_HEADER_BYTES],
        }
    )
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(_build_text_header(recording, bool(track), writer))
        file.write(_build_binary_header(recording, SAMPLE_FORMATS[sample_type]))
        first_scan = 0
        for scans, odometer_m in recording.iter_batches():
            records = np.zeros(scans.shape[:2], record_type)
            scan_numbers, channel_numbers = np.indices(records.shape) + 1
            scan_numbers += first_scan
            records["data"], records["samples"] = scans, geometry.samples
            records["interval"] = _round_interval_ps(recording)
            records["ensemble"] = records["crossline"] = scan_numbers
            records["trace_in_ensemble"] = records["inline"] = channel_numbers
            sequence = (scan_numbers - 1) * geometry.channels + channel_numbers
            records["sequence_in_line"] = records["sequence_in_file"] = sequence
            records["identification"] = np.where(scans.any(axis=2), 1, segy.DEAD)
            _set_coordinates(records, odometer_m, np.array(geometry.channel_across_m), track)
            file.write(records.view(np.uint8))
            first_scan += len(scans)
            progress(len(scans))


def read_segy_writer(path: Path) -> str | None:
    """Return the `writer` that `write_segy` was given for `path`, if any."""
    with path.open("rb") as file:
        text = file.read(segy.TEXT_BYTES).decode("cp037")
    start = text.find(WRITER_LABEL)
    return text[start + len(WRITER_LABEL) : start - start % 80 + 80].strip() if start > 0 else None


def _round_interval_ps(recording: Recording) -> int:
    interval_ps = round(1000 * recording.geometry.sample_interval_ns)
    return interval_ps if interval_ps < 2**15 else 0


def _set_coordinates(records: Array, along_m: F64, across_m: F64, track: Track | None) -> None:
    records["along"] = np.round(LANE_POSITION_SCALE * along_m)[:, None]
    records["across"] = np.round(LANE_POSITION_SCALE * across_m)
    records["along_scalar"] = records["scalar"] = -LANE_POSITION_SCALE
    records["units"] = 1
    x, y = records["along"], records["across"]
    if track:
        order = np.argsort(along_m)
        poses = track.compute_poses(along_m[order])[np.argsort(order)].repeat(len(across_m))
        degrees = track.compute_coordinates(poses, np.tile(across_m, len(along_m)))[:, :2]
        y, x = np.round(3600 * 1000 * np.nan_to_num(degrees)).T.reshape(2, *records.shape)
        records["scalar"], records["units"] = -1000, ARC_SECONDS
    for name in ("source", "group", "cdp"):
        records[f"{name}_x"], records[f"{name}_y"] = x, y


def _build_text_header(recording: Recording, is_geographic: bool, writer: str) -> bytes:
    lines = [
        f"GROUND-PENETRATING RADAR, WRITTEN BY SAPPER: {recording.name}",
        f"{WRITER_LABEL}{writer}",
        segy.SIMULATION_LABEL if recording.source == "simulation" else "",
        "AN ENSEMBLE IS A SCAN (CROSSLINE), WITH A TRACE FOR EACH CHANNEL (INLINE)",
        f"SAMPLE INTERVAL: {recording.geometry.sample_interval_ns:.9g} NS",
        "BYTES 3217 AND 117 HOLD PICOSECONDS; BYTE 3273 HOLDS EXACT MICROSECONDS",
        "COORDINATES: " + ("WGS 84" if is_geographic else "METRES ALONG AND ACROSS THE LANE"),
        LANE_POSITION_LABEL,
    ]
    lines += [""] * (38 - len(lines)) + ["SEG-Y_REV2.0", "END TEXTUAL HEADER"]
    cards = (f"C{number:2d} {line}"[:80].ljust(80) for number, line in enumerate(lines, 1))
    return "".join(cards).encode("cp037", errors="replace")


def _build_binary_header(recording: Recording, sample_format: int) -> bytes:
    geometry = recording.geometry
    fields = segy.BINARY_FIELDS | segy.REVISION_2_FIELDS
    fields |= {"byte_order": (3297, "I"), "revision": (3501, "H"), "fixed_length": (3503, "H")}
    values = {
        "traces_per_ensemble": geometry.channels,
        "interval": _round_interval_ps(recording),
        "samples": geometry.samples,
        "sample_format": sample_format,
        "measurement_system": 1,
        "exact_interval_us": geometry.sample_interval_ns / 1000,
        "byte_order": 0x01020304,
        "revision": 0x0200,
        "fixed_length": 1,
        "trace_count": len(recording.scans) * geometry.channels,
    }
    header = bytearray(segy.HEADER_BYTES)
    for name, value in values.items():
        byte, code = fields[name]
        struct.pack_into(">" + code, header, byte - 1, value)
    return bytes(header[segy.TEXT_BYTES :])
