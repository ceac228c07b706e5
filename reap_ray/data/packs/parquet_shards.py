"""Parquet shards whose images can be read one at a time.

A shard is ordinary Parquet in Hugging Face's image layout. It is uncompressed, so each image
lies whole at a known offset, and a worker fetches it with one ranged read. That gives a full
shuffle with no buffer, on a disk or an object store.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from reap_ray.common.location import Location

SHARD_BYTES = 64 * 2**20
SHARD_PREFIX = "reap-shard-"


class Encoded(NamedTuple):
    name: str
    class_name: str
    data: bytes


class Placed(NamedTuple):
    name: str
    file: str
    offset: int
    length: int
    crc32: int


def write_shards(images: Iterable[Encoded], folder: Location) -> Iterator[Placed]:
    pending: list[Encoded] = []
    size = number = 0
    for image in images:
        pending.append(image)
        size += len(image.data)
        if size >= SHARD_BYTES:
            yield from _write_shard(pending, folder, number)
            pending, size, number = [], 0, number + 1
    if pending:
        yield from _write_shard(pending, folder, number)


def _write_shard(images: list[Encoded], folder: Location, number: int) -> Iterator[Placed]:
    table = pa.table(
        {
            "image": [{"bytes": image.data, "path": image.name} for image in images],
            "label": [image.class_name for image in images],
        }
    )
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="none", use_dictionary=False, write_statistics=False)
    content = sink.getvalue().to_pybytes()
    file = f"{SHARD_PREFIX}{number:05d}.parquet"
    (folder / file).write_bytes(content)
    end = 0
    for image in images:
        offset = content.index(image.data, end)
        end = offset + len(image.data)
        yield Placed(image.name, file, offset, len(image.data), zlib.crc32(image.data))
