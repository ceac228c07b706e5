"""Signs that the classes of a set are not those that were meant."""

import re
import unicodedata
from collections import Counter, defaultdict

from reap_ray.common.errors import name_some
from reap_ray.data.image_set import ImageSet

_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null", "<na>", "?", "-", "#ref!", "#value!", "#name?"}
_DECORATION = re.compile(r"\x1b\[[\d;]*m|</?[a-z]+>|&nbsp;|\t.*")


def doubts_about_classes(images: ImageSet) -> list[str]:
    return [*_lookalikes(images), *_placeholders(images), *_copies(images)]


def _plain_name(name: str) -> str:
    bare = _DECORATION.sub("", name).strip("*`'\".")
    visible = "".join(c for c in bare if unicodedata.category(c) not in ("Cc", "Cf"))
    words = re.sub(r"[\s_]+|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFKC", visible).casefold())
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", words)


def _lookalikes(images: ImageSet) -> list[str]:
    spellings = defaultdict(list)
    for name, count in images.counts.items():
        spellings[_plain_name(name)].append(f"{name!r} ({count})")
    groups = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    if not groups:
        return []
    return [
        f"These classes differ only in case, spaces or formatting: {name_some(groups, 5, '; ')}. "
        "If they are one class, spell them alike, since a job keeps them apart."
    ]


def _placeholders(images: ImageSet) -> list[str]:
    return [
        f"'{name}' counted as a class of {count} image(s), but may mean that they have no label. "
        "If so, remove them, or keep only the others with ::classes=."
        for name, count in images.counts.items()
        if name.lower() in _NO_VALUE
    ]


def _copies(images: ImageSet) -> list[str]:
    first_class: dict[bytes, str] = {}
    shared: Counter[tuple[str, str]] = Counter()
    columns = (images.table[name].to_pylist() for name in ("digest", "class_name"))
    for digest, name in zip(*columns, strict=True):
        if (first := first_class.setdefault(digest, name)) != name:
            shared[first, name] += 1
    pairs = [
        " and ".join(pair)
        for pair, count in shared.items()
        if count > min(images.counts[name] for name in pair) / 2
    ]
    if not pairs:
        return []
    return [
        f"These classes hold mostly the same images: {name_some(pairs, 3, '; ')}. If one is a "
        "copy, remove it, or keep only the others with ::classes=."
    ]
