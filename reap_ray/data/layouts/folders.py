"""One folder per class, below any wrapping folders and splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import mode

from reap_ray.common.errors import name_some
from reap_ray.data.address import LAST_LEVEL, Address
from reap_ray.data.layouts.companions import Parts, is_ignored, pictures
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.names import (
    is_portion,
    is_wrapper,
    means_masks,
    means_no_label,
    words_of,
)
from reap_ray.data.layouts.questions import Question, tally
from reap_ray.data.layouts.splits import (
    ALL,
    SPLIT_NAMES,
    are_splits,
    choose_splits,
    named_splits,
    split_in,
)
from reap_ray.data.tree import File, composed, is_litter

Folders = dict[Parts, list[File]]
"""The images in each folder, by the part of its path that is not yet accounted for."""
_TO_PREDICT = re.compile(r"pred|predict(ions)?|inference|outputs?")


def may_have_classes(images: list[File]) -> bool:
    """Whether any two folders beside each other could be classes."""
    beside = defaultdict(set)
    for folder in {image.parts[:-1] for image in images}:
        for depth, name in enumerate(folder):
            beside[folder[:depth]].add(name)
    return any(
        len([name for name in names if not _is_no_class(name, names)]) > 1
        for names in beside.values()
    )


def _is_no_class(name: str, beside: set[str]) -> bool:
    is_split = split_in(name) is not None and are_splits(beside)
    return is_split or is_wrapper(name) or (is_portion(name) and sum(map(is_portion, beside)) > 1)


def list_folders(given: FilesAtPath) -> Listing:
    address, listing = given.address, Listing("folders", "class folders")
    folders: Folders = defaultdict(list)
    for image in pictures(given, listing):
        folders[image.parts[:-1]].append(image)
    folders, loose = _below_splits(folders, address, listing)
    loose += folders.pop((), [])
    if address.layout == "unlabelled" or len(_tops(folders)) < 1 + bool(loose):
        listing.layout, listing.label_source = "unlabelled", ""
        listing.records = [Record.of(f, "") for files in (loose, *folders.values()) for f in files]
        listing.leave_out_other_types(_other_types(given))
        return listing
    folders = _with_blank_wrappers(folders)
    level = address.level or _only_level(folders, address)
    for path, files in folders.items():
        # Folders above a class, such as patients', say which images show the same thing.
        group = "/".join([*filter(None, path)][:-1]) if level == LAST_LEVEL else ""
        listing.records += [Record.of(file, _class_at(level, path), group) for file in files]
    listing.leave_out(loose, "outside any class folder; move them into one")
    _report_what_gave_no_class(given, folders, listing)
    return listing


def _tops(folders: Iterable[Parts]) -> set[str]:
    return {path[0] for path in folders if path}


def _without(folders: Folders, depth: int, names: list[str]) -> Folders:
    """Those with one of `names` at that depth, which is taken out of their paths."""
    kept: Folders = defaultdict(list)
    for path, files in folders.items():
        if len(path) > depth and path[depth] in names:
            kept[path[:depth] + path[depth + 1 :]] += files
    return kept


def _below_splits(
    folders: Folders, address: Address, listing: Listing
) -> tuple[Folders, list[File]]:
    """And the images that lie in the folders passed on the way."""
    loose: list[File] = []
    wanted, taken = address.split.split("/") if address.split else [], ""
    while True:
        tops, depth = _tops(folders), _split_depth(folders, wanted[:1], address)
        if depth is not None:
            splits = {path[depth] for path in folders if path}
            held = {s: _count(_without(folders, depth, [s]), lambda p: p[:1]) for s in splits}
            try:
                names = choose_splits(held, wanted[0] if wanted else None, "its folders")
            except Question as question:
                choices = {o.replace("=", f"={taken}", 1): r for o, r in question.choices.items()}
                as_classes = address.adding("keep", sorted(filter(split_in, splits)))
                choices[as_classes] = "takes them for classes"
                if not all(map(split_in, splits)):
                    held_back = [
                        name for name in sorted(splits) if split_in(name) in ("val", "test")
                    ]
                    choices[address.adding("ignore", held_back)] = "takes the others for classes"
                raise Question(question.problem, choices) from None
            if lost := sorted(tops - _tops(_without(folders, depth, names))) if depth else []:
                listing.warnings.append(
                    f"No class was made of {name_some(lost)}, which that split lacks. Add images, "
                    "or ::ignore= it."
                )
            taken += f"{wanted.pop(0)}/" if wanted else ""
        elif len(tops) == 1 and _only_wraps(min(tops), folders, address):
            depth, names = 0, list(tops)
        else:
            if wanted and wanted != [ALL]:
                choose_splits({}, wanted[0], "its folders")
            return folders, loose
        loose += folders.get((), [])
        folders = _without(folders, depth, names)


def _split_depth(folders: Folders, wanted: list[str], address: Address) -> int | None:
    """Splits lie around the class folders, or inside each."""
    tops, nested = _tops(folders), _tops(path for path in folders if len(path) > 1)
    named = named_splits(tops, wanted[0]) if wanted else []
    inner = {path[1].lower() if path[1:] else "" for path in folders if path}
    are_inside = len(tops) > 1 and inner <= SPLIT_NAMES.keys()
    are_inside &= not all(address.keeps(path[1]) for path in folders if path[1:])
    if are_inside and not (named and not named_splits(inner, wanted[0])):
        return 1
    if named and all(name in nested or split_in(name) for name in named):
        return 0
    if are_splits([top for top in tops if not address.keeps(top)]) and (
        nested or not address.level
    ):
        return 0
    if len(tops) > 1 and wanted and tops == nested and not any(map(split_in, tops | inner)):
        return 0  # versions of one set, of which all or none were named
    return None


def _only_wraps(name: str, folders: Folders, address: Address) -> bool:
    deepest = max(folders, key=len)
    if address.keeps(name) and not any(
        address.keeps(inner) for path in folders for inner in path[1:]
    ):
        return False
    if any(path != deepest[: len(path)] for path in folders) or any(map(address.keeps, deepest)):
        return True
    is_class = address.level and len(deepest) == 1
    return not is_class and (is_wrapper(name) or split_in(name) in ("train", "val", "test"))


def _with_blank_wrappers(folders: Folders) -> Folders:
    """A level that holds only the likes of images/ names nothing."""
    named = {d for path in folders for d, name in enumerate(path) if not (d and is_wrapper(name))}
    blanked: Folders = defaultdict(list)
    for path, files in folders.items():
        blanked[tuple(name * (depth in named) for depth, name in enumerate(path))] += files
    return blanked


def _class_at(level: str, path: Parts) -> str:
    names = list(filter(None, path))
    return names[-1] if level == LAST_LEVEL else "/".join(names[: int(level)])


def _count(folders: Folders, class_of: Callable[[Parts], Iterable[str]]) -> str:
    return tally("".join(class_of(path)) for path, files in folders.items() for _ in files)


def _only_level(folders: Folders, address: Address) -> str:
    """The first, unless a deeper one gives other classes or a folder is unlike the others."""
    if wanted := {path: f for path, f in folders.items() if address.is_wanted(path[0])}:
        folders = wanted
    if all(map(address.keeps, tops := _tops(folders))):
        return "1"
    if _has_a_class_of_trains(folders):
        folders = {("train",) if path[0] == "train" else path: f for path, f in folders.items()}
    levels, sizes = ["1"], {len(tops)}
    for level in map(str, range(2, max(map(len, folders)) + 1)):
        size = len({_class_at(level, path) for path in folders})
        levels += [level] * (size not in sizes)
        sizes.add(size)
    last = {_class_at(LAST_LEVEL, path) for path in folders}
    levels += [LAST_LEVEL] * (last != tops and len(last) >= min(2, len(tops)))

    depths = {path[0]: len(path) for path in sorted(folders, key=len, reverse=True)}
    usual = mode(sorted(depths.values()))
    odd = sorted(top for top in tops if depths[top] != usual or _is_doubtful(top, tops))
    if len(levels) == 1 and all(map(address.keeps, odd)):
        return "1"
    raise _which_folders(folders, levels, [top for top in odd if not address.keeps(top)], address)


def _has_a_class_of_trains(folders: Folders) -> bool:
    """Among vehicles, `train` is no larger than the largest. A split would be."""
    sizes = Counter(path[0] for path, files in folders.items() for _ in files)
    others = [sizes[path[0]] for path in folders if path[0] != "train"]
    are_flat = all(len(path) == 1 for path in folders if path[0] != "train")
    return are_flat and len(others) > 1 and 0 < sizes["train"] <= max(others)


def _is_doubtful(name: str, beside: set[str]) -> bool:
    is_marked = not name[0].isalnum() and any(other[0] not in "+-" for other in beside)
    last = ["", *(word for word in words_of(name) if not is_wrapper(word) and word != "set")][-1]
    is_held_back = split_in(last) in ("val", "test") or _TO_PREDICT.fullmatch(last)
    return bool(is_marked or is_held_back or means_no_label(name) or _is_no_class(name, beside))


def _which_folders(
    folders: Folders, levels: list[str], odd: list[str], address: Address
) -> Question:
    def at(level: str, kept: Callable[[Parts], bool] = bool) -> str:
        chosen = {path: files for path, files in folders.items() if kept(path)}
        return _count(chosen, lambda path: _class_at(level, path))

    choices = {}
    inner = sorted({name for path in folders for name in path[1:] if means_masks(name)})
    for names in (odd, *([name] for name in odd[:8]), inner):
        if names and not _tops(folders) <= set(names):
            choices[address.adding("ignore", names)] = at("1", set(names).isdisjoint)
    if unlabelled := list(filter(means_no_label, odd)):
        choices[address.adding("unlabelled", unlabelled)] = "reads its images without a label"
    choices |= {f"::level={level}": at(level) for level in levels}
    for top in sorted(_tops(path for path in folders if len(path) > 1))[:3]:
        if len(_tops(below := _without(folders, 0, [top]))) > 1:
            split = "/".join(filter(None, (address.split, top)))
            choices[f"::split={split}"] = _count(below, lambda path: path[:1])
    if odd:
        choices["::layout=unlabelled"] = "no classes"
        return Question(f"It is unclear whether {name_some(odd)} is a class.", choices)
    return Question("Its classes could lie at several depths.", choices)


def _other_types(given: FilesAtPath) -> list[File]:
    images = {image.parts for image in given.images}
    others = (file for file in given.files if file.parts not in images)
    return [file for file in others if not is_ignored(file, given.address)]


def _report_what_gave_no_class(given: FilesAtPath, folders: Folders, listing: Listing) -> None:
    """Files of other types among the classes, and the folders there that hold no image."""
    parents = {}
    for path, (file, *_) in folders.items():
        height = file.parts[::-1].index(path[0], 1) + 1
        parents[file.parts[:-height]] = file.location / ("../" * height)
    filled = {image.parts[: len(parent) + 1] for parent in parents for image in given.images}
    empty = [
        name
        for parent, location in parents.items()
        for name in (composed(each.name) for each in location.subfolders())
        if not ((*parent, name) in filled or is_litter(name) or given.address.ignores(name))
    ]
    if empty:
        listing.warnings.append(
            f"No class was made of {name_some(empty)}: there is no image of a supported type. Add "
            "some, or remove the folder."
        )
    listing.leave_out_other_types(
        file
        for file in _other_types(given)
        if any(file.parts[:-2][: len(parent)] == parent for parent in parents) and file.parts[1:]
    )
    if len(parents) == 1 and (parent := "/".join(min(parents))):
        listing.label_source += f" in {parent}"
