"""One update from a global batch, however workers and micro-batches split it."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from reap_ray.common.arithmetic import autocast, without_tf32
from reap_ray.common.devices import explain_out_of_memory
from reap_ray.common.errors import InputError
from reap_ray.common.keys import derive_seed
from reap_ray.config.schema import Job
from reap_ray.methods.base import Batch, Context, StepOutput
from reap_ray.training.curves import check_metric_names
from reap_ray.training.group import Group
from reap_ray.training.sampling import Share
from reap_ray.training.state import TrainState


class Stepper:
    def __init__(self, state: TrainState, job: Job, group: Group) -> None:
        self._state, self._job, self._group = state, job, group
        on_gpu = group.device.type == "cuda"
        chosen = job.train.micro_batch_size
        self.micro_batch_size = (128 if on_gpu else 32) if chosen == "auto" else chosen
        self._metrics = state.metrics if state.window_steps else []
        if job.train.compile:
            state.model.encoder.compile_blocks()
        self._model: nn.Module = state.model
        if group.size > 1:
            # DDP regroups its buckets after the first step, which reorders the sums of three or
            # more workers. Looking for unused parameters stops that, so a resume keeps its bits.
            keeps_order = not on_gpu and group.size > 2
            self._model = DistributedDataParallel(
                state.model,
                gradient_as_bucket_view=True,
                find_unused_parameters=keeps_order or not state.model.uses_every_parameter,
            )

    def __call__(self, share: Share, progress: float) -> None:
        size = min(self.micro_batch_size, len(share.batch.labels))
        with explain_out_of_memory(f"train.micro_batch_size (now {size})"):
            with without_tf32(self._group.device):
                sums = self.accumulate(share, progress)
            if longest := self._job.train.clip_norm:
                nn.utils.clip_grad_norm_(self._state.model.parameters(), longest)
            self._state.optimizer.step()
        self._state.optimizer.zero_grad()
        self._state.count_step(self._metrics, self._group.sum_(sums) / share.total)

    def accumulate(self, share: Share, progress: float) -> Tensor:
        """Leaves the gradients, and returns the loss and metrics summed over the share's images."""
        state, group, job = self._state, self._group, self._job
        whole = Batch(*(part.to(group.device, non_blocking=True) for part in share.batch))
        context = Context(
            step=state.step, epoch=share.epoch, progress=progress, seed=job.seed, largest=group.max
        )
        torch.manual_seed(derive_seed(job.seed, state.step, group.rank))
        state.model.before_step(whole, context)

        size = max(1, self.micro_batch_size // share.together) * share.together
        ddp = self._model if isinstance(self._model, DistributedDataParallel) else None
        sums = []
        for start in range(0, len(whole.labels), size):
            batch = Batch(*(part[start : start + size] for part in whole))
            more_follow = start + size < len(whole.labels)
            with ddp.no_sync() if ddp and more_follow else nullcontext():
                with autocast(group.device, job.train.precision):
                    output = self._model(batch, context)
                totals = self._totals(output, len(batch.labels))
                (totals[0] * (group.size / share.total)).backward()  # DDP divides by group.size
            sums.append(torch.stack(totals).detach())
        return torch.stack(sums).sum(dim=0)

    def _totals(self, output: object, images: int) -> list[Tensor]:
        """The loss, then each metric, as its mean times `images`."""
        name = self._job.method.name
        if not isinstance(output, StepOutput):
            raise InputError(
                f"{name} must return StepOutput(loss, metrics), not {type(output).__name__}."
            )
        if not (isinstance(output.loss, Tensor) and output.loss.requires_grad):
            raise InputError(f"The loss of {name} must be a tensor with a gradient.")
        if (metrics := ["loss", *output.metrics]) != self._metrics:
            check_metric_names(metrics, self._metrics, name)
            self._metrics = metrics
        totals = []
        for value in (output.loss, *output.metrics.values()):
            if not isinstance(value, Tensor):  # `full` does not wait for the device
                value = torch.full((), float(value), device=self._group.device)
            totals.append(value.to(self._group.device).float().sum() * (images / value.numel()))
        return totals
