"""Down through wrapping folders and splits, to where the classes begin."""

from collections import defaultdict
from collections.abc import Iterable

from reap_ray.common.errors import name_some
from reap_ray.data.address import Address
from reap_ray.data.layouts.listing import Listing
from reap_ray.data.layouts.names import is_wrapper
from reap_ray.data.layouts.questions import Question, tally
from reap_ray.data.layouts.splits import (
    ALL,
    are_splits,
    choose_splits,
    named_splits,
    split_called,
    split_in,
)
from reap_ray.data.tree import File, Parts

Folders = dict[Parts, list[File]]
"""The images in each folder, by the part of its path that is not yet accounted for."""


def tops_of(folders: Iterable[Parts]) -> set[str]:
    return {path[0] for path in folders if path}


def within(folders: Folders, names: list[str], depth: int = 0) -> Folders:
    """Those with one of `names` at that depth, which is taken out of their paths."""
    kept: Folders = defaultdict(list)
    for path, files in folders.items():
        if path[depth : depth + 1] and path[depth] in names:
            kept[path[:depth] + path[depth + 1 :]] += files
    return kept


def tally_tops(folders: Folders) -> str:
    return tally("".join(path[:1]) for path, files in folders.items() for _ in files)


def descend(folders: Folders, address: Address, listing: Listing) -> Folders:
    """The images that lie in the folders passed on the way end up under the empty path."""
    wanted = address.split
    while True:
        tops, depth = tops_of(folders), _split_depth(folders, wanted, address)
        if depth is not None:
            names, wanted = _chosen_splits(folders, depth, wanted, address), None
        elif len(tops) == 1 and _only_wraps(min(tops), folders, address):
            depth, names = 0, list(tops)
        else:
            choose_splits({}, wanted, "its folders")  # it refuses a split that was never met
            return folders
        loose, folders = folders.get((), []), within(folders, names, depth)
        if loose:
            folders[()] += loose
        if depth and (lost := sorted(tops - tops_of(folders))):
            warning = f"No class was made of {name_some(lost)}. Add images to that split of it."
            listing.warnings.append(warning)


def _split_depth(folders: Folders, wanted: str | None, address: Address) -> int | None:
    """Splits lie inside each class folder, or around them all."""
    tops, nested = tops_of(folders), tops_of(path for path in folders if path[1:])
    inner = {"".join(path[1:2]) for path in folders if path}
    named = named_splits(tops, wanted or "")
    are_inside = all(split_called(name) and not address.keeps(name) for name in inner)
    if are_inside and len(tops) > 1 and (not named or named_splits(inner, wanted or "")):
        return 1
    if named and all(name in nested or split_in(name) for name in named):
        return 0
    are_classes = address.level and not nested
    return 0 if are_splits([t for t in tops if not address.keeps(t)]) and not are_classes else None


def _chosen_splits(folders: Folders, depth: int, wanted: str | None, address: Address) -> list[str]:
    names = sorted({path[depth] for path in folders if path})
    if address.split and not wanted and len(names) > 1:
        problem = (
            f"Its split has splits of its own: {name_some(names)}. Give its folder as the path."
        )
        raise Question(problem, {address.adding("keep", names): "takes them for classes"})
    if wanted == ALL and are_splits(names):
        return list(filter(split_in, names))
    if wanted:
        return choose_splits(dict.fromkeys(names, ""), wanted, "its folders")
    held = {name: tally_tops(within(folders, [name], depth)) for name in names}
    try:
        return choose_splits(held, None, "its folders")
    except Question as question:
        others = {address.adding("keep", filter(split_in, names)): "takes them for classes"}
        if not all(map(split_in, names)):
            held_back = [name for name in names if split_in(name) in ("val", "test")]
            others[address.adding("ignore", held_back)] = "takes the others for classes"
        raise Question(question.problem, {**question.choices, **others}) from None


def _only_wraps(name: str, folders: Folders, address: Address) -> bool:
    """Of the one folder at its depth, which may also be the one class."""
    if any(address.keeps(inner) for path in folders for inner in path[1:]):
        return True
    deepest = max(folders, key=len)
    if address.keeps(name) or (address.level and len(deepest) == 1):
        return False
    branches = any(path != deepest[: len(path)] for path in folders)
    return branches or is_wrapper(name) or split_in(name) in ("train", "val", "test")
