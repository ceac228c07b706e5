"""Encoded images from an object store, in as few requests as possible."""

import posixpath
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.throttling import with_back_off
from reap_ray.data.store.shard_cache import ShardCache

READS_AT_ONCE = 16
# Fetching this many needless bytes costs less than another request.
_MOST_BYTES_BETWEEN = 64 * 2**10
_MOST_BYTES_A_REQUEST = 8 * 2**20


class Span(NamedTuple):
    """Where an encoded image lies."""

    file: str
    offset: int
    length: int

    @property
    def end(self) -> int:
        return self.offset + self.length


class StoreReader:
    """Opening a remote file costs a request of its own, so each shard stays open."""

    def __init__(self, cache: ShardCache | None = None, pack_key: str = "") -> None:
        self._cache, self._pack_key = cache, pack_key
        self._shards: dict[str, pa.NativeFile] = {}
        self._opening: dict[str, threading.Lock] = {}

    def __reduce__(self) -> tuple:
        return StoreReader, (self._cache, self._pack_key)

    def read(self, file: Location, offset: int, length: int) -> bytes:
        is_shard = offset > 0  # the image of a file that holds only one starts at its start
        if file.is_local or not is_shard:
            return file.read_bytes(offset, length)
        return self._read_shard(file, offset, length)

    def read_many(
        self, home: Location, spans: Sequence[Span], is_right: Callable[[int, bytes], bool]
    ) -> list[bytes | FileNotFoundError]:
        """`is_right` judges what the cache holds for the span at a position."""
        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            found: dict[Span, bytes | FileNotFoundError] = {}
            if self._cache:
                checks = (partial(is_right, position) for position in range(len(spans)))
                copies = pool.map(partial(self._read_copy, self._cache, home), spans, checks)
                found = {span: data for span, data in zip(spans, copies, strict=True) if data}
            groups = _neighbours(sorted(set(spans) - found.keys()))
            for fetched in pool.map(partial(self._read_together, home), groups):
                found |= fetched
        return [found[span] for span in spans]

    def _read_together(
        self, home: Location, spans: list[Span]
    ) -> dict[Span, bytes | FileNotFoundError]:
        start, end = spans[0].offset, max(span.end for span in spans)
        try:
            data = self.read(replace(home, path=spans[0].file), start, end - start)
        except FileNotFoundError as error:
            return dict.fromkeys(spans, error)
        return {span: data[span.offset - start : span.end - start] for span in spans}

    def _read_copy(
        self, cache: ShardCache, home: Location, span: Span, is_right: Callable[[bytes], bool]
    ) -> bytes | None:
        key = content_key(self._pack_key, posixpath.basename(span.file))
        if (data := cache.read(key, span.offset, span.length)) is None:
            file = replace(home, path=span.file)
            size = with_back_off(lambda: self._open(file).size())
            cache.add(key, size, lambda: self._read_shard(file, 0, size()))
            data = cache.read(key, span.offset, span.length)
        if data is None or is_right(data):
            return data
        cache.discard(key)
        return None

    @with_back_off
    def _read_shard(self, file: Location, offset: int, length: int) -> bytes:
        shard = self._open(file)
        try:
            return bytes(shard.read_at(length, offset))
        except OSError as error:
            # Deleted since it was opened. The second code is for a 404 with no readable body.
            if "NO_SUCH_KEY" in str(error) or "RESOURCE_NOT_FOUND" in str(error):
                raise FileNotFoundError(f"{file} no longer exists") from None
            raise

    def _open(self, file: Location) -> pa.NativeFile:
        with self._opening.setdefault(file.path, threading.Lock()):
            if file.path not in self._shards:
                self._shards[file.path] = file.filesystem.open_input_file(file.path)
            return self._shards[file.path]


def _neighbours(spans: list[Span]) -> list[list[Span]]:
    """Sorted spans, in groups that one request can fetch."""
    groups: list[list[Span]] = []
    for span in spans:
        if (
            groups
            and span.file == groups[-1][0].file
            and span.offset - groups[-1][-1].end <= _MOST_BYTES_BETWEEN
            and span.end - groups[-1][0].offset <= _MOST_BYTES_A_REQUEST
        ):
            groups[-1].append(span)
        else:
            groups.append([span])
    return groups
