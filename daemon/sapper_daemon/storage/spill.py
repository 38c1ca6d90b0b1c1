"""The spill file: preallocated space for the events that the journal cannot take.

The first page is a header. It also holds the highest event number and alarm id ever issued, so that
neither is reused whatever happens to the journal. The rest is two regions, of which one is in use.
That one holds an optional snapshot and then transactions, each as a compressed record with a CRC.
"""

import contextlib
import errno
import mmap
import os
import secrets
import shutil
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

FILE = "journal.spill"
MAX_BYTES = 32 << 20
HEADER_BYTES = 4096

_MAGIC = b"SAPSPIL1"
_HEADER = struct.Struct("<8s7q?36s")
_RECORD = struct.Struct("<II?")  # length, CRC, whether it is a snapshot
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class SpillHeader(NamedTuple):
    generation: int
    """Random; changes when the records have been merged into the journal."""
    snapshot_count: int = 0
    start: int = HEADER_BYTES
    end: int = HEADER_BYTES
    last_seq: int = 0
    last_id: int = 0
    last_event_seq: int = 0
    """Of the last event that is not coverage."""
    is_clean: bool = True
    """False from the daemon's start until its orderly exit."""
    boot_id: bytes = b""


class SpillRecord(NamedTuple):
    is_snapshot: bool
    data: bytes


class DamagedSpillError(ValueError):
    """A record fails its CRC."""


def read_boot_id() -> bytes:
    """Return an id that changes at each boot; b"" where the system has none."""
    with contextlib.suppress(OSError):
        return _BOOT_ID.read_bytes().strip()
    return b""


def read_header(descriptor: int) -> SpillHeader | None:
    data = os.pread(descriptor, _HEADER.size + 4, 0)
    if not data.startswith(_MAGIC) or data[-4:] != zlib.crc32(data[:-4]).to_bytes(4):
        return None
    return SpillHeader(*_HEADER.unpack(data[:-4])[1:])


def read_records(descriptor: int, start: int, end: int) -> Iterator[SpillRecord]:
    """Yield the records between two file offsets, and raise at the first damaged one."""
    data, offset = os.pread(descriptor, end - start, start), 0
    while offset < end - start:
        try:
            length, crc, is_snapshot = _RECORD.unpack_from(data, offset)
            offset += _RECORD.size + length
            if zlib.crc32(body := data[offset - length : offset]) != crc:
                raise DamagedSpillError
            yield SpillRecord(is_snapshot, zlib.decompress(body))
        except struct.error, zlib.error:
            raise DamagedSpillError from None


def allocate_spill_file(state_dir: Path) -> None:
    """Create or enlarge the file, to at most an eighth of the disk's free space."""
    descriptor = os.open(state_dir / FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    try:
        size = os.fstat(descriptor).st_size
        target = min(MAX_BYTES, (shutil.disk_usage(state_dir).free + size) // 8)
        # Zeros, not fallocate: overwriting an unwritten extent can itself need free space.
        while size < max(target, HEADER_BYTES):
            size += os.write(descriptor, bytes(min(1 << 20, max(target, HEADER_BYTES) - size)))
    finally:
        os.close(descriptor)


class SpillWriter:
    """Every method raises `OSError` on failure, and then leaves the stored records unchanged."""

    def __init__(self, state_dir: Path) -> None:
        self.descriptor = os.open(state_dir / FILE, os.O_RDWR)
        self._size = os.fstat(self.descriptor).st_size
        self._middle = (self._size + HEADER_BYTES) // 2
        stored = read_header(self.descriptor)
        self.had_header = stored is not None
        self.header = stored or SpillHeader(secrets.randbits(63))

    @property
    def region_bytes(self) -> int:
        return self._middle - HEADER_BYTES

    def close(self) -> None:
        os.close(self.descriptor)

    def update_header(self, **changes: Any) -> None:
        header = self.header._replace(**changes)
        data = _HEADER.pack(_MAGIC, *header)
        self._write(data + zlib.crc32(data).to_bytes(4), 0)
        self.header = header

    def append_transaction(self, data: bytes, sync: bool = False) -> None:
        previous_end = self.header.end
        limit = self._middle if self.header.start == HEADER_BYTES else self._size
        self.update_header(end=self._write_record(SpillRecord(False, data), previous_end, limit))
        if sync:
            try:
                os.fsync(self.descriptor)
            except OSError:
                self.update_header(end=previous_end)
                raise

    def replace_records(self, snapshot: bytes) -> None:
        """Write `snapshot` to the unused region, and then switch to that region."""
        start, limit = HEADER_BYTES, self._middle
        if self.header.start == HEADER_BYTES:
            start, limit = self._middle, self._size
        end = self._write_record(SpillRecord(True, snapshot), start, limit)
        os.fsync(self.descriptor)
        self.update_header(snapshot_count=self.header.snapshot_count + 1, start=start, end=end)

    def clear_records(self) -> None:
        self.update_header(generation=secrets.randbits(63), start=HEADER_BYTES, end=HEADER_BYTES)

    def _write_record(self, record: SpillRecord, offset: int, limit: int) -> int:
        body = zlib.compress(record.data, 1)
        data = _RECORD.pack(len(body), zlib.crc32(body), record.is_snapshot) + body
        if offset + len(data) > limit:
            raise OSError(errno.ENOSPC, f"{FILE} is full")
        self._write(data, offset)
        return offset + len(data)

    def _write(self, data: bytes, offset: int) -> None:
        if offset + len(data) > self._size:
            raise OSError(errno.ENOSPC, f"{FILE} could not be allocated")
        try:
            if os.pwrite(self.descriptor, data, offset) == len(data):
                return
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
        # A file-size limit (RLIMIT_FSIZE) also blocks overwriting, except through a mapping.
        # A mapping is not used otherwise, since it reports I/O errors as SIGBUS.
        with mmap.mmap(self.descriptor, self._size) as mapping:
            mapping[offset : offset + len(data)] = data
