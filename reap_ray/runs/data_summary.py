"""What is recorded of a data set."""

from typing import Any

from pydantic import model_validator

from reap_ray.common.record import Record
from reap_ray.migrations import pixels as editions


class PixelMapping(Record):
    """How a file's values become 8-bit RGB."""

    range: tuple[float, float] | None = None
    """The values of a deep image that become black and white. None: each image's own."""
    bands: tuple[int, ...] | None = None
    """The bands, counted from 1, that become grey, or red, green and blue."""
    edition: int
    """Of the rules for reading files."""
    windows: bool = False
    """No range was asked for, so a DICOM file's own window or depth comes first."""
    bits: int | None = None
    """The depth of the DICOM files that `range` is for. Those of another are scaled to it."""

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        return editions.upgraded_mapping(stored)

    def follows(self, rule: editions.Rule) -> bool:
        return rule.holds_in(self.edition)

    @property
    def key(self) -> str:
        """Equal for mappings that give the same pixels."""
        return repr((self.as_options(), self.edition, self.windows, self.bits))

    def as_options(self) -> str:
        """The path options that give this mapping."""
        bands = f"::bands={','.join(map(str, self.bands))}" if self.bands else ""
        return bands + ("::range={:.9g}:{:.9g}".format(*self.range) if self.range else "")


NEW_MAPPING = PixelMapping(edition=editions.EDITION, windows=True)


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
    pixel_edition: int | None = None

    @property
    def earlier_mapping(self) -> PixelMapping | None:
        """What gives its pixels again, if today's rules might not."""
        stored = editions.earlier_mapping(self.stored())
        return None if stored is None else PixelMapping.model_validate(stored)
