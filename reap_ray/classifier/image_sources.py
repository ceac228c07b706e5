"""The forms in which a classifier takes an image."""

import io
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from reap_ray.common.location import Location
from reap_ray.data.pixels.decoding import decode_visible, visible_rgb
from reap_ray.data.pixels.raster import BadImageError, check_size
from reap_ray.runs.data_summary import PixelMapping

ImageSource = str | os.PathLike[str] | Location | bytes | Image.Image
_NEARLY_ALL_16_BITS = 0.7 * 2**16


def read_image(source: ImageSource, pixels: PixelMapping) -> Image.Image:
    """As upright 8-bit RGB, or else a BadImageError."""
    try:
        if isinstance(source, Image.Image):
            return _from_pillow(source, pixels)
        data = source if isinstance(source, bytes) else Location.of(source).read_bytes()
        return decode_visible(data, pixels)
    except OSError as error:
        raise BadImageError(error.strerror or str(error)) from None


def _from_pillow(image: Image.Image, pixels: PixelMapping) -> Image.Image:
    """From its file where that is at hand, since Pillow drops bits and bands of deep images."""
    check_size(*image.size)
    if (data := _file_behind(image)) and _is_unedited(image, data):
        return decode_visible(data, pixels)
    image.load()  # before its orientation is read, since this turns a TIFF and removes the tag
    if _may_be_high_bytes(image, pixels):
        raise BadImageError(
            "Pillow has kept only the high byte of its deep colours; give the file's path or bytes"
        )
    return visible_rgb(image, pixels)


def _may_be_high_bytes(image: Image.Image, pixels: PixelMapping) -> bool:
    """Of values in the classifier's range, which would be far too dark."""
    top = pixels.range[1] if pixels.range else 0
    if image.mode not in ("RGB", "RGBA") or not 256 <= top < _NEARLY_ALL_16_BITS:
        return False
    return bool(np.quantile(np.asarray(image)[..., :3], 0.95) <= top // 256 + 1)


def _file_behind(image: Image.Image) -> bytes | None:
    if not isinstance(image, ImageFile.ImageFile) or image.format not in (
        "TIFF",
        "PNG",
        "JPEG2000",
    ):
        return None
    with suppress(OSError, ValueError):
        if stream := image.fp:
            position = stream.tell()
            stream.seek(0)
            data = stream.read()
            stream.seek(position)
            return data
        return Path(os.fsdecode(image.filename)).read_bytes()
    return None


def _is_unedited(image: Image.Image, data: bytes) -> bool:
    if getattr(image, "tile", None) and not image.tell():  # loading it would close its stream
        return True
    with suppress(OSError, ValueError):
        return _content(Image.open(io.BytesIO(data), formats=[str(image.format)])) == _content(
            image
        )
    return False


def _content(image: Image.Image) -> tuple[object, ...]:
    return image.tobytes(), image.mode, image.size
