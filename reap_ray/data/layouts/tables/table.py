"""Rows of text under titles, whatever file they came from."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from reap_ray.common.errors import InputError, did_you_mean, name_some
from reap_ray.common.text import unguarded
from reap_ray.data.layouts.questions import MisfitError, NoLabelsError
from reap_ray.data.tree import composed

Rows = list[list[str]]
LABEL_TITLES = ("label", "labels")
ROW_NUMBER = "|unnamed0|indexlevel0|index|idx|row|no|nr"


def title_key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def is_marked(cell: str) -> bool:
    return re.fullmatch(r"1([.,]0*)?|true|y|yes|x", cell, re.IGNORECASE) is not None


def non_switches(cells: Iterable[str]) -> set[str]:
    """Those that are neither a mark nor its absence."""
    unmarked = re.compile(r"(0([.,]0*)?|false|n|no)?", re.IGNORECASE)
    return {cell for cell in set(cells) if not (is_marked(cell) or unmarked.fullmatch(cell))}


def distinct_names(names: dict[Any, Any]) -> dict[Any, str]:
    """By id. Classes that share a name, as ImageNet's two cranes do, get their ids after it."""
    counts = Counter(names.values())
    return {n: f"{name} ({n})" if counts[name] > 1 else name for n, name in names.items()}


def tidy(rows: Iterable[Iterable[object]]) -> Rows:
    """As text, without blank rows, and without the empty cells at the end of a row."""
    found = []
    for row in rows:
        cells = [unguarded(as_text(value).strip()).strip() for value in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            found.append(cells)
    return found


def as_text(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(as_text, value))
    return "" if value is None else composed(str(value))


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str] | None
    rows: Rows
    layout: str = "csv"
    """Any other is a known format, whose first column names the images."""
    classes: list[str] | None = None
    """The only ones that its benchmark keeps."""

    @cached_property
    def titles(self) -> list[str]:
        """A column without a title goes by its number."""
        widths = [len(cells) for cells in self.rows[:1000] if cells[1:]] or [1] * bool(self.rows)
        header = self.header or [""] * max(set(widths), key=widths.count, default=0)
        return [title or str(number) for number, title in enumerate(header, 1)]

    @cached_property
    def keys(self) -> list[str]:
        return list(map(title_key, self.header or [""] * len(self.titles)))

    @property
    def columns(self) -> range:
        return range(len(self.titles))

    def values(self, column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for cells in self.rows]

    def first(self, column: int) -> str:
        return "".join(self.rows[0][column : column + 1])

    def option_name(self, column: int) -> str:
        """What names it in an option."""
        title = self.titles[column]
        is_plain = title.isprintable() and not re.search("[,:]", title)
        return title if is_plain and self.titles.count(title) == 1 else str(column + 1)

    def described(self) -> str:
        firsts = map(self.first, self.columns)
        examples = (f"{t} ('{cell[:30]}')" for t, cell in zip(self.titles, firsts, strict=True))
        return f"Its columns are {name_some(examples, 20)}." if self.rows else "It has no rows."

    def named(self, wanted: str, option: str) -> int:
        key = title_key(wanted)
        found = [column for column in self.columns if self.titles[column] == wanted]
        found = found or [column for column in self.columns if key and self.keys[column] == key]
        if any(self.values(twin) != self.values(found[0]) for twin in found[1:]):
            raise InputError(f"{self.name} has the column '{wanted}' twice. Remove one.")
        if found or (wanted.isdecimal() and int(wanted) - 1 in self.columns):
            return found[0] if found else int(wanted) - 1
        raise (NoLabelsError if option == "label" else MisfitError)(
            f"{self.name} has no column '{wanted}' for ::{option}=."
            f"{did_you_mean(wanted, self.titles)} {self.described()}"
        )
