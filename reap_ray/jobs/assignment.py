"""One stretch of source training, as every worker is given it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Protocol

from reap_ray.backbones.encoder import Encoder
from reap_ray.common.progress import progress_to
from reap_ray.config.schema import Job
from reap_ray.episodes.shards import Executor
from reap_ray.episodes.validation import validation_accuracy
from reap_ray.jobs.inputs import Inputs
from reap_ray.jobs.predict.job import PortionExecutor
from reap_ray.runs.folder import RunFolder
from reap_ray.training.group import Group
from reap_ray.training.loop import train


@dataclass(frozen=True)
class Assignment:
    job: Job
    inputs: Inputs
    run: RunFolder
    until_epoch: int

    @property
    def is_done(self) -> bool:
        return self.run.status.epochs_trained >= self.until_epoch

    def work(
        self,
        group: Group,
        decode_processes: int = 0,
        report: Callable[[dict[str, float]], None] | None = None,
    ) -> None:
        validate = partial(self._validate, group, max(1, decode_processes))
        with progress_to(self.run.note_activity if group.is_first else None):
            train(
                self.job,
                self.inputs.backbone,
                self.inputs.sets[self.job.training_set],
                self.run,
                group,
                until_epoch=self.until_epoch,
                validate=validate if self.job.val_sets else None,
                decode_processes=decode_processes,
                report=report,
            )

    def _validate(self, group: Group, threads: int, encoder: Encoder) -> float:
        job, share = self.job, slice(group.rank, None, group.size)
        return fmean(
            validation_accuracy(encoder, self.inputs.sets[path], job, share, group.sum_, threads)
            for path in job.val_sets
        )


class StageExecutor(Executor, PortionExecutor, Protocol):
    """Runs both stages of one job or trial."""

    def train(self, assignment: Assignment, while_starting: Callable[[], None]) -> None:
        """Calls `while_starting` as its workers start, or first, if this process is the worker."""
