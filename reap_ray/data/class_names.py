"""When two names mean one class."""

import re
import unicodedata
from collections.abc import Mapping

_DECORATION = re.compile(r"\x1b\[[\d;]*m|</?[a-z]+>|&nbsp;|\t.*")
_LONGEST_CODE = 2


def plain_name(name: str) -> str:
    """Without case, spacing and formatting."""
    return _unformatted(name).casefold()


def class_key(name: str) -> str:
    """Equal for the spellings of one class. Case counts in a code, such as `a` or `Aa`."""
    bare = _unformatted(name)
    return bare if sum(map(str.isalpha, bare)) <= _LONGEST_CODE else bare.casefold()


def _unformatted(name: str) -> str:
    bare = _DECORATION.sub("", name).strip("*`'\".")
    visible = "".join(c for c in bare if unicodedata.category(c) not in ("Cc", "Cf"))
    # A gap between digits stays, since 1-2 is not 12.
    spaced = re.sub(r"[\s_]+|(?<=\w)-(?=\w)", " ", unicodedata.normalize("NFKC", visible))
    words = re.sub(r"(?<!\d) | (?!\d)", "", spaced)
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", words)


def usual_spellings(*counts: Mapping[str, int]) -> dict[str, str]:
    """For each name, its class's commonest spelling in the first of `counts` that has one."""
    usual: dict[str, str] = {}
    for each in counts:
        for name in sorted(each, key=lambda name: -each[name]):
            usual.setdefault(class_key(name), name)
    return {name: usual[class_key(name)] for each in counts for name in each}
