"""Which images make up each step, as a pure function of the step."""

from functools import cache
from typing import Protocol

import numpy as np
import torch

from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError
from reap_ray.common.progress import log


class Sampler(Protocol):
    """A resume asks it for any step first."""

    steps_per_epoch: int

    def indices(self, step: int) -> np.ndarray:
        """[n] source images, or [episodes, n], whose rows are never split."""


class Shuffled:
    """Each image once an epoch, but for those that do not fill a batch: other ones each time."""

    def __init__(self, images: int, batch_size: int, seed: int) -> None:
        self._images, self._batch_size, self._seed = images, batch_size, seed
        self.steps_per_epoch = images // batch_size
        self._order: tuple[int, np.ndarray] | None = None

    def indices(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.steps_per_epoch)
        if self._order is None or self._order[0] != epoch:
            draws = Draws.for_rows(torch.tensor([epoch]), self._seed, "shuffle")
            self._order = epoch, draws.integers("order", self._images)[0].argsort().numpy()
        return self._order[1][position * self._batch_size : (position + 1) * self._batch_size]


class Episodic:
    """Each row is an episode: `per_way` distinct images of one class, then of the next."""

    def __init__(
        self,
        labels: np.ndarray,
        *,
        ways: int,
        per_way: int,
        episodes: int,
        steps_per_epoch: int,
        seed: int,
    ) -> None:
        self._ways, self._per_way, self._episodes, self._seed = ways, per_way, episodes, seed
        self.steps_per_epoch = steps_per_epoch
        by_class = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
        self._members = [members for members in by_class if len(members) >= per_way]
        if len(self._members) < ways:
            raise InputError(
                f"A training episode takes {ways} classes of {per_way} images, and the source has "
                f"{len(self._members)} such. Lower method.args.ways, shots or queries."
            )
        if small := len(by_class) - len(self._members):
            _warn_of_small_classes(small, per_way)

    def indices(self, step: int) -> np.ndarray:
        first = step * self._episodes
        return np.stack([self._episode(first + each) for each in range(self._episodes)])

    def _episode(self, number: int) -> np.ndarray:
        draws = Draws.for_rows(torch.tensor([number]), self._seed, "source episode")

        def choose(stream: str, population: int, count: int) -> np.ndarray:
            return draws.integers(stream, population)[0].argsort()[:count].numpy()

        classes = [self._members[way] for way in choose("ways", len(self._members), self._ways)]
        return np.concatenate(
            [each[choose(f"way {i}", len(each), self._per_way)] for i, each in enumerate(classes)]
        )


@cache  # checks build the sampler several times
def _warn_of_small_classes(count: int, per_way: int) -> None:
    log.warning(
        f"{count} class(es) of the source have fewer than {per_way} images, so no training episode "
        "uses them. Lower method.args.shots or queries to include them."
    )
