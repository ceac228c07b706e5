"""A worker's share of each training batch, as a pure function of the step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError
from reap_ray.common.keys import derive_seed
from reap_ray.config.schema import Job
from reap_ray.data.batches import prefetched
from reap_ray.data.image_set import ImageSet
from reap_ray.data.transforms import augment, centre_crop, stack
from reap_ray.methods import method_class
from reap_ray.methods.base import Batch
from reap_ray.methods.samplers import Shuffled
from reap_ray.training.group import Group


class Share(NamedTuple):
    batch: Batch
    total: int
    """Images of this step, over all workers."""
    together: int = 1
    """Consecutive images that no micro-batch may split: an episode."""
    epoch: int = 0


class SourceBatches(Dataset[Share]):
    """The images that the method's sampler chooses, decoded and augmented."""

    def __init__(self, images: ImageSet, job: Job, image_size: int, group: Group) -> None:
        self._images, self._job, self._size, self._group = images, job, image_size, group
        self._sampler = method_class(job).sampler(images.labels, job)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        if self.steps_per_epoch < 1:
            raise InputError(
                f"An epoch of {job.method.name} on {len(images)} images has no steps. "
                "Lower train.batch_size."
            )

    def __getitem__(self, step: int) -> Share:
        rows, workers = self._rows(step), self._group.size
        if len(rows) < workers:
            raise InputError(
                f"A step of {self._job.method.name} has {len(rows)} part(s), too few for "
                f"{workers} workers. Set scaling.workers={len(rows)}."
            )
        return self._load(np.array_split(rows, workers)[self._group.rank], rows.size, step)

    def first(self, images: int) -> Share:
        """About that many images of the first step, but at least one episode."""
        rows = self._rows(0)
        rows = rows[: max(1, images // rows.shape[1])]
        return self._load(rows, rows.size, 0)

    def _rows(self, step: int) -> np.ndarray:
        indices = np.asarray(self._sampler.indices(step))
        return indices.reshape(len(indices), -1)

    def _load(self, rows: np.ndarray, total: int, step: int) -> Share:
        indices, epoch = rows.flatten(), step // self.steps_per_epoch
        # Another sampler may draw an image twice in an epoch, and it should differ each time.
        visit = epoch if isinstance(self._sampler, Shuffled) else step
        seed = derive_seed(self._job.seed, visit, "augment")
        views = [
            augment(image, self._size, np.random.default_rng([seed, index]))
            if self._job.train.augment
            else centre_crop(image, self._size)
            for index, image in zip(indices, self._images.images(indices.tolist()), strict=True)
        ]
        draws = Draws.for_rows(torch.from_numpy(indices), self._job.seed, visit, "noise")
        batch = Batch(stack(views), torch.from_numpy(self._images.labels[indices]), draws.keys)
        return Share(batch, total, rows.shape[1], epoch)

    def stream(self, steps: range, processes: int) -> Iterator[Share]:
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
