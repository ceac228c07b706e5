"""Packed data: shards, an index, and a manifest that is written last."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reap_ray.common.errors import DamagedFileError, InputError, check_format
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location, require_writable
from reap_ray.common.progress import Progress, log
from reap_ray.data.batches import prefetched
from reap_ray.data.image_set import REPACK, ImageSet, Skipped
from reap_ray.data.parquet_shards import SHARD_PREFIX, Encoded, write_shards
from reap_ray.runs.data_summary import PixelMapping

FORMAT = 2
MANIFEST = "reap-pack.json"
_INDEX = "reap-index.parquet"


def write_pack(images: ImageSet, folder: Location) -> None:
    """Packing again leaves a whole pack alone, and replaces a damaged or unfinished one."""
    require_writable(folder)
    if (folder / MANIFEST).exists() and _is_whole_pack_of(images, folder):
        return
    leftovers = folder.children() if folder.is_folder() else [folder] * folder.exists()
    if not all(child.name.startswith((SHARD_PREFIX, _INDEX, MANIFEST)) for child in leftovers):
        raise InputError(f"{folder} already exists and is not empty. Choose a new folder.")
    for child in sorted(leftovers, key=lambda child: child.name != MANIFEST):
        child.delete()  # the manifest first: without it, nothing opens the folder

    def encoded() -> Iterator[Encoded]:
        progress = Progress("Packing images", len(images))
        for index in range(len(images)):
            name, class_name = (images.table[key][index].as_py() for key in ("name", "class_name"))
            yield Encoded(name, class_name, images.encoded(index))
            progress.advance()

    placed = list(write_shards(encoded(), folder))
    table = images.table
    for column in ("file", "offset", "length"):
        values = pa.array([getattr(row, column) for row in placed], table[column].type)
        table = table.set_column(table.schema.get_field_index(column), column, values)
    (folder / _INDEX).write_table(table)
    shards = dict.fromkeys(row.file for row in placed)
    manifest = {
        "format": FORMAT,
        "fingerprint": images.fingerprint,
        "pixels": images.pixels.stored(),
        "bytes": {name: (folder / name).info().size for name in [*shards, _INDEX]},
        "skipped": [entry._asdict() for entry in images.skipped],
    }
    (folder / MANIFEST).write_json(manifest | {"checksum": content_key(manifest)})


def _is_whole_pack_of(images: ImageSet, folder: Location) -> bool:
    another = InputError(f"{folder} already holds another pack. Remove it, or choose a new folder.")
    try:
        if _manifest(folder)["fingerprint"] != images.fingerprint:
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
    progress = Progress("Verifying images", len(images))
    for _ in prefetched(images.encoded, range(len(images)), threads=1 if folder.is_local else 16):
        progress.advance()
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
    for name, size in manifest["bytes"].items():
        if (folder / name).info().size != size:
            raise DamagedFileError(folder / name, "it is missing or truncated", REPACK)
    try:
        table = (folder / _INDEX).read_table()
        is_right = ImageSet(folder, table, "pack").fingerprint == manifest["fingerprint"]
    except (DamagedFileError, KeyError):
        is_right = False
    if not is_right:
        raise DamagedFileError(folder / _INDEX, "it does not fit the manifest", REPACK)
    files = pc.binary_join_element_wise(folder.path, table["file"], "/")
    table = table.set_column(table.schema.get_field_index("file"), "file", files)
    skipped = tuple(Skipped(**row) for row in manifest["skipped"])
    return ImageSet(
        folder, table, "pack", skipped, PixelMapping.from_stored(manifest.get("pixels"))
    )
