"""What Pillow cannot read whole. Each library is imported when its first file is met."""

import io
import math
import struct
from importlib import import_module
from types import ModuleType

import numpy as np
from PIL import Image

from reap_ray.common.errors import first_line
from reap_ray.data.pixels.raster import BadImageError, Raster, check_size

ORIENTATION_TAG = 274


def _import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise BadImageError(
            f"reading {extra.upper()} needs an extra: pip install 'reap-ray[{extra}]'"
        ) from None


def read_tiff(data: bytes, keep_alpha: bool) -> Raster:
    """Samples, channels and the pages of a stack all count as bands."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        series = file.series[0]
        page, sides = series.keyframe, [series.axes.index(axis) for axis in "YX"]
        height, width = (series.shape[axis] for axis in sides)
        check_size(width, height, math.prod(series.shape) // (height * width))
        values = np.moveaxis(series.asarray(maxworkers=1), sides, (0, 1)).reshape(height, width, -1)
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
            values = (2**page.bitspersample - 1) - values
        has_alpha = keep_alpha and any(page.extrasamples)
        return Raster.of(values, page.tags.valueof(ORIENTATION_TAG), has_alpha)


def read_png(data: bytes, keep_alpha: bool) -> Raster:
    import imagecodecs

    check_size(*struct.unpack(">II", data[16:24]))
    return Raster.of(imagecodecs.png_decode(data), has_alpha=keep_alpha)


def read_jpeg_2000(data: bytes, keep_alpha: bool) -> Raster:
    import imagecodecs

    with Image.open(io.BytesIO(data), formats=["JPEG2000"]) as header:
        check_size(*header.size)
    return Raster.of(imagecodecs.jpeg2k_decode(data), has_alpha=keep_alpha)


def read_heic(data: bytes, keep_alpha: bool) -> Raster:
    """libheif turns the picture upright itself."""
    file = _import_extra("pillow_heif", "heic").open_heif(io.BytesIO(data))
    check_size(*file.size)
    return Raster.of(np.array(file), has_alpha=keep_alpha and file.has_alpha)


def read_dicom(data: bytes, keep_alpha: bool) -> Raster:
    """In the modality's units, such as Hounsfield's. The viewer's window is not applied."""
    pydicom = _import_extra("pydicom", "dicom")
    dataset = pydicom.dcmread(io.BytesIO(data))
    if "Rows" not in dataset:
        raise BadImageError("a DICOM file that holds no image")
    frames = int(dataset.get("NumberOfFrames") or 1)
    check_size(dataset.Columns, dataset.Rows, frames * dataset.SamplesPerPixel)
    try:
        values = dataset.pixel_array
    except RuntimeError as error:
        raise BadImageError(
            f"its compression needs another decoder, such as python-gdcm ({first_line(error)})"
        ) from None
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, dataset)
    elif dataset.SamplesPerPixel == 1:
        if dataset.PhotometricInterpretation == "MONOCHROME1":  # its lowest value is white
            values = (-1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1) - values
        values = pydicom.pixels.apply_modality_lut(values, dataset)
    if frames > 1:
        values = np.moveaxis(values, 0, 2).reshape(dataset.Rows, dataset.Columns, -1)
    return Raster.of(values)
