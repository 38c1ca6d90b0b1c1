"""Writers of vendors' formats, from their layouts and with none of the readers' code."""

import struct
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

RECORDINGS = Path(__file__).parents[3] / "shared" / "recordings"


def require_recording(name):
    if not (RECORDINGS / name).exists():
        pytest.skip(f"other people's recordings are not in {RECORDINGS}")
    if name.endswith((".out", ".h5")):
        pytest.importorskip("h5py", reason="h5py has no build for this Python")
    return RECORDINGS / name


def make_traces(count=40, samples=64, dtype="i2", channels=None, seed=0):
    """A direct wave and noise: [scan, sample], or [scan, channel, sample]."""
    time = (np.arange(samples) - samples / 4) / (samples / 24)
    shape = (count, samples) if channels is None else (count, channels, samples)
    noise = np.random.default_rng(seed).normal(0, 3, shape)
    return (100 * (1 - 2 * time**2) * np.exp(-(time**2)) + noise).astype(dtype)


def build_dzt_header(samples, bits, channels=1, rh_data=1024, per_m=50, window_ns=16, **fields):
    header = bytearray(1024)
    struct.pack_into("<4Hh", header, 0, 0xFF, rh_data, samples, bits, fields.get("rh_zero", 0))
    struct.pack_into("<5f", header, 10, 100, per_m, 0, 0, window_ns)
    struct.pack_into("<H", header, 52, channels)
    struct.pack_into("14s", header, 98, fields.get("antenna", b"900MHz"))
    return bytes(header)


def write_dzt(path, scans, later=None, **fields):
    """Signed `scans` are stored as GSSI does: with an offset under 32 bits, a counter and marks."""
    scans = scans.reshape(len(scans), -1, scans.shape[-1])
    _, channels, samples = scans.shape
    bits = 8 * scans.itemsize
    if bits < 32:
        scans = (scans.astype(int) + 2 ** (bits - 1)).astype(f"<u{scans.itemsize}")
    scans = scans.copy()
    scans[..., 0], scans[..., 1] = np.arange(len(scans))[:, None], 232
    header = build_dzt_header(samples, bits, channels, **fields)
    rh_data = fields.get("rh_data", 1024)
    size = 1024 * (rh_data if rh_data < 1024 else channels)
    header += (later or header) * (channels - 1)
    path.write_bytes(header.ljust(size, b"\x7f") + scans.tobytes())
    return path


def _write_text_header(path, keys, separator):
    lines = [f"{key}{separator}{value}\r\n" for key, value in keys.items() if value is not None]
    path.write_bytes("".join(lines).encode())


def write_mala(path, scans, **changes):
    keys = {
        "SAMPLES": scans.shape[-1],
        "FREQUENCY": scans.shape[-1] / 16 * 1000,
        "DISTANCE FLAG": 1,
        "TIME FLAG": 0,
        "TIME INTERVAL": " 0.000000",
        "DISTANCE INTERVAL": " 0.020000",
        "ANTENNAS": "800 MHz shielded",
        "TIMEWINDOW": "16.000000",
        "LAST TRACE": len(scans),
    }
    keys |= {key if "CH" in key else key.replace("_", " "): x for key, x in changes.items()}
    _write_text_header(path.with_suffix(".rad"), keys, ":")
    scans.tofile(path)
    return path


def write_iprb(path, scans, **changes):
    keys = {
        "HEADER VERSION": 20,
        "DATA VERSION": 8 * scans.itemsize,
        "START TIME": "10:34:26",
        "SAMPLES": scans.shape[1],
        "TIMEWINDOW": "16.000",
        "LAST TRACE": len(scans),
        "TRIG SOURCE": "wheel",
        "TIME INTERVAL": "0.100",
        "DISTANCE INTERVAL": "0.020000",
        "USER DISTANCE INTERVAL": "0.025000",
    }
    _write_text_header(path.with_suffix(".iprh"), keys | changes, ": ")
    scans.tofile(path)
    return path


def write_dt1(path, scans, width=None, step=0.02, units="m", start=0, positions=None):
    count, samples = scans.shape
    keys = {
        "NUMBER OF TRACES  ": count,
        "NUMBER OF PTS/TRC ": samples,
        "TOTAL TIME WINDOW ": "16.000",
        "STARTING POSITION ": start,
        "STEP SIZE USED    ": step,
        "POSITION UNITS    ": units,
    }
    _write_text_header(path.with_suffix(".HD"), keys, " = ")
    rows = np.zeros(count, [("header", "<f4", 32), ("trace", scans.dtype, samples)])
    rows["header"][:, 0], rows["header"][:, 1] = (
        np.arange(count) + 1,
        start + np.arange(count) * step,
    )
    if positions is not None:
        rows["header"][:, 1] = positions
    rows["header"][:, 2], rows["header"][:, 5] = samples, scans.itemsize if width is None else width
    rows["trace"] = scans
    rows.tofile(path)
    return path


def write_gpz(path, *lines):
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(path, "w") as archive:
        for number, scans in enumerate(lines, 1):
            write_dt1(Path(directory, f"line{number}.dt1"), scans)
        for file in Path(directory).iterdir():
            archive.write(file, f"Lineset/{file.name}", zipfile.ZIP_DEFLATED, 1)
    return path


def write_ids(path, scans, wheel=1, codes=None):
    count, samples = scans.shape
    length = 4 + 2 * max(samples, 128)
    counts = struct.pack("<11i", length, count, samples, count, samples, 1, 1, 1, wheel, 0, 0)
    numbers = (2e8, 1e8, 16e-9, 16e-9, 100, 0.01, 0.02, 0.002, 0.05, 2e-10)
    header = b"H\x15\x04\0" + counts + "".join(f"{x:16.6E}" for x in numbers).encode()
    records = [b"V\x03\0\0" + struct.pack("<H", length), b"I\0\0\0site", b"AH\0\0", header]
    records += [(codes or {}).get(n, b"R\0\0\0") + scans[n].tobytes() for n in range(count)]
    path.write_bytes(b"".join(record.ljust(length, b"\0") for record in records))
    return path


