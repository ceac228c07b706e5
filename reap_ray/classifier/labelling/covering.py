"""The few images that stand best for a pool: each image should have a chosen one that is alike."""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from reap_ray.features.parts import Features
from reap_ray.heads.blend import Blend
from reap_ray.heads.geometry import unit

_IMAGES_FOR_BLEND = 256
_SWAP_ROUNDS = 4
_ROWS_AT_ONCE = 2048


def covering(
    pieces: Iterator[Features],
    size: int,
    count: int,
    labelled: Tensor | None = None,
    taken: Sequence[int] = (),
) -> list[int]:
    """`count` rows of the first of the pool's `pieces`, the most useful first.

    All `size` images count, but only that piece can be chosen, which keeps memory linear.
    `labelled` are the features of images that count as chosen, and `taken` their rows.
    """
    likeness, covered = _likeness(pieces, size, labelled)
    cover = _Cover(likeness, covered, taken)
    chosen = [cover.add_best() for _ in range(count)]
    # An early choice lies between several kinds of image, which later ones serve better.
    for _ in range(_SWAP_ROUNDS):
        for place, candidate in enumerate(chosen):
            cover.remove(candidate)
            chosen[place] = cover.add_best()
    ordering = _Cover(likeness[:, chosen], covered)
    return [chosen[ordering.add_best()] for _ in chosen]


def _likeness(
    pieces: Iterator[Features], size: int, labelled: Tensor | None
) -> tuple[Tensor, Tensor]:
    """exp(cosine - 1): [size, candidates], and [size] to the nearest labelled image."""
    first = next(pieces)
    sample = first.values[None, :_IMAGES_FOR_BLEND]
    blend = Blend.fit(sample, torch.arange(sample.shape[1]), first.parts)  # as at one shot
    candidates = unit(blend(first.values))[0]
    known = None if labelled is None or not len(labelled) else unit(blend(labelled))[0]
    likeness = torch.empty(size, len(candidates), dtype=torch.float16)
    covered, done = torch.zeros(size, dtype=torch.float16), 0
    for piece in chain([first], pieces):
        points = unit(blend(piece.values))[0]
        rows, done = slice(done, done + len(points)), done + len(points)
        likeness[rows] = (points @ candidates.T - 1).exp()
        if known is not None:
            covered[rows] = ((points @ known.T).amax(dim=1) - 1).exp()
    return likeness, covered


class _Cover:
    """Each image's likeness to its nearest chosen one, and what each candidate would add."""

    def __init__(self, likeness: Tensor, at_start: Tensor, taken: Sequence[int] = ()) -> None:
        self._likeness, self._at_start = likeness, at_start
        self._is_chosen = torch.zeros(likeness.shape[1], dtype=torch.bool)
        self._is_chosen[list(taken)] = True
        self._gains = torch.zeros(likeness.shape[1], dtype=torch.float64)
        self._nearest = torch.full_like(at_start, 2)  # above any likeness, so that nothing gains
        self._move_to(at_start)

    def add_best(self) -> int:
        best = int(self._gains.masked_fill(self._is_chosen, -torch.inf).argmax())
        self._is_chosen[best] = True
        self._move_to(self._nearest.maximum(self._likeness[:, best]))
        return best

    def remove(self, candidate: int) -> None:
        self._is_chosen[candidate] = False
        nearest = self._nearest.clone()
        served = torch.nonzero(self._likeness[:, candidate] == nearest)[:, 0]
        for rows in served.split(_ROWS_AT_ONCE):
            others = (self._likeness[rows] * self._is_chosen).amax(dim=1)
            nearest[rows] = others.maximum(self._at_start[rows])
        self._move_to(nearest)

    def _move_to(self, nearest: Tensor) -> None:
        """Only the images whose nearest changes are looked at."""
        for rows in torch.nonzero(nearest != self._nearest)[:, 0].split(_ROWS_AT_ONCE):
            likeness = self._likeness[rows].float()
            after, before = ((likeness - n[rows, None]).relu() for n in (nearest, self._nearest))
            self._gains += (after - before).sum(dim=0, dtype=torch.float64)
        self._nearest = nearest
