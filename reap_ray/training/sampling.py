"""A worker's share of each training batch, as a pure function of the step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from reap_ray.common.draws import Draws
from reap_ray.common.keys import derive_seed
from reap_ray.config.schema import Job
from reap_ray.data.batches import prefetched
from reap_ray.data.image_set import ImageSet
from reap_ray.data.transforms import augment, centre_crop, stack
from reap_ray.training.group import Group


class Batch(NamedTuple):
    images: Tensor  # uint8 [n, 3, size, size]
    labels: Tensor
    keys: Tensor
    """Of each sample's Draws."""


class SourceBatches(Dataset[Batch]):
    """An epoch drops the images that do not fill a batch: other ones each time."""

    def __init__(self, images: ImageSet, job: Job, image_size: int, group: Group) -> None:
        self._images, self._job, self._size, self._group = images, job, image_size, group
        self.steps_per_epoch = len(images) // job.train.batch_size
        self._shuffled: tuple[int, np.ndarray] | None = None

    def indices(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.steps_per_epoch)
        if self._shuffled is None or self._shuffled[0] != epoch:
            draws = Draws.for_rows(torch.tensor([epoch]), self._job.seed, "shuffle")
            self._shuffled = epoch, draws.integers("order", len(self._images))[0].argsort().numpy()
        size = self._job.train.batch_size
        whole = self._shuffled[1][position * size : (position + 1) * size]
        return np.array_split(whole, self._group.size)[self._group.rank]

    def __getitem__(self, step: int) -> Batch:
        indices, epoch = self.indices(step), step // self.steps_per_epoch
        seed = derive_seed(self._job.seed, epoch, "augment")
        views = [
            augment(image, self._size, np.random.default_rng([seed, index]))
            if self._job.train.augment
            else centre_crop(image, self._size)
            for index, image in zip(indices, self._images.images(indices.tolist()), strict=True)
        ]
        draws = Draws.for_rows(torch.from_numpy(indices), self._job.seed, epoch, "noise")
        return Batch(stack(views), torch.from_numpy(self._images.labels[indices]), draws.keys)

    def stream(self, steps: range, processes: int) -> Iterator[Batch]:
        """Decoded ahead by that many processes, or with none by a thread."""
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=processes,
            pin_memory=self._group.device.type == "cuda",
            # A forked child would inherit Ray's and the object store's threads, mid-lock.
            multiprocessing_context="spawn" if processes else None,
            generator=torch.Generator(),
        )
        batches = iter(loader)
        return batches if processes else prefetched(lambda _: next(batches), steps)
