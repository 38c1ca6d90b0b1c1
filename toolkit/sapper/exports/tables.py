"""CSV, JSON and XLSX: a row for each alarm, or for each stretch of coverage."""

import csv
import json
from itertools import batched, chain
from pathlib import Path
from typing import Any, TextIO

from sapper.exports.dataset import Dataset, Table
from sapper.exports.rows import BOOLEAN_COLUMNS, TEXT_COLUMNS
from sapper.formats.text import escape_cell

MAX_SHEET_ROWS = 1_048_575
"""Under the header row, in Excel."""


def open_text_file(path: Path) -> TextIO:
    """A file name that is not valid Unicode can be a lane's name, hence `errors`."""
    return path.open("w", encoding="utf-8", errors="replace", newline="")


def write_csv(path: Path, dataset: Dataset) -> None:
    table = dataset.build_main_table()
    special = TEXT_COLUMNS | BOOLEAN_COLUMNS
    special_indices = [index for index, name in enumerate(table.columns) if name in special]
    with open_text_file(path) as file:
        writer = csv.writer(file)
        writer.writerow(table.columns)
        for row in table.rows:
            cells = list(map(row.get, table.columns))
            for index in special_indices:
                if isinstance(value := cells[index], bool):
                    cells[index] = str(value).lower()
                elif isinstance(value, str):
                    cells[index] = escape_cell(value)
            writer.writerow(cells)


def write_json(path: Path, dataset: Dataset) -> None:
    with open_text_file(path) as file:
        file.write("[")
        for index, rows in enumerate(batched(dataset.build_main_table().rows, 1000, strict=False)):
            file.write(", " * bool(index) + json.dumps(rows)[1:-1])
        file.write("]\n")


def write_xlsx(path: Path, dataset: Dataset) -> None:
    """Write the main table, then the ground that was not examined, then the lanes."""
    import xlsxwriter

    tables = [dataset.build_main_table()]
    if dataset.content != "coverage":
        tables.append(dataset.build_gap_table())
    tables.append(dataset.build_lane_table())
    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(path, options) as workbook:
        for table in tables:
            _write_sheets(workbook, table)


def _write_sheets(workbook: Any, table: Table) -> None:
    """Write `table` to a sheet, and continue on further sheets if it is too long for one."""
    header_format = workbook.add_format({"bold": True, "bottom": 1})
    sheet, sheet_count, row_index = None, 0, 0
    for row in chain([None], table.rows):
        if sheet is None or row_index == MAX_SHEET_ROWS:
            sheet_count, row_index = sheet_count + 1, 0
            sheet = workbook.add_worksheet(table.name + f" {sheet_count}" * (sheet_count > 1))
            sheet.freeze_panes(1, 0)
            sheet.write_row(0, 0, table.columns, header_format)
            for index, name in enumerate(table.columns):
                sheet.set_column(index, index, max(len(name) + 2, 20 * (name in TEXT_COLUMNS), 13))
        if row is None:
            continue
        row_index += 1
        for index, value in enumerate(map(row.get, table.columns)):
            if isinstance(value, str):  # `write` would take "{=A1}" for an array formula
                sheet.write_string(row_index, index, value.encode(errors="replace").decode())
            elif value is not None:
                sheet.write(row_index, index, value)
