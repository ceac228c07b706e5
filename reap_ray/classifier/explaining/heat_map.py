"""Where in an image the evidence for its label lies, found by hiding one part at a time."""

from itertools import chain, product
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter
from scipy.special import logsumexp

from reap_ray.classifier.classifier import Classifier

_CELLS, _WINDOW = 7, 2
_CORNERS = list(product(range(_CELLS - _WINDOW + 1), repeat=2))
_BLUR = 1 / 8  # of the side; a flat colour would add edges, which are evidence too
_TELLING_DROP = 0.25  # in log odds; less than that is not drawn as hot
_TINY = 1e-30
_HOT, _MOST_OPAQUE = (255, 64, 0), 0.7


class HeatMap(NamedTuple):
    drops: np.ndarray
    """[cells, cells]: how far the label's log odds fall, on average, when each is hidden."""
    lowest: float
    """The label's probability with the most telling part hidden."""

    @classmethod
    def of(cls, classifier: Classifier, image: Image.Image, label: int) -> "HeatMap":
        blurred = image.filter(ImageFilter.GaussianBlur(_BLUR * max(image.size)))
        hidden = (_with_window(image, blurred, row, column) for row, column in _CORNERS)
        shares = classifier._probabilities_of_decoded(chain([image], hidden))
        whole, *others = np.log(shares.clip(_TINY))
        total, covered = np.zeros((2, _CELLS, _CELLS))
        for (row, column), each in zip(_CORNERS, others, strict=True):
            window = np.s_[row : row + _WINDOW, column : column + _WINDOW]
            total[window] += log_odds(whole, label) - log_odds(each, label)
            covered[window] += 1
        return cls(total / covered, float(np.exp(min(each[label] for each in others))))

    def at_size(self, size: tuple[int, int]) -> np.ndarray:
        cells = Image.fromarray(self.drops.astype(np.float32))
        return np.asarray(cells.resize(size, Image.Resampling.BICUBIC))

    def over(self, image: Image.Image) -> Image.Image:
        """On a grey copy, so that the image's own colours are not taken for heat."""
        heat = (self.at_size(image.size) / max(self.drops.max(), _TELLING_DROP)).clip(0, 1)
        opacity = Image.fromarray((255 * _MOST_OPAQUE * heat**2).astype(np.uint8))
        grey = image.convert("L").convert("RGB")
        return Image.composite(Image.new("RGB", image.size, _HOT), grey, opacity)


def log_odds(logs: np.ndarray, label: int) -> float:
    return float(logs[label] - logsumexp(np.delete(logs, label)))


def _with_window(image: Image.Image, cover: Image.Image, row: int, column: int) -> Image.Image:
    cells = (column, row, column + _WINDOW, row + _WINDOW)
    left, top, right, bottom = (
        n * side // _CELLS for n, side in zip(cells, image.size * 2, strict=True)
    )
    hidden = image.copy()
    hidden.paste(cover.crop((left, top, right, bottom)), (left, top))
    return hidden
