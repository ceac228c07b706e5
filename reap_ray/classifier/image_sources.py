"""The forms in which a classifier takes an image."""

import os

from PIL import Image

from reap_ray.common.location import Location
from reap_ray.data.decoding import decode, upright_rgb
from reap_ray.data.pixels.raster import BadImageError
from reap_ray.runs.data_summary import PixelMapping

ImageSource = str | os.PathLike[str] | bytes | Image.Image


def read_image(source: ImageSource, pixels: PixelMapping) -> Image.Image:
    """As upright 8-bit RGB, or else a BadImageError."""
    try:
        if isinstance(source, Image.Image):
            return upright_rgb(source, pixels)
        data = source if isinstance(source, bytes) else Location.of(source).read_bytes()
        return decode(data, pixels)
    except OSError as error:
        raise BadImageError(error.strerror or str(error)) from None
