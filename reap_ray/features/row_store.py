"""The files in which features and episodes' answers are cached."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from reap_ray.common.errors import DamagedFileError, ReapError
from reap_ray.common.guard import OwnFiles
from reap_ray.common.location import Location
from reap_ray.common.progress import log

VERSION = 4
"""Part of every key. Raise it when a change to the code changes what would be stored."""
Value = TypeVar("Value")


class DamagedEntryError(ReapError):
    """Part of the cache was damaged, and has been deleted so that it can be computed again."""


def discard(entry: Location) -> None:
    """A file, or a store's folder."""
    OwnFiles(entry, r"(\d+-\d+|parts)\.parquet").delete()
    entry.delete()


@contextmanager
def discarding_if_damaged(entry: Location) -> Iterator[None]:
    try:
        yield
    except (DamagedFileError, FileNotFoundError, KeyError, ValueError, AttributeError):
        discard(entry)
        raise DamagedEntryError(f"{entry} was damaged, and has to be computed again.") from None


def despite_damage(compute: Callable[[], Value]) -> Value:
    """Again after each damaged entry, which `compute` must then fill."""
    damage = set()
    while True:
        try:
            return compute()
        except DamagedEntryError as error:
            if str(error) in damage:
                raise ReapError(f"{error} It was damaged twice, so check the disk.") from None
            damage.add(str(error))
            log.info(str(error))


def write_note(file: Location, value: object) -> None:
    """A small JSON value, inside Parquet for the sake of its checksum."""
    file.write_table(pa.table({"json": [json.dumps(value)]}))


def read_note(file: Location) -> Any:
    return json.loads(file.read_table()["json"][0].as_py())


@dataclass(frozen=True)
class RowStore:
    """Numbered rows of equal length, in files that each hold a range of them.

    Ranges may overlap after a resume with another shard size; each row is read once.
    """

    folder: Location

    def _files(self) -> list[tuple[range, Location]]:
        named = ((re.fullmatch(r"(\d+)-(\d+)\.parquet", f.name), f) for f in self.folder.children())
        return [(range(int(name[1]), int(name[2])), file) for name, file in named if name]

    def missing(self, count: int, shard_size: int) -> list[range]:
        """The rows below `count` that no file holds, as ranges of at most `shard_size`."""
        self.folder.make_folder()
        done = np.zeros(count + 2, dtype=bool)
        done[[0, -1]] = True
        for rows, _ in self._files():
            done[rows.start + 1 : rows.stop + 1] = True
        gaps = np.flatnonzero(np.diff(done)).reshape(-1, 2).tolist()
        return [
            range(first, min(first + shard_size, stop))
            for start, stop in gaps
            for first in range(start, stop, shard_size)
        ]

    def write(self, rows: range, values: Tensor) -> None:
        flat, width = values.flatten().numpy(), values.shape[1]
        if values.dtype == torch.int8:  # Parquet would widen each byte to 32 bits and back
            column = pa.Array.from_buffers(pa.binary(width), len(rows), [None, pa.py_buffer(flat)])
        else:
            column = pa.FixedSizeListArray.from_arrays(flat, width)
        file = self.folder / f"{rows.start:09d}-{rows.stop:09d}.parquet"
        file.write_table(pa.table({"values": column}))

    def read(self, count: int) -> Tensor:
        parts, filled = [], 0
        for rows, file in self._files():
            if rows.start <= filled < min(rows.stop, count):
                with discarding_if_damaged(file):
                    column = file.read_table()["values"].combine_chunks()
                    values = _flat(column).reshape(len(rows), _width(column))
                parts.append(values[filled - rows.start :])
                filled = rows.stop
        if filled < count:
            raise DamagedEntryError(
                f"{self.folder} lost row {filled}, which has to be computed again."
            )
        return torch.from_numpy(np.concatenate(parts)[:count])


Key = TypeVar("Key")
Store = TypeVar("Store", bound=RowStore)


def missing_by_rows(
    stores: Mapping[Key, Store], count: int, shard_size: int
) -> dict[range, dict[Key, Store]]:
    """Each range with the stores that lack it, so that one piece of work can serve them all."""
    by_rows: dict[range, dict[Key, Store]] = {}
    for key, store in stores.items():
        for rows in store.missing(count, shard_size):
            by_rows.setdefault(rows, {})[key] = store
    return by_rows


def _width(column: pa.Array) -> int:
    kind = column.type
    return int(kind.byte_width if pa.types.is_fixed_size_binary(kind) else kind.list_size)


def _flat(column: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_binary(column.type):
        return np.frombuffer(column.buffers()[1], np.int8, len(column) * column.type.byte_width)
    return column.flatten().to_numpy()
