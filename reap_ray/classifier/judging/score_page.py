"""A Scorecard as one self-contained page."""

import base64
import io
import os
from collections import Counter
from importlib.resources import files

from jinja2 import Environment
from PIL import Image

from reap_ray.classifier.judging.scorecard import Scorecard
from reap_ray.common.guard import OutputFile

_MARK = "reap_ray score page"
_MOST_CLASSES = 30
_MOST_MISTAKES = 24
_THUMBNAIL = (240, 240)


def claim_page(file: str | os.PathLike[str]) -> OutputFile:
    return OutputFile.claim(file, _MARK)


def write_page(card: Scorecard, file: str | os.PathLike[str], title: str) -> None:
    output = claim_page(file)
    worst = card.mistakes[:_MOST_MISTAKES]
    pictures = map(_thumbnail, card._set.images([mistake.position for mistake in worst]))
    template = files(__package__).joinpath("score_page.html").read_text(encoding="utf-8")
    page = (
        Environment(autoescape=True, trim_blocks=True)
        .from_string(template)
        .render(
            mark=_MARK,
            title=title,
            card=card,
            shown=_classes_of_matrix(card),
            worst=list(zip(worst, pictures, strict=True)),
        )
    )
    output.write(page.encode(errors="replace"))


def _classes_of_matrix(card: Scorecard) -> list[str]:
    """All of them, or else those of the commonest confusions."""
    if len(card.classes) <= _MOST_CLASSES:
        return list(card.classes)
    pairs = Counter((mistake.truth, mistake.label) for mistake in card.mistakes).most_common()
    return sorted(list(dict.fromkeys(name for pair, _ in pairs for name in pair))[:_MOST_CLASSES])


def _thumbnail(image: Image.Image) -> str:
    image.thumbnail(_THUMBNAIL)
    image.info.clear()  # a page that is passed on should carry no file's comment
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88)
    return base64.b64encode(buffer.getvalue()).decode()
