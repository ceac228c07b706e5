"""classifier.json: the classes, and all else that says what a classifier's tensors mean."""

from contextlib import suppress
from typing import NamedTuple, cast

from reap_ray.classifier.details import Details
from reap_ray.common.errors import DamagedFileError, check_format
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.migrations.classifiers import upgraded_description, upgraded_details
from reap_ray.runs.data_summary import PixelMapping

FILE = "classifier.json"
FORMAT = 5
_FIX = "Restore it from a copy, or make the classifier again with `reap adapt`."


class Description(NamedTuple):
    classes: list[str]
    details: Details
    pixels: PixelMapping

    def write(self, folder: Location) -> None:
        content = {"format": FORMAT, **self._asdict(), "pixels": self.pixels.stored()}
        (folder / FILE).write_json(content | {"checksum": content_key(content)})

    @classmethod
    def read(cls, folder: Location) -> "Description":
        content = (folder / FILE).read_json()
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            check_format(content["format"], FORMAT, folder)
            content = upgraded_description(content)
            if content.pop("checksum") == content_key(content):
                details = cast(Details, upgraded_details(content["details"]))
                return cls(
                    content["classes"], details, PixelMapping.model_validate(content.get("pixels"))
                )
        raise DamagedFileError(folder / FILE, "it is not as it was written", _FIX)
