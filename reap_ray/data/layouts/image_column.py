"""Find a table's header, and the column that names its images, from the values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reap_ray.common.errors import InputError, did_you_mean, name_some
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.layouts.folder_tree import is_mask_name
from reap_ray.data.layouts.sheets import TITLE_ROWS, Rows, column_key, is_number
from reap_ray.data.layouts.splits import words_of

# Usual titles only settle a choice that the values leave open, in this order.
PATH_TITLES = (
    *("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "img"),
    *("imageid", "id"),
)
LABEL_TITLES = ("classname", "label", "labels", "class", "category", "target", "wnid")
_ROW_NUMBER_TITLES = ("", "unnamed0", "index", "idx", "row", "no", "nr")
_SAMPLED_ROWS = 200
Resolves = Callable[[str], bool]


@dataclass(frozen=True)
class Columns:
    file_name: str
    header: list[str] | None
    rows: Rows
    width: int

    @property
    def titles(self) -> list[str]:
        """A column without a title goes by its number."""
        padded = (self.header or []) + [""] * self.width
        return [padded[column] or str(column + 1) for column in range(self.width)]

    def key(self, column: int) -> str:
        return column_key("".join((self.header or [])[column : column + 1]))

    def values(self, column: int) -> list[str]:
        return [cell_of(cells, column) for cells in self.rows]

    def described(self) -> str:
        examples = self.rows[0] + [""] * self.width
        pairs = (
            f"{title} ('{cell[:30]}')" for title, cell in zip(self.titles, examples, strict=False)
        )
        return name_some(pairs, 20)

    def named(self, wanted: str, option: str) -> int:
        titles = self.titles
        if wanted in titles:
            return self._only([titles.index(wanted)])
        key = column_key(wanted)
        if key and (found := [c for c in range(self.width) if self.key(c) == key]):
            return self._only(found)
        if wanted.isdecimal() and 1 <= int(wanted) <= self.width:
            return int(wanted) - 1
        raise InputError(
            f"{self.file_name} has no column '{wanted}' for ::{option}=."
            f"{did_you_mean(wanted, titles)} Its columns are {self.described()}."
        )

    def usual(self, candidates: Sequence[int], titles: Sequence[str]) -> int | None:
        found = [column for title in titles for column in candidates if self.key(column) == title]
        return self._only(found) if found else None

    def _only(self, found: list[int]) -> int:
        first = found[0]
        twins = [
            c for c in range(self.width) if self.titles[c].lower() == self.titles[first].lower()
        ]
        if any(self.values(twin) != self.values(first) for twin in twins[1:]):
            raise InputError(
                f"{self.file_name} has the column '{self.titles[first]}' twice. Remove one."
            )
        return first


def cell_of(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def sample_of(rows: Rows) -> Rows:
    return rows[:: max(1, len(rows) // _SAMPLED_ROWS)]


def split_header(file_name: str, rows: Rows, resolves: Resolves) -> Columns:
    """The header is the row above the first that names an image, unless that too is data."""
    rows = [cells for cells in rows if len(cells) > 1 or not cells[0].startswith("#")]
    position = _header_position(rows, resolves)
    if position is None:
        widths = [len(cells) for cells in sample_of(rows)]
        return Columns(file_name, None, rows, max(set(widths), key=widths.count, default=0))
    header = rows[position]
    body = [cells for cells in rows[position + 1 :] if cells != header]
    return Columns(file_name, header, body, len(header))


def _header_position(rows: Rows, resolves: Resolves) -> int | None:
    top = rows[:TITLE_ROWS]
    for position, cells in enumerate(top):
        keys = set(map(column_key, cells))
        if keys & set(PATH_TITLES) and keys & set(LABEL_TITLES):
            return position
    for names_image in (has_image_extension, lambda c: not is_number(c) and resolves(c), resolves):
        first = next((n for n, cells in enumerate(top) if any(map(names_image, cells))), None)
        if first is not None:
            above = [n for n in reversed(range(first)) if not _looks_like_data(rows, n)]
            # Titles above the header, and units below it, fill fewer cells.
            filled = {n: min(sum(map(bool, rows[n])), len(rows[first])) for n in above}
            return max((n for n in above if len(rows[n]) > 1), key=filled.__getitem__, default=None)
    return 0 if rows and not _looks_like_data(rows, 0) else None


def _looks_like_data(rows: Rows, position: int) -> bool:
    """Its cells recur in their columns, or have the digits of those below."""

    def shape(cell: str) -> str:
        return re.sub(r"\d+", "0", cell)

    cells = rows[position]
    below = [row for row in rows[position + 1 : position + _SAMPLED_ROWS] if row != cells]
    return all(
        shape(cell) in {shape(cell_of(row, column)) for row in below}
        for column, cell in enumerate(cells[:1] if cells[0] else cells)
    ) or (len(cells) > 1 and cells[1:] in [row[1:] for row in below])


def find_image_column(columns: Columns, resolves: Resolves) -> int | None:
    """A file name beats a bare name, and that a number, which may only count the rows."""
    sample = sample_of(columns.rows)
    with_extension, named, numbered, unfound = [], [], [], []
    for column in range(columns.width):
        values = [cell for cells in sample if (cell := cell_of(cells, column))]
        distinct = set(values)
        are_files = sum(map(has_image_extension, values)) > len(values) / 2
        if (
            not are_files
            and len(distinct) <= len(values) / 2
            and columns.key(column) not in PATH_TITLES
        ):
            continue
        if not any(map(resolves, sorted(distinct, key=has_image_extension, reverse=True))):
            unfound += [column] if are_files and "://" not in values[0] else []
        elif are_files:
            with_extension.append(column)
        elif not all(map(is_number, distinct)):
            named.append(column)
        elif sum(map(resolves, distinct)) > len(distinct) / 2 or columns.key(column) in PATH_TITLES:
            numbered.append(column)
    if candidates := with_extension or named:
        return _choose(columns, candidates, resolves)
    numbered = [c for c in numbered if columns.key(c) not in LABEL_TITLES]
    if numbered and unfound:
        raise _several(columns, [*unfound, *numbered])
    if columns.header:
        numbered = [c for c in numbered if columns.key(c) not in _ROW_NUMBER_TITLES] or numbered
    if len(numbered) > 1:
        raise _several(columns, numbered)
    if numbered or unfound:
        return (numbered or unfound)[0]
    return None


def _choose(columns: Columns, candidates: list[int], resolves: Resolves) -> int:
    pictures = [c for c in candidates if not any(map(is_mask_name, words_of(columns.titles[c])))]
    candidates = pictures or candidates
    if len(candidates) == 1:
        return candidates[0]
    sample = sample_of(columns.rows)
    found = {c: sum(resolves(cell_of(cells, c)) for cells in sample) for c in candidates}
    candidates = [c for c in candidates if found[c] > max(found.values()) / 2]
    longest = max(candidates, key=lambda column: len(cell_of(sample[0], column)))
    if all(cell_of(row, c) in cell_of(row, longest) for row in sample for c in candidates):
        return longest  # a path, and the name that it ends in
    usual = columns.usual(candidates, PATH_TITLES)
    if usual is None:
        raise _several(columns, candidates)
    return usual


def _several(columns: Columns, candidates: list[int]) -> InputError:
    titles = [columns.titles[column] for column in candidates]
    return InputError(
        f"In {columns.file_name}, {' or '.join(titles)} could name the images. Its columns are "
        f"{columns.described()}. Choose one, as in PATH::path={titles[0]}."
    )
