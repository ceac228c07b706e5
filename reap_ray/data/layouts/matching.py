"""Find the images that a label file names, wherever they lie now."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

from reap_ray.common.location import Location
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.listing import Download, Listing, Record
from reap_ray.data.tree import File, composed, single_file, walk

Parts = tuple[str, ...]


def _comparable(path: str) -> Parts:
    """Without the extension, which label files often omit or spell in another case."""
    *folders, name = posixpath.normpath(composed(path).replace("\\", "/")).split("/")
    stem = name.rsplit(".", 1)[0] if has_image_extension(name) else name
    return (*(folder for folder in folders if folder not in ("", "..")), stem)


class _Index:
    """Images by every ending of their path, which re-roots paths from another machine."""

    def __init__(self, files: list[File]) -> None:
        self._files: dict[Parts, list[File]] = defaultdict(list)
        self._folders: set[Parts] = set()
        for file in files:
            if has_image_extension(file.parts[-1]):
                parts = _comparable(file.name)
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
        return []


def match_images(
    download: Download, label_file: File, entries: Sequence[tuple[str, str]], listing: Listing
) -> Listing:
    """Add each (path, class name) to `listing`, as a record or with the reason it was skipped."""
    index: _Index | None = None
    seen: dict[str, str] = {}
    for path, class_name in entries:
        found = _at_stated_path(download, label_file, path)
        if not found:
            index = index or _build_index(download, [path for path, _ in entries[:100]])
            found = index.find(path)
        if not found:
            listing.skipped.append(
                Skipped(path, f"missing, though {label_file.name} lists it", True)
            )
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


def _at_stated_path(download: Download, label_file: File, path: str) -> list[File]:
    if download.address.images or not download.folder.is_local or "\0" in path:
        return []
    location = label_file.location.parent / path
    if len(path) > 1000 or not has_image_extension(path) or not location.exists():
        return []
    return [single_file(location)._replace(parts=tuple(composed(path).split("/")))]


def _build_index(download: Download, examples: list[str]) -> _Index:
    if download.address.images:
        return _Index(walk(Location.of(download.address.images)))
    if not download.is_one_file:
        return _Index(download.files)
    # A label file often has a folder of its own, beside that of the images.
    index = _Index(walk(download.folder))
    above = download.folder.parent
    if any(map(index.find, examples)) or above.path in ("", "/"):
        return index
    return _Index(walk(above))
