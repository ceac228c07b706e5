"""Writing a pack, or repairing one from its original images."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reap_ray.common.errors import DamagedFileError, InputError
from reap_ray.common.guard import OutputFolder, followed
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.data.batches import prefetched
from reap_ray.data.image_set import SCHEMA, ImageSet
from reap_ray.data.packs import FORMAT, INDEX, MANIFEST, every_image, read_manifest, verify_pack
from reap_ray.data.parquet_shards import SHARD_PREFIX, Encoded, write_shards
from reap_ray.data.shrinking import Shrinking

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
    known = _fingerprints_of(folder)
    # A shrunk pack without its manifest is known only by its own pixels, which take the work.
    may_match_later = shrinking and known and not _whole_manifest(folder)
    if known is not None and made_from not in known and not may_match_later:
        raise _another_pack(folder)
    if known and made_from in known and _is_whole_pack_of(images, folder):
        return

    with output.filling() as staged:
        packed = _write_images(images, staged, shrinking)
        if known and not known & {made_from, packed.fingerprint}:
            raise _another_pack(folder)
        (staged / INDEX).write_table(packed.table)
        sizes = staged.file_sizes()
        manifest = {
            "format": FORMAT,
            "fingerprint": packed.fingerprint,
            "pixels": images.pixels.stored(),
            "bytes": {name: sizes[name] for name in [*_shards_of(packed), INDEX]},
            "skipped": [entry._asdict() for entry in images.skipped],
        }
        if sides := [e.short_side for e in (shrinking, images.pack) if e and e.short_side]:
            manifest |= {"short_side": min(sides), "made_from": made_from}
        (staged / MANIFEST).write_json(manifest | {"checksum": content_key(manifest)})


def _whole_manifest(folder: Location) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, DamagedFileError):
        return read_manifest(folder)
    return None


def _fingerprints_of(folder: Location) -> set[str] | None:
    """What shows which images a pack is of. None if no pack was ever finished there."""
    if not (folder / MANIFEST).exists() and not (folder / INDEX).exists():
        return None
    if manifest := _whole_manifest(folder):
        return {manifest[key] for key in ("fingerprint", "made_from") if key in manifest}
    with suppress(FileNotFoundError, DamagedFileError, KeyError):
        return {ImageSet(folder, (folder / INDEX).read_table(), "pack").fingerprint}
    return set()


def _another_pack(folder: Location) -> InputError:
    return InputError(
        f"{folder} already holds another pack, or one too damaged to tell. Remove it, or choose a "
        "new folder."
    )


def _is_whole_pack_of(images: ImageSet, folder: Location) -> bool:
    if not (folder / MANIFEST).exists():
        return False
    try:
        packed = verify_pack(folder)
    except DamagedFileError as error:
        if images.pack and followed(images.home) == followed(folder):  # it is its only source
            raise
        log.info(f"{error.file} is damaged, so the pack is written again.")
        return False
    if packed.counts != images.counts:
        raise _another_pack(folder)
    return not any(images.groups) or _grouping(packed) == _grouping(images)


def _grouping(images: ImageSet) -> dict[str, str]:
    return dict(zip(images.table["name"].to_pylist(), images.groups, strict=True))


def _shards_of(packed: ImageSet) -> list[str]:
    return sorted(pc.unique(packed.table["file"]).to_pylist())


def _write_images(images: ImageSet, folder: Location, shrinking: Shrinking | None) -> ImageSet:
    """Returns them with the index of the new shards."""
    columns: dict[str, list[Any]] = defaultdict(list)

    def contents() -> Iterator[bytes]:
        originals = every_image(images, "Packing images")
        if not shrinking:
            yield from originals
            return
        shrink, threads = shrinking.apply, min(32, os.cpu_count() or 1)
        for stored in prefetched(lambda each: shrink(images, *each), enumerate(originals), threads):
            for column in ("digest", "width", "height"):
                columns[column].append(getattr(stored, column))
            columns["crc32"].append(zlib.crc32(stored.data))
            yield stored.data

    names, classes = ((each.as_py() for each in images.table[key]) for key in Encoded._fields[:2])
    for placed in write_shards(map(Encoded, names, classes, contents()), folder):
        for column in ("file", "offset", "length"):
            columns[column].append(getattr(placed, column))
    table = pa.table(
        {
            field.name: pa.array(columns[field.name], field.type)
            if field.name in columns
            else images.table[field.name]
            for field in SCHEMA
            if field.name in columns or field.name in images.table.schema.names
        }
    )
    packed = ImageSet(folder, table, "pack")
    return packed.ordered() if shrinking else packed
