"""TIFFs of any depth. Samples, channels and pages all count as bands."""

import io
from typing import TYPE_CHECKING

import numpy as np

from reap_ray.data.pixels.raster import (
    ORIENTATION_TAG,
    BadImageError,
    Raster,
    check_size,
    chosen_bands,
    several_pictures,
)
from reap_ray.migrations.pixels import Rule
from reap_ray.runs.data_summary import PixelMapping

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries


def has_one_page(data: bytes) -> bool:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        return sum(map(_page_count, _stacks(file))) == 1


def read_tiff(data: bytes, mapping: PixelMapping) -> Raster:
    import tifffile

    reads_whole = mapping.follows(Rule.WHOLE_TIFF)
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        stacks = _stacks(file) if reads_whole else file.series[:1]
        page, pages = stacks[0].keyframe, sum(map(_page_count, stacks))
        is_rgb = _kind(stacks[0]) in ("RGB", "YCBCR", "PALETTE")
        size = sum(stack.size for stack in stacks)
        for width, height in ((s.keyframe.imagewidth, s.keyframe.imagelength) for s in stacks):
            check_size(width, height, size // (width * height))
        layers = [_values(stack, reads_whole) for stack in stacks]
        is_series = mapping.follows(Rule.CLIPS) and any(axis in stacks[0].axes for axis in "TZ")
        orientation = page.tags.valueof(ORIENTATION_TAG)
    if pages == 1:
        raster = Raster.of(layers[0], orientation)
        if any(page.extrasamples):
            raster = raster.with_alpha(mapping, is_certain=False)
        if reads_whole and is_rgb and not mapping.bands:
            raster = raster.without_padding()
        return raster.with_bands(mapping.bands, is_rgb)
    bands = [band for layer in layers for band in np.moveaxis(layer, 2, 0)]
    are_colours = len(bands) == 3 and len({band.shape for band in bands}) == 1 and not is_series
    if not (mapping.bands or are_colours):
        raise several_pictures(pages, "page", is_rgb and len(bands) == 3 * pages)
    chosen = [bands[band] for band in chosen_bands(len(bands), mapping.bands, is_rgb)]
    if len({band.shape for band in chosen}) > 1:
        raise BadImageError("::bands= names pages of different sizes; choose those of one")
    return Raster.of(np.dstack(chosen), orientation)


def _stacks(file: "TiffFile") -> "list[TiffPageSeries]":
    """Without overviews, thumbnails and masks of missing data, which hold nothing new."""
    # tifffile takes any page of half the size for an overview, so we go by the tags.
    levels = (level for series in file.series for level in series.levels)
    whole = [s for s in levels if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    return whole or file.series[:1]


def _kind(stack: "TiffPageSeries") -> str:
    return getattr(stack.keyframe.photometric, "name", "")


def _page_count(stack: "TiffPageSeries") -> int:
    return stack.size // stack.keyframe.size


def _values(stack: "TiffPageSeries", reads_whole: bool) -> np.ndarray:
    """[height, width, bands]"""
    page, sides = stack.keyframe, [stack.axes.index(axis) for axis in "YX"]
    values = np.moveaxis(stack.asarray(maxworkers=1), sides, (0, 1))
    bits, kind = page.bitspersample, _kind(stack)
    has_colours = bits <= 8 and not page.parent.is_imagej  # whose palette only tints a channel
    if reads_whole and kind == "PALETTE" and has_colours and page.colormap is not None:
        values = (page.colormap.T >> 8).astype(np.uint8)[values.astype(np.uint16)]
    elif reads_whole and bits < 8:
        values, bits = values.astype(np.uint8) * (255 // (2**bits - 1)), 8
    if kind == "MINISWHITE" and values.dtype.kind == "u":
        values = (2**bits - 1) - values
    return values.reshape(*values.shape[:2], -1)
