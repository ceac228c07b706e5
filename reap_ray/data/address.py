"""A data path with its options: `PATH::split=train::classes=mini-base`."""

import math
import re
from dataclasses import dataclass, fields
from pathlib import Path

from reap_ray.common.errors import InputError, did_you_mean
from reap_ray.common.location import Location, is_uri
from reap_ray.common.text import redact
from reap_ray.data.mini_imagenet import CLASS_LISTS
from reap_ray.data.text_files import decode_text
from reap_ray.data.tree import composed
from reap_ray.runs.data_summary import PixelMapping

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class Address:
    where: str
    layout: str | None = None
    split: str | None = None
    classes: str | None = None
    images: str | None = None
    path: str | None = None
    label: str | None = None
    group: str | None = None
    encoding: str | None = None
    level: str | None = None
    ignore: str | None = None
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
            options[key] = value
        address = cls(where, **options)
        address._check_values()
        return address

    def _check_values(self) -> None:
        self.pixels(PixelMapping())
        if self.level and not re.fullmatch(r"[1-9]", self.level):
            raise InputError(f"Cannot read ::level={self.level}. Give a depth from 1 to 9.")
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
        if not (self.range or self.bands):
            return otherwise
        return PixelMapping(
            range=_parse_range(self.range) if self.range else otherwise.range,
            bands=_parse_bands(self.bands) if self.bands else otherwise.bands,
        )

    def wanted_classes(self) -> list[str] | None:
        """A built-in list, `@FILE` with one name per line, or names with commas between them."""
        if self.classes is None:
            return None
        if not self.classes.startswith("@"):
            return CLASS_LISTS.get(self.classes) or composed(self.classes).split(",")
        file = Path(self.classes[1:]).expanduser()
        try:
            text = decode_text(file.read_bytes(), str(file), self.encoding).text
        except OSError as error:
            raise InputError(f"Cannot read the class list {self.classes[1:]}: {error}.") from None
        return [composed(line).strip() for line in text.splitlines() if line.strip()]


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
