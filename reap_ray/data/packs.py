"""Packed data: shards, an index, and a manifest that is written last."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from reap_ray.common.errors import InputError, check_format
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress
from reap_ray.data.image_set import ImageSet, Skipped
from reap_ray.data.parquet_shards import SHARD_PREFIX, Encoded, write_shards
from reap_ray.runs.data_summary import PixelMapping

FORMAT = 2
MANIFEST = "reap-pack.json"
_INDEX = "reap-index.parquet"


def write_pack(images: ImageSet, folder: Location) -> None:
    """Until the manifest exists nothing opens the folder, and packing again replaces it."""
    if (folder / MANIFEST).exists():
        if (folder / MANIFEST).read_json().get("fingerprint") == images.fingerprint:
            stored = read_pack(folder)
            if stored.counts == images.counts:
                return
        raise InputError(f"{folder} already holds another pack. Remove it, or choose a new folder.")
    leftovers = folder.children() if folder.is_folder() else [folder] * folder.exists()
    if not all(child.name.startswith((SHARD_PREFIX, _INDEX)) for child in leftovers):
        raise InputError(f"{folder} already exists and is not empty. Choose a new folder.")
    for child in leftovers:
        child.delete()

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
    (folder / MANIFEST).write_json(
        {
            "format": FORMAT,
            "fingerprint": images.fingerprint,
            "pixels": images.pixels.stored(),
            "bytes": {name: (folder / name).info().size for name in [*shards, _INDEX]},
            "skipped": [entry._asdict() for entry in images.skipped],
        }
    )


def read_pack(folder: Location) -> ImageSet:
    manifest = (folder / MANIFEST).read_json()
    check_format(manifest.get("format"), FORMAT, folder)
    for name, size in manifest["bytes"].items():
        if (folder / name).info().size != size:
            raise InputError(f"{folder / name} is missing or truncated. Copy or pack it again.")
    table = (folder / _INDEX).read_table()
    files = pc.binary_join_element_wise(folder.path, table["file"], "/")
    table = table.set_column(table.schema.get_field_index("file"), "file", files)
    skipped = tuple(Skipped(**row) for row in manifest["skipped"])
    return ImageSet(
        folder, table, "pack", skipped, PixelMapping.from_stored(manifest.get("pixels"))
    )
