"""From whatever holds some images to each image, and its label."""

from collections.abc import Iterable, Mapping, Set
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.location import Location
from reap_ray.common.text import redact
from reap_ray.data.image_set import ImageSet, Skipped
from reap_ray.data.memory.arrays import BAND_COUNTS, is_array
from reap_ray.data.memory.columns import Columns, as_label, is_table
from reap_ray.data.memory.sources import is_path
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
    if isinstance(given, ImageSet | Set) and not (labels is None and groups is None):
        raise InputError(
            "A set has an order of its own, so labels= and groups= cannot be paired with it. Give "
            "them with a list of the images."
        )
    if is_table(given):
        columns = Columns(given)
        taken = [title := columns.image_title(), *([groups] if isinstance(groups, str) else [])]
        if labels is None or isinstance(labels, str):
            labels = columns.labels(labels, taken)
        groups = columns.values(groups) if isinstance(groups, str) else groups
        entries = list(columns.values(title))
    else:
        entries = list(_entries(given))
    if isinstance(given, ImageSet):
        labels, groups = given.table["class_name"].to_pylist(), given.groups
    if not entries:
        raise InputError("There are no images in what was given.")
    if all(map(_is_pair, entries)):
        labels = [label for _, label in entries] if labels is None else labels
        entries = [image for image, _ in entries]
    texts = (_texts(labels, "labels", len(entries)), _texts(groups, "groups", len(entries)))
    rows = enumerate(zip(entries, *texts, strict=True))
    return [Item(name_of(image, n), image, label, group) for n, (image, label, group) in rows]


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
        return _in_folder(Location.of(given))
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


def _in_folder(folder: Location) -> list[Location]:
    """The answers bear no names, so no picture may go missing from among them."""
    found = list(find_image_files(folder.uri))
    if unread := [f"{f.path}: {f.reason}" for f in found if isinstance(f, Skipped) and f.damaged]:
        raise InputError(f"{name_some(unread, 3, '; ')}. Move those, or list the images.")
    if not (files := [each.file.location for each in found if isinstance(each, FoundImage)]):
        raise InputError(f"Found no images in {folder}. Give a folder that holds some.")
    return files


def _of_array(array: Any) -> Iterable[Any]:
    shape = tuple(array.shape)
    if getattr(array.dtype, "kind", "f") in "OUT" and shape[1:] in ((), (1,)):
        return np.ravel(array)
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
