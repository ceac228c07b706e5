"""One folder per class, at any depth, with or without splits."""

import re
from collections import defaultdict
from statistics import median

from reap_ray.common.errors import InputError, name_some
from reap_ray.data.layouts.folder_doubts import doubts_about_folders, report_other_files
from reap_ray.data.layouts.folder_tree import (
    MASKS,
    Folder,
    is_generic_name,
    masks_among,
    why_no_class,
)
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.splits import (
    SPLIT_NAMES,
    SeveralSplitsError,
    choose_split,
    matching_split,
    split_in,
)
from reap_ray.data.tree import File, composed

Folders = dict[str, Folder]
_ONE_RECORDING = re.compile(
    r"[\d _.-]+|(p|s|id|patient|subject|case|study|series|scan|slide|sample|video|clip|seq|session"
    r"|batch|part|run|day|cam|camera|plate)([ _-]?\d[\w.-]*|[ _-][a-z])",
    re.IGNORECASE,
)


def list_folders(given: FilesAtPath) -> Listing | None:
    if not given.images or given.is_one_file:
        return None
    return _TreeReader(given).read()


class _TreeReader:
    def __init__(self, given: FilesAtPath) -> None:
        self._given, self._listing = given, Listing("class folders")
        self._unmet_split = given.address.split
        self._ignored = set(composed(given.address.ignore or "").split(",")) - {""}
        self._asked_for = {*(given.address.wanted_classes() or []), given.address.split}
        self._left_out: dict[str, list[File]] = defaultdict(list)
        self._root = Folder.of(given.images)
        self._image_folders = {folder.parts for folder in self._root.walk()}

    def read(self) -> Listing:
        known = {name for parts in self._image_folders for name in (*parts, "/".join(parts))}
        if unknown := self._ignored - known:
            raise InputError(f"{self._given.folder} has no folder {min(unknown)} for ::ignore=.")
        self._prune(self._root)
        classes = self._descend(self._root)
        if self._unmet_split:
            raise InputError(f"{self._given.folder} has no splits. Remove ::split= from its path.")
        for name, folder in classes.items():
            for inner in folder.walk():
                masks = dict.fromkeys(masks_among(inner))
                self._left_out[MASKS] += masks
                self._listing.records += [Record.of(f, name) for f in inner.files if f not in masks]
        for reason, files in self._left_out.items():
            self._listing.leave_out(files, reason)
        report_other_files(self._given, classes, self._image_folders, self._listing)
        if not (self._given.address.level or self._given.address.classes):
            self._listing.warnings += doubts_about_folders(list(classes), self._listing.records)
        return self._listing

    def _prune(self, folder: Folder) -> None:
        for name, child in list(folder.children.items()):
            if self._ignored & {name, child.path}:
                del folder.children[name]
            elif name not in self._asked_for and (why := why_no_class(child, folder)):
                self._left_out[why] += folder.children.pop(name).all_files()
        for name, child in list(folder.children.items()):
            self._prune(child)
            if not (child.files or child.children):
                del folder.children[name]

    def _descend(self, folder: Folder) -> Folders:
        """Through wrapping folders and splits, to the level where the classes lie."""
        while children := folder.children:
            self._left_out["outside any class folder"] += folder.files
            first = next(iter(children.values()))
            if len(children) == 1 and (first.branches() or _has_named_subfolder(first)):
                if self._unmet_split and matching_split([first.name], self._unmet_split):
                    self._unmet_split = None
                folder = first
            elif _hold_splits(children):
                return self._choose_level(self._split_of_each(children))
            elif self._are_splits(children):
                folder = self._choose_split(children)
            elif len(children) == 1 and (is_generic_name(first.name) or split_in(first.name)):
                break
            else:
                return self._choose_level(children)
        example = name_some((file.name for file in folder.all_files() or self._given.images), 1)
        raise InputError(
            f"{self._given.folder} has images, such as {example}, but no class folders or label "
            "file. Put each class in a folder, or add a CSV of path and label."
        )

    def _choose_split(self, children: Folders) -> Folder:
        default = "train" if _is_crop_diseases(children) else None
        wanted, self._unmet_split = self._unmet_split or default, None
        are_flat = not any(child.branches() for child in children.values())
        advice = " If they are classes, add ::level=1." if are_flat else ""
        return choose_split(children, wanted, self._given.folder, advice)

    def _split_of_each(self, classes: Folders) -> Folders:
        names = {name: name for folder in classes.values() for name in folder.children}
        split, self._unmet_split = choose_split(names, self._unmet_split, self._given.folder), None
        if lacking := [name for name, folder in classes.items() if split not in folder.children]:
            self._listing.warnings.append(
                f"No class was made of {name_some(lacking)}: there is no image in {split}/."
            )
        return {name: c.children[split] for name, c in classes.items() if split in c.children}

    def _are_splits(self, children: Folders) -> bool:
        if self._unmet_split and len(children) > 1:
            chosen = matching_split(list(children), self._unmet_split)
            if chosen and children[chosen].branches():
                return True
        if self._given.address.level and not any(c.branches() for c in children.values()):
            return False
        plain = [name for name in children if name.lower() in SPLIT_NAMES]
        named = [name for name in children if split_in(name)]
        others = [child for name, child in children.items() if name not in named]
        if len(plain) == len(children):
            return True
        if len(set(map(split_in, named))) > 1 and len(named) > len(others):
            return True
        if any(children[name].branches() for name in plain):
            return not _is_class_among(children[plain[0]], others) or len(plain) > 1
        return any(name.lower() in SPLIT_NAMES for c in children.values() for name in c.branches())

    def _choose_level(self, folders: Folders) -> Folders:
        """Subfolders may be the classes, or merely the patients or sessions of one."""
        if level := self._given.address.level:
            for _ in range(int(level) - 1):
                folders = _one_level_down(folders)
            return folders
        nested = [name for name, folder in folders.items() if len(folder.branches()) > 1]
        if not nested:
            return folders
        inner = [set(folders[name].branches()) for name in nested]
        readings = (
            f"::level=1 takes {name_some(folders, 3)} as the classes, and ::level=2 takes "
            f"{name_some((n for n in _one_level_down(folders) if '/' in n), 3)}. "
            f"::split={nested[0]} takes only those in {nested[0]}, and ::ignore={nested[0]} leaves "
            "it out."
        )
        subfolders = {name for names in inner for name in names}
        are_recordings = all(map(_ONE_RECORDING.fullmatch, subfolders))
        are_versions = len(nested) == len(folders) and all(names == subfolders for names in inner)
        holds_classes = any(map(is_generic_name, nested)) or len(subfolders & folders.keys()) > 1
        is_mostly_nested = len(nested) > len(folders) / 2 or (
            len(nested) == len(folders) / 2 and len(subfolders) > len(folders)
        )
        if are_versions or holds_classes or (is_mostly_nested and not are_recordings):
            raise SeveralSplitsError(
                f"{self._given.folder} can be read in several ways. Add an option: {readings}",
                list(folders) if are_versions else [],
            )
        self._listing.warnings.append(
            f"The subfolders of {name_some(nested, 3)} were merged into their class. {readings}"
        )
        return folders


