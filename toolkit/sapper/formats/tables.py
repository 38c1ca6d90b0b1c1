"""CSV tables as people type them and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sapper.formats.text import unescape_cell
from sapper_config.base import InputError

MAX_BYTES = 64 << 20
MAX_HEADER_LINE = 100
MAX_MAGNITUDE = 1e30
SEPARATORS = ",;\t|"
_EMPTY_CELLS = ("", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_NUMBER = re.compile(r"[-+]?[\d., ]*([.,])\d+")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_ANGLE = re.compile(r"([NSEW])?\s*(-?)((?:\d+(?:\.\d+)?[^\dNSEW.-]*){1,3})([NSEW])?")


@dataclass(frozen=True)
class TableSchema:
    numeric_columns: Collection[str]
    text_columns: Collection[str]
    required: Sequence[Sequence[str]]
    """Alternative sets of columns. The header is the first line that names a whole set."""
    aliases: Mapping[str, str]


@dataclass(frozen=True)
class TableRow:
    line_number: int
    cells: Mapping[str, str]
    has_spare_cells: bool
    """Whether empty cells follow the header's last column."""
    decimal_marks: Collection[str]
    """Those that the table's unambiguous numbers use."""

    def get_text(self, column: str) -> str:
        return "".join(filter(str.isprintable, unescape_cell(self.cells.get(column, ""))))

    def has_value(self, column: str) -> bool:
        return self.cells.get(column, "").lower() not in _EMPTY_CELLS

    def get_number(self, column: str) -> float | None:
        if not self.has_value(column):
            return None
        cell = self.cells[column]
        scale = 0.01 if cell.endswith("%") else 1
        text = cell.removesuffix("%").removesuffix("m" * column.endswith("_m")).strip()
        text = re.sub(r"^\((.*)\)$", r"-\1", text.replace("\N{MINUS SIGN}", "-"))
        if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(text):
            if self.decimal_marks and ambiguous[1] not in self.decimal_marks:
                raise InputError(
                    f"{column} is {cell!r}: write all decimals one way, and no thousands separator"
                )
        elif grouped := _GROUPED_NUMBER.fullmatch(text):
            text = text.replace(grouped[1], "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not abs(value) < MAX_MAGNITUDE or "_" in text:
            raise InputError(f"{column} is {cell[:40]!r}, which is not a number")
        return value * scale

    def require_number(self, column: str, subject: str) -> float:
        value = self.get_number(column)
        if value is None:
            raise InputError(f"{subject} needs a number in {column}")
        return value

    def require_degrees(self, column: str, hemispheres: str, limit: float) -> float:
        """Return decimal degrees, or degrees, minutes and seconds, with a sign or a hemisphere."""
        cell = self.cells.get(column, "")
        match = _ANGLE.fullmatch(
            cell.upper().replace(",", ".").replace("\N{MINUS SIGN}", "-").removeprefix("+")
        )
        parts = [float(part) for part in re.findall(r"[\d.]+", match[3])] if match else [math.inf]
        value = sum(part / 60**index for index, part in enumerate(parts))
        hemisphere = (match and (match[1] or match[4])) or hemispheres[0]
        if value > limit or hemisphere not in hemispheres or max(parts[1:], default=0) >= 60:
            raise InputError(f"{column} is {cell[:40]!r}, not an angle of up to {limit:g} degrees")
        return -value if match and (match[2] or hemisphere == hemispheres[1]) else value


def read_table[T](path: Path, schema: TableSchema, parse_row: Callable[[TableRow], T]) -> list[T]:
    """Return `parse_row` of each row. Any InputError gains the file's name and the line number."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a table may take up to {MAX_BYTES >> 20} MB")
    results = []
    try:
        for row in _split_rows(path.read_text(encoding="utf-8-sig", errors="replace"), schema):
            try:
                results.append(parse_row(row))
            except InputError as error:
                raise InputError(f"line {row.line_number}: {error}") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None
    return results


def _normalise_column_name(cell: str, schema: TableSchema) -> str:
    """`Along (m)`, `along m`, `alongM`, `ALONG_M` and `along` are one name."""
    words = re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKC", cell).lower())
    key = "".join(word for word in words if word not in ("deg", "degrees", "dd", "wgs84"))
    for name in (*schema.numeric_columns, *schema.text_columns, *schema.aliases):
        if key in (name.replace("_", ""), name.removesuffix("_m").replace("_", "")):
            return schema.aliases.get(name, name)
    return "_".join(words)


def _find_header(lines: list[str], schema: TableSchema) -> tuple[int, str, list[str]]:
    """Return the header's line number, its separator and its column names."""
    fewest_missing = list(schema.required[0])
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE], 1):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            names = [_normalise_column_name(cell, schema) for cell in cells]
            missing = min(
                ([c for c in group if c not in names] for group in schema.required), key=len
            )
            fewest_missing = min(fewest_missing, missing, key=len)
            if missing:
                continue
            for name in (*schema.numeric_columns, *schema.text_columns):
                if names.count(name) > 1:
                    raise InputError(f"line {line_number}: two columns give {name}")
                if name.endswith("_m") and name not in names:
                    _check_unit(name, names)
            return line_number, separator, names
    raise InputError(
        f"no header names the column {', '.join(fewest_missing)} (save it as CSV in UTF-8)"
    )


def _check_unit(name: str, names: list[str]) -> None:
    for unit in ("cm", "mm", "ft", "in"):
        if (stated := name.removesuffix("m") + unit) in names:
            raise InputError(f"it has the column {stated}: give the column {name}, in metres")


def _split_rows(text: str, schema: TableSchema) -> Iterator[TableRow]:
    lines = io.StringIO(text).readlines()
    header_line, separator, names = _find_header(lines, schema)
    header = next(csv.reader(lines[header_line - 1 :], delimiter=separator, skipinitialspace=True))
    header = [cell.strip() for cell in header]
    reader = csv.reader(
        lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True
    )
    rows = []
    for row in reader:
        line_number = header_line + reader.line_num
        cells = [unicodedata.normalize("NFKC", cell).strip() for cell in row]
        first = "".join(cells[:1])
        is_identifier = re.fullmatch(r"#\s*\d+", first) and names[0] not in schema.numeric_columns
        is_comment = first.startswith("#") and not is_identifier
        if not any(cells) or is_comment or cells == header:
            continue
        if any(cells[len(names) :]):
            raise InputError(
                f"line {line_number}: it has {len(cells)} cells, and the header {len(names)}"
            )
        rows.append((line_number, dict(zip(names, cells, strict=False)), len(cells) > len(names)))
    numbers = {
        cell
        for _, cells, _ in rows
        for name, cell in cells.items()
        if name in schema.numeric_columns
    }
    decimal_marks = {
        match[1]
        for cell in numbers
        if (match := _DECIMAL_NUMBER.fullmatch(cell))
        and cell.count(match[1]) == 1
        and not _AMBIGUOUS_NUMBER.fullmatch(cell)
    }
    # A comma-separated file may quote a stray decimal comma, but its own mark is the point.
    if separator == "," and "." in decimal_marks:
        decimal_marks = {"."}
    return (TableRow(*row, decimal_marks) for row in rows)
