"""From a template here to one file that needs no server, and asks nothing of any."""

import base64
import io
import os
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from reap_ray.common.errors import InputError
from reap_ray.common.guard import OutputFile
from reap_ray.common.location import Location

THUMBNAIL_SIDE = 240
_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    trim_blocks=True,
    undefined=StrictUndefined,
)
_TEMPLATES.filters["percent"] = lambda share: f"{share:.0%}"


@dataclass(frozen=True)
class Page:
    template: str
    mark: str
    """Only a page of the same kind is replaced."""
    has_script: bool = False

    def claim(self, file: str | os.PathLike[str]) -> OutputFile:
        return OutputFile.claim(file, self.mark)

    def check(self, option: str) -> None:
        """What a user typed after --page, before the work starts."""
        if not Location.of(option).name.lower().endswith((".html", ".htm")):
            raise InputError(
                f"--page names the file to write, such as page.html, and not {option}."
            )
        self.claim(option)

    def fragment(self, **values: Any) -> str:
        """For a notebook. Its styles reach nothing outside it."""
        return _TEMPLATES.get_template(self.template).render(values)

    def write(self, file: str | os.PathLike[str], title: str, **values: Any) -> None:
        output = self.claim(file)
        page = _TEMPLATES.get_template("page.html").render(values, page=self, title=title)
        output.write(page.encode(errors="replace"))


def picture_uri(image: Image.Image | None, side: int = THUMBNAIL_SIDE) -> str | None:
    if image is None:
        return None
    small = image.copy()
    small.thumbnail((side, side))
    small.info.clear()  # a page that is passed on should carry no file's comment
    small.save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
