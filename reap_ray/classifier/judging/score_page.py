"""A Scorecard as one self-contained page."""

import base64
import io
import os
from collections.abc import Iterable
from importlib.resources import files

from jinja2 import Environment
from PIL import Image

from reap_ray.common.guard import OutputFile

_MARK = "reap_ray score page"
_THUMBNAIL = (240, 240)


def claim_page(file: str | os.PathLike[str]) -> OutputFile:
    return OutputFile.claim(file, _MARK)


def write_page(
    file: str | os.PathLike[str],
    title: str,
    card: object,
    shown: list[str],
    worst: Iterable[tuple[object, Image.Image]],
) -> None:
    """`shown` are the classes of the confusion matrix, and `worst` mistakes with their images."""
    output = claim_page(file)
    text = files(__package__).joinpath("score_page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True).from_string(text)
    pictured = [(mistake, _thumbnail(image)) for mistake, image in worst]
    page = template.render(mark=_MARK, title=title, card=card, shown=shown, worst=pictured)
    output.write(page.encode(errors="replace"))


def _thumbnail(image: Image.Image) -> str:
    image.thumbnail(_THUMBNAIL)
    image.info.clear()  # a page that is passed on should carry no file's comment
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88)
    return base64.b64encode(buffer.getvalue()).decode()
