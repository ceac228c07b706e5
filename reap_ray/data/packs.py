"""Packed data: shards, an index, and a manifest that is written last."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reap_ray.common.errors import DamagedFileError, InputError, check_format
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location, require_writable
from reap_ray.common.progress import Progress, log
from reap_ray.common.throttling import with_back_off
from reap_ray.data.batches import prefetched
from reap_ray.data.image_set import REPACK, SCHEMA, ImageSet, PackDetails, Skipped
from reap_ray.data.parquet_shards import SHARD_PREFIX, Encoded, write_shards
from reap_ray.data.shrinking import Shrinking
from reap_ray.runs.data_summary import PixelMapping

FORMAT = 2
MANIFEST = "reap-pack.json"
_INDEX = "reap-index.parquet"
_IMAGES_AT_ONCE = 256


def write_pack(images: ImageSet, folder: Location, shrinking: Shrinking | None = None) -> None:
    """Packing again leaves a whole pack alone, and replaces a damaged or unfinished one."""
    if shrinking and images.pixels.bands:
        raise InputError(
            "--short-side cannot be used with ::bands=, since the pack would no longer hold the "
            "bands that the option names. Pack these images whole."
        )
    require_writable(folder)
    made_from = content_key(images.fingerprint, *shrinking) if shrinking else images.fingerprint
    if (folder / MANIFEST).exists() and _is_whole_pack_of(images, made_from, folder):
        return
    leftovers = folder.children() if folder.is_folder() else [folder] * folder.exists()
    if not all(child.name.startswith((SHARD_PREFIX, _INDEX, MANIFEST)) for child in leftovers):
        raise InputError(f"{folder} already exists and is not empty. Choose a new folder.")
    for child in sorted(leftovers, key=lambda child: child.name != MANIFEST):
        child.delete()  # the manifest first: without it, nothing opens the folder

    packed = _write_images(images, folder, shrinking)
    with_back_off((folder / _INDEX).write_table)(packed.table)
    sizes = folder.file_sizes()
    manifest = {
        "format": FORMAT,
        "fingerprint": packed.fingerprint,
        "pixels": images.pixels.stored(),
        "bytes": {name: sizes[name] for name in [*_shards_of(packed), _INDEX]},
        "skipped": [entry._asdict() for entry in images.skipped],
    }
    if sides := [each.short_side for each in (shrinking, images.pack) if each and each.short_side]:
        manifest |= {"short_side": min(sides), "made_from": made_from}
    with_back_off((folder / MANIFEST).write_json)(manifest | {"checksum": content_key(manifest)})


def _shards_of(packed: ImageSet) -> list[str]:
    return sorted(pc.unique(packed.table["file"]).to_pylist())


def _write_images(images: ImageSet, folder: Location, shrinking: Shrinking | None) -> ImageSet:
    """Returns them with the index of the new shards."""
    columns: dict[str, list[Any]] = defaultdict(list)

    def contents() -> Iterator[bytes]:
        originals = _every_image(images, "Packing images")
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


def _every_image(images: ImageSet, label: str) -> Iterator[bytes]:
    progress, rows = Progress(label, len(images)), range(len(images))
    for start in rows[::_IMAGES_AT_ONCE]:
        for data in images.all_encoded(rows[start : start + _IMAGES_AT_ONCE]):
            progress.advance()
            yield data


def _is_whole_pack_of(images: ImageSet, made_from: str, folder: Location) -> bool:
    another = InputError(f"{folder} already holds another pack. Remove it, or choose a new folder.")
    try:
        manifest = _manifest(folder)
        if made_from not in (manifest["fingerprint"], manifest.get("made_from")):
            raise another
        if verify_pack(folder).counts != images.counts:
            raise another
    except DamagedFileError as error:
        if images.layout == "pack" and images.home == folder:  # it is its own only source
            raise
        log.warning(f"{error.file} is damaged, so the pack is written again.")
        return False
    return True


def verify_pack(folder: Location) -> ImageSet:
    """Read every image, and raise at the first that is not as it was packed."""
    if not (folder / MANIFEST).exists():
        raise InputError(f"{folder} is not a whole pack: it has no {MANIFEST}.")
    images = read_pack(folder)
    for _ in _every_image(images, "Verifying images"):
        pass
    return images


def _manifest(folder: Location) -> dict[str, Any]:
    with suppress(DamagedFileError, KeyError, TypeError, AttributeError):
        manifest: dict[str, Any] = (folder / MANIFEST).read_json()
        checksum = manifest.pop("checksum", None)
        check_format(manifest["format"], FORMAT, folder)
        is_first_format = manifest.keys() == {"format", "fingerprint", "bytes", "skipped"}
        if checksum == content_key(manifest) or (checksum is None and is_first_format):
            return manifest
    raise DamagedFileError(folder / MANIFEST, "it is not as it was written", REPACK)


def read_pack(folder: Location) -> ImageSet:
    manifest = _manifest(folder)
    sizes = folder.file_sizes()
    for name, size in manifest["bytes"].items():
        if sizes.get(name) != size:
            raise DamagedFileError(folder / name, "it is missing or truncated", REPACK)
    try:
        table = (folder / _INDEX).read_table().combine_chunks()  # or `take` would, each time
        is_right = ImageSet(folder, table, "pack").fingerprint == manifest["fingerprint"]
    except (DamagedFileError, KeyError):
        is_right = False
    if not is_right:
        raise DamagedFileError(folder / _INDEX, "it does not fit the manifest", REPACK)
    files = pc.binary_join_element_wise(folder.path, table["file"], "/")
    table = table.set_column(table.schema.get_field_index("file"), "file", files)
    skipped = tuple(Skipped(**row) for row in manifest["skipped"])
    pixels = PixelMapping.from_stored(manifest.get("pixels"))
    details = PackDetails(content_key(manifest), manifest.get("short_side"))
    return ImageSet(folder, table, "pack", skipped, pixels, pack=details)
