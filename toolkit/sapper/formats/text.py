"""Helpers for file names, sidecars, archives and spreadsheet cells."""

import os
import re
import zipfile
from pathlib import Path

from sapper_config.base import InputError

MAX_COMPRESSION_RATIO = 100
"""Radar noise keeps a recording's ratio far lower. It applies above UNCHECKED_MEMBER_BYTES."""
UNCHECKED_MEMBER_BYTES = 64 << 20

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_UNPRINTABLE = bytes(n for n in range(256) if not 32 <= n < 127 and n not in b"\t\r\n")
_NUMBER = re.compile(r"((?:(?<![^_= /])-)?\d+(?:\.\d+)?)", re.ASCII)


def find_sidecar(path: Path, suffix: str) -> Path | None:
    """Return the file with the stem of `path` and this `suffix`, in any letter case."""
    for spelling in (suffix, suffix.upper()):
        if (exact := path.with_name(path.stem + spelling)).is_file():
            return exact
    expected = (path.stem + suffix).casefold()
    # Building a Path for every entry is slow in a directory of thousands of files.
    names = os.listdir(path.parent) if path.parent.is_dir() else []  # noqa: PTH208
    matches = (path.with_name(name) for name in names if name.casefold() == expected)
    return min(filter(Path.is_file, matches), default=None)


def split_numbers(path: Path) -> list[str | float]:
    """Return a natural sort key: text and numbers alternate, so line2 precedes line10."""
    parts = _NUMBER.split(str(path).casefold())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def check_compression_ratio(member: zipfile.ZipInfo) -> None:
    if member.file_size > max(UNCHECKED_MEMBER_BYTES, MAX_COMPRESSION_RATIO * member.compress_size):
        raise InputError(
            f"{member.filename} expands to {member.file_size >> 20} MB, over "
            f"{MAX_COMPRESSION_RATIO} times its stored size: store it uncompressed"
        )


def read_ascii_lines(path: Path, max_bytes: int) -> list[str]:
    """Return the lines of a radar's own text file. Every field that is used is printable ASCII."""
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path.name} is over the limit of {max_bytes >> 20} MB")
    return path.read_bytes().translate(None, _UNPRINTABLE).decode().splitlines()


def escape_cell(text: str) -> str:
    """Return `text` in a form that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def unescape_cell(cell: str) -> str:
    return cell[1:] if escape_cell(cell[1:]) == cell else cell
