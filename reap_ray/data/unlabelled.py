"""The images to label, from the files and folders that a user names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location, user_cache
from reap_ray.data.file_types import is_image, is_note, why_unread
from reap_ray.data.image_set import ImageSet, Skipped
from reap_ray.data.layouts.listing import Record
from reap_ray.data.scan import scan
from reap_ray.data.tree import File, single_file, walk, walk_disk
from reap_ray.runs.data_summary import PixelMapping


class FoundImage(NamedTuple):
    path: str
    """For people: it starts as the user's own does."""
    file: File


def find_images(names: Sequence[str]) -> Iterator[FoundImage | Skipped]:
    """Each image, and each other file with the reason. Checked at once, listed lazily.

    A file that may be a picture of an unsupported type counts as `damaged`; a note does not.
    """
    for name in names:
        if not Location.of(name).exists():
            raise InputError(f"{name} does not exist. Give image files or folders.")
    return (found for name in names for found in find_image_files(name))


def find_image_files(name: str) -> Iterator[FoundImage | Skipped]:
    location = Location.of(name)
    if not location.is_folder():
        yield FoundImage(name, single_file(location))
        return
    for file in walk_disk(location) if location.is_local else walk(location):
        inner = file.location.path.removeprefix(location.path).lstrip("/")
        path = str(Path(name, inner) if location.is_local else file.location)
        if is_image(file):
            yield FoundImage(path, file)
        else:
            yield Skipped(path, why_unread(inner), damaged=not is_note(inner))


def open_found(found: Iterable[FoundImage], pixels: PixelMapping) -> list[ImageSet]:
    """Checked, with no labels: a set for each file system that they lie on."""
    by_system, sets = defaultdict[str, list[Record]](list), []
    for _, file in found:
        record = Record.of(file, "")._replace(name=str(file.location))
        by_system[replace(file.location, path="").uri].append(record)
    for records in by_system.values():
        home = records[0].location.parent
        checked = scan(records, home, user_cache(), pixels, fit_range=False, keep_blank=False)
        sets.append(ImageSet(home, checked.table, "unlabelled", (*checked.bad,), pixels).ordered())
    return sets
