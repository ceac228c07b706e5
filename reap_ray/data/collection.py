"""A folder, pack or bucket of images to label, listed in pieces to keep memory flat."""

import errno
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.location import Location
from reap_ray.common.text import redact
from reap_ray.data.image_set import ImageSet, Skipped
from reap_ray.data.loading.batches import prefetched
from reap_ray.data.packs.reading import MANIFEST, read_pack
from reap_ray.data.pixels.raster import BadImageError
from reap_ray.data.store.reader import READS_AT_ONCE
from reap_ray.data.unlabelled import FoundImage, find_image_files
from reap_ray.runs.data_summary import DataSummary

_PACKED_AT_ONCE = 64
_MISSING, _FORBIDDEN = os.strerror(errno.ENOENT), os.strerror(errno.EACCES)
PASSING_FAULTS = (_MISSING, _FORBIDDEN)
"""Reasons that say nothing of a file's content, so that it is worth another try."""


@dataclass(frozen=True, kw_only=True)
class Collection:
    """Holds no listing, so it is small enough to send to any worker."""

    name: str
    """As the user would type it. The images' paths start with it."""
    count: int
    fingerprint: str
    first_file: Location
    pack: ImageSet | None = None
    """Without its rows."""

    @classmethod
    def open(cls, name: str, unsupported: list[Skipped]) -> "Collection":
        """Files that may be pictures of an unsupported type are added to `unsupported`."""
        location = Location.of(name)
        if not location.exists():
            raise InputError(f"{location} does not exist. Check predict.images and data.root.")
        if location.is_folder() and (location / MANIFEST).exists():
            return cls.of(name, read_pack(location))
        hasher, count, first, others = hashlib.sha256(), 0, None, []
        for found in find_image_files(name):
            if isinstance(found, FoundImage):
                hasher.update(_identity(found))
                count, first = count + 1, first or found.file.location
            elif found.damaged:
                others.append(found)
        if first is None:
            reasons = name_some((f" {each.path}: {each.reason}." for each in others), 3, "")
            raise InputError(f"Found no images in {location}.{reasons}")
        unsupported += others
        return cls(name=name, count=count, fingerprint=hasher.hexdigest()[:32], first_file=first)

    @classmethod
    def of(cls, name: str, images: ImageSet) -> "Collection":
        """It reads the rows of that set as pieces, but only a pack can list them again."""
        return cls(
            name=name,
            count=len(images),
            fingerprint=images.fingerprint,
            first_file=images.file(0),
            pack=images.without_rows(),
        )

    def summary(self) -> DataSummary:
        return DataSummary(
            fingerprint=self.fingerprint,
            images=self.count,
            classes=0,
            resolution="unknown",
            layout="pack" if self.pack is not None else "unlabelled",
            bad_images_skipped=0,
        )

    def pieces(self, size: int) -> Iterator[pa.Table]:
        """Lists it again, `size` images at a time. Each piece has a `path`, and is for `read`."""
        return self._of_files(size) if self.pack is None else self._of_pack(self.pack.home, size)

    def _of_pack(self, home: Location, size: int) -> Iterator[pa.Table]:
        pack, prefix = read_pack(home), self.name.rstrip("/") if home.is_local else str(home)
        self._require_unchanged(pack.fingerprint)
        for start in range(0, len(pack), size):
            rows = pack.table.slice(start, size)
            yield rows.append_column("path", pc.binary_join_element_wise(prefix, rows["name"], "/"))

    def _of_files(self, size: int) -> Iterator[pa.Table]:
        hasher, is_remote = hashlib.sha256(), not self.first_file.is_local
        images = (each for each in find_image_files(self.name) if isinstance(each, FoundImage))
        while piece := list(islice(images, size)):
            hasher.update(b"".join(map(_identity, piece)))
            paths = [redact(each.path) if is_remote else each.path for each in piece]
            yield pa.table({"path": paths, "file": [each.file.location.path for each in piece]})
        self._require_unchanged(hasher.hexdigest()[:32])

    def _require_unchanged(self, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            raise InputError(
                f"The images of {redact(self.name)} changed while they were listed. Wait until "
                "nothing writes there, and run again with --fresh."
            )

    def read(self, piece: pa.Table) -> Iterator[bytes | BadImageError]:
        """Each file's bytes. A fault that may pass, such as a store's outage, is raised."""
        if self.pack is not None:
            rows, count = replace(self.pack, table=piece), piece.num_rows
            starts = range(0, count, _PACKED_AT_ONCE)
            groups = (range(start, min(count, start + _PACKED_AT_ONCE)) for start in starts)
            return chain.from_iterable(map(rows.all_encoded, groups))
        threads = 1 if self.first_file.is_local else READS_AT_ONCE
        return prefetched(self._read_file, piece["file"].to_pylist(), threads)

    def _read_file(self, path: str) -> bytes | BadImageError:
        try:
            return replace(self.first_file, path=path).read_bytes()
        except (FileNotFoundError, PermissionError) as error:
            if not self.first_file.exists():  # the whole mount has gone
                raise
            return BadImageError(_MISSING if isinstance(error, FileNotFoundError) else _FORBIDDEN)


def _identity(image: FoundImage) -> bytes:
    """Reading every file would take as long as labelling it on a GPU."""
    return repr((redact(image.path), image.file.size, image.file.modified_ns)).encode()
