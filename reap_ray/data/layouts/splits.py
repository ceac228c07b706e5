"""The names of splits, and the choice of one."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from reap_ray.common.errors import InputError, name_some

Choice = TypeVar("Choice")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **{name: name for name in ("dev", "eval", "base", "novel")},
}
# Splits only in company: one `background` or `query` folder is an ordinary class.
_SPLIT_WORDS = SPLIT_NAMES | {
    "evaluation": "eval",
    **{name: name for name in ("trainval", "background", "support", "query", "gallery", "holdout")},
}


class SeveralSplitsError(InputError):
    def __init__(self, message: str, splits: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.splits = splits


def words_of(name: str) -> list[str]:
    """`ISIC_2019_TrainingInput` gives isic, training and input."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> str | None:
    """The split that a name or a path mentions last, as in `train_images`."""
    words = (re.sub(r"(set|data|images)$", "", word) for word in reversed(words_of(name)))
    return next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), None)


def matching_split(names: Sequence[str], wanted: str) -> str | None:
    """The name itself, or else the only one that means it, as `Valid_Images` means `val`."""
    exact = [name for name in names if name.lower() == wanted.lower()]
    meant = [name for name in names if split_in(name) == _SPLIT_WORDS.get(wanted.lower(), "")]
    return exact[0] if exact else meant[0] if len(meant) == 1 else None


def choose_split(
    splits: Mapping[str, Choice], wanted: str | None, holder: object, advice: str = ""
) -> Choice:
    if wanted is None and len(splits) == 1:
        return next(iter(splits.values()))
    if wanted is not None and (name := matching_split(list(splits), wanted)) is not None:
        return splits[name]
    problem = f"has no split '{wanted}'" if wanted else "holds several splits"
    example = matching_split(list(splits), "train") or next(iter(splits))
    raise SeveralSplitsError(
        f"{holder} {problem}: found {name_some(splits)}. "
        f"Name one, as in PATH::split={example}.{advice}",
        list(splits),
    )
