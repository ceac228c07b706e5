"""The files under a folder, without the litter that operating systems and notebooks leave."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyarrow import fs

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location

Parts = tuple[str, ...]
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin"}


class File(NamedTuple):
    parts: Parts
    """The path from the walked folder, in composed Unicode whatever the disk holds."""
    location: Location
    size: int
    modified_ns: int

    @property
    def name(self) -> str:
        return "/".join(self.parts)


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def single_file(location: Location) -> File:
    info = location.info()
    return File((composed(location.name),), location, info.size, info.mtime_ns or 0)


def walk(folder: Location) -> list[File]:
    found = walk_disk(folder) if folder.is_local else _walk_store(folder)
    return sorted(found, key=lambda file: file.parts)


def walk_disk(
    folder: Location, parts: Parts = (), ancestors: frozenset[Path] = frozenset()
) -> Iterator[File]:
    """In name order. Follows links, except those that lead back up."""
    real = Path(folder.path).resolve()
    if real in ancestors:
        return
    try:
        with os.scandir(folder.path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
    for entry in entries:
        if is_litter(entry.name):
            continue
        if any(unicodedata.category(character) == "Cs" for character in entry.name):
            raise InputError(f"The name of {entry.path!a} is not UTF-8. Rename it.")
        inner, location = (*parts, composed(entry.name)), folder / entry.name
        if entry.is_dir():
            yield from walk_disk(location, inner, ancestors | {real})
        elif entry.is_file():
            status = entry.stat()
            yield File(inner, location, status.st_size, status.st_mtime_ns)
        elif entry.is_symlink():
            yield File(inner, location, 0, 0)  # dangling: the scan reports it as missing


def _walk_store(folder: Location) -> Iterator[File]:
    for info in folder.ask_about(fs.FileSelector(folder.path, recursive=True)):
        relative = info.path.removeprefix(folder.path).lstrip("/")
        parts = tuple(composed(relative).split("/"))
        if info.is_file and not any(map(is_litter, parts)):
            yield File(parts, folder / relative, info.size, info.mtime_ns or 0)
