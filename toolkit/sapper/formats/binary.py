"""Fixed-length traces stored one after another in a file: the layout of most formats."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sapper.recording import BATCH_BYTES, Array, LazyScans
from sapper_config.base import InputError
from sapper_workers.records import I64, MAX_CHANNELS, MAX_SAMPLES, MIN_SAMPLES, U8

MAX_HEADERS = 250_000
"""Of more traces than this, the headers are sampled, to bound memory."""


@dataclass(frozen=True)
class TraceFile:
    path: Path
    offset: int
    sample_type: str
    samples: int
    channels: int = 1
    """Interleaved trace by trace."""
    header_bytes: int = 0
    """Before each trace."""
    max_scans: int | None = None
    """What follows this many scans is not traces."""

    def __post_init__(self) -> None:
        if not MIN_SAMPLES <= self.samples <= MAX_SAMPLES:
            raise InputError(f"{self.samples} samples: a trace has {MIN_SAMPLES} to {MAX_SAMPLES}")
        if not 1 <= self.channels <= MAX_CHANNELS:
            raise InputError(f"{self.channels} channels: an array has 1 to {MAX_CHANNELS}")

    @property
    def scan_bytes(self) -> int:
        trace_bytes = self.header_bytes + self.samples * np.dtype(self.sample_type).itemsize
        return self.channels * trace_bytes

    @property
    def scan_count(self) -> int:
        """The number of whole scans."""
        count = max(0, self.path.stat().st_size - self.offset) // self.scan_bytes
        return count if self.max_scans is None else min(count, self.max_scans)

    def open_scans(
        self,
        decode: Callable[[Array], Array] = lambda samples: samples,
        find_dead: Callable[[U8], NDArray[np.bool_]] | None = None,
    ) -> LazyScans:
        """Return the scans, unread.

        `decode` gets samples in native byte order, and may change them. `find_dead` gets trace
        headers [scan, channel, byte]; the traces that it marks become zeros, which the detector
        reports as not examined.
        """
        native = np.dtype(self.sample_type).newbyteorder("=")

        def load(start: int, stop: int) -> Array:
            records = self._read_bytes(start, stop)
            samples = records[:, :, self.header_bytes :].view(self.sample_type)
            scans = decode(np.ascontiguousarray(samples, native))
            if find_dead:
                scans[find_dead(records[:, :, : self.header_bytes])] = 0
            return scans

        if not self.scan_count:
            raise InputError("it holds no traces, or not one whole trace")
        first = load(0, 1)
        return LazyScans((self.scan_count, *first.shape[1:]), first.dtype, load)

    def read_header_fields(self, fields: Mapping[str, tuple[int, str]]) -> tuple[I64, Array]:
        """Return scan indices, and the records [scan, channel] of those scans' trace headers.

        `fields` gives each field's byte offset and NumPy type. Fields may overlap.
        """
        offsets, formats = zip(*fields.values(), strict=True)
        layout = np.dtype(
            {
                "names": list(fields),
                "formats": list(formats),
                "offsets": list(offsets),
                "itemsize": self.header_bytes,
            }
        )
        packed = np.dtype([(name, layout[name].newbyteorder("=")) for name in fields])
        count = self.scan_count
        stride = max(1, -(-count * self.channels // MAX_HEADERS))
        batch_length = max(1, BATCH_BYTES // self.scan_bytes // stride) * stride
        batches = []
        for start in range(0, count, batch_length):
            records = self._read_bytes(start, min(start + batch_length, count))
            headers = records[::stride, :, : self.header_bytes].view(layout)
            batches.append(headers[..., 0].astype(packed))
        return np.arange(0, count, stride), np.concatenate(batches)

    def list_truncation_warnings(self, expected_count: float | None = None) -> list[str]:
        """Warn of a last scan that is cut short, and of a scan count other than the header's."""
        warnings = []
        count = self.scan_count
        spare_bytes = self.path.stat().st_size - self.offset - count * self.scan_bytes
        if spare_bytes and count != self.max_scans:
            warnings.append(
                f"the last scan is cut short ({spare_bytes} of {self.scan_bytes} bytes) and is "
                f"left out; {count} whole scans are kept"
            )
        if expected_count and expected_count != count:
            loss = ": the ground under the rest is not examined" if expected_count > count else ""
            warnings.append(
                f"the header counts {expected_count:.0f} scans, and the file {count}{loss}"
            )
        return warnings

    def _read_bytes(self, start: int, stop: int) -> U8:
        size = (stop - start) * self.scan_bytes
        data = np.fromfile(self.path, np.uint8, size, offset=self.offset + start * self.scan_bytes)
        if len(data) < size:
            raise InputError("it became shorter while it was being read")
        return data.reshape(stop - start, self.channels, -1)
