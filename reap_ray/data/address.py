"""A data path with its options: `PATH::split=train::classes=mini-base`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property

from reap_ray.common.errors import InputError, did_you_mean
from reap_ray.common.location import Location, is_uri
from reap_ray.common.text import redact
from reap_ray.data.mini_imagenet import CLASS_LISTS
from reap_ray.data.text_files import read_text
from reap_ray.data.tree import composed
from reap_ray.migrations.pixels import upgraded_for_options
from reap_ray.runs.data_summary import NEW_MAPPING, PixelMapping

LAST_LEVEL = "last"
_PLACES = ("images", "classes")  # they may name files, which the disk may spell decomposed
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class Address:
    where: str
    layout: str | None = None
    split: str | None = None
    classes: str | None = None
    table: str | None = None
    images: str | None = None
    path: str | None = None
    label: str | None = None
    group: str | None = None
    encoding: str | None = None
    level: str | None = None
    ignore: str | None = None
    unlabelled: str | None = None
    keep: str | None = None
    range: str | None = None
    bands: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Address":
        where, *pairs = text.split("::")
        known = [field.name for field in fields(cls)[1:]]
        options = {}
        for pair in pairs:
            key, _, value = pair.partition("=")
            if key not in known or not value:
                raise InputError(
                    f"Cannot read the option '{pair}' in {redact(text)}."
                    f"{did_you_mean(key, known)} Write PATH::option=value with one of "
                    f"{', '.join(known)}."
                )
            options[key] = composed(value) if key not in _PLACES else value
        address = cls(where, **options)
        address._check_values()
        return address

    def _check_values(self) -> None:
        self.pixels(NEW_MAPPING)
        if self.level and not re.fullmatch(f"[1-9]|{LAST_LEVEL}", self.level):
            raise InputError(f"Cannot read ::level={self.level}. Give 1 to 9, or {LAST_LEVEL}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise InputError(
                f"Unknown ::encoding={self.encoding}. Give one such as gbk, shift_jis or cp1251."
            ) from None

    def locate(self, root: str | None) -> Location:
        if root is None or is_uri(self.where) or self.where.startswith(("/", "~")):
            return Location.of(self.where)
        return Location.of(root) / self.where

    def pixels(self, otherwise: PixelMapping) -> PixelMapping:
        """`otherwise`, changed by `::range=` and `::bands=`."""
        changes: dict[str, object] = {"bands": _parse_bands(self.bands)} if self.bands else {}
        if self.range:
            changes |= {"range": _parse_range(self.range), "windows": False, "bits": None}
        if changes:
            changes["edition"] = upgraded_for_options(otherwise.edition)
        return otherwise.updated(**changes)

    def without_pixel_options(self) -> "Address":
        return replace(self, range=None, bands=None)

    def ignores(self, name: str) -> bool:
        return _lists(self.ignore, name)

    def is_unlabelled(self, name: str) -> bool:
        return _lists(self.unlabelled, name)

    def is_wanted(self, name: str) -> bool:
        return self.wanted_classes is None or name in self.wanted_classes

    def keeps(self, name: str) -> bool:
        """Whether an option says that the images of this folder or label are to be read."""
        is_named = name in (self.wanted_classes or ())
        return is_named or _lists(self.keep, name) or self.is_unlabelled(name)

    def adding(self, option: str, names: Iterable[str]) -> str:
        """The option with `names` added. Of two in a path, the later counts."""
        return f"::{option}={','.join(filter(None, [getattr(self, option), *names]))}"

    @cached_property
    def wanted_classes(self) -> list[str] | None:
        """A built-in list, `@FILE` with one name per line, or names with commas between them."""
        if self.classes is None:
            return None
        if not self.classes.startswith("@"):
            return CLASS_LISTS.get(self.classes) or composed(self.classes).split(",")
        name = self.classes[1:]
        text, _ = read_text(Location.of(name), f"the class list {name}", self.encoding)
        return [composed(line).strip() for line in text.splitlines() if line.strip()]


def _lists(option: str | None, name: str) -> bool:
    """A name may itself hold commas."""
    return bool(option and name) and f",{name}," in f",{option},"


def _parse_range(text: str) -> tuple[float, float]:
    if found := re.fullmatch(rf"({_NUMBER}) *(?:[:,-]|\.\.) *({_NUMBER})", text):
        low, high = map(float, found.groups())
        if low < high and math.isfinite(high - low):
            return low, high
    raise InputError(
        f"Cannot read ::range={text}. Give the values for black and white, as in ::range=0:4095."
    )


def _parse_bands(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d{0,4}((, *[1-9]\d{0,4}){2})?", text):
        raise InputError(
            f"Cannot read ::bands={text}. Give one band or three, counted from 1, as in "
            "::bands=4,3,2."
        )
    return tuple(map(int, text.split(",")))
