"""Which support images are held out together."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from reap_ray.classifier.support import Support
from reap_ray.common.draws import Draws
from reap_ray.config.schema import Job
from reap_ray.heads.prototypes import NearestMean
from reap_ray.heads.registry import load_head

# Each fold costs a fit, and class means of one feature are by far the cheapest.
_MOST_IMAGES_FOR_SINGLES = 1000
_MOST_COSTLY_SINGLES = 200
_MOST_ROUNDS, _FITS_WANTED = 4, 20
_MOST_FOLDS_WITH_POOL = 5


@dataclass(frozen=True)
class Folds:
    """Every fold takes its share of every class, so that the classes shrink together.

    A group of images that show the same thing is held out whole, unless a class has no other.
    """

    labels: Tensor
    groups: Tensor
    """[images], as in `Support.groups`."""
    held: Tensor
    """The images that are scored, once in each round. An exact copy is not scored again."""
    count: int
    rounds: int
    method: str

    @classmethod
    def plan(cls, support: Support, job: Job, asked: int) -> "Folds | None":
        """A small frozen classifier leaves one group of each class out, whatever is `asked`."""
        if len(support.counts) - len(support.imageless) < 2:
            return None
        is_cheap = job.eval.readout == "cls" and isinstance(load_head(job.eval), NearestMean)
        tunes = job.tunes
        labels, groups, first = support.labels, support.groups, dict[tuple[str, str], int]()
        distinct = torch.tensor(
            [first.setdefault(k, n) for n, k in enumerate(support.keys)]
        ).unique()
        sizes = groups_per_class(labels, groups)
        held = distinct[~torch.isin(groups[distinct], groups[sizes[labels] == 1])]
        # If most classes of several images are one group, the rest cannot speak for them.
        if 2 * len(labels[held].unique()) <= (labels[distinct].bincount() > 1).sum():
            return None
        units, largest = len(groups[held].unique()), int(sizes.max())
        is_small = len(labels) <= _MOST_IMAGES_FOR_SINGLES and (
            is_cheap or units <= _MOST_COSTLY_SINGLES
        )
        singly = is_small and not tunes and not (support.pool and largest > _MOST_FOLDS_WITH_POOL)
        if is_small and not tunes:
            asked = largest if singly else _MOST_FOLDS_WITH_POOL
        if (count := min(asked, units)) < 2:
            return None
        rounds = min(_MOST_ROUNDS, max(1, _FITS_WANTED // count)) if singly else 1
        method = "leave-one-out" if singly else f"{count}-fold"
        return cls(labels, groups, held, count, 1 if support.pool else rounds, method)

    @property
    def held_labels(self) -> Tensor:
        return self.labels[self.held]

    @cached_property
    def company(self) -> np.ndarray:
        """For each scored image, how many of them share its group and class. They count as one."""
        cells = torch.stack([self.groups[self.held], self.held_labels], dim=1)
        _, cell, sizes = cells.unique(dim=0, return_inverse=True, return_counts=True)
        return sizes[cell].numpy()

    @property
    def worth(self) -> float:
        """How many independent images would say as much as the scored ones."""
        return len(self.held) / float(self.company.mean())

    def splits(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The images to fit on and those to score, round by round."""
        units, classes = self.groups[self.held].unique(), defaultdict(set)
        for group, label in zip(self.groups.tolist(), self.labels.tolist(), strict=True):
            classes[group].add(label)
        sizes = groups_per_class(self.labels, self.groups).tolist()
        for turn in range(self.rounds):
            shuffled = units[Draws.for_rows(units, "folds", turn).uniform("order").argsort()]
            by_class = shuffled[self.labels[shuffled].argsort(stable=True)].tolist()
            for fold in _dealt(by_class, self.count, classes, sizes):
                is_out = torch.isin(self.groups, torch.tensor(fold))
                yield torch.nonzero(~is_out).flatten(), self.held[is_out[self.held]]

    def shots(self) -> tuple[np.ndarray, np.ndarray]:
        """The groups in each scored image's class: in its fold, and in the whole support set."""
        sizes = groups_per_class(self.labels, self.groups)[self.held_labels].numpy()
        return sizes - np.maximum(1, sizes / self.count), sizes


def groups_per_class(labels: Tensor, groups: Tensor, ways: int = 0) -> Tensor:
    return torch.stack([labels, groups.long()], dim=1).unique(dim=0)[:, 0].bincount(minlength=ways)


def _dealt(
    groups: Sequence[int], count: int, classes: Mapping[int, set[int]], sizes: Sequence[int]
) -> list[list[int]]:
    """In turn, but past any fold that would then hold all the groups of a class."""
    folds, taken = defaultdict[int, list[int]](list), Counter[tuple[int, int]]()
    for place, group in enumerate(groups):
        turns = [*range(place % count, count), *range(place % count), *range(count, len(folds) + 1)]
        fold = next(f for f in turns if all(taken[f, c] + 1 < sizes[c] for c in classes[group]))
        folds[fold].append(group)
        taken.update((fold, label) for label in classes[group])
    return list(folds.values())
