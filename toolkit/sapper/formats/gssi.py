"""GSSI DZT, with its optional .DZG (fixes) and .DZX (notes)."""

import math
import re
import struct
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from sapper.formats import sidecars
from sapper.formats.binary import TraceFile
from sapper.formats.contents import FileContents
from sapper.formats.text import find_sidecar
from sapper.recording import Array
from sapper_config.base import InputError
from sapper_workers.position.nmea import parse_marked_sentences

HEADER_BYTES = 1024
SAMPLE_TYPES = {8: "u1", 16: "<u2", 32: "<i4"}


class _Header(NamedTuple):
    data: int  # rh_data
    samples: int  # rh_nsamp
    bits: int  # rh_bits
    scans_per_s: float  # rhf_sps
    scans_per_m: float  # rhf_spm
    window_ns: float  # rhf_range
    channels: int  # rh_nchan
    antenna: bytes  # rh_antname


_LAYOUT = struct.Struct("<2x3H2x2f8xf22xH44x14s")


def read_dzt(path: Path) -> FileContents:
    if path.stat().st_size < HEADER_BYTES:
        raise InputError(f"it is cut short inside its header of {HEADER_BYTES} bytes")
    header = _read_header(path, 0)
    if header.bits not in SAMPLE_TYPES or not header.data:
        raise InputError(
            f"its header is damaged, or not a DZT's ({header.bits} bits, data at {header.data})"
        )
    offset = HEADER_BYTES * (header.data if header.data < HEADER_BYTES else header.channels)
    traces = TraceFile(path, offset, SAMPLE_TYPES[header.bits], header.samples, header.channels)
    contents = FileContents(
        "GSSI DZT",
        traces.open_scans(_decode_samples),
        header.window_ns / header.samples if _is_positive(header.window_ns) else None,
        1 / header.scans_per_m if _is_positive(header.scans_per_m) else None,
        warnings=traces.list_truncation_warnings(),
    )
    if contents.step_m is None and _is_positive(header.scans_per_s):
        contents.scans_per_s = header.scans_per_s
    if antenna := re.sub(rb"[^ -~]", b"", header.antenna.split(b"\0")[0]).decode().strip():
        contents.metadata["antenna"] = antenna
    # A dual-frequency antenna has a window for each channel. An invalid header is ignored.
    for channel in range(1, min(header.channels, offset // HEADER_BYTES)):
        channel_header = _read_header(path, channel)
        is_valid = (
            channel_header[:3] == header[:3]
            and channel_header.channels == header.channels
            and 1 <= channel_header.window_ns < 1e5
        )
        if is_valid and channel_header.window_ns != header.window_ns:
            contents.channel_intervals_ns[channel] = (
                channel_header.window_ns / channel_header.samples
            )
    sidecars.attach_fixes(contents, find_sidecar(path, ".dzg"), parse_marked_sentences)
    if notes := find_sidecar(path, ".dzx"):
        _read_dzx(notes, contents)
    return contents


def _is_positive(value: float) -> bool:
    return 0 < value < math.inf


def _read_header(path: Path, channel: int) -> _Header:
    with path.open("rb") as file:
        file.seek(channel * HEADER_BYTES)
        return _Header._make(_LAYOUT.unpack(file.read(_LAYOUT.size)))


def _decode_samples(scans: Array) -> Array:
    if scans.dtype.kind == "u":
        # Flipping the top bit subtracts half the range.
        scans ^= 1 << (8 * scans.itemsize - 1)
        scans = scans.view(f"i{scans.itemsize}")
    # Samples 0 and 1 hold a counter and marks. Zeroing them would add a spike to an offset trace.
    scans[..., :2] = scans[..., 2:3]
    return scans


def _read_dzx(path: Path, contents: FileContents) -> None:
    contents.files.append(path)
    try:
        system = ElementTree.parse(path).findtext(".//{*}system")
    except (ElementTree.ParseError, OSError, LookupError, ValueError) as error:
        contents.warnings.append(f"{path.name} is broken and is ignored ({error})")
    else:
        if system:
            contents.metadata["system"] = system.strip()
