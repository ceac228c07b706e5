"""Any table with a column of images and a column of labels."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from reap_ray.common.errors import InputError, name_some
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.image_column import (
    PATH_TITLES,
    Columns,
    find_image_column,
    sample_of,
    split_header,
)
from reap_ray.data.layouts.label_column import (
    SEVERAL,
    Labels,
    chosen_labels,
    plausible_labels,
    splits_of_rows,
)
from reap_ray.data.layouts.listing import Listing
from reap_ray.data.layouts.matching import ImageFinder
from reap_ray.data.layouts.sheets import is_number, readings
from reap_ray.data.layouts.splits import SPLIT_NAMES, choose_split
from reap_ray.data.tree import File

_PREDICTION_HEADER = ["path", "label", "confidence"]


@dataclass(frozen=True)
class LabelTable:
    file: File
    finder: ImageFinder
    columns: Columns
    image_column: int
    candidates: list[Labels]
    splits: list[str] | None
    """Of each row, if a column gives them."""

    @property
    def labels(self) -> Labels | None:
        """None if no column is plausible, or several are."""
        first = self.candidates[:1]
        return first[0] if first and (first[0].is_usual or len(self.candidates) == 1) else None

    @property
    def is_conventional(self) -> bool:
        """A CSV with the usual titles, or of bare pairs, which leaves no doubt of its purpose."""
        columns = self.columns
        titled = not columns.header or any(
            columns.key(c) in PATH_TITLES for c in range(columns.width)
        )
        is_csv = self.file.name.lower().endswith((".csv", ".tsv"))
        return is_csv and titled and self.labels is not None and self.labels.is_usual

    @property
    def holds_predictions(self) -> bool:
        return (self.columns.header or [])[:3] == _PREDICTION_HEADER

    @cached_property
    def paths(self) -> list[str]:
        return self.columns.values(self.image_column)

    @cached_property
    def images(self) -> list[File | None]:
        """Of each row, where it names exactly one."""
        found = (self.finder.find(self.file, path) for path in self.paths)
        return [files[0] if len(files) == 1 else None for files in found]

    def require_labels(self) -> Labels:
        if self.labels is not None:
            return self.labels
        titles = [labels.title for labels in self.candidates]
        problem = f"{name_some(titles)} could each be" if titles else "no column looks like"
        raise InputError(
            f"In {self.file.name}, {problem} the label. Its columns are "
            f"{self.columns.described()}. Name the label's column, as in "
            f"PATH::label={(titles or self.columns.titles[-1:])[0]}, or one-hot columns, as in "
            "::label=A,B,C. ::path= names the images' column."
        )

    def listing(self, split: str | None) -> Listing:
        """Of one split's rows, or of all."""
        labels, title = self.require_labels(), self.columns.titles[self.image_column]
        kind = "one-hot columns" if labels.is_one_hot else "column"
        listing = self.finder.given.listing_from(
            self.file, f"images in column '{title}' and labels in {kind} '{labels.title}'"
        )
        known, entries = set(labels.values), []
        for row in self._rows_of(split, listing):
            path, label = self.paths[row], labels.values[row]
            if problem := self._problem(row, label, labels, known):
                name = path or f"a row labelled '{label}'"
                listing.skipped.append(Skipped(name, problem, True))
            else:
                entries.append((path, label))
        if joined := [label for label in sorted(known) if _may_be_several(label, known)]:
            kept = {label for _, label in entries}
            if joined := [f"'{label}'" for label in joined if label in kept]:
                listing.warnings.append(
                    f"In {self.file.name}, {name_some(joined, 3)} may each be several labels. Each "
                    "is read as a class of its own; ::classes= keeps only some classes."
                )
        return self.finder.match(self.file, entries, listing)

    def _problem(self, row: int, label: str, labels: Labels, known: set[str]) -> str | None:
        cells, name = self.columns.rows[row], self.file.name
        if not self.paths[row]:
            return f"no path in {name}"
        if len(cells) > self.columns.width:
            extra = name_some(cells[self.columns.width :], 3)
            return (
                f"its row in {name} has extra cells ({extra}); give one label, in quotes if need be"
            )
        if not label:
            return f"no label in {name}"
        if self.holds_predictions and cells[2:] and is_number(cells[2]):  # a class's own name
            return None
        if "\n" in label or "\r" in label:
            return f"its label in {name} runs over several lines; look for an unclosed quote"
        if _is_several(label, known) or (labels.is_one_hot and SEVERAL in label):
            return f"several labels in {name} ({label})"
        return None

    def _rows_of(self, split: str | None, listing: Listing) -> list[int]:
        everything = list(range(len(self.paths)))
        if split == "all":
            return everything
        groups = defaultdict(list)
        for row, name in enumerate(self.splits or map(_split_folder, self.images)):
            groups[name].append(row)
        if self.splits:
            advice = " ::split=all takes every row."
            return choose_split(groups, split, self.file.location, advice)
        unplaced = groups.pop("", [])
        if split and not groups:
            raise InputError(f"{self.file.location} has no splits. Remove ::split= from its path.")
        if split:
            missing = [row for row in unplaced if self.images[row] is None]
            return choose_split(groups, split, self.file.location) + missing
        if len(groups) > 1:
            listing.warnings.append(
                f"{self.file.name} lists images of the splits {name_some(groups)}, and all are "
                f"read. For one, add ::split={min(groups)}."
            )
        return everything


