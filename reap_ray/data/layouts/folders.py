"""One folder per class, at any depth, with or without splits."""

import re
from collections import defaultdict
from statistics import median

from reap_ray.common.errors import InputError, name_some
from reap_ray.data.file_types import has_image_extension, stem_of
from reap_ray.data.layouts.folder_tree import (
    Folder,
    is_generic_name,
    is_mask_name,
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
from reap_ray.data.tree import File, composed, is_litter

Folders = dict[str, Folder]
_PORTION = re.compile(
    r"(.*[ _-])?(part|batch|fold|chunk|shard|images|imgs)[ _-]?\d+", re.IGNORECASE
)
_ONE_RECORDING = re.compile(
    r"[\d _.-]+|(p|s|id|patient|subject|case|study|series|scan|slide|sample|video|clip|seq|session"
    r"|batch|part|run|day|cam|camera|plate)([ _-]?\d[\w.-]*|[ _-][a-z])",
    re.IGNORECASE,
)


def list_folders(given: FilesAtPath) -> Listing | None:
    if not given.images or given.is_one_file:
        return None
    return _TreeReader(given).read()


def look_like_portions(names: list[str]) -> bool:
    """Of one heap of images, as `images_001` and `images_002` are."""
    return all(map(_PORTION.fullmatch, names)) or any(map(is_generic_name, names))


class _TreeReader:
    def __init__(self, given: FilesAtPath) -> None:
        self._given, self._listing = given, Listing("class folders")
        self._unmet_split = given.address.split
        self._ignored = set(composed(given.address.ignore or "").split(",")) - {""}
        self._left_out: dict[str, list[File]] = defaultdict(list)
        self._root = Folder.of(given.images)
        self._image_folders = {folder.parts for folder in self._root.walk()}

    def read(self) -> Listing:
        known = {name for parts in self._image_folders for name in (*parts, "/".join(parts))}
        if unknown := self._ignored - known:
            raise InputError(f"{self._given.folder} has no folder {min(unknown)} for ::ignore=.")
        for folder in self._root.walk():
            self._prune(folder)
        classes = self._descend(self._root)
        if self._unmet_split:
            raise InputError(f"{self._given.folder} has no splits. Remove ::split= from its path.")
        for name, folder in classes.items():
            for inner in folder.walk():
                masks = dict.fromkeys(masks_among(inner))
                self._left_out["masks or other companions of the images"] += masks
                self._listing.records += [Record.of(f, name) for f in inner.files if f not in masks]
        for reason, files in self._left_out.items():
            self._listing.leave_out(files, reason)
        self._report_other_files(classes)
        self._report_doubts(classes)
        return self._listing

    def _prune(self, folder: Folder) -> None:
        forced = self._given.address.wanted_classes() or []
        for name, child in list(folder.children.items()):
            if self._ignored & {name, child.path}:
                del folder.children[name]
            elif name not in (*forced, self._unmet_split) and (why := why_no_class(child, folder)):
                self._left_out[why] += folder.children.pop(name).all_files()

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
                inner = {name: name for child in children.values() for name in child.children}
                split = self._choose_split(inner)
                return self._choose_level(
                    {name: c.children[split] for name, c in children.items() if split in c.children}
                )
            elif self._are_splits(children):
                default = "train" if _is_crop_diseases(children) else None
                folder = children[self._choose_split({name: name for name in children}, default)]
            elif len(children) == 1 and is_generic_name(first.name):
                break
            else:
                return self._choose_level(children)
        example = name_some((file.name for file in folder.all_files() or self._given.images), 1)
        raise InputError(
            f"{self._given.folder} has images, such as {example}, but no class folders or label "
            "file. Put each class in a folder, or add a CSV of path and label."
        )

    def _choose_split(self, names: dict[str, str], default: str | None = None) -> str:
        wanted, self._unmet_split = self._unmet_split or default, None
        advice = " If they are classes, add ::level=1."
        return choose_split(names, wanted, self._given.folder, advice)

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
        if are_versions or holds_classes or (len(nested) > len(folders) / 2 and not are_recordings):
            raise SeveralSplitsError(
                f"{self._given.folder} can be read in several ways. Add an option: {readings}",
                list(folders) if are_versions else [],
            )
        self._listing.warnings.append(
            f"The subfolders of {name_some(nested, 3)} were merged into their class. {readings}"
        )
        return folders

    def _report_other_files(self, classes: Folders) -> None:
        """Those of other types, and the folders beside the classes that hold no image."""
        depth = min(len(folder.parts) - 1 for folder in classes.values())
        if any(folder.name != name.split("/")[-1] for name, folder in classes.items()):
            depth -= 1  # the splits lie inside the classes
        example = next(iter(classes.values())).all_files()[0]
        parent, location = example.parts[:depth], example.location
        for _ in example.parts[depth:]:
            location = location.parent
        self._listing.label_source += f" in {'/'.join(parent)}" if parent else ""
        empty = [
            composed(child.name)
            for child in location.children()
            if (*parent, composed(child.name)) not in self._image_folders
            and not is_litter(child.name)
            and child.is_folder()
        ]
        if empty:
            self._listing.warnings.append(
                f"No class was made of {name_some(empty)}: there is no image of a supported type."
            )
        places = {folder.parts for folder in classes.values()} | {(*parent, name) for name in empty}
        depths = set(map(len, places))
        self._listing.leave_out_other_types(
            file
            for file in self._given.files
            if not has_image_extension(file.parts[-1])
            and any(file.parts[:each] in places for each in depths)
        )

    def _report_doubts(self, classes: Folders) -> None:
        warnings = self._listing.warnings
        odd = [
            name
            for name in classes
            if name.lower() in (*SPLIT_NAMES, "pred", "predict", "predictions")
            or split_in(name) == "test"
            or is_mask_name(name)
            or is_generic_name(name)
        ]
        if self._given.address.level or self._given.address.classes:
            return
        if odd:
            warnings.append(
                f"{name_some(odd)} counted as a class, but may hold unlabelled images or masks. "
                f"If so, add ::ignore={','.join(odd)}; if not, ::level=1 ends this warning."
            )
        elif look_like_portions(list(classes)):
            warnings.append(
                f"The classes {name_some(classes, 3)} look like portions of one set. If they are, "
                "add a label file; if not, ::level=1 ends this warning."
            )
        names = [record.name for record in self._listing.records]
        if len(set(map(stem_of, names))) < 0.6 * len(names):
            warnings.append(
                f"Most images, such as {names[0]}, have a namesake of another type, and both are "
                "read. If those are masks or copies, move them away."
            )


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
    deeper = {}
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
