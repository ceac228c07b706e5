"""Writing a pack, or repairing one from its original images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reap_ray.common.errors import DamagedFileError, InputError
from reap_ray.common.guard import OutputFolder, followed, is_free
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.common.seal import checksum
from reap_ray.data.image_set import SCHEMA, ImageSet
from reap_ray.data.loading.batches import prefetched
from reap_ray.data.packs.parquet_shards import SHARD_PREFIX, Encoded, write_shards
from reap_ray.data.packs.reading import (
    FORMAT,
    INDEX,
    MANIFEST,
    every_image,
    read_index,
    read_manifest,
    verify_pack,
)
from reap_ray.data.packs.shrinking import Shrinking

_SHARD = re.compile(rf"{SHARD_PREFIX}\d+\.parquet")


def claim_pack(folder: Location) -> OutputFolder:
    """It may hold a pack already. Whether that is of the same images shows only later."""
    names = [child.name for child in folder.children()] if folder.is_folder() else []
    earlier = [name for name in names if name in (MANIFEST, INDEX) or _SHARD.fullmatch(name)]
    return OutputFolder.claim(folder, last=MANIFEST, earlier=earlier)


def write_pack(images: ImageSet, folder: Location, shrinking: Shrinking | None = None) -> None:
    """Packing the same images again leaves a whole pack alone, and replaces a damaged one."""
    if shrinking and images.pixels.bands:
        raise InputError(
            "--short-side cannot be used with ::bands=, since the pack would no longer hold the "
            "bands that the option names. Pack these images whole."
        )
    output = claim_pack(folder)
    made_from = content_key(images.fingerprint, *shrinking) if shrinking else images.fingerprint
    manifest, indexed = _whole_manifest(folder), _indexed(folder)
    if manifest and made_from not in (manifest["fingerprint"], manifest.get("made_from")):
        raise _another_pack(folder)
    if indexed is not None and indexed.counts != images.counts:
        raise _another_pack(folder)
    is_whole = bool(manifest) and _is_whole(folder, images)
    # A whole pack may have groups that are not asked for, but a repair would lose them.
    groups_count = any(images.groups) or not is_whole
    if indexed is not None and groups_count and _grouping(indexed) != _grouping(images):
        raise InputError(
            f"{folder} holds these images with other groups. Give the ::group= that it was packed "
            "with, or choose a new folder."
        )
    if is_whole:
        return

    with output.filling() as staged:
        packed = _write_images(images, staged, shrinking)
        if not manifest and not _loses_nothing(folder, indexed, staged, packed):
            raise _another_pack(folder)
        (staged / INDEX).write_table(packed.table)
        sizes = staged.file_sizes()
        described = {
            "format": FORMAT,
            "fingerprint": packed.fingerprint,
            "pixels": images.pixels.stored(),
            "bytes": {name: sizes[name] for name in [*_shards_of(packed), INDEX]},
            "skipped": [entry._asdict() for entry in images.skipped],
        }
        if sides := [e.short_side for e in (shrinking, images.pack) if e and e.short_side]:
            described |= {"short_side": min(sides), "made_from": made_from}
        (staged / MANIFEST).write_json(described | {"checksum": content_key(described)})


def _whole_manifest(folder: Location) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, DamagedFileError):
        return read_manifest(folder)
    return None


def _indexed(folder: Location) -> ImageSet | None:
    """What its index lists, if that can be read."""
    with suppress(FileNotFoundError, DamagedFileError):
        table = read_index(folder)
        if {"name", "class_name", "digest"} <= set(table.schema.names):
            return ImageSet(folder, table, "pack")
    return None


def _loses_nothing(
    folder: Location, indexed: ImageSet | None, staged: Location, packed: ImageSet
) -> bool:
    """Whether a new pack holds the images of one that has no whole manifest."""
    if indexed is not None:
        return indexed.fingerprint == packed.fingerprint
    shards = [file for file in folder.children() if _SHARD.fullmatch(file.name)]
    if not shards:
        return is_free(folder)
    return all(
        (staged / old.name).exists() and checksum(staged / old.name) == checksum(old)
        for old in shards
    )


def _another_pack(folder: Location) -> InputError:
    return InputError(
        f"{folder} already holds another pack, or one too damaged to tell. Remove it, or choose a "
        "new folder."
    )


def _is_whole(folder: Location, source: ImageSet) -> bool:
    try:
        verify_pack(folder)
    except DamagedFileError as error:
        if source.pack and followed(source.home) == followed(folder):  # it is its only source
            raise
        log.info(f"{error.file} is damaged, so the pack is written again.")
        return False
    return True


def _grouping(images: ImageSet) -> dict[str, str]:
    pairs = zip(images.table["name"].to_pylist(), images.groups, strict=True)
    return {name: group for name, group in pairs if group}


def _shards_of(packed: ImageSet) -> list[str]:
    return sorted(pc.unique(packed.table["file"]).to_pylist())


def _write_images(images: ImageSet, folder: Location, shrinking: Shrinking | None) -> ImageSet:
    """Returns them with the index of the new shards."""
    changed: dict[str, list[Any]] = defaultdict(list)

    def contents() -> Iterator[bytes]:
        originals = every_image(images, "Packing images")
        if not shrinking:
            yield from originals
            return
        shrink, threads = shrinking.apply, min(32, os.cpu_count() or 1)
        for stored in prefetched(lambda each: shrink(images, *each), enumerate(originals), threads):
            for column in ("digest", "width", "height"):
                changed[column].append(getattr(stored, column))
            yield stored.data

    names, classes = ((each.as_py() for each in images.table[key]) for key in Encoded._fields[:2])
    for placed in write_shards(map(Encoded, names, classes, contents()), folder):
        for column in ("file", "offset", "length", "crc32"):
            changed[column].append(getattr(placed, column))
    table = pa.table({name: images.table[name] for name in SCHEMA.names} | changed, schema=SCHEMA)
    packed = ImageSet(folder, table, "pack")
    return packed.ordered() if shrinking else packed
