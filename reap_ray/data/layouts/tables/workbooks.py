"""Every sheet of a workbook."""

import io
import re
from dataclasses import replace
from typing import Any

from reap_ray.common.errors import InputError, first_line
from reap_ray.data.layouts.splits import split_called
from reap_ray.data.layouts.tables.table import Rows, Table, tidy
from reap_ray.data.tree import File


def read_sheets(file: File) -> dict[str, Rows]:
    from openpyxl import load_workbook

    try:
        book = load_workbook(io.BytesIO(file.location.read_bytes()), data_only=True)
        return {sheet.title: tidy(_unmerged(sheet)) for sheet in book.worksheets}
    except Exception as error:  # its errors share no base class
        raise InputError(
            f"Cannot read {file.name} ({first_line(error)}). Save it as CSV."
        ) from None


def _unmerged(sheet: Any) -> list[list[object]]:
    """A cell that spans several rows speaks for each."""
    rows = list(map(list, sheet.values))
    for span in sheet.merged_cells.ranges:
        for row in rows[span.min_row : span.max_row]:
            row[span.min_col - 1] = rows[span.min_row - 1][span.min_col - 1]
    return rows


def joined(file: File, sheets: list[Table]) -> list[Table]:
    """As one table, if one of the sheets has all the others' columns."""
    widest = max(sheets, key=lambda sheet: (len(sheet.titles), bool(sheet.header)))
    if len(sheets) == 1:
        return [replace(widest, name=file.name)]
    if any(sheet.header and not set(sheet.keys) <= set(widest.keys) for sheet in sheets):
        return [replace(sheet, name=f"{file.name}/{sheet.name}") for sheet in sheets]
    # The sheets' own names may be splits or classes, unless they only count, as `week 1` does.
    names = [sheet.name for sheet in sheets]
    title = "split" if any(map(split_called, names)) else "sheet"
    has_names = len(widest.titles) == 1 or not all(re.search(r"\d", name) for name in names)
    rows = []
    for sheet in sheets:
        is_reordered = sheet.header and sheet.keys != widest.keys
        for cells in sheet.rows:
            by_key = dict(zip(sheet.keys, cells, strict=False))
            ordered = [by_key.get(key, "") for key in widest.keys] if is_reordered else cells
            rows.append([sheet.name] * has_names + ordered)
    header = [title, *widest.titles] if has_names else widest.header
    return [Table(file.name, header, rows)]
