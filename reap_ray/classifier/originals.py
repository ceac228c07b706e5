"""Where a classifier's support images lie. It stores no picture, since it may be passed on."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from PIL import Image

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.data.image_set import ImageSet, pixel_digest
from reap_ray.data.pixels.decoding import decode
from reap_ray.runs.data_summary import PixelMapping


class Original(NamedTuple):
    name: str
    file: str
    """Empty unless it lies on a disk: a classifier from elsewhere must not make us fetch things."""
    offset: int
    length: int


@dataclass(frozen=True)
class Originals:
    places: dict[str, Original] = field(default_factory=dict)
    """By the digest of an image's pixels."""
    _at_hand: dict[str, tuple[ImageSet, int]] = field(default_factory=dict, compare=False)
    """Sets that this process has opened, which may lie in memory or in a bucket."""

    @classmethod
    def of(cls, images: ImageSet) -> "Originals":
        places, at_hand, names = {}, {}, images.short_names
        for number, row in enumerate(images.table.to_pylist()):
            is_on_disk = images.home.is_local and row["file"] not in images.in_memory
            place = (row["file"] if is_on_disk else "", row["offset"], row["length"])
            places[digest := row["digest"].hex()] = Original(names[number], *place)
            at_hand[digest] = images, number
        return cls(places, at_hand)

    def __or__(self, newer: "Originals") -> "Originals":
        return Originals(self.places | newer.places, self._at_hand | newer._at_hand)

    def __reduce__(self) -> tuple[Any, ...]:
        return Originals, (self.places,)  # a pickle holds no picture either

    def name(self, digest: str) -> str:
        return self.places[digest].name if digest in self.places else "an earlier image"

    def picture(self, digest: str, pixels: PixelMapping) -> Image.Image | None:
        """None if its file has gone, or now holds other pixels."""
        with suppress(InputError, OSError):
            if digest in self._at_hand:
                images, number = self._at_hand[digest]
                return next(images.images([number]))
            place = self.places.get(digest)
            if place and place.file and (file := Location(place.file)).info().is_file:
                image = decode(file.read_bytes(place.offset, place.length), pixels)
                return image if pixel_digest(image).hex() == digest else None
        return None
