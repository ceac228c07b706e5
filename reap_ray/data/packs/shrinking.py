"""Images stored at the size that training needs, which makes them several times quicker to load."""

import io
from typing import NamedTuple

from PIL import Image

from reap_ray.data.image_set import ImageSet, pixel_digest
from reap_ray.data.pixels.decoding import decode

DEFAULT_QUALITY = 90
_LONGEST_JPEG_SIDE = 65_500


class StoredImage(NamedTuple):
    """An image's bytes, and what the index says of its pixels."""

    data: bytes
    digest: bytes
    width: int
    height: int


class Shrinking(NamedTuple):
    short_side: int
    quality: int = DEFAULT_QUALITY

    def apply(self, images: ImageSet, index: int, data: bytes) -> StoredImage:
        """An image that is small enough keeps its bytes."""
        digest, *size = (images.table[key][index].as_py() for key in StoredImage._fields[1:])
        width, height = (round(side * self.short_side / min(size)) for side in size)
        if min(size) <= self.short_side or max(width, height) > _LONGEST_JPEG_SIDE:
            return StoredImage(data, digest, *size)
        small = decode(data, images.pixels).resize((width, height), Image.Resampling.BICUBIC)
        small.info.clear()  # it is upright already, so no orientation may travel with it
        small.save(buffer := io.BytesIO(), "JPEG", quality=self.quality)
        data = buffer.getvalue()
        return StoredImage(data, pixel_digest(decode(data)), width, height)
