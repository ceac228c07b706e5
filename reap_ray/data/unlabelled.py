"""The images to label, from the files and folders that a user names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.data.file_types import has_image_extension, is_note, why_unread
from reap_ray.data.image_set import Skipped
from reap_ray.data.tree import walk, walk_disk


def find_images(names: Sequence[str]) -> Iterator[str | Skipped]:
    """Each image's path, and each other file with the reason. Checked at once, listed lazily.

    A file that may be a picture of an unsupported type counts as `damaged`; a note does not.
    """
    for name in names:
        if not Location.of(name).exists():
            raise InputError(f"{name} does not exist. Give image files or folders.")
    return (found for name in names for found in _expand(name))


def _expand(name: str) -> Iterator[str | Skipped]:
    location = Location.of(name)
    if not location.is_folder():
        yield name
        return
    for file in walk_disk(location) if location.is_local else walk(location):
        inner = file.location.path.removeprefix(location.path).lstrip("/")
        path = str(Path(name, inner) if location.is_local else file.location)
        if has_image_extension(inner):
            yield path
        else:
            yield Skipped(path, why_unread(inner), damaged=not is_note(inner))
