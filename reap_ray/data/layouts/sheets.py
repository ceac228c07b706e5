"""A label file of any type as rows of cells."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from reap_ray.common.errors import InputError, first_line
from reap_ray.common.text import unguarded
from reap_ray.data.file_types import IMAGE_EXTENSIONS, has_image_extension
from reap_ray.data.layouts.listing import FilesAtPath
from reap_ray.data.layouts.splits import SPLIT_NAMES
from reap_ray.data.tree import File, composed

SPREADSHEETS = (".csv", ".tsv", ".xlsx")
JSON_LINES = (".jsonl", ".ndjson")
SHEET_EXTENSIONS = (*SPREADSHEETS, *JSON_LINES, ".json", ".txt", ".tab", ".lst", ".list")
TITLE_ROWS = 20
_DELIMITERS = "\t;|,"
_HEAD_CHARACTERS = 64_000
_PATH_THEN_REST = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_EXTENSIONS))}))\s+(.*)", re.IGNORECASE
)
Rows = list[list[str]]


def column_key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", cell) is not None


def readings(given: FilesAtPath, file: File) -> Iterator[Rows]:
    """Each way to cut the file into cells, the likeliest first."""
    name = file.name.lower()
    if name.endswith(".xlsx"):
        yield from _worksheets(file)
    elif name.endswith((".json", *JSON_LINES)):
        yield _json_rows(given.text_of(file), file)
    else:
        text = given.text_of(file)
        yield from (_delimited(text, delimiter, file) for delimiter in _likely_delimiters(text))
        yield _space_separated(text)


def rows_under(given: FilesAtPath, file: File, *keys: str) -> list[dict[str, str]] | None:
    """The rows by column key, if a header near the top has all of `keys`."""
    try:
        text = given.text_of(file)
    except InputError:
        return None  # the search for any label table reports it
    for delimiter in _DELIMITERS:
        for position, cells in enumerate(_head(text, delimiter)[:TITLE_ROWS]):
            found = list(map(column_key, cells))
            if not set(keys) <= set(found):
                continue
            for key in (key for key in keys if found.count(key) > 1):
                raise InputError(f"{file.location} has the column '{key}' twice. Remove one.")
            header, *body = _delimited(text, delimiter, file)[position:]
            padded = (cells + [""] * len(found) for cells in body if cells != header)
            return [dict(zip(found, cells, strict=False)) for cells in padded]
    return None


def _tidy(rows: Iterable[Iterable[str]]) -> Iterator[list[str]]:
    """Without blank rows, and without the empty cells at the end of a row."""
    for row in rows:
        cells = [unguarded(cell).strip() for cell in map(str.strip, row)]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield cells


def _head(text: str, delimiter: str) -> Rows:
    stream = io.StringIO(text[:_HEAD_CHARACTERS], newline="")
    return list(islice(_tidy(csv.reader(stream, delimiter=delimiter, skipinitialspace=True)), 200))


def _likely_delimiters(text: str) -> list[str]:
    """Those that cut most rows into the same number of cells."""
    regular = {}
    for delimiter in _DELIMITERS:
        widths = Counter(len(cells) for cells in _head(text, delimiter) if len(cells) > 1)
        if widths:
            regular[delimiter] = max(widths.values())
    return sorted(regular, key=lambda delimiter: -regular[delimiter])


def _delimited(text: str, delimiter: str, file: File) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return list(_tidy(reader))
    except csv.Error as error:
        raise InputError(
            f"{file.name}, line {reader.line_num}: {error}. Look for an unclosed quote."
        ) from None


def _space_separated(text: str) -> Rows:
    """Paths and labels may hold spaces too, so only numbers and splits make further columns."""
    rows = []
    for line in filter(None, map(str.strip, text.splitlines())):
        found = None if has_image_extension(line) else _PATH_THEN_REST.match(line)
        rows.append(list(found.groups()) if found else line.split(None, 1))
    tails = [cells[-1].split() for cells in rows]
    if len(set(map(len, tails[1:]))) == 1 and all(
        is_number(word) or word.lower() in SPLIT_NAMES for tail in tails[1:] for word in tail[1:]
    ):
        return [[*cells[:-1], *tail] for cells, tail in zip(rows, tails, strict=True)]
    return rows


def _cell(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(_cell, value))
    return "" if value is None else composed(str(value))


def _worksheets(file: File) -> list[Rows]:
    from openpyxl import load_workbook

    try:
        book = load_workbook(io.BytesIO(file.location.read_bytes()), read_only=True, data_only=True)
        return [list(_tidy(map(_cell, row) for row in sheet.values)) for sheet in book.worksheets]
    except Exception as error:  # its errors share no base class
        raise InputError(
            f"Cannot read {file.name} ({first_line(error)}). Save it as CSV."
        ) from None


def _json_rows(text: str, file: File) -> Rows:
    """Of records, of `{path: label}`, or of `{label: [paths]}`."""
    content = _parse_json(text, file)
    if isinstance(content, dict):
        values = list(content.values())
        tables = [each for each in values if isinstance(each, list) and _all_are(each, dict)]
        if len(tables) == 1:
            content = tables[0]
        elif _all_are(values, dict):
            content = [{"name": name, **fields} for name, fields in content.items()]
        elif _all_are(values, list) and not any(map(has_image_extension, content)):
            content = [[path, label] for label, paths in content.items() for path in paths]
        else:
            content = [list(pair) for pair in content.items()]
    if not isinstance(content, list):
        return []
    if _all_are(content, dict):
        titles = list(dict.fromkeys(key for record in content for key in record))
        content = [titles, *([record.get(key) for key in titles] for record in content)]
    return list(_tidy(map(_cell, row) for row in content if isinstance(row, list)))


def _all_are(values: list[object], kind: type) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in values)


def _parse_json(text: str, file: File) -> object:
    def parse(part: str, lines_before: int) -> object:
        try:
            return json.loads(part)
        except (ValueError, RecursionError) as error:
            line = lines_before + getattr(error, "lineno", 1)
            reason = getattr(error, "msg", first_line(error))
            raise InputError(f"{file.name}, line {line}: {reason}. Fix the JSON.") from None

    if not file.name.lower().endswith(JSON_LINES) and not re.search(r"}\s*\n{", text):
        return parse(text, 0)
    return [parse(line, number) for number, line in enumerate(text.split("\n")) if line.strip()]
