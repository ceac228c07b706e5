"""The manual's pages, and the examples in them."""

import re
import shlex
from dataclasses import dataclass

from tests.support import ROOT, picture, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(
    r"(?:<!-- needs ([^\n]+) -->\n)?```(sh|python|yaml)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.S
)


@dataclass(frozen=True)
class Example:
    needs: str
    """What a comment above it says that it cannot run without."""
    language: str
    code: str
    shown: str
    """The output that the page shows right below it."""

    @property
    def file_name(self):
        """A block that opens with a name, as in `# margin.py`, is a file for later ones."""
        found = re.match(r"(?:#!.*\n)?# (\S+\.(?:py|yaml))\n", self.code)
        return found and found[1]

    @property
    def commands(self):
        lines = self.code.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [words for line in lines if (words := shlex.split(line, comments=True))]

    def shows(self, output):
        """A tiny backbone gives other figures and labels, but the same words."""
        pieces = re.split(r"…|(?:polygon|star)-\d|[\d.]*\d|\s+", self.shown)
        return re.search(".*?".join(re.escape(piece) for piece in pieces if piece), output, re.S)


def examples(text):
    return [Example(*parts) for parts in _BLOCK.findall(text)]


def with_tiny_weights(page, weights):
    text = page.read_text().replace("facebook/dinov2-small", str(weights))
    return re.sub(r'(image_size(?:=|": ))112', r"\g<1>32", text)


def write_flat(folder):
    for n in range(90):
        write(folder / f"IMG_{n:04}.png", picture(n % 3, n))


def class_of(path):
    """What a person would call an image of `write_flat`."""
    return f"star-{int(path[-8:-4]) % 3}"
