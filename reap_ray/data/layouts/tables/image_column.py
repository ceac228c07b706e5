"""Find a table's header, and the column that names its images, from the values."""

import re
from collections.abc import Callable

from reap_ray.data.file_types import has_image_extension
from reap_ray.data.layouts.names import is_number, means_masks
from reap_ray.data.layouts.questions import Question
from reap_ray.data.layouts.tables.table import LABEL_TITLES, ROW_NUMBER, Rows, Table, title_key
from reap_ray.data.tree import File

Find = Callable[[str], list[File]]
_TITLE_ROWS = 20
_SAMPLED_ROWS = 200


def with_header(name: str, rows: Rows, find: Find) -> Table:
    """The header is the row above the first that names an image, unless that too is data."""
    rows = [cells for cells in rows if len(cells) > 1 or not cells[0].startswith("#")]
    position = _header_position(rows, find)
    if position is None:
        return Table(name, None, rows)
    header = rows[position]
    return Table(name, header, [cells for cells in rows[position + 1 :] if cells != header])


def _header_position(rows: Rows, find: Find) -> int | None:
    top = rows[:_TITLE_ROWS]
    for names_image in (has_image_extension, lambda cell: not is_number(cell) and find(cell), find):
        naming = (n for n, cells in enumerate(top) if any(map(names_image, cells)))
        # A title such as 0 or 1 may match a numbered image too.
        first = next(
            (n for n in naming if n or names_image != find or not _tops_numbers(top)), None
        )
        if first is not None:
            above = [n for n in reversed(range(first)) if not _looks_like_data(rows, n)]
            # Titles above the header, and units below it, fill fewer cells.
            width = len(rows[first])
            filled = {n: min(sum(map(bool, rows[n])), width) for n in above}
            wide = (n for n in above if len(rows[n]) >= min(2, width))
            return max(wide, key=filled.__getitem__, default=None)
    return 0 if rows and not _looks_like_data(rows, 0) else None


def _tops_numbers(rows: Rows) -> bool:
    """Whether the first has a word above a column of numbers."""
    columns = zip(*rows, strict=False)
    return any(not is_number(title) and all(map(is_number, cells)) for title, *cells in columns)


def _looks_like_data(rows: Rows, position: int) -> bool:
    """Its first cell has the digits of those below, or the others recur."""
    cells = rows[position]
    below = [row for row in rows[position + 1 : position + _SAMPLED_ROWS] if row != cells]
    shape, *shapes = (re.sub(r"\d+", "0", row[0]) for row in (cells, *below))
    recurs = len(cells) > 1 and cells[1:] in [row[1:] for row in below]
    is_titled = not set(LABEL_TITLES).isdisjoint(map(title_key, cells))
    return not is_titled and (recurs or (bool(shape) and shape in shapes))


def find_image_column(table: Table, find: Find) -> int | None:
    """That of file names; failing that, of names without extensions; failing that, of numbers."""
    sample = Table("", None, table.rows[:: len(table.rows) // _SAMPLED_ROWS + 1])
    files, stems, numbers, unfound = (list[int]() for _ in range(4))
    for column in table.columns:
        cells = [cell for cell in sample.values(column) if cell]
        distinct = set(cells)
        if 2 * sum(has_image_extension(cell.partition("?X")[0]) for cell in cells) > len(cells):
            (files if any(map(find, distinct)) else unfound).append(column)
        elif table.keys[column] in LABEL_TITLES or 2 * len(distinct) <= len(cells):
            continue
        elif any(find(cell) for cell in distinct if not is_number(cell)):
            stems.append(column)
        elif 2 * sum(len(find(cell)) == 1 for cell in distinct) > len(distinct):
            numbers.append(column)
    # Numbers may only count the rows, so they do not overrule names that are not found.
    local = [column for column in unfound if "://" not in table.first(column)]
    titled = [column for column in numbers if not re.fullmatch(ROW_NUMBER, table.keys[column])]
    found = files or stems or [*local, *(titled or numbers)] or unfound
    found = [column for column in found if not _lists_masks(table.titles[column])] or found
    if len(found) < 2:
        return next(iter(found), None)
    images = {
        c: [{f.location.path for f in find(cell)} for cell in sample.values(c)] for c in found
    }
    for column in found:  # a path, beside the name that it ends in
        rows = zip(images[column], *images.values(), strict=True)
        if any(images[column]) and all(own <= set.intersection(*each) for own, *each in rows):
            return column
    choices = {f"::path={table.option_name(c)}": f"as in {table.first(c)}" for c in found}
    raise Question(f"Several columns of {table.name} could name the images.", choices)


def _lists_masks(title: str) -> bool:
    return means_masks(re.sub(r"[ _-]?(path|file|name|filename)$", "", title.lower()))
