"""When two names mean one class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping

_LONGEST_CODE = 2


def class_key(name: str) -> str:
    """Equal for names that differ in case or spacing. Case counts in a code, such as `Aa`."""
    visible = "".join(c for c in name if unicodedata.category(c) not in ("Cc", "Cf"))
    spaced = re.sub(r"\s+|(?<=\w)[-_](?=\w)", " ", unicodedata.normalize("NFC", visible))
    bare = re.sub(r"(?<!\d) | (?!\d)", "", spaced) or name  # 1-2 is not 12
    return bare if sum(map(str.isalpha, bare)) <= _LONGEST_CODE else bare.casefold()


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each name, the commonest spelling of its class."""
    usual: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: -counts[name]):
        usual.setdefault(class_key(name), name)
    return {name: usual[class_key(name)] for name in counts}


def known_spellings(names: Collection[str], classes: Collection[str]) -> dict[str, str]:
    """For each name that means one of `classes`, that class."""
    by_key = {class_key(each): each for each in classes}
    # A spreadsheet turns 007 into 7, and pandas into 7.0. A set that has both means two classes.
    ours, theirs = (Counter(map(as_number, each)) for each in (names, classes))
    by_number = {as_number(each): each for each in classes if theirs[as_number(each)] == 1}
    found = {}
    for name in names:
        renumbered = by_number.get(as_number(name)) if ours[as_number(name)] == 1 else None
        if known := name if name in classes else by_key.get(class_key(name), renumbered):
            found[name] = known
    return found


def as_number(name: str) -> str:
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", name)
