"""The folders that hold images, and those among them that can be no class."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from reap_ray.data.file_types import stem_of
from reap_ray.data.layouts.splits import words_of
from reap_ray.data.tree import File

MASKS = "masks or other companions of the images"
_GENERIC = re.compile(
    r"(jpeg|jpg|png|all|raw|input)?[ _-]?(images?|imgs?|pics|photos|pictures)|rgb|data"
)
_MASK_FOLDER = re.compile(
    r"(.*[ _-])?(masks?|segmentations?(class|object)?|ground[ _-]?truths?|gt|annotations?|labels?"
    r"|trimaps|thumbnails|thumbs)"
)
_UNLABELLED = re.compile(r"(un|not?[ _-]?)(label+ed|labels?|sorted)([ _-]?(images|data))?")
_MASK_ENDING = re.compile(
    r"(.+)[_-](mask|seg|segmentation|gt|superpixels)([_-]?\d+)?", re.IGNORECASE
)


def is_generic_name(name: str) -> bool:
    return _GENERIC.fullmatch(name.lower()) is not None


def is_mask_name(name: str) -> bool:
    return _MASK_FOLDER.fullmatch(name.lower()) is not None


@dataclass
class Folder:
    parts: tuple[str, ...]
    files: list[File] = field(default_factory=list)
    children: dict[str, "Folder"] = field(default_factory=dict)

    @classmethod
    def of(cls, images: list[File]) -> "Folder":
        root = cls(())
        for image in images:
            folder = root
            for name in image.parts[:-1]:
                if name not in folder.children:
                    folder.children[name] = cls((*folder.parts, name))
                folder = folder.children[name]
            folder.files.append(image)
        return root

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    def walk(self) -> Iterator["Folder"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def all_files(self) -> list[File]:
        return [file for folder in self.walk() for file in folder.files]

    def branches(self) -> dict[str, "Folder"]:
        """The subfolders, where they first number two or more."""
        if len(self.children) == 1:
            return next(iter(self.children.values())).branches()
        return self.children

    @cached_property
    def stems(self) -> set[str]:
        return {stem_of(file.parts[-1]) for file in self.all_files()}

    def file_at(self, parts: tuple[str, ...]) -> File | None:
        if len(parts) > 1:
            return self.children[parts[0]].file_at(parts[1:]) if parts[0] in self.children else None
        return self._files_by_name.get(parts[0])

    @cached_property
    def _files_by_name(self) -> dict[str, File]:
        return {file.parts[-1]: file for file in self.files}


def why_no_class(child: Folder, parent: Folder) -> str | None:
    """The reason to leave `child` out, where its shape, and not only its name, gives one."""
    if len(parent.children) > 1 and _UNLABELLED.fullmatch(child.name.lower()):
        return "unlabelled"
    if is_mask_name(child.name) and _holds_masks(child, parent):
        return MASKS
    if _is_copy(child, parent):
        return f"a copy of what lies beside {child.path}"
    return None


def _holds_masks(child: Folder, parent: Folder) -> bool:
    """Unlike a class of face masks, they lie beside `images`, or mirror the other folders."""
    siblings = [folder for folder in parent.children.values() if folder is not child]
    if any(is_generic_name(word) for sibling in siblings for word in words_of(sibling.name)):
        return True
    if child.children and child.children.keys() <= parent.children.keys():
        return True
    if any("mask" in sibling.name.lower() for sibling in siblings):
        return False
    pictured = {found[1] if (found := _MASK_ENDING.fullmatch(s)) else s for s in child.stems}
    beside = [{stem_of(file.parts[-1]) for file in parent.files}, *(s.stems for s in siblings)]
    mirrored = [stems for stems in beside if stems and stems <= pictured]
    if parent.files or pictured != child.stems:
        return bool(mirrored)
    # Classes often number their files alike, so the mirrored folders must differ from each other.
    return len(mirrored) > 1 and sum(map(len, mirrored)) == len(set().union(*mirrored))


def _is_copy(child: Folder, parent: Folder) -> bool:
    pairs = []
    for folder in child.walk():
        for file in folder.files:
            original = parent.file_at(file.parts[len(child.parts) :])
            if original is None or original.size != file.size or not file.size:
                return False
            pairs.append((file, original))
    return bool(pairs) and all(
        file.location.read_bytes() == original.location.read_bytes()
        for file, original in (pairs[0], pairs[-1])
    )


def masks_among(folder: Folder) -> list[File]:
    """Files such as `scan_mask.png` beside `scan.png`."""
    stems = {stem_of(file.parts[-1]) for file in folder.files}
    return [
        file
        for file in folder.files
        if (found := _MASK_ENDING.fullmatch(stem_of(file.parts[-1]))) and found[1] in stems
    ]
