"""The columns of a DataFrame or a Hugging Face dataset. Neither library is imported."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from PIL import Image

from reap_ray.common.errors import InputError, did_you_mean, name_some
from reap_ray.data.address import Address
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.layouts.names import means_masks
from reap_ray.data.layouts.questions import Question
from reap_ray.data.layouts.tables.labels import labels_and_splits
from reap_ray.data.layouts.tables.table import Table, distinct_names
from reap_ray.data.memory.arrays import is_array
from reap_ray.data.tree import composed

_ROWS_LOOKED_AT = 20


def is_table(value: object) -> bool:
    is_frame = hasattr(value, "columns") and hasattr(value, "iloc")
    return is_frame or (hasattr(value, "features") and hasattr(value, "with_format"))


def as_label(value: Any) -> str:
    """Empty for a missing one. pandas makes floats of the integers in a column with gaps."""
    if isinstance(value, list | tuple | set | dict) or getattr(value, "shape", ()) != ():
        raise InputError(
            f"{value!r:.40} is no single label. Give one name or number for each image; of one-hot "
            "rows, give their argmax."
        )
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    with suppress(TypeError):  # pandas' NA refuses to be compared
        if value is not None and value == value:
            return composed(value.decode() if isinstance(value, bytes) else str(value)).strip()
    return ""


class Columns:
    def __init__(self, table: Any) -> None:
        self._features = None if hasattr(table, "iloc") else table.features
        if not hasattr(table, "__len__"):
            raise InputError("A streamed dataset has no length. Load it without streaming=True.")
        # A dataset's format or transform would stand between us and its files.
        self._table = table if self._features is None else table.with_format(None)
        self.titles = list(table.columns if self._features is None else self._features)
        if len(set(self.titles)) < len(self.titles):
            raise InputError(f"The table has a column twice: {name_some(self.titles)}. Remove one.")

    def values(self, title: Any) -> Iterable[Any]:
        """A dataset's images come as files, and its classes by name."""
        if title not in self.titles:
            hint = did_you_mean(str(title), map(str, self.titles))
            raise InputError(
                f"The table has no column {title!r}.{hint} It has {name_some(self.titles, 20)}."
            )
        if self._features is None:
            return self._table[title].to_numpy()
        kind, column = self._features[title], self._table.select_columns([title])
        if hasattr(kind, "decode"):
            column = column.with_format("arrow")
            return (each for rows in column.iter(64) for each in rows[title].to_pylist())
        cells = (row[title] for row in column.with_format("numpy" if _is_nested(kind) else None))
        if not hasattr(kind, "names"):
            return cells
        return map(distinct_names(dict(enumerate(kind.names))).get, cells)  # -1 is no label

    def image_title(self) -> Any:
        titles = [title for title in self.titles if not means_masks(str(title))] or self.titles
        firsts = {title: list(islice(self.values(title), _ROWS_LOOKED_AT)) for title in titles}
        # Beside pictures, paths only say where those came from.
        pictures, paths = (
            [title for title, cells in firsts.items() if any(map(test, cells))]
            for test in (_is_picture, _names_image)
        )
        found = titles if len(titles) == 1 else pictures or paths
        if len(found) != 1:
            which = f"Each of {name_some(found)}" if found else f"None of {name_some(self.titles)}"
            raise InputError(
                f"{which} looks like the table's column of images. Give one column, as in "
                "table['path'], and any labels as labels=table['label']."
            )
        return found[0]

    def labels(self, title: str | None, taken: list[Any]) -> list[str]:
        """Those of that column, or else of the one that the rules for a label file find."""
        named = None if title is None else list(map(as_label, self.values(title)))
        texts = {}
        for other in (each for each in self.titles if each not in taken):
            with suppress(InputError, UnicodeError):  # arrays, lists and files are no labels
                texts[str(other)] = list(map(as_label, self.values(other)))
        table = Table("the table", list(texts), list(map(list, zip(*texts.values(), strict=True))))
        try:
            found, splits = labels_and_splits(table, set(), Address("", label=title))
        except Question as question:
            titles = [choice.removeprefix("::label=") for choice in question.choices]
            raise InputError(
                f"Each of the columns {name_some(titles, 20)} could be the label. Name one, as in "
                f"labels={titles[-1]!r}."
            ) from None
        if len(set(splits)) > 1:
            raise InputError(
                f"The table holds the splits {name_some(sorted(set(splits)))}. Give the rows of "
                "one, or drop that column to use them all."
            )
        if several := [label for label in found.values if "|" in label and "," in found.option]:
            raise InputError(f"A row has several labels ({several[0]}). Give each image one.")
        return named or found.values or [""] * len(self._table)


def _is_nested(kind: Any) -> bool:
    return hasattr(kind, "shape") or hasattr(kind, "feature")


def _is_picture(cell: Any) -> bool:
    is_file = isinstance(cell, dict) and bool({"bytes", "path"} & cell.keys())
    return is_file or isinstance(cell, bytes | Image.Image) or (is_array(cell) and cell.ndim > 1)


def _names_image(cell: Any) -> bool:
    return isinstance(cell, os.PathLike) or (isinstance(cell, str) and has_image_extension(cell))
