"""MALA .rd3 and .rd7 with their .rad, and ImpulseRadar .iprb with its .iprh.

The two differ only in their headers' keys. Both may have fixes in a .cor.
"""

from pathlib import Path

from sapper.formats import sidecars
from sapper.formats.binary import TraceFile
from sapper.formats.contents import FileContents
from sapper.formats.headers import TextHeader
from sapper.formats.text import find_sidecar
from sapper_config.base import InputError


def read_mala(path: Path) -> FileContents:
    header = TextHeader(path, ".rad")
    sample_type = "<i4" if path.suffix.lower() == ".rd7" else "<i2"
    is_timed = header.get_number("TIME FLAG") == 1 and header.get_number("DISTANCE FLAG") != 1
    channels = header.get_integer("NUMBER_OF_CH") if header.get_text("NUMBER_OF_CH") else 1
    contents = _read_traces("MALA", path, header, sample_type, is_timed, channels or 1)
    contents.metadata = header.get_metadata(antenna="ANTENNAS")
    if channels > 1:
        across_m = header.get_numbers("CH_X_OFFSETS", channels)
        contents.channel_across_m = across_m if len(set(across_m or ())) > 1 else None
        contents.channel_ahead_m = header.get_numbers("CH_Y_OFFSETS", channels)
    contents.start_point_m = header.get_optional_number("START POSITION")
    cor_path = find_sidecar(path, ".cor")
    sidecars.attach_fixes(contents, cor_path, sidecars.parse_cor, traces_per_scan=channels or 1)
    return contents


def read_impulseradar(path: Path) -> FileContents:
    header = TextHeader(path, ".iprh")
    bits = header.get_integer("DATA VERSION")
    if bits not in (16, 32):
        raise InputError(f"{header.path.name} gives DATA VERSION as {bits}, not 16 or 32")
    is_timed = header.get_text("TRIG SOURCE").lower().startswith("time")
    contents = _read_traces("ImpulseRadar", path, header, f"<i{bits // 8}", is_timed)
    contents.metadata = header.get_metadata(antenna="ANTENNA", system="ANTENNA NAME", date="DATE")
    contents.channel_across_m = (header.get_optional_number("CH_X_OFFSET") or 0.0,)
    contents.channel_ahead_m = (header.get_optional_number("CH_Y_OFFSET") or 0.0,)
    # A profile's channels, NAME_0001_0.iprb and so on, share one NAME_0001.cor.
    profile = path.with_stem(path.stem.rpartition("_")[0] or path.stem)
    cor_path = find_sidecar(path, ".cor") or find_sidecar(profile, ".cor")
    sidecars.attach_fixes(contents, cor_path, sidecars.parse_cor)
    return contents


def _read_traces(
    vendor: str, path: Path, header: TextHeader, sample_type: str, is_timed: bool, channels: int = 1
) -> FileContents:
    traces = TraceFile(path, 0, sample_type, header.get_integer("SAMPLES"), channels)
    contents = FileContents(f"{vendor} {path.suffix[1:].lower()}", traces.open_scans(), None, None)
    contents.files.append(header.path)
    trace_count = header.get_optional_number("LAST TRACE")
    if trace_count and trace_count != traces.scan_count:
        trace_count //= channels
    contents.warnings = traces.list_truncation_warnings(trace_count)
    window_ns, rate_mhz = header.get_number("TIMEWINDOW"), header.get_optional_number("FREQUENCY")
    implied_ns = 1000 * traces.samples / rate_mhz if rate_mhz else None
    if window_ns and implied_ns and abs(implied_ns / window_ns - 1) > 0.02:
        contents.warnings.append(
            f"TIMEWINDOW is {window_ns:g} ns but FREQUENCY implies {implied_ns:g} ns; "
            "TIMEWINDOW is used, unless you give --sample-interval-ns"
        )
    if window_ns := window_ns or implied_ns:
        contents.sample_interval_ns = window_ns / traces.samples
    if not is_timed:
        step_m = header.get_number("DISTANCE INTERVAL") or 0
        contents.step_m, contents.direction = abs(step_m) or None, -1 if step_m < 0 else 1
    elif (period_s := header.get_number("TIME INTERVAL") or 0) > 0:
        contents.scans_per_s = 1 / period_s
    return contents
