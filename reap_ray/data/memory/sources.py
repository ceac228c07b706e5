"""The forms that one image can take."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from reap_ray.common.location import Location
from reap_ray.data.memory.arrays import as_tiff, is_array
from reap_ray.data.pixels.decoding import decode_visible, visible_rgb
from reap_ray.data.pixels.raster import ORIENTATION_TAG, BadImageError, check_size
from reap_ray.runs.data_summary import PixelMapping

ImageSource = str | os.PathLike[str] | Location | bytes | Image.Image | np.ndarray
_NEARLY_ALL_16_BITS = 0.7 * 2**16
_MAY_BE_DEEP = ("TIFF", "PNG", "JPEG2000")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def read_image(source: ImageSource, pixels: PixelMapping) -> Image.Image:
    """As upright 8-bit RGB, or else a BadImageError."""
    try:
        if isinstance(source, Image.Image):
            file = _original(source, _MAY_BE_DEEP, pixels)
            return decode_visible(file, pixels) if file else visible_rgb(source, pixels)
        found = as_file(source, pixels)
        return decode_visible(found if isinstance(found, bytes) else found.read_bytes(), pixels)
    except OSError as error:
        raise BadImageError(error.strerror or str(error)) from None


def as_file(source: Any, pixels: PixelMapping) -> Location | bytes:
    """Where it lies, or the content of a file that holds it whole."""
    if isinstance(source, dict) and {"bytes", "path"} & source.keys():  # as Hugging Face stores it
        source = source.get("bytes") or source.get("path")
    if isinstance(source, bytes | bytearray):
        return bytes(source)
    if is_path(source) and str(source).strip():
        return Location.of(source)
    if isinstance(source, Image.Image):  # a photo's own file is far smaller than its PNG
        return _original(source, (*_MAY_BE_DEEP, "JPEG"), pixels) or _encoded(source)
    if is_array(source):
        return as_tiff(source, pixels)
    raise BadImageError(f"{source!r:.40} is no path, file's bytes, Pillow image or array")


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike | Location)


def _original(image: Image.Image, formats: tuple[str, ...], pixels: PixelMapping) -> bytes | None:
    """Its file, since Pillow drops bits and bands of deep images. Without one, it is loaded."""
    check_size(*image.size)
    if image.format in formats and (data := _file_behind(image)) and _is_unedited(image, data):
        return data
    image.load()  # before its orientation is read, since this turns a TIFF and removes the tag
    if _may_be_high_bytes(image, pixels):
        raise BadImageError(
            "Pillow has kept only the high byte of its deep colours; give the file's path or bytes"
        )
    return None


def _encoded(image: Image.Image) -> bytes:
    file, turn = io.BytesIO(), Image.Exif()
    turn[ORIENTATION_TAG] = image.getexif().get(ORIENTATION_TAG, 1)
    if image.mode.startswith(("I", "F")):
        image.save(file, "TIFF", exif=turn, compression="raw")
    else:
        plain = "RGBA" if image.has_transparency_data else "RGB"
        kept = image if image.mode in _PNG_MODES else image.convert(plain)
        kept.save(file, "PNG", exif=turn, compress_level=1)
    return file.getvalue()


def _may_be_high_bytes(image: Image.Image, pixels: PixelMapping) -> bool:
    """Of values in the classifier's range, which would be far too dark."""
    top = pixels.range[1] if pixels.range else 0
    if image.mode not in ("RGB", "RGBA") or not 256 <= top < _NEARLY_ALL_16_BITS:
        return False
    return bool(np.quantile(np.asarray(image)[..., :3], 0.95) <= top // 256 + 1)


def _file_behind(image: Image.Image) -> bytes | None:
    if not isinstance(image, ImageFile.ImageFile):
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
