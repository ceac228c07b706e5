"""CSV files as spreadsheets save them."""

import codecs
import csv
import io
import re
from collections.abc import Callable
from itertools import islice
from typing import Any

from reap_ray.common.errors import InputError
from reap_ray.data.tree import File, composed

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_HEAD_BYTES = 64_000
Row = dict[str, str]


def text_of(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        cut_mid_character = error.reason == "unexpected end of data"
        return raw.decode("utf-8-sig" if cut_mid_character else "cp1252", errors="replace")


def column_key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _reader(text: str, delimiter: str) -> Any:
    stream = io.StringIO(text, newline="")
    return csv.reader(stream, delimiter=delimiter, skipinitialspace=True)


def find_row(file: File, wanted: Callable[[list[str]], bool]) -> tuple[str, int] | None:
    """The delimiter and the position of the first row near the top that is `wanted`."""
    head = text_of(file.location.read_bytes(0, _HEAD_BYTES))
    for delimiter in _DELIMITERS:
        for position, cells in enumerate(islice(_reader(head, delimiter), _TITLE_ROWS)):
            if wanted([cell.strip() for cell in cells]):
                return delimiter, position
    return None


def find_header(file: File, *columns: tuple[str, ...]) -> tuple[str, int] | None:
    """Each of `columns` lists the keys that one required column may have."""
    return find_row(
        file, lambda cells: all(set(keys) & set(map(column_key, cells)) for keys in columns)
    )


def read_cells(file: File, delimiter: str, start: int) -> list[list[str]]:
    reader = _reader(text_of(file.location.read_bytes()), delimiter)
    try:
        rows = [[composed(cell).strip() for cell in cells] for cells in islice(reader, start, None)]
    except csv.Error as error:
        raise InputError(
            f"{file.location}, line {reader.line_num}: {error}. Look for an unclosed quote."
        ) from None
    return [cells for cells in rows if any(cells)]


def read_rows(file: File, *columns: tuple[str, ...]) -> list[Row]:
    found = find_header(file, *columns)
    if found is None:
        names = " and ".join(keys[0] for keys in columns)
        raise InputError(f"{file.location} has no header row with the columns {names}. Add one.")
    header, *body = read_cells(file, *found)
    keys = [column_key(title) for title in header]
    for key in (key for options in columns for key in options if keys.count(key) > 1):
        raise InputError(f"{file.location} has the column '{key}' twice. Remove one.")
    return [
        dict(zip(keys, cells + [""] * len(keys), strict=False)) for cells in body if cells != header
    ]
