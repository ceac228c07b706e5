"""The one table behind every layout."""

import hashlib
import posixpath
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from reap_ray.common.errors import DamagedFileError, InputError, first_line, name_some
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.data.pixels.decoding import decode
from reap_ray.data.pixels.raster import BadImageError
from reap_ray.data.store.reader import Span, StoreReader
from reap_ray.data.store.shard_cache import ShardCache
from reap_ray.runs.data_summary import NEW_MAPPING, DataSummary, PixelMapping

DIGEST_BYTES = 16
SCHEMA = pa.schema(
    {
        "name": pa.string(),  # for people: the path inside the original data set
        "class_name": pa.string(),  # empty for an image without a label
        "file": pa.string(),
        "offset": pa.int64(),  # of the encoded image within the file
        "length": pa.int64(),
        "digest": pa.binary(DIGEST_BYTES),  # of the decoded pixels
        "width": pa.int32(),
        "height": pa.int32(),
        "crc32": pa.uint32(),  # of the encoded image
        "group": pa.string(),  # by ::group=, or empty
    }
)
_TAUGHT = "probabilities"
REPACK = "Copy the pack again, or repair it with `reap data pack` from the original images."


def pixel_digest(image: Image.Image) -> bytes:
    hasher = hashlib.sha256(repr(image.size).encode())
    hasher.update(image.tobytes())
    return hasher.digest()[:DIGEST_BYTES]


class Skipped(NamedTuple):
    path: str
    reason: str
    damaged: bool = False
    """A fault, such as a missing image, and not a row that the layout leaves out."""


class PackDetails(NamedTuple):
    key: str
    """Stands for the content of its shards."""
    short_side: int | None = None
    """That to which its larger images were shrunk."""


