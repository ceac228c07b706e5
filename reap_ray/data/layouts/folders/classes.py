"""One folder per class."""

import re
from collections import Counter, defaultdict
from statistics import mode

from reap_ray.common.errors import name_some
from reap_ray.data.address import LAST_LEVEL, Address
from reap_ray.data.layouts.folders.companions import ignored_by, pictures
from reap_ray.data.layouts.folders.descent import Folders, descend, tally_tops, tops_of, within
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.names import is_portion, is_wrapper, means_no_label, words_of
from reap_ray.data.layouts.questions import Question, tally
from reap_ray.data.layouts.splits import are_splits, split_in
from reap_ray.data.tree import File, Parts, composed, is_litter

_ALSO_CLASSES = ("photos", "pictures")
_TO_PREDICT = re.compile(r"pred|predict(ions)?|inference|outputs?")


def list_folders(given: FilesAtPath) -> Listing:
    address, listing = given.address, Listing("folders", "class folders")
    folders: Folders = defaultdict(list)
    for image in pictures(given, listing):
        folders[image.parts[:-1]].append(image)
    folders = _with_blank_wrappers(descend(folders, address, listing))
    loose = folders.pop((), [])
    if address.layout == "unlabelled" or len(tops_of(folders)) < 1 + bool(loose):
        listing.layout, listing.label_source = "unlabelled", ""
        listing.records = [Record.of(f, "") for files in (loose, *folders.values()) for f in files]
        listing.leave_out_other_types(_other_types(given))
        return listing
    level = address.level or _only_level(folders, address)
    for path, files in folders.items():
        # Folders above a class, such as patients', say which images show the same thing.
        group = "/".join([*filter(None, path)][:-1]) if level == LAST_LEVEL else ""
        listing.records += [Record.of(file, _class_at(level, path), group) for file in files]
    listing.leave_out(loose, "outside any class folder; move them into one")
    _report_what_gave_no_class(given, folders, listing)
    return listing


def may_have_classes(images: list[File]) -> bool:
    """Whether any two folders beside each other could be classes."""
    beside = defaultdict(set)
    for folder in {image.parts[:-1] for image in images}:
        for depth, name in enumerate(folder):
            beside[folder[:depth]].add(name)
    return any(len(names - _containers(names)) > 1 for names in beside.values())


def _containers(names: set[str]) -> set[str]:
    """Those that only divide a set: the likes of images/, and splits or portions in company."""
    splits = set(filter(split_in, names)) if are_splits(names) else set()
    portions = set(filter(is_portion, names))
    wrappers = {name for name in names if is_wrapper(name) and name.lower() not in _ALSO_CLASSES}
    return wrappers | splits | (portions if len(portions) > 1 else set())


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


def _only_level(folders: Folders, address: Address) -> str:
    """The first, unless a deeper one gives other classes or a folder is unlike the others."""
    folders = {p: files for p, files in folders.items() if address.is_wanted(p[0])} or folders
    if all(map(address.keeps, tops_of(folders))):
        return "1"
    paths = list(folders)
    if _has_a_class_of_trains(folders):
        paths = [path[:1] for path in paths]
    levels, odd = _distinct_levels(paths), [n for n in _odd_folders(paths) if not address.keeps(n)]
    if levels == ["1"] and not odd:
        return "1"

    choices = {}
    for names in (odd, *([name] for name in odd[:8])):
        if names and (others := {p: f for p, f in folders.items() if p[0] not in names}):
            choices[address.adding("ignore", names)] = tally_tops(others)
    if unlabelled := list(filter(means_no_label, odd)):
        choices[address.adding("unlabelled", unlabelled)] = "reads its images without a label"
    for level in levels:
        classes = (_class_at(level, path) for path, files in folders.items() for _ in files)
        choices[f"::level={level}"] = tally(classes)
    for top in [] if address.split else sorted(tops_of(path for path in paths if path[1:]))[:3]:
        if len(tops_of(below := within(folders, [top]))) > 1:
            choices[f"::split={top}"] = tally_tops(below)
    doubt = f"whether {name_some(odd)} is a class" if odd else "at which depth its classes lie"
    raise Question(f"It is unclear {doubt}.", choices | {"::layout=unlabelled": "no classes"})


def _has_a_class_of_trains(folders: Folders) -> bool:
    """Among flat folders of vehicles, `train` is no larger than the largest. A split would be."""
    sizes = Counter(path[0] for path, files in folders.items() for _ in files)
    trains, are_flat = sizes.pop("train", 0), all(p[0] == "train" or not p[1:] for p in folders)
    return are_flat and len(sizes) > 1 and 0 < trains <= max(sizes.values())


def _distinct_levels(paths: list[Parts]) -> list[str]:
    by_size: dict[int, str] = {}
    for level in map(str, range(1, max(map(len, paths)) + 1)):
        by_size.setdefault(len({_class_at(level, path) for path in paths}), level)
    tops, last = tops_of(paths), {_class_at(LAST_LEVEL, path) for path in paths}
    return [*by_size.values(), *[LAST_LEVEL] * (last != tops and len(last) >= min(2, len(tops)))]


def _odd_folders(paths: list[Parts]) -> list[str]:
    """By their depth or by their name."""
    depths = {path[0]: len(path) for path in sorted(paths, key=len, reverse=True)}
    usual, containers = mode(sorted(depths.values())), _containers(set(depths))
    are_signs = all(name[0] in "+-" for name in depths)

    def is_odd(name: str) -> bool:
        words = [word for word in words_of(name) if not is_wrapper(word) and word != "set"]
        last = "".join(words[-1:])
        is_held_back = split_in(last) in ("val", "test") or _TO_PREDICT.fullmatch(last)
        is_marked = not (name[0].isalnum() or are_signs)
        return bool(
            is_held_back
            or is_marked
            or means_no_label(name)
            or name in containers
            or is_wrapper(name)
        )

    return sorted(name for name, depth in depths.items() if depth != usual or is_odd(name))


def _other_types(given: FilesAtPath) -> list[File]:
    images = {image.parts for image in given.images}
    return [f for f in given.files if f.parts not in images and not ignored_by(f, given.address)]


def _report_what_gave_no_class(given: FilesAtPath, folders: Folders, listing: Listing) -> None:
    """The folders beside the classes that hold no image, and the files of other types there."""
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
    inside = (file for file in _other_types(given) if file.parts[1:])
    listing.leave_out_other_types(
        file for file in inside if any(file.parts[:-2][: len(p)] == p for p in parents)
    )
    if len(parents) == 1 and (parent := "/".join(min(parents))):
        listing.label_source += f" in {parent}"
