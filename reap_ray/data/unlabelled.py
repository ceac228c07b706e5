"""The images to label, from the files and folders that a user names."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.data.address import Address
from reap_ray.data.file_types import is_image, is_note, why_unread
from reap_ray.data.image_set import SCHEMA, ImageSet, Skipped, pixel_digest
from reap_ray.data.layouts.listing import Listing, Record
from reap_ray.data.packs.reading import MANIFEST
from reap_ray.data.pixels.decoding import decode_visible
from reap_ray.data.pixels.raster import BadImageError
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


def holds_loose_files(location: Location) -> bool:
    return location.is_folder() and not (location / MANIFEST).exists()


def list_loose(address: Address, location: Location) -> Listing:
    if address.without_pixel_options() != Address(address.where):
        raise InputError(
            "Of a path's options, unlabelled images take only ::range= and ::bands=. Remove the "
            "others, and name the folder that holds the images."
        )
    if not holds_loose_files(location):
        raise InputError(f"{location} is no folder of image files. Give the one that holds them.")
    listing = Listing("unlabelled", "")
    for found in find_image_files(location.uri):
        if isinstance(found, FoundImage):
            listing.records.append(Record.of(found.file, ""))
        else:
            listing.skipped.append(found)
    if not listing.records and not any(each.damaged for each in listing.skipped):
        raise InputError(f"Found no images in {location}. Give a folder that holds some.")
    return listing


def open_found(found: Iterable[FoundImage], pixels: PixelMapping) -> list[ImageSet]:
    """With no labels: a set for each file system that they lie on.

    Every file is decoded, so that cached features never stand for one that has been replaced.
    """
    by_system, sets = defaultdict[str, list[Location]](list), []
    for _, file in found:
        by_system[replace(file.location, path="").uri].append(file.location)
    for files in by_system.values():
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            read = list(pool.map(partial(_row, pixels=pixels), files))
        table = pa.Table.from_pylist([row for row in read if isinstance(row, dict)], SCHEMA)
        bad = tuple(row for row in read if isinstance(row, Skipped))
        sets.append(ImageSet(files[0], table, "unlabelled", bad, pixels).ordered())
    return sets


def _row(file: Location, pixels: PixelMapping) -> dict[str, object] | Skipped:
    try:
        image = decode_visible(data := file.read_bytes(), pixels)
    except (BadImageError, OSError) as error:
        return Skipped(str(file), getattr(error, "strerror", None) or str(error), damaged=True)
    place = {"name": str(file), "file": file.path, "offset": 0, "length": len(data)}
    content = {"digest": pixel_digest(image), "crc32": zlib.crc32(data)}
    return (
        place
        | content
        | {"class_name": "", "group": "", "width": image.width, "height": image.height}
    )
