"""What is recorded of a data set."""

from typing import Any, Self

from pydantic import model_validator

from reap_ray.common.record import Record


class PixelMapping(Record):
    """How a file's values become 8-bit RGB. The defaults are for records that lack a field."""

    range: tuple[float, float] | None = None
    """The values of a deep image that become black and white. None: each image's own."""
    bands: tuple[int, ...] | None = None
    """The bands, counted from 1, that become grey, or red, green and blue."""
    edition: int = 2
    """Of the rules for reading files. What was stored goes on by those that it was made with.

    1 drops alpha and scales by the whole 16 bits. 2 reads one page or stack of a TIFF, takes any
    band tagged as alpha for it, and skips Enhanced DICOM's rescale. 3 is as docs/data.md says.
    """
    windows: bool = False
    """No range was asked for, so a DICOM file's own window or depth comes first."""
    bits: int | None = None
    """The depth of the DICOM files that `range` is for. Those of another are scaled to it."""

    @model_validator(mode="before")
    @classmethod
    def _number_the_first_edition(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and stored.get("first_release"):
            return {key: stored[key] for key in stored.keys() - {"first_release"}} | {"edition": 1}
        return stored

    @classmethod
    def from_stored(cls, stored: object) -> Self:
        """The first release stored none."""
        return cls(edition=1) if stored is None else cls.model_validate(stored)

    @property
    def key(self) -> str:
        """Equal for mappings that give the same pixels."""
        return repr((self.as_options(), self.edition, self.windows, self.bits))

    def as_options(self) -> str:
        """The path options that give this mapping."""
        bands = f"::bands={','.join(map(str, self.bands))}" if self.bands else ""
        return bands + ("::range={:.9g}:{:.9g}".format(*self.range) if self.range else "")


NEW_MAPPING = PixelMapping(edition=3, windows=True)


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
    pixel_edition: int = 2
