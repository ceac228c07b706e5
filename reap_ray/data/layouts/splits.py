"""The names of splits, and the choice among them."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from reap_ray.common.errors import name_some
from reap_ray.data.layouts.names import words_of
from reap_ray.data.layouts.questions import NoSuchSplitError, Question

ALL = "all"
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


@lru_cache(4096)  # every row of a table asks about the same few folders
def split_in(path: str) -> str | None:
    """The split that the last such name in a path mentions. `train_test` stands for neither."""
    for name in reversed(path.split("/")):
        words = (re.sub(r"(set|data|images)$", "", word) for word in words_of(name))
        if splits := {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}:
            return splits.pop() if len(splits) == 1 else None
    return None


def split_called(name: str) -> str | None:
    """Stricter: `Test_Images` is called test, but `test_tube` only mentions it."""
    return SPLIT_NAMES.get(re.sub(r"[ _-]?(set|data|images|imgs|split)$", "", name.lower()))


def are_splits(names: Collection[str]) -> bool:
    """`freight_train` and `steam_train` are not, since they mention only one."""
    splits = set(map(split_in, names))
    return len(splits & SPLIT_NAMES.keys() if None in splits else splits) > 1


def named_splits(names: Collection[str], wanted: str) -> list[str]:
    """Those that `wanted` lists, by name or by meaning, as `Valid_Images` means `val`."""
    if wanted in names:
        return [wanted]
    found = []
    for word in wanted.lower().split(","):
        exact = [name for name in names if name.lower() == word]
        meant = [name for name in names if split_in(name) == _SPLIT_WORDS.get(word, "")]
        found += exact or (meant if len(meant) == 1 else [])
    return found


def choose_splits(found: Mapping[str, str], wanted: str | None, holder: object) -> list[str]:
    """`found` says what each split holds."""
    if wanted is None and len(found) > 1:
        choices = {f"::split={name}": held for name, held in sorted(found.items())}
        problem = f"There are several splits in {holder}."
        raise Question(problem, choices | {f"::split={ALL}": "all of them together"})
    chosen = named_splits(found, wanted or "")
    if wanted is None or (wanted == ALL and not chosen):
        return list(found)
    if wanted not in found and len(chosen) <= wanted.count(","):
        has = f"It has {name_some(sorted(found))}." if found else "Remove ::split= from the path."
        raise NoSuchSplitError(f"There is no split '{wanted}' in {holder}. {has}")
    return chosen
