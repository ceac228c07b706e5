"""What to tell the user once the class folders are chosen."""

import posixpath
import re

from pyarrow import fs

from reap_ray.common.errors import name_some
from reap_ray.data.file_types import has_image_extension, is_note, stem_of, why_unread
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.folder_tree import Folder, is_generic_name, is_mask_name
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.splits import SPLIT_NAMES, split_in
from reap_ray.data.tree import composed, is_litter

Parts = tuple[str, ...]
_PORTION = re.compile(
    r"(.*[ _-])?(part|batch|fold|chunk|shard|images|imgs)[ _-]?\d+", re.IGNORECASE
)
_TO_BE_LABELLED = (*SPLIT_NAMES, "pred", "predict", "predictions", "inference")


def look_like_portions(names: list[str]) -> bool:
    """Of one heap of images, as `images_001` and `images_002` are."""
    return all(map(_PORTION.fullmatch, names)) or any(map(is_generic_name, names))


def report_other_files(
    given: FilesAtPath, classes: dict[str, Folder], image_folders: set[Parts], listing: Listing
) -> None:
    """Those of other types, and the folders beside the classes that hold no image."""
    parents = {}
    for name, folder in classes.items():
        holds_split = folder.name != posixpath.basename(name)
        parents[folder.parts[: -2 if holds_split else -1]] = folder
    empty = [
        (*parent, name)
        for parent, folder in parents.items()
        for name in _subfolders_on_disk(parent, folder)
        if (*parent, name) not in image_folders
    ]
    if empty:
        names = name_some(parts[-1] for parts in empty)
        listing.warnings.append(
            f"No class was made of {names}: there is no image of a supported type."
        )
    places = {*empty, *(folder.parts for folder in classes.values())}
    depths = set(map(len, places))
    listing.leave_out_other_types(
        file
        for file in given.files
        if not has_image_extension(file.parts[-1])
        and any(file.parts[:depth] in places for depth in depths)
    )
    listing.skipped += [
        Skipped(file.name, why_unread(file.name))
        for file in given.files
        if file.parts[:-1] in parents and not (has_image_extension(file.name) or is_note(file.name))
    ]
    if common := posixpath.commonpath(["/".join(parent) for parent in parents]):
        listing.label_source += f" in {common}"


def _subfolders_on_disk(parent: Parts, descendant: Folder) -> list[str]:
    """The disk may spell the path in decomposed Unicode, so it is taken from a file."""
    file = descendant.all_files()[0]
    location = file.location
    for _ in file.parts[len(parent) :]:
        location = location.parent
    listed = location.filesystem.get_file_info(fs.FileSelector(location.path))
    names = (info.base_name for info in listed if info.type == fs.FileType.Directory)
    return sorted(composed(name) for name in names if not is_litter(name))


def doubts_about_folders(classes: list[str], records: list[Record]) -> list[str]:
    doubts = []
    masks = [name for name in classes if is_mask_name(name)]
    odd = [
        name
        for name in classes
        if name.lower() in _TO_BE_LABELLED
        or split_in(name) == "test"
        or is_generic_name(name)
        or masks == [name]
    ]
    if odd:
        doubts.append(
            f"{name_some(odd)} counted as a class, but may hold unlabelled images or masks. "
            f"If so, add ::ignore={','.join(odd)}; if not, ::level=1 ends this warning."
        )
    elif look_like_portions(classes):
        doubts.append(
            f"The classes {name_some(classes, 3)} look like portions of one set. If they are, "
            "add a label file; if not, ::level=1 ends this warning."
        )
    if len({stem_of(record.name) for record in records}) < 0.6 * len(records):
        doubts.append(
            f"Most images, such as {records[0].name}, have a namesake of another type, and both "
            "are read. If those are masks or copies, move them away."
        )
    return doubts
