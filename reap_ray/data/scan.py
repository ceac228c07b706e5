"""Decode every image once, in parallel, to find damage early and to hash the pixels."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress
from reap_ray.data.decoding import BadImageError, decode
from reap_ray.data.image_set import DIGEST_BYTES, SCHEMA, Skipped
from reap_ray.data.layouts.listing import Record

_VERSION = 1
_CHUNK = 512


class _Finding(NamedTuple):
    digest: bytes | None = None
    width: int = 0
    height: int = 0
    problem: str | None = None


def _examine(record: Record) -> _Finding:
    try:
        image = decode(record.location.read_bytes(record.offset, record.length))
    except FileNotFoundError:
        return _Finding(problem="missing")
    except (BadImageError, PermissionError) as error:
        return _Finding(problem=str(error))
    hasher = hashlib.sha256(repr(image.size).encode())
    hasher.update(image.tobytes())
    return _Finding(hasher.digest()[:DIGEST_BYTES], image.width, image.height)


def _identity(record: Record) -> str:
    return f"{record.location}|{record.offset}|{record.length}|{record.modified_ns}"


def scan(
    records: list[Record], origin: Location, cache: Location
) -> tuple[pa.Table, list[Skipped]]:
    """The good images as a table, and the bad ones. Unchanged good files are not read again."""
    stored = cache / "scans" / f"{content_key(_VERSION, str(origin))}.parquet"
    known: dict[str, _Finding] = {}
    with suppress(OSError, pa.ArrowException):
        for row in stored.read_table().to_pylist():
            known[row["identity"]] = _Finding(row["digest"], row["width"], row["height"])
    if fresh := [record for record in records if _identity(record) not in known]:
        progress = Progress(f"Checking images in {origin.name}", len(fresh))
        threads = min(32, os.cpu_count() or 1) if origin.is_local else 16
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(fresh), _CHUNK):
                chunk = fresh[start : start + _CHUNK]
                known.update(zip(map(_identity, chunk), pool.map(_examine, chunk), strict=True))
                progress.advance(len(chunk))
        good = [
            {"identity": key, **found._asdict()} for key, found in known.items() if found.digest
        ]
        with suppress(OSError):  # a read-only cache costs time, nothing else
            stored.write_table(pa.Table.from_pylist(good))

    rows, bad = [], []
    for record in records:
        finding = known[_identity(record)]
        if finding.problem:
            bad.append(Skipped(record.name, finding.problem, True))
        else:
            rows.append({**record._asdict(), **finding._asdict(), "file": record.location.path})
    return pa.Table.from_pylist(rows, SCHEMA), bad
