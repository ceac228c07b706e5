"""A worker's share of each training batch, as a pure function of the step."""

from collections.abc import Iterator
from itertools import starmap, tee
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError
from reap_ray.common.keys import derive_seed
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.batches import prefetched
from reap_ray.data.loading.decoders import load_in_processes
from reap_ray.data.loading.device_augmentation import Crops
from reap_ray.data.loading.training_pixels import Order, TrainingPixels
from reap_ray.data.loading.transforms import Strength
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


class _Plan(NamedTuple):
    rows: np.ndarray
    """[parts, images in each]: this worker's."""
    total: int
    step: int


class SourceBatches:
    """The images that the method's sampler chooses, decoded and augmented."""

    def __init__(self, images: ImageSet, job: Job, image_size: int, group: Group) -> None:
        self._images, self._job, self._group = images, job, group
        train = job.train
        self._pixels = TrainingPixels(
            source=images.without_rows(),
            size=image_size,
            augmentation=Strength(train.least_crop, train.jitter, train.mirror)
            if train.augment
            else None,
            augments_on_device=train.augment_on_device,
            reduces=train.reduced_decoding,
        )
        self._sampler = method_class(job).sampler(images.labels, job)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        if self.steps_per_epoch < 1:
            raise InputError(
                f"An epoch of {job.method.name} on {len(images)} images has no steps. "
                "Lower train.batch_size."
            )

    def __getitem__(self, step: int) -> Share:
        return self._load(self._plan(step))

    def first(self, images: int) -> Share:
        """About that many images of the first step, but at least one episode."""
        rows = self._rows(0)
        rows = rows[: max(1, images // rows.shape[1])]
        return self._load(_Plan(rows, rows.size, 0))

    def stream(self, steps: range, processes: int) -> Iterator[Share]:
        """Decoded ahead by that many processes, or with none by a thread.

        The sampler and the index stay here. A process gets only the rows of each step.
        """
        plans, pin = map(self._plan, steps), self._group.device.type == "cuda"
        to_order, to_finish = tee(plans)
        loading = load_in_processes(self._pixels.load, map(self._order, to_order), processes, pin)
        loaded = zip(to_finish, loading, strict=True)
        ahead = loaded if processes else prefetched(lambda _: next(loaded), steps)
        return starmap(self._share, ahead)

    def _rows(self, step: int) -> np.ndarray:
        indices = np.asarray(self._sampler.indices(step))
        return indices.reshape(len(indices), -1)

    def _plan(self, step: int) -> _Plan:
        rows, workers = self._rows(step), self._group.size
        if len(rows) < workers:
            raise InputError(
                f"A step of {self._job.method.name} has {len(rows)} part(s), too few for "
                f"{workers} workers. Set scaling.workers={len(rows)}."
            )
        return _Plan(np.array_split(rows, workers)[self._group.rank], rows.size, step)

    def _visit(self, step: int) -> int:
        # Another sampler may draw an image twice in an epoch, and it should differ each time.
        return step // self.steps_per_epoch if isinstance(self._sampler, Shuffled) else step

    def _order(self, plan: _Plan) -> Order:
        indices = plan.rows.flatten()
        seed = derive_seed(self._job.seed, self._visit(plan.step), "augment")
        return Order(self._images.table.take(indices), indices, seed)

    def _load(self, plan: _Plan) -> Share:
        return self._share(plan, self._pixels.load(self._order(plan)))

    def _share(self, plan: _Plan, loaded: Tensor | Crops) -> Share:
        indices, device = plan.rows.flatten(), self._group.device
        visit, labels = self._visit(plan.step), torch.from_numpy(self._images.targets[indices])
        keys = Draws.for_rows(torch.from_numpy(indices), self._job.seed, visit, "noise").keys
        if device.type == "cuda":  # or their copies would wait for the device
            labels, keys = labels.pin_memory(), keys.pin_memory()
        batch = Batch(self._pixels.finish(loaded, device), labels, keys)
        return Share(batch, plan.total, plan.rows.shape[1], plan.step // self.steps_per_epoch)
