"""What `auto` stands for in a job's precision keys."""

from typing import Literal

from reap_ray.common.record import Record
from reap_ray.config.schema import Job

Unsettled = Literal["pending", "gpu-training"]
"""What will take the workers' fastest precision: all work, or only training on GPUs."""


class AutoPrecision(Record):
    training: str
    """For `train.precision` and `finetune.precision`."""
    features: str
    """For `eval.precision`."""

    def settle(self, job: Job) -> Job:
        """The job for workers. Stored jobs, and the names made from them, keep their `auto`."""
        meanings = {"train": self.training, "finetune": self.training, "eval": self.features}
        sections = {
            name: section.model_copy(update={"precision": meaning})
            for name, meaning in meanings.items()
            if (section := getattr(job, name)).precision == "auto"
        }
        return job.model_copy(update=sections)


def settled_here(job: Job, device: str) -> Job:
    """With each `auto` that is left as the fastest precision of this machine's `device`."""
    from reap_ray.common.precision import fastest_precision  # reading a run needs no torch

    fastest = fastest_precision(device)
    return AutoPrecision(training=fastest, features=fastest).settle(job)
