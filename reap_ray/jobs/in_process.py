"""Whole jobs in this process, with one worker and no Ray."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from reap_ray.common.devices import local_device
from reap_ray.common.errors import InputError
from reap_ray.common.precision import has_fast_bfloat16
from reap_ray.config.schema import Job
from reap_ray.episodes.shards import InProcess
from reap_ray.jobs.assignment import Assignment, StageExecutor
from reap_ray.jobs.platform import SharedPlaces, WorkLeft
from reap_ray.jobs.predict.labelling import Labeller, Labelling, Portion
from reap_ray.jobs.sweep.trial import Round, TrialProgress, advance
from reap_ray.training.group import Group


class _BothStages(InProcess):
    def train(self, assignment: Assignment, while_starting: Callable[[], None]) -> None:
        while_starting()
        assignment.work(Group(torch.device(self.device)))

    def label(self, work: Labelling, portions: Sequence[Portion]) -> Iterator[Portion]:
        labeller = Labeller(work, self.device)
        for portion in portions:
            labeller.label(portion)
            yield portion


class ThisProcess:
    def plan(self, job: Job, trials: Sequence[Job], plugins: Sequence[Path]) -> str:
        if job.kind == "sweep" and (job.sweep.asha or job.sweep.search == "optuna"):
            raise InputError("ASHA and Optuna need Ray Tune. Start this job with `reap run`.")
        return f"{local_device(job.scaling.device).type}: this process"

    def require_visible(self, places: SharedPlaces) -> None:
        """There is no other worker."""

    def connect(self, work_left: Callable[[], WorkLeft]) -> None:
        """There is nothing to join."""

    def wait_for_workers(self, places: SharedPlaces) -> None:
        """This process is the worker."""

    def has_fast_bfloat16(self, device: str) -> bool:
        return has_fast_bfloat16(device)

    def executor(self, job: Job) -> StageExecutor:
        return _BothStages(local_device(job.scaling.device).type)

    def run_trials(self, trials: Round) -> None:
        progress = TrialProgress(trials.sweep)
        for group in trials.groups:
            advance(trials, group, 0, self.executor)
            progress.ended(job.name for job in group.jobs)
