"""Decode every image once, in parallel, to find damage early and to hash the pixels."""

import os
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from reap_ray.common.errors import DamagedFileError, name_some
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress, log
from reap_ray.data.decoding import read_pixels, upright_rgb
from reap_ray.data.image_set import SCHEMA, Skipped, pixel_digest
from reap_ray.data.layouts.listing import Record
from reap_ray.data.pixels.ranges import Extent, common_range, extent_of
from reap_ray.data.pixels.raster import BadImageError, Raster
from reap_ray.data.store_reader import READS_AT_ONCE, StoreReader
from reap_ray.runs.data_summary import PixelMapping

_VERSION = 2
_CHUNK = 512
_SAVE_SECONDS = 5
_FLAT_BELOW = 12  # levels of 255


class Scan(NamedTuple):
    table: pa.Table
    bad: list[Skipped]
    pixels: PixelMapping
    has_deep_images: bool
    warnings: list[str]


class _Finding(NamedTuple):
    digest: bytes | None = None
    width: int = 0
    height: int = 0
    contrast: int = 0
    has_more_pages: bool = False
    extent: list[float] | None = None
    """Of a deep image, as an Extent."""
    scaled_by: str | None = None
    """The mapping under which a deep image got its digest."""
    problem: str | None = None
    crc32: int | None = None


def scan(
    records: list[Record], origin: Location, cache: Location, pixels: PixelMapping, fit_range: bool
) -> Scan:
    """With `fit_range`, deep images are read twice: for their common range, and then with it."""
    key = content_key(_VERSION, str(origin), pixels.bands, pixels.first_release)
    findings = _Findings(cache / "scans" / f"{key}.parquet", origin)
    findings.examine([record for record in records if record not in findings], pixels, fit_range)
    deep = {record: extent for record in records if (extent := findings[record].extent)}
    if deep and fit_range:
        extents = [Extent(low, high, bool(widened)) for low, high, widened in deep.values()]
        pixels = pixels.updated(range=tuple(map(float, common_range(extents))))
    options = pixels.as_options()
    findings.examine([each for each in deep if findings[each].scaled_by != options], pixels, False)
    findings.save()

    rows, bad, good = [], [], []
    for record in records:
        finding = findings[record]
        if finding.problem:
            bad.append(Skipped(record.name, finding.problem, True))
        else:
            good.append((record.name, finding))
            rows.append({**record._asdict(), **finding._asdict(), "file": record.location.path})
    return Scan(
        pa.Table.from_pylist(rows, SCHEMA), bad, pixels, bool(deep), _warnings(good, pixels)
    )


class _Findings:
    """Kept between runs, so that unchanged good files are not read again."""

    def __init__(self, file: Location, origin: Location) -> None:
        self._file, self._origin, self._changed = file, origin, False
        self._known: dict[str, _Finding] = {}
        self._save_at = time.monotonic() + _SAVE_SECONDS
        try:
            with suppress(OSError):
                rows = file.read_table().to_pylist()
                self._known = {row.pop("identity"): _Finding(**row) for row in rows}
        except (DamagedFileError, KeyError, TypeError):
            log.info(f"{file} was damaged, so the images of {origin} are checked again.")

    def __contains__(self, record: Record) -> bool:
        return _identity(record) in self._known

    def __getitem__(self, record: Record) -> _Finding:
        return self._known[_identity(record)]

    def examine(self, records: list[Record], pixels: PixelMapping, only_measure: bool) -> None:
        progress = Progress(f"Checking images in {self._origin.name}", len(records))
        examine = partial(_examine, reader=StoreReader(), pixels=pixels, only_measure=only_measure)
        threads = min(32, os.cpu_count() or 1) if self._origin.is_local else READS_AT_ONCE
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(records), _CHUNK):
                chunk, self._changed = records[start : start + _CHUNK], True
                self._known.update(
                    zip(map(_identity, chunk), pool.map(examine, chunk), strict=True)
                )
                progress.advance(len(chunk))
                if time.monotonic() > self._save_at:
                    self.save()

    def save(self) -> None:
        if not self._changed:
            return
        started, known = time.monotonic(), self._known.items()
        good = [{"identity": key, **found._asdict()} for key, found in known if not found.problem]
        with suppress(OSError):  # a read-only cache costs time, nothing else
            self._file.write_table(pa.Table.from_pylist(good))
        # An interrupted scan keeps its progress, for a twentieth of its time at most.
        self._save_at = time.monotonic() + max(_SAVE_SECONDS, 20 * (time.monotonic() - started))


def _identity(record: Record) -> str:
    return f"{record.location}|{record.offset}|{record.length}|{record.modified_ns}"


def _examine(
    record: Record, reader: StoreReader, pixels: PixelMapping, only_measure: bool
) -> _Finding:
    """`only_measure` leaves a deep image without a digest."""
    try:
        data = reader.read(record.location, record.offset, record.length)
        read = read_pixels(data, pixels)
    except FileNotFoundError:
        return _Finding(problem="missing")
    except (BadImageError, PermissionError) as error:
        return _Finding(problem=str(error))
    extent = None
    if isinstance(read, Raster) and read.values.dtype != np.uint8:
        extent = [float(value) for value in extent_of(read.values)]
        if only_measure:
            return _Finding(extent=extent)
    image = upright_rgb(read, pixels)
    return _Finding(
        digest=pixel_digest(image),
        crc32=zlib.crc32(data),
        width=image.width,
        height=image.height,
        contrast=_contrast(image),
        has_more_pages=getattr(read, "format", "") == "TIFF"
        and getattr(read, "is_animated", False),
        extent=extent,
        scaled_by=pixels.as_options(),
    )


def _contrast(image: Image.Image) -> int:
    sample = image.resize((24, 24), Image.Resampling.NEAREST)
    return int(max(high - low for low, high in sample.getextrema()))  # type: ignore[misc]


def _warnings(good: list[tuple[str, _Finding]], pixels: PixelMapping) -> list[str]:
    warnings = []
    flat = [name for name, found in good if found.contrast < _FLAT_BELOW]
    # Calm water is flat by nature; these held detail that the range wiped out.
    wiped = [
        name
        for name, found in good
        if found.extent and found.contrast <= 1 and found.extent[0] < found.extent[1]
    ]
    if names := flat if len(flat) > len(good) / 2 else wiped:
        fix = (
            f"They were scaled by {pixels.as_options()}; set another ::range=LOW:HIGH."
            if pixels.range
            else "Look at them with `reap data inspect --sheet`; are they masks, or badly exported?"
        )
        warnings.append(
            f"{len(names)} of {len(good)} images are nearly flat, with almost no contrast: "
            f"{name_some(names, 3)}. {fix}"
        )
    if stacks := [name for name, found in good if found.has_more_pages]:
        warnings.append(
            f"Only the first page of {len(stacks)} TIFF(s) is read: {name_some(stacks, 3)}. "
            "If the pages are channels or bands, choose them with ::bands=1,2,3."
        )
    return warnings
