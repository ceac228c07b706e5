"""Which column of a table holds its splits, and which rows are those of the split asked for."""

import re
from collections import defaultdict

from reap_ray.common.errors import name_some
from reap_ray.data.address import Address
from reap_ray.data.layouts.questions import Question, tally
from reap_ray.data.layouts.splits import (
    are_splits,
    choose_splits,
    split_called,
    split_in,
)
from reap_ray.data.layouts.tables.table import LABEL_TITLES, Table, is_marked, non_switches

_SURE_TITLES = ("split", "subset", "partition")
SPLIT_TITLES = (*_SURE_TITLES, "set", "dataset", "usage", "phase", "fold")


def split_column(table: Table, taken: set[int]) -> tuple[int, list[str]] | None:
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
        is_titled = key in (SPLIT_TITLES if known else _SURE_TITLES)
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
