"""Reads table rows straight from the pages of a SQLite file, whatever state its b-trees are in.

The format is that of https://www.sqlite.org/fileformat2.html. Python's sqlite3 module does not
expose SQLite's own recovery extension.
"""

import contextlib
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

type Value = int | float | str | bytes | None

DEFAULT_PAGE_BYTES = 4096
_TABLE_LEAF = 13
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8)
_WAL_HEADER_BYTES, _WAL_FRAME_HEADER_BYTES = 32, 24


def scan_table_rows(path: Path) -> Iterator[tuple[int, list[Value]]]:
    """Yield the row id and the values of every readable row, of any table.

    Free pages are read too, so a row may come more than once and in outdated versions.
    """
    with contextlib.ExitStack() as stack:
        database, log = (_map_file(stack, file) for file in (path, Path(f"{path}-wal")))
        pages = _Pages(database, log)
        for number in pages.numbers:
            page = pages.read_page(number)
            if page[0] != _TABLE_LEAF:
                continue
            cell_count = min(int.from_bytes(page[3:5]), (len(page) - 8) // 2)
            for offset in struct.unpack_from(f">{cell_count}H", page, 8):
                with contextlib.suppress(ValueError, IndexError, KeyError, struct.error):
                    row_id, payload = _read_cell(pages, page, offset)
                    yield row_id, _decode_record(payload)


def _map_file(stack: contextlib.ExitStack, path: Path) -> mmap.mmap | bytes:
    if not path.exists() or not path.stat().st_size:
        return b""
    with path.open("rb") as file:
        return stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class _Pages:
    """The latest committed version of each page, from the database or its write-ahead log."""

    def __init__(self, database: mmap.mmap | bytes, log: mmap.mmap | bytes) -> None:
        size = int.from_bytes(database[16:18])
        self.size = size = size if size >= 512 and size.bit_count() == 1 else DEFAULT_PAGE_BYTES
        self._locations = {
            offset // size + 1: (database, offset) for offset in range(0, len(database), size)
        }
        uncommitted, frame_bytes = {}, _WAL_FRAME_HEADER_BYTES + size
        # A restarted log has a new salt in its header, and older frames after the current ones.
        salt = log[16:24] if any(log[16:24]) else log[40:48]
        for offset in range(_WAL_HEADER_BYTES, len(log) - frame_bytes + 1, frame_bytes):
            number, is_commit, frame_salt = struct.unpack_from(">II8s", log, offset)
            if frame_salt == salt:
                uncommitted[number] = (log, offset + _WAL_FRAME_HEADER_BYTES)
                if is_commit:
                    self._locations |= uncommitted
                    uncommitted.clear()
        self.numbers = sorted(self._locations)

    def read_page(self, number: int) -> bytes:
        source, offset = self._locations[number]
        return source[offset : offset + self.size]


def _read_cell(pages: _Pages, page: bytes, offset: int) -> tuple[int, bytes]:
    size, offset = _read_varint(page, offset)
    row_id, offset = _read_varint(page, offset)
    max_local, min_local = pages.size - 35, (pages.size - 12) * 32 // 255 - 23
    local = size if size <= max_local else min_local + (size - min_local) % (pages.size - 4)
    local = local if local <= max_local else min_local
    payload = bytearray(page[offset : offset + local])
    next_page = int.from_bytes(page[offset + local : offset + local + 4])
    visited = set()
    while len(payload) < size:
        overflow = pages.read_page(next_page)
        if next_page in visited or not any(overflow):
            raise ValueError("broken overflow chain")
        visited.add(next_page)
        payload += overflow[4:]
        next_page = int.from_bytes(overflow[:4])
    return row_id, bytes(payload[:size])


def _decode_record(payload: bytes) -> list[Value]:
    header_bytes, offset = _read_varint(payload, 0)
    values: list[Value] = []
    position = header_bytes
    while offset < header_bytes:
        serial_type, offset = _read_varint(payload, offset)
        size = 0
        if serial_type >= 12:
            size = (serial_type - 12) // 2
            data = payload[position : position + size]
            values.append(data.decode() if serial_type % 2 else data)
        elif serial_type in (8, 9):
            values.append(serial_type - 8)
        elif serial_type == 7:
            size = 8
            values.append(struct.unpack_from(">d", payload, position)[0])
        elif size := _INTEGER_BYTES[serial_type]:
            values.append(int.from_bytes(payload[position : position + size], signed=True))
        else:
            values.append(None)
        position += size
    if position != len(payload):
        raise ValueError("record size mismatch")
    return values


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[offset + 8], offset + 9