@dataclass(frozen=True)
class ImageSet:
    """Images, ordered by class name and then by pixel content. Those without a label come first.

    That order, and so every result, ignores file names, formats and layout.
    """

    home: Location
    """Any location on the file system that holds the files."""
    table: pa.Table
    layout: str
    skipped: tuple[Skipped, ...] = ()
    pixels: PixelMapping = NEW_MAPPING
    label_source: str = ""
    """For people: the label file and its columns, or where the class folders lie."""
    warnings: tuple[str, ...] = ()
    pack: PackDetails | None = None
    store: StoreReader = field(default_factory=StoreReader, compare=False, repr=False)
    in_memory: Mapping[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    """The content of each `file` that lies on no disk."""

    def ordered(self) -> "ImageSet":
        order = [(column, "ascending") for column in ("class_name", "digest", "name")]
        return replace(self, table=self.table.sort_by(order).combine_chunks())

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @cached_property
    def counts(self) -> dict[str, int]:
        """Images per class, in label order."""
        found = pc.value_counts(self.table["class_name"]).to_pylist()
        return {entry["values"]: entry["counts"] for entry in found if entry["values"]}

    @property
    def classes(self) -> list[str]:
        return list(self.counts)

    @cached_property
    def labels(self) -> np.ndarray:
        """Indices into `classes`, and -1 for an image without a label."""
        return np.repeat(np.arange(-1, len(self.counts)), [self.unlabelled, *self.counts.values()])

    @property
    def is_taught(self) -> bool:
        return _TAUGHT in self.table.column_names

    @cached_property
    def targets(self) -> np.ndarray:
        """What training aims at: the labels, or else a teacher's [images, ways] probabilities."""
        if not self.is_taught:
            return self.labels
        return self.table[_TAUGHT].combine_chunks().flatten().to_numpy().reshape(len(self), -1)

    @property
    def ways(self) -> int:
        return self.table[_TAUGHT].type.list_size if self.is_taught else len(self.counts)

    def taught(self, probabilities: np.ndarray) -> "ImageSet":
        rows = pa.FixedSizeListArray.from_arrays(probabilities.ravel(), probabilities.shape[1])
        return replace(self, table=self.table.append_column(_TAUGHT, rows))

    def without_labels(self) -> "ImageSet":
        return self.renamed(dict.fromkeys(["", *self.classes], ""))

    @property
    def unlabelled(self) -> int:
        return len(self) - sum(self.counts.values())

    @cached_property
    def fingerprint(self) -> str:
        """Of the pixels and their grouping into classes."""
        hasher = hashlib.sha256(repr(list(self.counts.values())).encode())
        for chunk in self.table["digest"].chunks:
            start, size = chunk.offset * DIGEST_BYTES, len(chunk) * DIGEST_BYTES
            hasher.update(chunk.buffers()[1].slice(start, size))
        return hasher.hexdigest()[:32]

    @cached_property
    def names_key(self) -> str:
        """Of the names of its classes and images, which the fingerprint leaves out."""
        return content_key(self.classes, self.table["name"].to_pylist())

    def summary(self) -> DataSummary:
        width, height = (int(np.median(self.table[side])) for side in ("width", "height"))
        summary = DataSummary(
            fingerprint=self.fingerprint,
            images=len(self),
            classes=len(self.counts),
            resolution=f"{width}x{height}",
            layout=self.layout,
            bad_images_skipped=sum(entry.damaged for entry in self.skipped),
            pixel_edition=self.pixels.edition,
        )
        return summary.updated(pixels=self.pixels) if self.pixels.as_options() else summary

    @property
    def groups(self) -> list[str]:
        return self.table["group"].to_pylist()

    @property
    def short_names(self) -> list[str]:
        """Whole paths lose the folders that they share, which say nothing of any one image."""
        names = self.table["name"].to_pylist()
        if len(self.counts) < 2 or not all(map(posixpath.isabs, names)):
            return names
        shared = posixpath.commonpath(map(posixpath.dirname, names))
        return [posixpath.relpath(name, shared) for name in names]

    def renamed(self, classes: Mapping[str, str]) -> "ImageSet":
        names = pa.array([classes[name] for name in self.table["class_name"].to_pylist()])
        column = self.table.schema.get_field_index("class_name")
        return replace(self, table=self.table.set_column(column, "class_name", names)).ordered()

    def only_rows(self, wanted: Sequence[bool] | np.ndarray) -> "ImageSet":
        return replace(self, table=self.table.filter(pa.array(wanted, pa.bool_())))

    def without_copies(self) -> "ImageSet":
        """The first of each class's exact copies, which its order puts side by side."""
        keys = list(
            zip(*(self.table[n].to_pylist() for n in ("class_name", "digest")), strict=True)
        )
        return self.only_rows([a != b for a, b in zip(keys, [None, *keys], strict=False)])

    def taken(self, rows: Sequence[int]) -> "ImageSet":
        return replace(self, table=self.table.take(list(rows)))

    def only_classes(self, wanted: Sequence[str]) -> "ImageSet":
        if absent := [name for name in wanted if name not in self.counts]:
            raise InputError(
                f"The class filter names {name_some(absent)}, which the data lacks. "
                f"It has {name_some(self.classes)}."
            )
        keep = pc.is_in(self.table["class_name"], pa.array(wanted))
        return replace(self, table=self.table.filter(keep))

    def without_rows(self) -> "ImageSet":
        """Small enough to send anywhere, and able to read any rows that it is given."""
        return replace(self, table=self.table.schema.empty_table(), skipped=(), warnings=())

    def cached_in(self, cache: ShardCache) -> "ImageSet":
        """Only a pack on an object store has a use for it."""
        if self.home.is_local or not self.pack:
            return self
        return replace(self, store=StoreReader(cache, self.pack.key))

    def file(self, index: int) -> Location:
        return replace(self.home, path=self.table["file"][index].as_py())

    def path(self, index: int) -> str:
        """What names it in a table that may lie anywhere: its file, if it has one of its own."""
        file, offset, _ = self._span(index)
        has_none = offset or file in self.in_memory
        return self.table["name"][index].as_py() if has_none else str(self.file(index))

    def encoded(self, index: int) -> bytes:
        return next(self.all_encoded([index]))

    def all_encoded(self, indices: Sequence[int]) -> Iterator[bytes]:
        """Like `images`, it refuses any pixels but those that the fingerprint stands for."""
        for index, data in zip(indices, self._read_all(indices), strict=True):
            if not self._is_unchanged(index, data):
                self._decoded(index, data)
            yield data

    def images(
        self, indices: Sequence[int], reductions: Sequence[int] | None = None
    ) -> Iterator[Image.Image]:
        """Decoded one at a time, so that a batch of large photos never sits in memory.

        `reductions` divide the sides of JPEGs, as in `decode`.
        """
        reductions = reductions or [1] * len(indices)
        for index, data, by in zip(indices, self._read_all(indices), reductions, strict=True):
            yield self._decoded(index, data, by)

    def _span(self, index: int) -> Span:
        return Span(*(self.table[column][index].as_py() for column in Span._fields))

    def _read(self, index: int) -> bytes | FileNotFoundError:
        file, offset, length = self._span(index)
        if file in self.in_memory:
            return self.in_memory[file]
        try:
            return replace(self.home, path=file).read_bytes(offset, length)
        except FileNotFoundError as error:
            return error

    def _read_all(self, indices: Sequence[int]) -> Iterator[bytes]:
        found: Iterable[bytes | FileNotFoundError] = map(self._read, indices)
        if not self.home.is_local:
            spans = list(map(self._span, indices))
            found = self.store.read_many(
                self.home, spans, lambda position, data: self._is_right(indices[position], data)
            )
        for index, data in zip(indices, found, strict=True):
            if isinstance(data, FileNotFoundError):
                raise self._changed(index, first_line(data))
            yield data

    def _is_right(self, index: int, data: bytes) -> bool:
        with suppress(InputError):
            return self._is_unchanged(index, data) or bool(self._decoded(index, data))
        return False

    def _is_unchanged(self, index: int, data: bytes) -> bool:
        """By its bytes, which are far quicker to check than its pixels."""
        return zlib.crc32(data) == self.table["crc32"][index].as_py()

    def _decoded(self, index: int, data: bytes, reduction: int = 1) -> Image.Image:
        try:
            if self._is_unchanged(index, data):
                return decode(data, self.pixels, reduction)
            image = decode(data, self.pixels)
        except BadImageError as error:
            raise self._changed(index, str(error)) from None
        if pixel_digest(image) != self.table["digest"][index].as_py():
            raise self._changed(index, "its pixels differ")
        return image if reduction == 1 else decode(data, self.pixels, reduction)

    def _changed(self, index: int, reason: str) -> InputError:
        if self.layout == "pack":
            name = self.table["name"][index].as_py()
            return DamagedFileError(self.file(index), f"{name}: {reason}", REPACK)
        return InputError(
            f"{self.file(index)} changed after it was checked: {reason}. Restore it and run again. "
            "If the change was meant, `touch` the file and start a new run."
        )
