"""Find the images that a label file names, wherever they lie now."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from reap_ray.common.location import Location
from reap_ray.data.file_types import has_image_extension, stem_of
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.folder_tree import is_mask_name
from reap_ray.data.layouts.listing import FilesAtPath, Listing, Record
from reap_ray.data.layouts.splits import split_in
from reap_ray.data.tree import File, composed, single_file, walk

Parts = tuple[str, ...]


def _comparable(path: str) -> Parts:
    """Without the extension, which label files often omit or spell in another case."""
    *folders, name = posixpath.normpath(composed(path).replace("\\", "/")).split("/")
    stem = stem_of(name) if has_image_extension(name) else name
    return (*(folder for folder in folders if folder not in ("", "..")), stem)


def _as_number(name: str) -> str | None:
    """A spreadsheet turns 007 into 7, and pandas into 7.0."""
    found = re.fullmatch(r"0*(\d+)(\.0+)?", name)
    return found[1] if found else None


class ImageIndex:
    """Images by every ending of their path, which re-roots paths from another machine."""

    def __init__(self, files: list[File]) -> None:
        self._files: dict[Parts, list[File]] = defaultdict(list)
        self._numbered: dict[str | None, list[File]] = defaultdict(list)
        self._folders: set[Parts] = set()
        for file in files:
            if has_image_extension(file.parts[-1]):
                parts = _comparable(file.name)
                if number := _as_number(parts[-1]):
                    self._numbered[number].append(file)
                for start in range(len(parts)):
                    self._files[parts[start:]].append(file)
                    self._folders.add(parts[start:-1])

    def find(self, path: str) -> list[File]:
        parts = _comparable(path)
        for start in range(len(parts)):
            if found := self._files.get(parts[start:]):
                return [file for file in found if path.endswith(file.parts[-1])] or found
            if parts[start:-1] in self._folders:
                break  # its folder is here without it, so a shorter match is another image
        return self._numbered.get(_as_number(path), [])


class ImageFinder:
    """Serves every label file at one path, and lists the images only once."""

    def __init__(self, given: FilesAtPath) -> None:
        self.given = given
        self._index_above: ImageIndex | None = None
        self._stated: dict[tuple[str, str], File | None] = {}

    @cached_property
    def _index(self) -> ImageIndex:
        given = self.given
        if given.address.images:
            return ImageIndex(walk(Location.of(given.address.images)))
        return ImageIndex(walk(given.folder) if given.is_one_file else given.files)

    @cached_property
    def _top_folders(self) -> set[str]:
        return {image.parts[0] for image in self.given.images}

    def look_around_for(self, label_file: File, examples: Iterable[str]) -> None:
        """A label file often has a folder of its own, beside that of the images."""
        given, above = self.given, self.given.folder.parent
        if not given.is_one_file or given.address.images or above.path in ("", "/"):
            return
        likeliest_first = sorted(examples, key=has_image_extension, reverse=True)
        if not any(self.find(label_file, path) for path in likeliest_first):
            self._index_above = ImageIndex(walk(above))

    def find(self, label_file: File, path: str) -> list[File]:
        if (label_file.name, path) not in self._stated:
            self._stated[label_file.name, path] = self._at_stated_path(label_file, path)
        if stated := self._stated[label_file.name, path]:
            return [stated]
        found = (self._index_above or self._index).find(path)
        top, split = label_file.parts[0], split_in(label_file.name)
        if split and split_in(top) and top in self._top_folders and "/" not in path:
            found = [file for file in found if file.parts[0] == top]
        for is_likelier in (
            lambda file: file.parts[: len(label_file.parts) - 1] == label_file.parts[:-1],
            lambda file: not any(map(is_mask_name, file.parts[:-1])),
            lambda file: split_in("/".join(file.parts[:-1])) == (split or "train"),
        ):
            if len(found) > 1:
                found = list(filter(is_likelier, found)) or found
        return found

    def _at_stated_path(self, label_file: File, path: str) -> File | None:
        if self.given.address.images or not self.given.folder.is_local or "\0" in path:
            return None
        if len(path) > 1000 or not has_image_extension(path):
            return None
        location = label_file.location.parent / path
        try:
            if not location.exists():
                return None
        except OSError:  # a name too long for the disk, or a folder that may not be entered
            return None
        return single_file(location)._replace(parts=tuple(composed(path).split("/")))

    def match(
        self, label_file: File, entries: Sequence[tuple[str, str]], listing: Listing
    ) -> Listing:
        """Add each (path, class name) to `listing`, as a record or with why it was skipped."""
        if self._index_above is None:
            self.look_around_for(label_file, [path for path, _ in entries[:100]])
        seen: dict[str, str] = {}
        for path, class_name in entries:
            found = self.find(label_file, path)
            found = [file for file in found if class_name in file.parts[:-1]] or found
            if not found:
                reason = f"missing, though {label_file.name} lists it"
                listing.skipped.append(Skipped(path, reason, True))
            elif len(found) > 1 and len({file.location.read_bytes() for file in found}) > 1:
                reason = f"could be {found[0].name} or {found[1].name}; list its folder too"
                listing.skipped.append(Skipped(path, reason, True))
            elif (earlier := seen.get(found[0].location.path)) is None:
                seen[found[0].location.path] = class_name
                listing.records.append(Record.of(found[0], class_name))
            elif earlier == class_name:
                listing.skipped.append(Skipped(path, "listed twice"))
            else:
                listing.skipped.append(Skipped(path, f"listed as {earlier} and {class_name}", True))
        return listing
