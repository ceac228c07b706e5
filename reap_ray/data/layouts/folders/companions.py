"""Masks and copies, which are known by how they pair with the images."""

import re
from collections import Counter, defaultdict
from fnmatch import fnmatchcase

from reap_ray.common.errors import InputError
from reap_ray.data.address import Address
from reap_ray.data.file_types import stem_of
from reap_ray.data.layouts.listing import FilesAtPath, Listing
from reap_ray.data.layouts.names import MASK, is_wrapper, means_masks
from reap_ray.data.layouts.questions import Question
from reap_ray.data.tree import File, Parts

_WITH_ENDING = re.compile(r"(?P<stem>.+?)(?P<tag>[ _.-]+[^\W\d_]+)[ _-]?\d*")
_WITH_BEGINNING = re.compile(r"(?P<tag>[^\W\d_]+[ _-]+)(?P<stem>.+)")
_MASK_TAG = re.compile(rf"^({MASK})[_-]|[_.-]({MASK})([_-]?\d+)?$", re.IGNORECASE)


def pictures(given: FilesAtPath, listing: Listing) -> list[File]:
    """The images, less those that are ignored or that only accompany another."""
    address = given.address
    images = _not_ignored(given)
    beneath = defaultdict(list)
    for image in images:
        for depth in range(len(image.parts)):
            beneath[image.parts[:depth]].append(image)
    by_parts = {image.parts: image for image in images}
    left_out: dict[File, str] = {}
    doubtful: dict[str, list[File]] = defaultdict(list)
    for folder, files in sorted(beneath.items())[1:]:
        if address.keeps(folder[-1]) or address.split == folder[-1]:
            continue
        pairing = _pairing(folder, files, beneath[folder[:-1]]) if means_masks(folder[-1]) else None
        if pairing == "whole":
            left_out |= dict.fromkeys(files, f"masks; ::keep={folder[-1]} reads them")
        elif pairing == "partial":
            doubtful[folder[-1]] += files
        elif _is_copy(folder, files, by_parts):
            left_out |= dict.fromkeys(files, f"a copy; ::keep={folder[-1]} reads it")
    images = [image for image in images if image not in left_out]

    for pattern, files in _namesakes(images).items():
        if address.keeps(pattern):
            continue
        if _MASK_TAG.search(pattern.strip("*")):
            left_out |= dict.fromkeys(files, f"masks; ::keep={pattern} reads them")
        elif 4 * len(files) >= len(images):
            doubtful[pattern] = files
    if doubtful:
        choices = {
            address.adding("ignore", [name]): f"leaves out {len(files)}, such as {files[0].name}"
            for name, files in doubtful.items()
        }
        raise Question(
            "Some images have a namesake, which may be a mask or a copy.",
            choices | {address.adding("keep", doubtful): f"reads all {len(images)}"},
        )
    for reason in dict.fromkeys(left_out.values()):
        listing.leave_out([file for file, why in left_out.items() if why == reason], reason)
    return [image for image in images if image not in left_out]


def ignored_by(file: File, address: Address) -> list[str]:
    """What in ::ignore= names it: a folder's name or path, or a pattern for its own name."""
    folders = file.parts[:-1]
    names = (*folders, *("/".join(folders[:depth]) for depth in range(2, len(folders) + 1)))
    patterns = (each for each in (address.ignore or "").split(",") if "*" in each)
    return [
        *filter(address.ignores, names),
        *(p for p in patterns if fnmatchcase(file.parts[-1], p)),
    ]


def _not_ignored(given: FilesAtPath) -> list[File]:
    if not (ignore := given.address.ignore):
        return given.images
    used = ",".join({name for file in given.files for name in ignored_by(file, given.address)})
    empty = [folder.name for folder in given.folder.subfolders()]
    if unknown := set(ignore.split(",")) - {"", *used.split(","), *empty}:
        raise InputError(f"{given.folder} has no folder {min(unknown)} for ::ignore=.")
    if not (kept := [image for image in given.images if not ignored_by(image, given.address)]):
        raise InputError(f"::ignore={ignore} leaves out every image. Correct it.")
    return kept


def _pairing(folder: Parts, files: list[File], around: list[File]) -> str | None:
    """Of masks with the images around them. Classes that number their files alike have none."""

    def place(file: File, depth: int) -> Parts:
        *folders, name = file.parts[depth:]
        return (*(f for f in folders if not is_wrapper(f)), _MASK_TAG.sub("", stem_of(name)))

    depth = len(folder)
    masks = {place(file, depth) for file in files}
    images = {
        place(file, depth - 1)
        for file in around
        if len(file.parts) == depth or not means_masks(file.parts[depth - 1])
    }
    folders, names = {each[:-1] for each in images}, {each[-1:] for each in images}
    if len(folders) > 1 and len(names) == len(images) and masks <= names:
        return "whole" if masks == names else "partial"
    return "whole" if masks <= images and {each[:-1] for each in masks} == folders else None


def _is_copy(folder: Parts, files: list[File], by_parts: dict[Parts, File]) -> bool:
    """Of what lies beside it, as when an archive is unpacked twice."""
    pairs = []
    for file in files:
        original = by_parts.get(folder[:-1] + file.parts[len(folder) :])
        if original is None or original.size != file.size or not file.size:
            return False
        pairs.append((file.location, original.location))
    return all(copy.read_bytes() == first.read_bytes() for copy, first in (pairs[0], pairs[-1]))


def _namesakes(images: list[File]) -> dict[str, list[File]]:
    """By pattern, files such as `scan_depth.png` or `scan.tif` beside `scan.png`."""
    stems = Counter((image.parts[:-1], stem_of(image.parts[-1])) for image in images)
    found = defaultdict(list)
    for image in images:
        folder, stem = image.parts[:-1], stem_of(image.parts[-1])
        for form, pattern in ((_WITH_ENDING, "*{}*"), (_WITH_BEGINNING, "{}*")):
            if (tagged := form.fullmatch(stem)) and (folder, tagged["stem"]) in stems:
                found[pattern.format(tagged["tag"])].append(image)
        if stems[folder, stem] > 1:
            found[f"*{image.parts[-1].removeprefix(stem)}"].append(image)
    return found
