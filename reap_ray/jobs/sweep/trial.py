"""A sweep's trial, advanced one rung at a time.

A step first looks at the trial's folder, so a resumed sweep replays finished work at once.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple, Protocol

from reap_ray.common.devices import torch_threads
from reap_ray.common.errors import InputError, ReapError, explained
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress, log, progress_to
from reap_ray.common.text import redact
from reap_ray.config.identity import has_grown, training_recipe
from reap_ray.config.recipe import redacted
from reap_ray.config.schema import Job
from reap_ray.config.trials import Point, fixed_points, rounded, scores_validation, trial_jobs
from reap_ray.jobs.assignment import StageExecutor
from reap_ray.jobs.inputs import InputLoader, Inputs
from reap_ray.jobs.plugins import check_plugins
from reap_ray.jobs.stages import Stages, stages_of
from reap_ray.jobs.teaching.answers import Teacher
from reap_ray.runs import resuming
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.history import read_history, rewrite_history
from reap_ray.runs.locking import exclusive
from reap_ray.runs.objective import trial_objectives
from reap_ray.runs.status import WITH_RESULTS
from reap_ray.training.checkpoints import drop_checkpoints

_ADOPTED_FILES = ("weights.safetensors", "figures/selection.png")


class TrialGroup(NamedTuple):
    """What is scheduled and judged as one: a point, with one or all of its seeds."""

    point: Point
    jobs: list[Job]


@dataclass(frozen=True)
class Sweep:
    job: Job
    run: RunFolder
    loader: InputLoader

    def folder(self, trial: Job) -> RunFolder:
        return RunFolder(self.run / "trials" / trial.name)

    def inputs(self, trial: Job) -> Inputs:
        return self.loader.load(trial, scores_validation(self.job, trial))

    def teacher(self, trial: Job) -> Teacher | None:
        """The same for every trial."""
        teaching = self.inputs(trial).teaching
        return Teacher(self.job, teaching, self.run) if teaching else None

    def is_complete(self, trial: Job) -> bool:
        run = self.folder(trial)
        ended = run.exists and run.state in WITH_RESULTS
        if not ended or has_grown(run.read_job(), trial):
            return False
        return not self.inputs(trial).are_renamed_since(run)

    def rungs(self, epochs: int) -> list[int]:
        """The epochs after which ASHA compares trials."""
        sweep = self.job.sweep
        rungs = (sweep.grace_epochs * sweep.reduction_factor**k for k in range(32))
        return [rung for rung in rungs if rung < epochs] if sweep.asha else []

    @property
    def trial_count(self) -> int:
        """With those that Optuna has yet to propose."""
        sweep = self.job.sweep
        points = sweep.samples if sweep.search == "optuna" else len(fixed_points(self.job))
        return points * (len(sweep.seeds) or 1)

    def groups(self) -> list[TrialGroup]:
        """Every point that is known so far, with all its seeds."""
        if self.job.sweep.search != "optuna":
            return self.fixed_groups()
        groups = map(self.proposed_group, self.proposals)
        return list({group.point.label: group for group in groups}.values())

    def fixed_groups(self) -> list[TrialGroup]:
        return [TrialGroup(point, trial_jobs(self.job, point)) for point in fixed_points(self.job)]

    def proposed_group(self, values: Mapping[str, Any]) -> TrialGroup:
        point = Point(rounded(values, self.job.sweep))
        return TrialGroup(point, trial_jobs(self.job, point))

    @property
    def proposals(self) -> list[dict[str, Any]]:
        """What Optuna has proposed so far, in order."""
        return list(self.run.read("proposals").get("proposals", []))[: self.job.sweep.samples]


@dataclass(frozen=True)
class Round:
    """Trials that may run side by side."""

    sweep: Sweep
    groups: list[TrialGroup]
    only_score: bool = False
    """These were stopped early, and train no further."""
    proposals: int = 0
    """If not 0, Optuna proposes this many points, and `groups` are only examples of them."""


class TrialRunner(Protocol):
    def executor(self, job: Job) -> StageExecutor: ...

    def run_trials(self, trials: Round) -> None: ...


class TrialProgress:
    """Of the whole sweep, whichever round its trials belong to."""

    def __init__(self, sweep: Sweep) -> None:
        trials = (job for group in sweep.groups() for job in group.jobs)
        self._counted = {trial.name for trial in trials if sweep.is_complete(trial)}
        self._line = Progress("Trials", sweep.trial_count, done=len(self._counted), every_seconds=0)

    def ended(self, names: Iterable[str]) -> None:
        fresh = set(names) - self._counted
        self._counted |= fresh
        self._line.advance(len(fresh))


class StepReport(NamedTuple):
    epoch: int
    objective: float
    """Validation accuracy at a rung, and the objective at the end. NaN on a failure."""
    done: bool


def advance(
    trials: Round, group: TrialGroup, step: int, executor_of: Callable[[Job], StageExecutor]
) -> StepReport:
    """Train to the next rung and let the workers go, so that ASHA stops nothing that is live."""
    sweep, first = trials.sweep, group.jobs[0]
    rungs = [] if trials.only_score else sweep.rungs(first.train.epochs)
    if (status := sweep.folder(first).status).pruned:
        rungs = [rung for rung in rungs if rung <= status.epochs_trained]
    rung = rungs[step] if step < len(rungs) else None
    objective = fmean(
        _Trial(sweep, group.point, job).advance(rung, executor_of) for job in group.jobs
    )
    if rung is None or math.isnan(objective):
        # Epoch 0 lies before every rung, so that ASHA compares only validation accuracies.
        return StepReport(0, objective, done=True)
    return StepReport(rung, objective, done=False)


@dataclass(frozen=True)
class _Trial:
    sweep: Sweep
    point: Point
    job: Job

    @property
    def run(self) -> RunFolder:
        return self.sweep.folder(self.job)

    def advance(self, rung: int | None, executor_of: Callable[[Job], StageExecutor]) -> float:
        run = self.run
        try:
            with explained(), _waiting_for(run), torch_threads(1), progress_to(run.note_activity):
                if not self.sweep.is_complete(self.job):
                    self._work(rung, executor_of(self.job))
        except ReapError as error:  # one trial's failure must not end the sweep
            log.warning(f"The trial {self.job.name} failed: {error}")
            run.set_state("failed", str(error))
            return math.nan
        if rung is None:
            objective = run.results.objective
            return math.nan if objective is None else objective
        history = read_history(run)
        at_rung = (point["val/accuracy"] for point in history if point["train/epoch"] == rung)
        return next(at_rung, math.nan)

    def _work(self, rung: int | None, executor: StageExecutor) -> None:
        job, run, inputs = self.job, self.run, self.sweep.inputs(self.job)
        resuming.begin(
            job,
            run,
            inputs.identity(),
            check_plugins(job),
            point=self.point.label,
            arm=self.point.arm,
            values=redacted(self.point.values),
            selected_on_target=job.selected_on_target,
            auto_precision=self.sweep.run.description.auto_precision,
        )
        stages = stages_of(job, inputs, run, executor, self.sweep.teacher(job))
        pruned = run.status.pruned
        if job.trains and not pruned:
            self._train_or_adopt(stages, rung or job.train.epochs)
        if rung is None:
            self._score(stages)
            drop_checkpoints(run, keep_last=not pruned)
            run.finish("pruned" if pruned else "finished")

    def _train_or_adopt(self, stages: Stages, until_epoch: int) -> None:
        """Trials that differ only in their target stage share one training."""
        job, run = self.job, self.run
        pointer = self.sweep.run / "trained" / content_key(training_recipe(job))
        donor = self._donor(pointer)
        if donor and run.status.epochs_trained < job.train.epochs:
            log.info(f"{job.name} takes its trained weights from {donor.location.name}")
            for name in _ADOPTED_FILES:
                if (donor / name).exists():
                    (run / name).write_bytes((donor / name).read_bytes())
            rewrite_history(run, known=read_history(donor))
            run.update_status(epochs_trained=donor.status.epochs_trained)
        stages.train(until_epoch)
        if run.status.epochs_trained == job.train.epochs and not donor:
            pointer.write_bytes(job.name.encode())

    def _donor(self, pointer: Location) -> RunFolder | None:
        """The trial that `pointer` names, if it still holds the weights that this one needs."""
        with suppress(OSError, ValueError, KeyError, InputError):
            donor = RunFolder(self.sweep.run / "trials" / pointer.read_bytes().decode())
            is_alike = _what_trained(donor) == _what_trained(self.run)
            if is_alike and donor.status.epochs_trained == self.job.train.epochs:
                return donor
        return None

    def _score(self, stages: Stages) -> None:
        target = self.sweep.job.sweep.select_on_target
        results = stages.score(scores_validation(self.sweep.job, self.job))
        objective, start = trial_objectives(self.run, results, target)
        self.run.write_results(objective.recorded_in(results, start))


def _what_trained(run: RunFolder) -> tuple[object, ...]:
    """With its inputs' content, since a sweep over `data.root` changes no key of the recipe."""
    job, described = run.read_job(), run.description
    sets = (described.data[redact(path)] for path in (job.training_set, *job.val_sets))
    return training_recipe(job), described.weights, [each.fingerprint for each in sets]


@contextmanager
def _waiting_for(run: RunFolder) -> Iterator[None]:
    """Optuna may propose one point twice."""
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(exclusive(run))
                break
            except InputError:
                time.sleep(2)
        yield
