"""Any image file as upright 8-bit RGB."""

import io
import re
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image, UnidentifiedImageError

from reap_ray.common.errors import first_line
from reap_ray.data.pixels import readers
from reap_ray.data.pixels.dicom import read_dicom
from reap_ray.data.pixels.ranges import range_for, require_detail, to_bytes
from reap_ray.data.pixels.raster import (
    MAX_PIXELS,
    ORIENTATION_TAG,
    BadImageError,
    Raster,
    check_size,
)
from reap_ray.data.pixels.tiff import has_one_page, read_tiff
from reap_ray.migrations.pixels import Rule
from reap_ray.runs.data_summary import NEW_MAPPING, PixelMapping

# A fixed list, because some of Pillow's other formats run outside programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
_AVIF = re.compile(rb".{4}ftyp(.{4}){0,8}avi[fs]", re.DOTALL)
_OTHER_READERS = {
    re.compile(signature, re.DOTALL): reader
    for signature, reader in {
        rb".{128}DICM": read_dicom,
        rb"II[*+]\0|MM\0[*+]": read_tiff,
        rb"\x89PNG": readers.read_png,
        rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": readers.read_jpeg_2000,
        rb".{4}ftyp(hei[cxms]|hev[cxms]|mif1|msf1)": readers.read_heic,
        # Without its preamble, DICOM begins with a tag of group 2 or 8, in either byte order.
        rb"(DICM)?([\x02\x08]\0.\0|\0\x08\0)": read_dicom,
    }.items()
}
_TURNS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SUBFILE_TAG, _BITS_TAG, _SAMPLES_TAG, _EXTRA_SAMPLES_TAG, _FORMAT_TAG = 254, 258, 277, 338, 339

# MAX_PIXELS is the limit that counts; Pillow would warn well below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Its complaints about EXIF name no file, and the pixels are read regardless.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


def decode(data: bytes, mapping: PixelMapping = NEW_MAPPING, reduction: int = 1) -> Image.Image:
    """A JPEG's sides are divided by `reduction`, which saves work. Other files come whole."""
    return upright_rgb(read_pixels(data, mapping, reduction), mapping)


def decode_visible(data: bytes, mapping: PixelMapping) -> Image.Image:
    """For a file that no scan has passed: it is refused if the mapping would blank it."""
    return visible_rgb(read_pixels(data, mapping), mapping)


def visible_rgb(image: Image.Image | Raster, mapping: PixelMapping) -> Image.Image:
    """As `upright_rgb`, but it refuses an image whose detail would be lost."""
    return upright_rgb(image, mapping, keep_blank=False)


def jpeg_reduction(side: int, needed: int) -> int:
    """The largest that JPEG offers which leaves `side` at least `needed` pixels."""
    return next((each for each in (8, 4, 2) if side >= each * needed), 1)


def read_pixels(data: bytes, mapping: PixelMapping, reduction: int = 1) -> Image.Image | Raster:
    """A Pillow image if the file is an ordinary one, else the values of the chosen bands."""
    if not data:
        raise BadImageError("empty file")
    try:
        return _read(data, mapping, reduction)
    except (BadImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise BadImageError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # the decoders' errors share no base class
        raise BadImageError(f"truncated or damaged ({first_line(error)})") from None


def _read(data: bytes, mapping: PixelMapping, reduction: int) -> Image.Image | Raster:
    image = None
    if data[128:132] != b"DICM":  # a DICOM file may open as a TIFF of its thumbnail
        with suppress(UnidentifiedImageError):
            formats = ("AVIF",) if _AVIF.match(data) else _PILLOW_FORMATS
            image = Image.open(io.BytesIO(data), formats=formats)
    if image is not None:
        check_size(*image.size)
        if _pillow_reads_whole(image, data, mapping):
            if reduction > 1:
                image.draft(None, (image.width // reduction, image.height // reduction))
            image.load()
            return _as_raster(image, mapping) or image
    for signature, reader in _OTHER_READERS.items():
        if signature.match(data):
            raster = reader(data, mapping)
            if image is not None and image.format == "PNG":
                return replace(raster, orientation=_orientation(image))
            return raster
    raise BadImageError("not a readable image")


def _pillow_reads_whole(image: Image.Image, data: bytes, mapping: PixelMapping) -> bool:
    """It keeps only the high byte of 16-bit colour, and only the first grey band or page."""
    if not mapping.follows(Rule.EVERY_BIT_AND_BAND):
        return True
    if image.format == "PNG":
        return data[24] <= 8 or image.mode.startswith("I")
    if image.format != "TIFF":
        return True
    tags = image.tag_v2  # type: ignore[attr-defined]
    drops_bands = len(image.getbands()) == 1 and tags.get(_SAMPLES_TAG, 1) > 1
    if max(tags.get(_BITS_TAG, (1,))) > 8 or drops_bands or mapping.bands:
        return False
    if not mapping.follows(Rule.WHOLE_TIFF):
        return True
    has_extra_band = image.mode == "RGBA" or (tags.get(_EXTRA_SAMPLES_TAG) and image.mode != "CMYK")
    is_thumbnail, is_signed = tags.get(_SUBFILE_TAG, 0) & 1, 2 in tags.get(_FORMAT_TAG, ())
    if has_extra_band or is_thumbnail or is_signed:
        return False
    return not getattr(image, "is_animated", False) or has_one_page(data)


def _as_raster(image: Image.Image, mapping: PixelMapping) -> Raster | None:
    """None for an image that needs neither scaling nor a choice of bands."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
    elif mapping.bands:
        values = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    else:
        return None
    return Raster.of(values, _orientation(image)).with_bands(mapping.bands)


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ORIENTATION_TAG)
    except Exception:  # whatever is wrong with the EXIF block, the pixels are intact
        return None


def upright_rgb(
    image: Image.Image | Raster, mapping: PixelMapping = NEW_MAPPING, keep_blank: bool = True
) -> Image.Image:
    if isinstance(image, Image.Image):
        image = _as_raster(image, mapping) or image
    if isinstance(image, Raster):
        if not keep_blank:
            require_detail(image, mapping)
        orientation, image = image.orientation, _to_image(image, mapping)
    else:
        orientation = _orientation(image)
    if image.has_transparency_data and mapping.follows(Rule.TRANSPARENCY):
        image = _on_background(image)
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode != "RGB":
        image = image.convert("RGB")
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
        image.info.clear()  # or it would be turned again
    return image


def _to_image(raster: Raster, mapping: PixelMapping) -> Image.Image:
    values = raster.values
    if values.dtype != np.uint8:
        values = to_bytes(values, range_for(raster, mapping))
    if raster.alpha is not None:
        values = np.dstack([values, raster.alpha])
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def _on_background(image: Image.Image) -> Image.Image:
    """On white, or on black if the picture is so pale that it would vanish on white."""
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    clearest, densest = layer.getchannel("A").getextrema()
    # An unused alpha channel may be all zeros, and a TIFF's fourth band may be infrared.
    if clearest == 255 or densest == 0 or (image.format == "TIFF" and clearest):
        return layer.convert("RGB")

    def on(colour: str) -> Image.Image:
        return Image.alpha_composite(Image.new("RGBA", layer.size, colour), layer).convert("RGB")

    on_white = on("white")
    darkest = int(np.asarray(on_white).min())
    if darkest < 128:
        return on_white
    on_black = on("black")
    return on_black if np.asarray(on_black).max() > 255 - darkest else on_white
