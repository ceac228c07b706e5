"""Any ordinary image file as upright 8-bit RGB."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from reap_ray.common.errors import InputError, first_line

MAX_PIXELS = 150_000_000
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"),
    *(".ppm", ".pgm"),
)
# A fixed list, because some of Pillow's other formats run outside programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM")

# MAX_PIXELS is the limit that counts; Pillow would warn well below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BadImageError(InputError):
    """The message is the reason, without the file's name."""


def has_image_extension(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def decode(data: bytes) -> Image.Image:
    if not data:
        raise BadImageError("empty file")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        return upright_rgb(image)
    except Image.DecompressionBombError:
        raise BadImageError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise BadImageError("not a readable image") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadImageError(f"truncated or damaged ({first_line(error)})") from None


def upright_rgb(image: Image.Image) -> Image.Image:
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _scale_to_bytes(image)
    if image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _scale_to_bytes(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips everything above 255 to white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    low = min(0.0, float(values.min()))
    high = max(1.0 if image.mode == "F" else 65535.0, float(values.max()))
    return Image.fromarray(np.rint((values - low) * (255 / (high - low))).astype(np.uint8))
