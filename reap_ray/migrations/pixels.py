"""The editions of the rules for reading files. What was stored goes on by its own edition."""

from enum import Enum
from typing import Any

EDITION = 3
_UNSTATED_EDITION = 2


class Rule(Enum):
    """Each with the edition that brought it, and what was done before."""

    TRANSPARENCY = 2, "Alpha was dropped"
    EVERY_BIT_AND_BAND = 2, "Whatever Pillow made of a file was taken"
    RANGE = 2, "Deep images were scaled by the whole 16 bits"
    DOUBTFUL_ALPHA = 3, "A band tagged as alpha was taken for it, if any of it was opaque"
    WHOLE_TIFF = 3, "Only a TIFF's first page or stack was read, and its values taken as they lay"
    CLIPS = 3, "Three grey DICOM frames, or TIFF pages of times or depths, became RGB"
    ENHANCED_DICOM = 3, "A frame's own rescale and window, and an inverse shape, were skipped"

    def holds_in(self, edition: int) -> bool:
        return edition >= self.value[0]


def upgraded_mapping(stored: Any) -> Any:
    """Data of the first edition has no mapping or, if it was stored again, a flag."""
    if stored is None:
        return {"edition": 1}
    if not isinstance(stored, dict):
        return stored
    if stored.get("first_release"):
        return {key: stored[key] for key in stored.keys() - {"first_release"}} | {"edition": 1}
    return {"edition": _UNSTATED_EDITION, **stored}


def upgraded_for_options(edition: int) -> int:
    """The first edition had neither ::range= nor ::bands=."""
    return max(2, edition)


def earlier_mapping(summary: dict[str, Any]) -> dict[str, Any] | None:
    """That of a run's data set, unless it was read by today's rules."""
    edition = summary.get("pixel_edition") or _UNSTATED_EDITION
    return None if edition == EDITION else summary.get("pixels") or {"edition": edition}
