"""From whatever holds some images to each image, and its label."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from PIL import Image

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.location import Location
from reap_ray.common.text import redact
from reap_ray.data.image_set import ImageSet
from reap_ray.data.memory.arrays import BAND_COUNTS, is_array
from reap_ray.data.memory.columns import Columns, is_table
from reap_ray.data.memory.sources import is_path
from reap_ray.data.tree import composed
from reap_ray.data.unlabelled import FoundImage, find_image_files

Images = Any
"""One image, or a list, array, DataFrame or Hugging Face dataset of them."""
Values = Iterable[Any] | str | None
"""One for each image, or the title of a table's column."""


class Item(NamedTuple):
    name: str
    image: Any
    label: str = ""
    group: str = ""


def each_image(given: Images) -> Iterable[Any]:
    """In order, and lazily. Labels that come with them are passed over."""
    if is_table(given):
        return (columns := Columns(given)).values(columns.image_title())
    return (entry[0] if _is_pair(entry) else entry for entry in _entries(given))


def name_of(image: Any, position: int) -> str:
    return redact(str(image)) if is_path(image) else f"image {position}"


def items_of(given: Images, labels: Values = None, groups: Values = None) -> list[Item]:
    """With no `labels`, those of a table's column or of pairs count."""
    if is_table(given):
        columns = Columns(given)
        taken = [title := columns.image_title(), *([groups] if isinstance(groups, str) else [])]
        if labels is None and (found := columns.label_title(taken)) is not None:
            labels = columns.values(found)
        labels, groups = (columns.values(v) if isinstance(v, str) else v for v in (labels, groups))
        entries = list(columns.values(title))
    else:
        entries = list(_entries(given))
    if isinstance(given, ImageSet):
        labels = given.table["class_name"].to_pylist() if labels is None else labels
        groups = given.groups if groups is None else groups
    if not entries:
        raise InputError("There are no images in what was given.")
    if all(map(_is_pair, entries)):
        labels = [label for _, label in entries] if labels is None else labels
        entries = [image for image, _ in entries]
    texts = (_texts(labels, "labels", len(entries)), _texts(groups, "groups", len(entries)))
    rows = enumerate(zip(entries, *texts, strict=True))
    return [Item(name_of(image, n), image, label, group) for n, (image, label, group) in rows]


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


def _texts(values: Values, option: str, count: int) -> list[str]:
    if values is None:
        return [""] * count
    if isinstance(values, str | Mapping) or is_table(values) or not isinstance(values, Iterable):
        raise InputError(
            f"{option}= takes a list with one value for each image, or a column's title if the "
            "images come in a table."
        )
    if len(texts := list(map(as_label, values))) != count:
        raise InputError(f"There are {count} images and {len(texts)} {option}. Give one for each.")
    return texts


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, tuple) and len(entry) == 2 and not isinstance(entry[0], int | float)


def _entries(given: Images) -> Iterable[Any]:
    if isinstance(given, ImageSet):
        return chain.from_iterable(given.all_encoded([n]) for n in range(len(given)))
    if is_path(given) and Location.of(given).is_folder():
        found = find_image_files(Location.of(given).uri)
        return (each.file.location for each in found if isinstance(each, FoundImage))
    if is_path(given) or isinstance(given, bytes | Image.Image):
        return [given]
    if isinstance(given, Mapping):
        raise InputError(
            f"A mapping of {name_some(given, 4)} is no set of images. Give one of its values, or "
            "a list of images with their labels=."
        )
    if is_array(given):
        return _of_array(given)
    try:
        return iter(given)
    except TypeError:
        raise InputError(
            f"{given!r:.40} holds no images. Give paths, Pillow images, arrays, a DataFrame or a "
            "Hugging Face dataset."
        ) from None


def _of_array(array: Any) -> Iterable[Any]:
    shape = tuple(array.shape)
    if getattr(array.dtype, "kind", "f") in "OUT" and shape[1:] in ((), (1,)):
        return array if len(shape) == 1 else array[:, 0]
    if len(shape) == 3 and shape[0] == 3 and shape[2] not in BAND_COUNTS:
        raise InputError(
            f"An array of shape {shape} may be one colour image or three grey ones. Give [array] "
            "for one, or list(array) for three."
        )
    if len(shape) < 3:
        raise InputError(
            f"An array of shape {shape} is no set of images. Give [images, height, width, 3], "
            "without the 3 if they are grey, or [array] for one image."
        )
    return [array] if len(shape) == 3 and shape[2] in BAND_COUNTS else array
