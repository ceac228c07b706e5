"""The page on which images are labelled or corrected. Its script is pages/labeller.js."""

import posixpath
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from reap_ray.classifier.pages.rendering import Page, picture_uri
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location, is_uri
from reap_ray.common.text import redact
from reap_ray.data.address import Address
from reap_ray.data.image_set import ImageSet
from reap_ray.data.layouts.splits import ALL, split_called

PAGE = Page("labeller.html", "reap_ray labelling page", has_script=True)
_SIDE = 900


class Card(NamedTuple):
    """What the page says of one image."""

    row: int
    label: str = ""
    guess: str = ""
    confidence: float | None = None
    note: str = ""
    copy: int | None = None
    """The row of a near copy, which is shown beside it."""


def _table_name(page: str) -> str:
    """What the page's download is called."""
    return posixpath.splitext(Location.of(page).name)[0] + ".csv"


def table_path(page: str, path: str, images: ImageSet) -> str:
    """The download, with the options that it needs to be read as the `images` at `path` were."""
    address, pixels = Address.parse(path), images.pixels
    folders = {posixpath.dirname(file) for file in images.table["file"].to_pylist()}
    splits = {split_called(name) for folder in folders for name in folder.split("/")} - {None}
    options = {
        "images": address.images or (is_uri(address.where) and address.where),
        "split": len(splits) > 1 and ALL,
        "keep": address.keep,
        "group": any(images.groups) and "group",
    }
    # A few images would give another range. DICOM files of several depths cannot share one.
    scaling = (pixels.updated(range=None) if pixels.bits else pixels).as_options()
    return _table_name(page) + "".join(f"::{k}={v}" for k, v in options.items() if v) + scaling


def write_labeller(
    file: str,
    title: str,
    images: ImageSet,
    cards: Sequence[Card],
    *,
    classes: Sequence[str],
    command: Sequence[str],
    others: Sequence[Card] = (),
) -> None:
    """`others` are not shown, but are in the download. `command` is what `reap` does with that."""
    groups, names = images.groups, images.short_names

    def row_of(card: Card) -> dict[str, object]:
        return {"path": images.path(card.row), "label": card.label, "group": groups[card.row]}

    def shown(card: Card) -> dict[str, object]:
        rows = [card.row, *([] if card.copy is None else [card.copy])]
        pictures = [picture_uri(image, _SIDE) for image in images.images(rows)]
        return card._asdict() | row_of(card) | {"name": names[card.row], "pictures": pictures}

    digests = images.table["digest"].take([card.row for card in cards]).to_pylist()
    task = {
        # A browser keeps the work under this, so that of one page never lands on another's images.
        "key": content_key(digests, [card.label for card in cards], classes),
        "classes": list(classes),
        "cards": list(map(shown, cards)),
        "others": list(map(row_of, others)),
        "file": _table_name(file),
    }
    line = shlex.join(["reap", *map(redact, command)])
    PAGE.write(file, title, task=task, command=line, corrects=any(c.label for c in cards))