def _split_folder(image: File | None) -> str:
    return next((p for p in image.parts[:-1] if p.lower() in SPLIT_NAMES), "") if image else ""


def _parts(label: str, separators: str) -> list[str]:
    parts = (part.strip(" '\"") for part in re.split(f"[{separators}]", label.strip("[]{}")))
    return [part for part in parts if part]


def _is_several(label: str, known: set[str]) -> bool:
    """A comma also occurs within names, such as `tench, Tinca tinca`."""
    listed, commas = _parts(label, "|;"), _parts(label, ",")
    return (len(listed) > 1 and any(part in known for part in listed)) or (
        len(commas) > 1 and (label.startswith("[") or all(part in known for part in commas))
    )


def _may_be_several(label: str, known: set[str]) -> bool:
    words, commas = _parts(label, " /+&"), _parts(label, ",")
    return (
        len(_parts(label, "|;")) > 1
        or (len(commas) > 1 and any(part in known for part in commas))
        or (len(words) > 1 and all(word in known for word in words))
    )


def read_table(file: File, finder: ImageFinder) -> LabelTable:
    """Raises an InputError that says why `file` is no table of images."""
    address = finder.given.address
    first: Columns | None = None
    refusal: InputError | None = None
    unfound: LabelTable | None = None
    for rows in readings(finder.given, file):
        finder.look_around_for(file, [cell for cells in sample_of(rows) for cell in cells[:50]])
        resolves = cache(lambda cell: bool(cell and finder.find(file, cell)))
        columns = split_header(file.name, rows, resolves)
        if not columns.rows:
            continue
        first = first or columns
        try:
            image_column = (
                columns.named(address.path, "path")
                if address.path
                else find_image_column(columns, resolves)
            )
        except InputError as error:
            refusal = refusal or error
            continue
        if image_column is not None:
            if any(map(resolves, columns.values(image_column))) and not (
                unfound and columns.width < 2
            ):
                return _with_labels(file, finder, columns, image_column)
            unfound = unfound or _with_labels(file, finder, columns, image_column)
    if unfound and not refusal:
        return unfound
    if first is None:
        raise InputError(f"{file.name} has no rows of images and labels.")
    raise refusal or InputError(
        f"No column of {file.name} names the images here. Its columns are {first.described()}. "
        "Name the column with ::path=, and the images' folder with ::images= if they lie elsewhere."
    )


def _with_labels(
    file: File, finder: ImageFinder, columns: Columns, image_column: int
) -> LabelTable:
    split_column, splits = splits_of_rows(columns, image_column) or (image_column, None)
    if option := finder.given.address.label:
        candidates = [chosen_labels(columns, option)]
        splits = None if candidates[0].title == columns.titles[split_column] else splits
    else:
        taken = {image_column, split_column}
        if group := finder.given.address.group:
            with suppress(InputError):  # another table may have it
                taken.add(columns.named(group, "group"))
        candidates = plausible_labels(columns, taken)
    return LabelTable(file, finder, columns, image_column, candidates, splits)
