"""CSV, its relatives, and lists with a space between path and label."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from functools import partial

from reap_ray.common.errors import InputError
from reap_ray.data.file_types import IMAGE_EXTENSIONS, has_image_extension
from reap_ray.data.layouts.names import is_number
from reap_ray.data.layouts.splits import SPLIT_NAMES
from reap_ray.data.layouts.tables.matching import ImageFinder
from reap_ray.data.layouts.tables.table import Rows, tidy

Test = Callable[[str], bool]
_DELIMITERS = "\t;|, "
_PATH_THEN_REST = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_EXTENSIONS))}))\s+(.*)", re.IGNORECASE
)
_AFTER_A_LABEL = re.compile(
    rf"(.*?)((?:(?: +-?[\d.]+){{4}}| +\d\.\d\d+)?(?: +(?:{'|'.join(SPLIT_NAMES)}))?)"
)


def cutter(head: str, names_image: Test, finder: ImageFinder) -> Callable[[str, str], Rows]:
    """By the delimiter that leaves most rows with an image in a cell of its own."""

    def fit(delimiter: str) -> tuple[bool, bool, int, int]:
        lines = _cut(delimiter, finder.is_whole_path, head, "")[:200]
        rows = [cells for cells in lines if len(cells) > 1]
        alike = max(Counter(map(len, rows)).values(), default=0)
        naming = sum(any(map(names_image, cells)) for cells in rows)
        # Spaces lie within many cells, so any other delimiter that cuts most lines goes first.
        return naming > 0, delimiter != " " and 2 * len(rows) > len(lines), naming, alike

    return partial(_cut, max(_DELIMITERS, key=fit), finder.is_whole_path)


def cut_plainly(text: str, name: str, fit: Callable[[Rows], int]) -> Rows:
    """A table that names no images, by the delimiter whose rows `fit` best."""
    cut = partial(_cut, is_whole_path=lambda _: False, text=text, name=name)
    return cut(max(_DELIMITERS[:-1], key=lambda delimiter: fit(cut(delimiter))), strict=True)


def _cut(delimiter: str, is_whole_path: Test, text: str, name: str, strict: bool = False) -> Rows:
    if delimiter == " ":
        return _cut_at_spaces(text, is_whole_path)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    try:
        return tidy(reader)
    except csv.Error as error:
        raise InputError(
            f"{name}, line {reader.line_num}: {error}. Look for an unclosed quote."
        ) from None


def _cut_at_spaces(text: str, is_whole_path: Test) -> Rows:
    """Paths and labels may hold spaces, so only numbers, boxes and splits make further columns."""
    rows = tidy(_in_two(line.strip(), is_whole_path) for line in text.splitlines())
    first = int(bool(rows) and not has_image_extension(rows[0][0]))  # it may be a header
    rests = [cells[1].split() for cells in rows[first:] if cells[1:]]
    if all(is_number(word) or word in SPLIT_NAMES for words in rests for word in words):
        return [[cells[0], *"".join(cells[1:]).split()] for cells in rows]
    parted = [_AFTER_A_LABEL.fullmatch("".join(cells[1:])) for cells in rows]
    if all(found and found[2] for found in parted[first:]):
        return [[cells[0], f[1], *f[2].split()] for cells, f in zip(rows, parted, strict=True) if f]
    return rows


def _in_two(line: str, is_whole_path: Test) -> list[str]:
    if not has_image_extension(line):
        found = _PATH_THEN_REST.match(line)
        return list(found.groups()) if found else line.split(None, 1)
    starts = [0, *(space.end() for space in re.finditer(r"\s+", line))]
    start = next((start for start in starts if is_whole_path(line[start:])), starts[-1])
    return [line[:start], line[start:]] if start else [line]
