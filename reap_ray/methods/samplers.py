"""Which images make up each step, as a pure function of the step."""

from typing import Protocol

import numpy as np
import torch

from reap_ray.common.draws import Draws


class Sampler(Protocol):
    """It is pickled for the decoding processes, and a resume asks it for any step first."""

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
