"""One update from a global batch, however workers and micro-batches split it."""

from contextlib import nullcontext

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from reap_ray.common.devices import autocast, explain_out_of_memory
from reap_ray.common.draws import Draws
from reap_ray.common.keys import derive_seed
from reap_ray.config.schema import Job
from reap_ray.training.group import Group
from reap_ray.training.sampling import Batch
from reap_ray.training.state import TrainState


class Stepper:
    def __init__(self, state: TrainState, job: Job, group: Group) -> None:
        self._state, self._job, self._group = state, job, group
        on_gpu = group.device.type == "cuda"
        chosen = job.train.micro_batch_size
        self.micro_batch_size = (128 if on_gpu else 32) if chosen == "auto" else chosen
        if job.train.compile:
            state.model.encoder.compile_blocks()
        self._model: nn.Module = state.model
        if group.size > 1:
            # DDP regroups its buckets after the first step, which reorders the sums of three or
            # more workers. Looking for unused parameters stops that, so a resume keeps its bits.
            self._model = DistributedDataParallel(
                state.model,
                gradient_as_bucket_view=True,
                find_unused_parameters=not on_gpu and group.size > 2,
            )

    def __call__(self, batch: Batch, progress: float) -> None:
        size = min(self.micro_batch_size, len(batch.labels))
        with explain_out_of_memory(f"train.micro_batch_size (now {size})"):
            self._update(batch, progress)

    def _update(self, batch: Batch, progress: float) -> None:
        state, group, batch_size = self._state, self._group, self._job.train.batch_size
        images, labels, keys = (part.to(group.device, non_blocking=True) for part in batch)
        perturbed, draws = state.model.perturbed, Draws(keys)
        kept = perturbed.kept_count(images, draws)
        if perturbed.counts_per_batch:
            kept = group.max(kept)
        # For plugins that use torch's global generator.
        torch.manual_seed(derive_seed(self._job.seed, state.step, group.rank))

        sums = torch.zeros(2, device=group.device)
        for start in range(0, len(labels), self.micro_batch_size):
            part = slice(start, start + self.micro_batch_size)
            more_follow = part.stop < len(labels)
            ddp = self._model if isinstance(self._model, DistributedDataParallel) else None
            with ddp.no_sync() if ddp and more_follow else nullcontext():
                with autocast(group.device, self._job.train.precision):
                    logits = self._model(images[part], draws[part], kept, progress)
                loss = nn.functional.cross_entropy(logits, labels[part], reduction="sum")
                (loss * (group.size / batch_size)).backward()  # DDP divides by the group's size
            sums += torch.stack([loss.detach(), (logits.argmax(dim=1) == labels[part]).sum()])
        state.optimizer.step()
        state.optimizer.zero_grad()
        state.step += 1
        state.window[:2] += group.sum_(sums) / batch_size
        state.window[2] += 1 - kept / perturbed.patch_count
        state.window[3] += 1
