"""Find the column, or the one-hot columns, that hold a table's labels."""

import re
from dataclasses import dataclass

from reap_ray.common.errors import InputError
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.layouts.image_column import LABEL_TITLES, Columns
from reap_ray.data.layouts.sheets import is_number
from reap_ray.data.layouts.splits import SPLIT_NAMES, split_in

SEVERAL = "|"
_SPLIT_TITLES = ("split", "subset", "partition")
_SPLIT_SWITCH = re.compile(r"is(train|training|val|valid|validation|test)(img|image)?")
_NEVER_LABELS = re.compile(r"(img|image)?(width|height)|k?fold|[xy](min|max)|confidence")
_UNMARKED = re.compile(r"(0([.,]0*)?|false|no)?", re.IGNORECASE)
_SINGLY_MARKED_SHARE = 0.75


@dataclass(frozen=True)
class Labels:
    title: str
    values: list[str]
    """One for each row. Several marks of a one-hot row are joined by SEVERAL."""
    is_usual: bool = False
    is_one_hot: bool = False


def is_marked(cell: str) -> bool:
    return re.fullmatch(r"1([.,]0*)?|true|yes|x", cell, re.IGNORECASE) is not None


def splits_of_rows(columns: Columns, image_column: int) -> tuple[int, list[str]] | None:
    """The split column, and each row's split."""
    for column in range(columns.width):
        key, values = columns.key(column), columns.values(column)
        distinct = set(values) - {""}
        if column == image_column or key in LABEL_TITLES or not distinct:
            continue
        if (switch := _SPLIT_SWITCH.fullmatch(key)) and _is_switch(distinct):
            marked = SPLIT_NAMES[switch[1]]
            other = "test" if marked == "train" else "train"
            return column, [marked if is_marked(value) else other for value in values]
        if key in _SPLIT_TITLES or (len(distinct) < 8 and _are_split_names(distinct)):
            return column, [value.lower() or "none" for value in values]
    return None


def _are_split_names(values: set[str]) -> bool:
    splits = set(map(split_in, values))
    return None not in splits and (len(splits) > 1 or min(values).lower() in SPLIT_NAMES)


def chosen_labels(columns: Columns, option: str) -> Labels:
    """`option` names one column, or several one-hot ones."""
    names = [option] if option in columns.titles else option.split(",")
    chosen = [columns.named(name.strip(), "label") for name in names]
    if len(chosen) == 1:
        return Labels(columns.titles[chosen[0]], columns.values(chosen[0]), is_usual=True)
    for column in chosen:
        if not _is_switch(set(columns.values(column))):
            raise InputError(
                f"::label= names several columns, so each must hold only 0 and 1, and "
                f"'{columns.titles[column]}' of {columns.file_name} does not. Name one column."
            )
    return _one_hot(columns, chosen)


def plausible_labels(columns: Columns, taken: set[int]) -> list[Labels]:
    """One for each way in which the other columns group the rows, the likeliest first."""
    values = {c: columns.values(c) for c in range(columns.width) if c not in taken}
    remaining = [c for c in values if not _holds_measures_or_files(values[c])]
    usual = columns.usual(remaining, LABEL_TITLES)
    if columns.header is None and columns.width == 2 and remaining:
        is_pair_list = all(has_image_extension(cells[0]) for cells in columns.rows)
        usual = remaining[0] if is_pair_list else None
    found = [] if usual is None else [Labels(columns.titles[usual], values[usual], is_usual=True)]
    remaining = [c for c in remaining if c != usual and not _NEVER_LABELS.fullmatch(columns.key(c))]

    switches = [c for c in remaining if columns.key(c) and _is_switch(set(values[c]))]
    if len(switches) > 1:
        one_hot = _one_hot(columns, switches)
        single = sum(bool(value) and SEVERAL not in value for value in one_hot.values)
        if single >= _SINGLY_MARKED_SHARE * len(one_hot.values):
            found.append(one_hot)
            remaining = [c for c in remaining if c not in switches]

    grouping = [c for c in remaining if _groups_rows(values[c])]
    in_words = [c for c in grouping if not all(map(is_number, filter(None, set(values[c]))))]
    if columns.header is None and len(in_words) == 1:
        grouping = in_words  # the numbers beside it are boxes
    for column in sorted(grouping, key=lambda column: column not in in_words):
        if not any(groups_alike(values[column], other.values) for other in found):
            found.append(Labels(columns.titles[column], values[column]))
    return found


def groups_alike(first: list[str], second: list[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _groups_rows(values: list[str]) -> bool:
    filled = [value for value in values if value]
    return len(filled) > len(values) / 2 and 1 < len(set(filled)) <= 0.75 * len(filled)


def _holds_measures_or_files(values: list[str]) -> bool:
    distinct = set(values) - {""}
    fractions = [v for v in distinct if is_number(v) and re.search(r"[.,]\d*[1-9]", v)]
    are_measures = len(fractions) > len(distinct) / 2 and len(distinct) > len(values) / 2
    return not distinct or are_measures or all(map(has_image_extension, distinct))


def _is_switch(values: set[str]) -> bool:
    return all(is_marked(value) or _UNMARKED.fullmatch(value) for value in values)


def _one_hot(columns: Columns, chosen: list[int]) -> Labels:
    titles = [columns.titles[column] for column in chosen]
    marks = zip(*map(columns.values, chosen), strict=True)
    values = [
        SEVERAL.join(title for title, cell in zip(titles, row, strict=True) if is_marked(cell))
        for row in marks
    ]
    return Labels(",".join(titles), values, is_one_hot=True)
