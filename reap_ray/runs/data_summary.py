"""What is recorded of a data set."""

from typing import Self

from reap_ray.common.record import Record


class PixelMapping(Record):
    """How a file's values become 8-bit RGB."""

    range: tuple[float, float] | None = None
    """The values of a deep image that become black and white. None: each image's own."""
    bands: tuple[int, ...] | None = None
    """The bands, counted from 1, that become grey, or red, green and blue."""
    first_release: bool = False
    """Drop alpha and scale by the whole 16 bits, which format 1 packs and classifiers expect."""

    @classmethod
    def from_stored(cls, stored: object) -> Self:
        """The first release stored none."""
        return cls(first_release=True) if stored is None else cls.model_validate(stored)

    def as_options(self) -> str:
        """The path options that give this mapping."""
        bands = f"::bands={','.join(map(str, self.bands))}" if self.bands else ""
        return bands + ("::range={:.9g}:{:.9g}".format(*self.range) if self.range else "")


class DataSummary(Record):
    fingerprint: str
    images: int
    classes: int
    resolution: str
    """The median, as `WIDTHxHEIGHT`."""
    layout: str
    bad_images_skipped: int
    pixels: PixelMapping | None = None
    """Only of a set with deep images or chosen bands."""
