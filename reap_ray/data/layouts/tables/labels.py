"""Which columns of a table hold its labels and its splits, and which rows are asked for."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from reap_ray.common.errors import InputError, name_some
from reap_ray.data.address import Address
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.layouts.names import are_numbers_for, is_number
from reap_ray.data.layouts.questions import MisfitError, Question, tally
from reap_ray.data.layouts.splits import (
    SPLIT_NAMES,
    are_splits,
    choose_splits,
    split_called,
    split_in,
)
from reap_ray.data.layouts.tables.table import (
    LABEL_TITLES,
    ROW_NUMBER,
    Table,
    is_marked,
    non_switches,
)

_ID = re.compile(rf"{ROW_NUMBER}|u?u?id|(image|img|file|photo|sample|row)(id|name)")
_GROUP = re.compile(r"patient(id)?|(lesion|study|series)(id|instanceuid)|k?fold")
_FREE_TEXT = re.compile(r"caption|text|description|notes?|comments?|url|source|date|time(stamp)?")
_SURE_TITLES = ("split", "subset", "partition")
_SPLIT_TITLES = (*_SURE_TITLES, "set", "dataset", "usage", "phase", "fold")
_LABEL_STUDIO = {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "id"}


class Labels(NamedTuple):
    option: str
    """What ::label= names them by."""
    values: list[str]
    """One for each row. Several marks of a one-hot row are joined by |."""


def labels_and_splits(table: Table, taken: set[int], address: Address) -> tuple[Labels, list[str]]:
    """Each row's. `taken` holds the column that names the images."""
    named = []
    if option := address.label:
        titles = [option] if option in table.titles else option.split(",")
        named = [table.named(title.strip(), "label") for title in titles]
    for column in named if len(named) > 1 else ():
        if odd := non_switches(table.values(column)):
            raise InputError(
                f"One-hot columns hold only 0 and 1, but '{table.titles[column]}' of {table.name} "
                f"has '{min(odd)}'. Correct that, or name one column in ::label=."
            )
    with suppress(MisfitError):  # another table may have the groups
        taken = taken | ({table.named(address.group, "group")} if address.group else set())
    column, splits = _split_column(table, {*taken, *named}) or (-1, [])
    # A column of train, test and something else may as well be the labels.
    is_sure = splits and (table.keys[column] in _SPLIT_TITLES or set(splits) <= SPLIT_NAMES.keys())
    taken = taken | {column} if is_sure else taken
    labels = labels_in(table, named) if named else _only_labels(table, taken)
    return labels, [] if splits and labels.option == table.option_name(column) else splits


def labels_in(table: Table, columns: list[int]) -> Labels:
    """One column, or several one-hot ones."""
    values = table.values(columns[0])
    if len(columns) > 1:
        marks = [[table.titles[c] * is_marked(cell) for cell in table.values(c)] for c in columns]
        values = ["|".join(filter(None, row)) for row in zip(*marks, strict=True)]
    return Labels(",".join(map(table.option_name, columns)), values)


