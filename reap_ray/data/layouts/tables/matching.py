"""Find the images that a label file names, wherever they lie now."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import unquote

from reap_ray.common.location import Location
from reap_ray.data.file_types import has_image_extension, is_image, stem_of
from reap_ray.data.layouts.listing import FilesAtPath
from reap_ray.data.layouts.names import is_number, means_masks
from reap_ray.data.layouts.splits import split_in
from reap_ray.data.tree import File, Parts, composed, single_file, walk

_UPLOADED = re.compile(r"[0-9a-f]{8}-(.+)")


def _comparable(path: str) -> Parts:
    """Without the extension, which label files often omit or spell in another case."""
    *folders, name = posixpath.normpath(composed(path).replace("\\", "/")).split("/")
    stem = stem_of(name) if has_image_extension(name) else name
    return (*(folder for folder in folders if folder not in ("", "..")), stem)


def _respelt(name: str) -> str:
    """A spreadsheet turns 007 into 7, and Label Studio `a (1)` into `a_1`."""
    number = re.fullmatch(r"0*(\d+)(\.0+)?", name)
    return number[1] if number else re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def split_of(image: File) -> str | None:
    return split_in("/".join(image.parts[:-1]))


def _is_mask(image: File) -> bool:
    return any(map(means_masks, image.parts[:-1]))


def without_stand_ins(paths: list[str], found: list[list[File]]) -> list[list[File]]:
    """`cam2/1.jpg` is not `cam1/1.jpg` under an old path, if another row names that."""
    matches = [
        (files[0].location.path, _comparable(path)[-2:-1] in ((), files[0].parts[-2:-1]))
        if files
        else ("", True)
        for path, files in zip(paths, found, strict=True)
    ]
    named = {image for image, is_exact in matches if is_exact}
    return [
        files * (is_exact or image not in named)
        for files, (image, is_exact) in zip(found, matches, strict=True)
    ]


class ImageIndex:
    """Images by every ending of their path, which re-roots paths from another machine."""

    def __init__(self, images: Iterable[File]) -> None:
        self.endings: dict[Parts, list[File]] = defaultdict(list)
        self._respelt: dict[str, list[File]] = defaultdict(list)
        self.folders: dict[Parts, list[File]] = defaultdict(list)
        for image in images:
            parts = _comparable(image.name)
            self._respelt[_respelt(parts[-1])].append(image)
            for start in range(len(parts)):
                self.endings[parts[start:]].append(image)
                self.folders[parts[start:-1]].append(image)

    def find(self, path: str) -> list[File]:
        if "://" in path or "?d=" in path:  # a URL, or one of Label Studio's for a local file
            path = unquote(path.rpartition("?d=")[2].partition("?")[0])
        parts = _comparable(path)
        for start in range(len(parts)):
            if found := self.endings.get(parts[start:]):
                return [file for file in found if path.endswith(file.parts[-1])] or found
            if parts[start:-1] in self.folders:
                break  # its folder is here without it, so a shorter match is another image
        if uploaded := _UPLOADED.fullmatch(unquote(parts[-1])):
            return self.endings.get((uploaded[1],)) or self._respelt.get(uploaded[1], [])
        return self._respelt.get(_respelt(path), []) if path.replace(".", "").isdecimal() else []


class ImageFinder:
    """Serves every label file at one path, and lists the images only once."""

    def __init__(self, given: FilesAtPath) -> None:
        self.given = given
        self._looks_around = given.is_one_file and not given.address.images

    @cached_property
    def index(self) -> ImageIndex:
        given = self.given
        if given.address.images or given.is_one_file:
            folder = Location.of(given.address.images or given.folder)
            return ImageIndex(filter(is_image, walk(folder)))
        return ImageIndex(given.images)

    def look_around(self, label_file: File, cells: Iterable[str]) -> None:
        """A label file often has a folder of its own, beside that of the images."""
        above = self.given.folder.parent
        is_due, self._looks_around = self._looks_around and above.path not in ("", "/"), False
        if not is_due or not all(map(_is_mask, self.index.folders.get((), []))):
            return
        if not any(self._at_stated_path(label_file, cell) for cell in cells):
            self.index = ImageIndex(filter(is_image, walk(above)))

    def is_whole_path(self, path: str) -> bool:
        return _comparable(path) in self.index.endings

    def is_mentioned_in(self, file: File) -> bool:
        """Whether a file that we cannot parse holds the names of images here."""
        text = file.location.read_bytes(0, 10**6).decode(errors="ignore") if file.size else ""
        words = {word for word in re.findall(r"[\w.-]+", text) if not is_number(word)}
        words |= set(re.findall(r'"([^"\n]+)"', text))
        return sum(bool(self.index.find(word)) for word in words) > 1

    def images_under(self, label_file: File, folder: str) -> list[str]:
        """The names of those in the folder whose path ends most like `folder`."""
        parts = _comparable(f"{folder}/_")[:-1]
        endings = [parts[start:] for start in range(len(parts))]
        here = next(filter(None, map(self.index.folders.get, endings)), [])
        if not here and self._looks_around:
            self.look_around(label_file, [])
            return self.images_under(label_file, folder)
        return [image.name for image in here]

    def find(self, label_file: File, path: str, label: str = "", split: str = "") -> list[File]:
        """Of several with that name, those that lie nearest to what the row says."""
        if stated := self._at_stated_path(label_file, path):
            return [stated]
        found, home = self.index.find(path) if path else [], label_file.parts[:-1]
        stated_split, own_split = split_in(path.rpartition("/")[0]), split_in(label_file.name)
        is_bound = own_split and own_split in self._splits_with_namesakes
        if required := stated_split or (is_bound and own_split):
            found = [file for file in found if split_of(file) in (required, None)]
        for is_nearer in (
            lambda file: not _is_mask(file),
            lambda file: file.parts[: len(home)] == home,
            lambda file: split_of(file) == (split or own_split or "train"),
            lambda file: label in file.parts[:-1],
        ):
            if len(found) > 1:
                found = list(filter(is_nearer, found)) or found
        return found

    @cached_property
    def _splits_with_namesakes(self) -> set[str | None]:
        """Where splits number their files alike, a missing image must not be taken from another."""
        namesakes = (files for files in self.index.endings.values() if len(files) > 1)
        return {
            s for files in namesakes if len(splits := set(map(split_of, files))) > 1 for s in splits
        }

    def _at_stated_path(self, label_file: File, path: str) -> File | None:
        if self.given.address.images or not self.given.folder.is_local or "\0" in path:
            return None
        if len(path) > 1000 or not (has_image_extension(path) or posixpath.isabs(path)):
            return None
        location = label_file.location.parent / path
        try:
            if not location.info().is_file:
                return None
        except OSError:  # a name too long for the disk, or a folder that may not be entered
            return None
        file = single_file(location)._replace(parts=tuple(composed(path).split("/")))
        return file if is_image(file) else None
