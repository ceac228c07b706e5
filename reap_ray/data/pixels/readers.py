"""What Pillow cannot read whole. Each library is imported when its first file is met."""

import io
import struct

import numpy as np
from PIL import Image

from reap_ray.data.pixels.raster import Raster, check_size, import_extra
from reap_ray.runs.data_summary import PixelMapping


def read_png(data: bytes, mapping: PixelMapping) -> Raster:
    import imagecodecs

    check_size(*struct.unpack(">II", data[16:24]))
    return Raster.of(imagecodecs.png_decode(data)).with_alpha(mapping).with_bands(mapping.bands)


def read_jpeg_2000(data: bytes, mapping: PixelMapping) -> Raster:
    import imagecodecs

    with Image.open(io.BytesIO(data), formats=["JPEG2000"]) as header:
        check_size(*header.size)
    raster = Raster.of(imagecodecs.jpeg2k_decode(data))
    return raster.with_alpha(mapping, is_certain=False).with_bands(mapping.bands)


def read_heic(data: bytes, mapping: PixelMapping) -> Raster:
    """libheif turns the picture upright itself."""
    file = import_extra("pillow_heif", "pillow-heif", "HEIC").open_heif(io.BytesIO(data))
    check_size(*file.size)
    return Raster.of(np.array(file)).with_alpha(mapping).with_bands(mapping.bands)
