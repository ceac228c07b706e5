"""One folder per class, at any depth, with or without splits."""

from collections import defaultdict

from reap_ray.common.errors import InputError, name_some
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.listing import Download, Listing, Record
from reap_ray.data.tree import File

SPLIT_NAMES = {
    *("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"),
    *("base", "novel"),
}
Groups = dict[str, list[File]]


def list_folders(download: Download) -> Listing | None:
    images = [file for file in download.files if has_image_extension(file.parts[-1])]
    if not images or download.is_one_file:
        return None
    listing = Listing()
    classes, depth = _find_classes(download, images, listing)
    for name, files in classes.items():
        listing.records += [Record.of(file, name) for file in files]
    class_paths = {files[0].parts[: depth + 1] for files in classes.values()}
    listing.skipped += [
        Skipped(file.name, "not a supported image type")
        for file in download.files
        if file.parts[: depth + 1] in class_paths and not has_image_extension(file.parts[-1])
    ]
    return listing


def _subfolders(files: list[File], depth: int) -> Groups:
    groups = defaultdict(list)
    for file in files:
        if len(file.parts) > depth + 1:
            groups[file.parts[depth]].append(file)
    return groups


def _find_classes(download: Download, files: list[File], listing: Listing) -> tuple[Groups, int]:
    """Descend through wrapping folders and splits to the level where the classes lie."""
    depth, split_found = 0, False
    while groups := _subfolders(files, depth):
        listing.skipped += [
            Skipped(file.name, "outside any class folder")
            for file in files
            if len(file.parts) == depth + 1
        ]
        inner = {name: _subfolders(group, depth + 1) for name, group in groups.items()}
        first = next(iter(groups))
        if len(groups) == 1 and {name.lower() for name in inner[first]} - {"images"}:
            files = groups[first]
            split_found |= first.lower() == (download.address.split or "").lower()
        elif _holds_splits_inside_classes(inner):
            return _choose_inside_classes(download, inner), depth
        elif _are_splits(inner):
            default = "train" if _is_crop_diseases(inner) else None
            files, split_found = download.choose_split(groups, default), True
        elif download.address.split and not split_found:
            raise InputError(f"{download.folder} has no splits. Remove ::split= from its path.")
        elif [name.lower() for name in groups] == ["images"]:
            break
        else:
            return groups, depth
        depth += 1
    raise InputError(
        f"{download.folder} has images, such as {name_some((f.name for f in files), 1)}, but no "
        "class folders or label file. Put each class in a folder, or add a CSV of path and label."
    )


def _are_splits(inner: dict[str, Groups]) -> bool:
    named = [name for name in inner if name.lower() in SPLIT_NAMES]
    if len(named) == len(inner) or any(len(inner[name]) > 1 for name in named):
        return True
    if any(name.lower() in SPLIT_NAMES for groups in inner.values() for name in groups):
        return True
    # Versions of one data set, such as color/ and grayscale/, repeat the same class folders.
    first, *others = (set(groups) for groups in inner.values())
    return len(first) > 1 and bool(others) and all(names == first for names in others)


def _holds_splits_inside_classes(inner: dict[str, Groups]) -> bool:
    return len(inner) > 1 and all(
        groups and all(name.lower() in SPLIT_NAMES for name in groups) for groups in inner.values()
    )


def _choose_inside_classes(download: Download, inner: dict[str, Groups]) -> Groups:
    split = download.choose_split({name: name for groups in inner.values() for name in groups})
    return {name: groups[split] for name, groups in inner.items() if split in groups}


def _is_crop_diseases(inner: dict[str, Groups]) -> bool:
    """PlantVillage names its classes `Plant___disease`."""
    classes = [name for split in inner if split.lower() == "train" for name in inner[split]]
    return sum("___" in name for name in classes) > len(classes) / 2
