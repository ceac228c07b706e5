"""Reading packed data: shards, an index, and a manifest that is written last."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reap_ray.common.errors import DamagedFileError, InputError, check_format
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress
from reap_ray.data.image_set import REPACK, ImageSet, PackDetails, Skipped
from reap_ray.migrations.packs import upgraded_index, upgraded_manifest
from reap_ray.runs.data_summary import PixelMapping

FORMAT = 3
MANIFEST = "reap-pack.json"
INDEX = "reap-index.parquet"
_IMAGES_AT_ONCE = 256


def every_image(images: ImageSet, label: str) -> Iterator[bytes]:
    progress, rows = Progress(label, len(images)), range(len(images))
    for start in rows[::_IMAGES_AT_ONCE]:
        for data in images.all_encoded(rows[start : start + _IMAGES_AT_ONCE]):
            progress.advance()
            yield data


def verify_pack(folder: Location) -> ImageSet:
    """Read every image, and raise at the first that is not as it was packed."""
    if not (folder / MANIFEST).exists():
        raise InputError(f"{folder} is not a whole pack: it has no {MANIFEST}.")
    images = read_pack(folder)
    for _ in every_image(images, "Verifying images"):
        pass
    return images


def read_manifest(folder: Location) -> dict[str, Any]:
    with suppress(DamagedFileError, KeyError, TypeError, AttributeError):
        manifest = upgraded_manifest((folder / MANIFEST).read_json())
        checksum = manifest.pop("checksum", None)
        check_format(manifest["format"], FORMAT, folder)
        if checksum == content_key(manifest):
            return manifest
    raise DamagedFileError(folder / MANIFEST, "it is not as it was written", REPACK)


def read_index(folder: Location) -> pa.Table:
    table = upgraded_index((folder / INDEX).read_table())
    return table.combine_chunks()  # or `take` would, each time


def read_pack(folder: Location) -> ImageSet:
    manifest = read_manifest(folder)
    sizes = folder.file_sizes()
    for name, size in manifest["bytes"].items():
        if sizes.get(name) != size:
            raise DamagedFileError(folder / name, "it is missing or truncated", REPACK)
    try:
        table = read_index(folder)
        is_right = ImageSet(folder, table, "pack").fingerprint == manifest["fingerprint"]
    except (DamagedFileError, KeyError):
        is_right = False
    if not is_right:
        raise DamagedFileError(folder / INDEX, "it does not fit the manifest", REPACK)
    files = pc.binary_join_element_wise(folder.path, table["file"], "/")
    table = table.set_column(table.schema.get_field_index("file"), "file", files)
    skipped = tuple(Skipped(**row) for row in manifest["skipped"])
    pixels = PixelMapping.model_validate(manifest["pixels"])
    details = PackDetails(content_key(manifest), manifest.get("short_side"))
    return ImageSet(folder, table, "pack", skipped, pixels, pack=details)