def write_touchstone(path, frequency_ghz, spectrum, style="RI"):
    """`spectrum` is S21, or S11 in an .s1p."""
    first, second = spectrum.real, spectrum.imag
    if style == "DB":
        first, second = 20 * np.log10(abs(spectrum)), np.angle(spectrum, deg=True)
    columns = [1000 * frequency_ghz, first, second]
    if path.suffix.lower() == ".s2p":
        others = [np.full(len(first), 0.5)] * 2
        columns = [columns[0], *others, first, second, *others, *others]
    np.savetxt(path, np.transpose(columns), "%.9g", header=f"MHz S {style} R 50")
    return path


def write_segy(path, scans, endian="big", code=5, interval=250, exact_us=None, xy=None, **fields):
    """`xy` holds coordinates as stored, by default in mm. A field may vary by trace."""
    import segyio

    spec = segyio.spec()
    spec.samples, spec.tracecount = range(scans.shape[1]), len(scans)
    spec.format, spec.endian = code, endian
    if xy is None:
        xy = [(5000 + 12 * n, 7000 + 16 * n) for n in range(len(scans))]
    with segyio.create(str(path), spec) as file:
        file.bin.update(hdt=interval)
        for n, (x, y) in enumerate(xy):
            named = {"SourceX": x, "SourceY": y, "SourceGroupScalar": -1000}
            named |= {key: value[n] if np.ndim(value) else value for key, value in fields.items()}
            file.header[n] = {getattr(segyio.TraceField, k): int(v) for k, v in named.items()}
            file.trace[n] = scans[n].copy()
    if exact_us is not None:
        data = bytearray(path.read_bytes())
        data[3500:3502] = b"\x02\x00"
        struct.pack_into(">d" if endian == "big" else "<d", data, 3272, exact_us)
        path.write_bytes(data)
    return path


def write_gprmax(path, scans, step_m=0.02, component="Ez"):
    """Version 4's layout, or version 3's if there is no step."""
    h5py = pytest.importorskip("h5py", reason="h5py has no build for this Python")

    scans = scans if scans.ndim == 3 else scans[:, None]
    with h5py.File(path, "w") as file:
        file.attrs["dt"] = 16e-9 / scans.shape[2]
        for n in range(scans.shape[1]):
            receiver = file.create_group(f"rxs/rx{n + 1}")
            for name in ("Ex", "Ey", "Ez"):
                receiver[name] = scans[:, n].T * (name == component)
            if step_m:
                receiver.attrs["Position"] = (0.5, 1 + 0.1 * n, 0.7)
                positions_m = [(0.5 + step_m * k, 1 + 0.1 * n, 0.7) for k in range(len(scans))]
                file[f"trace_metadata/rxs/rx{n + 1}/Position"] = positions_m
    return path


def write_npz(path, scans, save=np.savez, **changes):
    scans = scans if scans.ndim == 3 else scans[:, None]
    arrays = {
        "scans": scans,
        "sample_interval_ns": 16 / scans.shape[2],
        "scan_spacing_m": 0.02,
        "channel_across_m": np.arange(scans.shape[1]) * 0.2,
    }
    save(path, **{name: value for name, value in (arrays | changes).items() if value is not None})
    return path


def write_npy(path, scans):
    np.save(path, scans)
    return path


FORMATS = {
    "line.dzt": (write_dzt, "i2"),
    "line.rd3": (write_mala, "i2"),
    "line.rd7": (write_mala, "i4"),
    "line.iprb": (write_iprb, "i4"),
    "line.dt1": (write_dt1, "i2"),
    "line.gpz": (write_gpz, "i2"),
    "line.dt": (write_ids, "i2"),
    "line.sgy": (write_segy, "f4"),
    "line.h5": (write_gprmax, "f4"),
    "line.npz": (write_npz, "i2"),
    "packed.npz": (lambda path, scans: write_npz(path, scans, np.savez_compressed), "f4"),
    "line.npy": (write_npy, "f4"),
}
"""With 64 samples, each has a step of 2 cm and an interval of 0.25 ns; .npy stores neither."""


def get_read_options(path):
    return {"step_m": 0.02, "sample_interval_ns": 0.25} if path.suffix == ".npy" else {}


def write_recording(directory, name, count=40, samples=64):
    write, dtype = FORMATS[name]
    scans = make_traces(count, samples, dtype)
    return write(directory / name, scans), scans


def format_sentence(body):
    check = np.bitwise_xor.reduce(list(body.encode()))
    return f"${body}*{check:02X}"


def format_gga(latitude, longitude, time_s=0.0, talker="GN", quality=4):
    def angle(value, width, letters):
        degrees, minutes = divmod(round(abs(value) * 60, 7), 60)
        return f"{int(degrees):0{width}d}{minutes:010.7f},{letters[bool(value < 0)]}"

    minutes, seconds = divmod(time_s % 86400, 60)
    clock = f"{int(minutes // 60):02d}{int(minutes % 60):02d}{seconds:06.3f}"
    position = f"{angle(latitude, 2, 'NS')},{angle(longitude, 3, 'EW')}"
    return format_sentence(f"{talker}GGA,{clock},{position},{quality},12,0.8,10.0,M,0.0,M,,")


def count_reproduced_alarms(expected, alarms, within_m=0.15):
    return sum(
        any(np.hypot(a.along_m - b.along_m, a.across_m - b.across_m) <= within_m for b in alarms)
        for a in expected
    )
