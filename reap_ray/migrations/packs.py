"""Packs of format 1, which had no checksums or pixel mapping, and of 2, which had no groups."""

from typing import Any

import pyarrow as pa

from reap_ray.common.keys import content_key


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Any other that lacks its checksum is left so, to be refused as damaged."""
    if manifest.keys() != {"format", "fingerprint", "bytes", "skipped"}:
        return manifest
    manifest = manifest | {"pixels": None}
    return manifest | {"checksum": content_key(manifest)}


def upgraded_index(index: pa.Table) -> pa.Table:
    """A null matches no checksum, so such an image is checked by its pixels."""
    for name, value in {"crc32": pa.scalar(None, pa.uint32()), "group": pa.scalar("")}.items():
        if name not in index.schema.names:
            index = index.append_column(name, pa.repeat(value, index.num_rows))
    return index
