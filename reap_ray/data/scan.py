"""Decode every image once, in parallel, to find damage early and to hash the pixels."""

import os
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from PIL import Image

from reap_ray.common.errors import DamagedFileError, name_some
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress, log
from reap_ray.data.image_set import SCHEMA, Skipped, pixel_digest
from reap_ray.data.layouts.listing import Record
from reap_ray.data.pixels.decoding import read_pixels, upright_rgb
from reap_ray.data.pixels.ranges import Extent, common_range, depth_factor, extent_of
from reap_ray.data.pixels.raster import BadImageError, Raster
from reap_ray.data.store.reader import READS_AT_ONCE, StoreReader
from reap_ray.runs.data_summary import PixelMapping

_VERSION = 3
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
    extent: list[float] | None = None
    """Of a deep image, as an Extent."""
    bits: int | None = None
    scaled_by: str | None = None
    """The mapping under which a deep image got its digest."""
    problem: str | None = None
    crc32: int | None = None


def scan(
    records: list[Record],
    origin: Location,
    cache: Location | None,
    pixels: PixelMapping,
    *,
    fit_range: bool,
    keep_blank: bool,
) -> Scan:
    """With `fit_range`, deep images are read twice: for their common range, and then with it."""
    key = content_key(
        _VERSION, str(origin), pixels.bands, pixels.edition, pixels.windows, keep_blank
    )
    findings = _Findings(cache and cache / "scans" / f"{key}.parquet", origin, keep_blank)
    findings.examine([record for record in records if record not in findings], pixels, fit_range)
    scaled = [record for record in records if findings[record].extent]
    if scaled and fit_range:
        pixels = _with_range(pixels, [findings[record] for record in scaled])
    stale = [record for record in scaled if findings[record].scaled_by != pixels.key]
    findings.examine(stale, pixels, False)
    findings.save()

    rows, bad, good = [], [], []
    for record in records:
        finding = findings[record]
        if finding.problem:
            bad.append(Skipped(record.name, finding.problem, True))
        else:
            good.append((record.name, finding))
            rows.append({**record._asdict(), **finding._asdict(), "file": record.location.path})
    table = pa.Table.from_pylist(rows, SCHEMA)
    return Scan(table, bad, pixels, bool(scaled), _warnings(good, pixels))


def _with_range(pixels: PixelMapping, found: list[_Finding]) -> PixelMapping:
    bits = max((each.bits for each in found if each.bits), default=None)
    extents = []
    for finding in found:
        *values, widened = finding.extent or []
        low, high, middle = (value * depth_factor(finding.bits, bits) for value in values)
        extents.append(Extent(low, high, middle, bool(widened)))
    pixels = pixels.updated(range=tuple(map(float, common_range(extents))))
    return pixels.updated(bits=bits) if bits else pixels


class _Findings:
    """Kept between runs, so that unchanged good files are not read again."""

    def __init__(self, file: Location | None, origin: Location, keep_blank: bool) -> None:
        self._keep_blank = keep_blank
        self._file, self._origin, self._changed = file, origin, False
        self._known: dict[str, _Finding] = {}
        self._save_at = time.monotonic() + _SAVE_SECONDS
        try:
            with suppress(OSError):
                rows = file.read_table().to_pylist() if file else []
                self._known = {row.pop("identity"): _Finding(**row) for row in rows}
        except (DamagedFileError, KeyError, TypeError):
            log.info(f"{file} was damaged, so the images of {origin} are checked again.")

    def __contains__(self, record: Record) -> bool:
        return _identity(record) in self._known

    def __getitem__(self, record: Record) -> _Finding:
        return self._known[_identity(record)]

    def examine(self, records: list[Record], pixels: PixelMapping, only_measure: bool) -> None:
        progress = Progress(f"Checking images in {self._origin.name}", len(records))
        examine = partial(
            _examine,
            reader=StoreReader(),
            keep_blank=self._keep_blank,
            pixels=pixels,
            only_measure=only_measure,
        )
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
        if not (self._changed and self._file):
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
    record: Record, reader: StoreReader, pixels: PixelMapping, keep_blank: bool, only_measure: bool
) -> _Finding:
    """`only_measure` leaves an image that needs the set's range without a digest."""
    found = _Finding()
    try:
        if (data := record.content) is None:
            data = reader.read(record.location, record.offset, record.length)
        read = read_pixels(data, pixels)
        if isinstance(read, Raster) and read.needs_range:
            found = _Finding(extent=list(map(float, extent_of(read.values))), bits=read.bits)
            if only_measure:
                return found
        image = upright_rgb(read, pixels, keep_blank)
    except FileNotFoundError:
        return _Finding(problem="missing")
    except (BadImageError, PermissionError) as error:
        return _Finding(problem=str(error))
    return found._replace(
        digest=pixel_digest(image),
        crc32=zlib.crc32(data),
        width=image.width,
        height=image.height,
        contrast=_contrast(image),
        scaled_by=pixels.key,
    )


def _contrast(image: Image.Image) -> int:
    sample = image.resize((24, 24), Image.Resampling.NEAREST)
    return int(max(high - low for low, high in sample.getextrema()))  # type: ignore[misc]


def _warnings(good: list[tuple[str, _Finding]], pixels: PixelMapping) -> list[str]:
    flat = [name for name, found in good if found.contrast < _FLAT_BELOW]
    if len(flat) <= len(good) / 2:  # calm water is flat by nature
        return []
    fix = (
        f"They were scaled by {pixels.as_options()}; set another ::range=LOW:HIGH."
        if pixels.range
        else "Look at them with `reap data inspect --sheet`; are they masks, or badly exported?"
    )
    return [
        f"{len(flat)} of {len(good)} images are nearly flat, with almost no contrast: "
        f"{name_some(flat, 3)}. {fix}"
    ]