def _has_named_subfolder(folder: Folder) -> bool:
    return any(not is_generic_name(inner.name) for inner in list(folder.walk())[1:])


def _hold_splits(children: Folders) -> bool:
    """Each class has its own train/ and test/."""
    return len(children) > 1 and all(
        child.children and all(name.lower() in SPLIT_NAMES for name in child.children)
        for child in children.values()
    )


def _is_class_among(folder: Folder, others: list[Folder]) -> bool:
    """Like trains among vehicles: its siblings are flat, and about as large."""
    if len(others) < 2 or any(other.branches() for other in others):
        return False
    return len(folder.all_files()) <= 2 * median(len(other.all_files()) for other in others)


def _one_level_down(folders: Folders) -> Folders:
    deeper: Folders = {}
    for name, folder in folders.items():
        below = folder.branches() or {
            inner: child for inner, child in folder.children.items() if not is_generic_name(inner)
        }
        deeper |= {f"{name}/{inner}": child for inner, child in below.items()}
        if not below:
            deeper[name] = folder
        elif folder.files:
            deeper[name] = Folder(folder.parts, folder.files)
    return deeper


def _is_crop_diseases(children: Folders) -> bool:
    """PlantVillage names its classes `Plant___disease`."""
    classes = [
        name for split, c in children.items() if split.lower() == "train" for name in c.children
    ]
    return sum("___" in name for name in classes) > len(classes) / 2
