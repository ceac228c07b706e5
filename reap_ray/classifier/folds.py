"""Which support images are held out together."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reap_ray.classifier.support import Support
from reap_ray.common.draws import Draws

# Each fold costs a fit, and class means of one feature are by far the cheapest.
_MOST_IMAGES_FOR_SINGLES = 1000
_MOST_COSTLY_SINGLES = 200
_MOST_ROUNDS, _FITS_WANTED = 4, 20
_MOST_FOLDS_WITH_POOL = 5


@dataclass(frozen=True)
class Folds:
    """Every fold takes its share of every class, so that the classes shrink together.

    A class's only image is never held out, and copies of an image are held out with it.
    """

    labels: Tensor
    originals: Tensor
    """[images]: the index of each image's first copy."""
    held: Tensor
    """The images that are held out, once in each round."""
    count: int
    rounds: int
    method: str

    @classmethod
    def plan(cls, support: Support, asked: int, *, tunes: bool, is_cheap: bool) -> "Folds | None":
        """A small frozen classifier leaves one image of each class out, whatever is `asked`."""
        labels, first = support.labels, dict[tuple[str, str], int]()
        originals = torch.tensor([first.setdefault(key, n) for n, key in enumerate(support.keys)])
        distinct = originals.unique()
        sizes = labels[distinct].bincount()
        held, largest = distinct[sizes[labels[distinct]] > 1], int(sizes.max())
        is_small = len(labels) <= _MOST_IMAGES_FOR_SINGLES and (
            is_cheap or len(held) <= _MOST_COSTLY_SINGLES
        )
        singly = is_small and not tunes and not (support.pool and largest > _MOST_FOLDS_WITH_POOL)
        if is_small and not tunes:
            asked = largest if singly else _MOST_FOLDS_WITH_POOL
        if (count := min(asked, len(held))) < 2:
            return None
        rounds = min(_MOST_ROUNDS, max(1, _FITS_WANTED // count)) if singly else 1
        method = "leave-one-out" if singly else f"{count}-fold"
        return cls(labels, originals, held, count, 1 if support.pool else rounds, method)

    @property
    def held_labels(self) -> Tensor:
        return self.labels[self.held]

    def splits(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The images to fit on and those to score, round by round."""
        for turn in range(self.rounds):
            shuffled = self.held[
                Draws.for_rows(self.held, "folds", turn).uniform("order").argsort()
            ]
            by_class = shuffled[self.labels[shuffled].argsort(stable=True)]
            for fold in range(self.count):
                held = by_class[fold :: self.count]
                yield torch.nonzero(~torch.isin(self.originals, held)).flatten(), held

    def shots(self) -> tuple[np.ndarray, np.ndarray]:
        """The size of each held-out image's class: in its fold, and in the whole support set."""
        sizes = self.held_labels.bincount()[self.held_labels].numpy()
        return sizes - np.maximum(1, sizes / self.count), sizes