def _only_labels(table: Table, taken: set[int]) -> Labels:
    """The column titled `label`, the only candidate, or one-hot columns. Anything else asks."""
    values = {column: table.values(column) for column in table.columns if column not in taken}
    found = [c for c in values if any(values[c]) and not _is_bookkeeping(table, c, values[c])]
    if titled := [column for column in values if table.keys[column] in LABEL_TITLES]:
        words = set(values[titled[0]]) - {""}  # a column such as `corrected label` still competes
        rivals = [
            c for c in found if not words or ("label" in table.keys[c] and words & set(values[c]))
        ]
        found = [c for c in values if c in titled + rivals or _is_code(table, titled[0], c)]
    found = [c for c in found if not any(_is_code(table, c, other) for other in found)]
    candidates = [labels_in(table, [column]) for column in found]
    # One slip, or a row of totals, must not hide one-hot columns from the choices.
    slips = {c: sum(map(non_switches(values[c]).__contains__, values[c])) for c in values}
    switches = [c for c in values if table.keys[c] and slips[c] <= min(1, len(values[c]) // 4)]
    if len(switches) > 1 and set(switches) & set(found):
        block = labels_in(table, switches)
        is_exact = all(value and "|" not in value for value in block.values)
        if is_exact and not any(slips[c] for c in switches):
            others = [column for column in found if column in titled or column not in switches]
            candidates = [block, *(labels_in(table, [column]) for column in others)]
        elif len(found) > 1:
            candidates.insert(0, block)
    if any(each.values != candidates[0].values for each in candidates):
        choices = {f"::label={each.option}": tally(each.values) for each in candidates}
        raise Question(f"Several columns of {table.name} could be the label.", choices)
    if not found or (not titled and _measures_or_describes(table.keys[found[0]], values[found[0]])):
        return Labels("", [""] * len(table.rows))
    return candidates[0]


def _is_bookkeeping(table: Table, column: int, values: list[str]) -> bool:
    """It names other files or a group, numbers the rows, or is one side of a box."""
    key, distinct = table.keys[column], set(values) - {""}
    if all(map(has_image_extension, distinct)) or _GROUP.fullmatch(key):
        return True
    is_unique = len(distinct) == len(values) > 1
    if table.header:
        is_exported = key in _LABEL_STUDIO and {"annotationid", "annotator"} <= set(table.keys)
        return is_exported or (is_unique and bool(_ID.fullmatch(key)))
    # As in Tiny ImageNet, a box follows the path, or the path and a word.
    are_numbers = [is_number(table.first(each)) for each in table.columns[1:]]
    if are_numbers in ([True] * 4, [False, *[True] * 4]):
        return column in table.columns[-4:]
    return column == 0 and is_unique and min(distinct).isdecimal()


def _is_code(table: Table, column: int, other: int) -> bool:
    """Whether it numbers the classes that `other` names, as `kind_id` does beside `kind`."""
    stems = {re.sub(r"(id|idx|index|code|name)$", "", table.keys[c]) for c in (column, other)}
    if len(stems) > 1 and (table.keys[column], table.keys[other]) != ("label", "classname"):
        return False
    return are_numbers_for(set(zip(table.values(column), table.values(other), strict=True)))


def _measures_or_describes(key: str, values: list[str]) -> bool:
    distinct = set(values) - {""}
    are_fractions = all(map(is_number, distinct)) and re.search(r"[.,]\d*[1-9]", " ".join(distinct))
    filled = sum(map(bool, values))
    rarely_repeat = len(distinct) >= min(filled, max(20, filled / 2))
    return rarely_repeat and bool(are_fractions or _FREE_TEXT.fullmatch(key))


def _split_column(table: Table, taken: set[int]) -> tuple[int, list[str]] | None:
    """And each row's split."""
    has_label = not set(table.keys).isdisjoint(LABEL_TITLES)  # or `train` may be a one-hot class
    for column in (column for column in table.columns if column not in taken):
        key, values = table.keys[column], table.values(column)
        if key in LABEL_TITLES or not (distinct := set(values) - {""}):
            continue
        marked = split_called(re.sub("^is|im(g|age)$", "", key))
        if marked and (has_label or key.startswith("is")) and not non_switches(distinct):
            other = "test" if marked == "train" else "train"
            return column, [marked if is_marked(value) else other for value in values]
        known = {value for value in distinct if split_called(value)}
        is_titled = key in (_SPLIT_TITLES if known else _SURE_TITLES)
        if is_titled or known == distinct or (are_splits(known) and 2 * len(known) > len(distinct)):
            return column, [split_called(value) or value.lower() or "blank" for value in values]
    return None


def rows_of_split(splits: list[str], labels: list[str], name: str, address: Address) -> list[int]:
    """A row whose split is "" belongs to each."""
    rows = defaultdict(list)
    for number, split in enumerate(splits):
        if not address.ignores(split):
            rows[split].append(number)
    everywhere = rows.pop("", [])
    held = {split: tally(labels[n] for n in numbers) for split, numbers in rows.items()}
    chosen = choose_splits(held, address.split, name)
    unknown = [split for split in rows if split not in chosen and not split_in(split)]
    if unknown and any(map(split_in, chosen)):
        choices = {address.adding("split", [split]): f"adds {held[split]}" for split in unknown}
        raise Question(
            f"The split {name_some(unknown)} in {name} is unknown, and may be mistyped.",
            choices | {address.adding("ignore", unknown): "leaves those rows out"},
        )
    return sorted(everywhere + [number for split in chosen for number in rows[split]])
