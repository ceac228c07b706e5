"""Every sheet of a workbook."""

import io
from dataclasses import replace

from reap_ray.common.errors import InputError, first_line
from reap_ray.data.layouts.splits import are_splits
from reap_ray.data.layouts.tables.table import Rows, Table, tidy
from reap_ray.data.tree import File


def read_sheets(file: File) -> dict[str, Rows]:
    from openpyxl import load_workbook

    try:
        book = load_workbook(io.BytesIO(file.location.read_bytes()), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers state too small a size
        return {sheet.title: tidy(sheet.values) for sheet in book.worksheets}
    except Exception as error:  # its errors share no base class
        raise InputError(
            f"Cannot read {file.name} ({first_line(error)}). Save it as CSV."
        ) from None


def joined(file: File, sheets: list[Table]) -> list[Table]:
    """As one table, if one of the sheets has all the others' columns."""
    widest = max(sheets, key=lambda sheet: (len(sheet.titles), bool(sheet.header)))
    if len(sheets) == 1:
        return [replace(widest, name=file.name)]
    if any(sheet.header and not set(sheet.keys) <= set(widest.keys) for sheet in sheets):
        return [replace(sheet, name=f"{file.name}/{sheet.name}") for sheet in sheets]
    # The sheets' own names count where they are splits, or all that there is to go by.
    has_names = are_splits([sheet.name for sheet in sheets]) or len(widest.titles) == 1
    rows = []
    for sheet in sheets:
        is_reordered = sheet.header and sheet.keys != widest.keys
        for cells in sheet.rows:
            by_key = dict(zip(sheet.keys, cells, strict=False))
            ordered = [by_key.get(key, "") for key in widest.keys] if is_reordered else cells
            rows.append([sheet.name] * has_names + ordered)
    header = ["sheet", *widest.titles] if has_names else widest.header
    return [Table(file.name, header, rows)]
