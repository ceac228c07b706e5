"""A sweep's trials on Ray Tune. Their actors hold no CPU, so they never starve their workers."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler

from reap_ray.common.errors import InputError
from reap_ray.common.progress import log
from reap_ray.config.schema import Distribution, Job
from reap_ray.jobs.assignment import StageExecutor
from reap_ray.jobs.sweep.trial import Round, StepReport, Sweep, TrialGroup, TrialProgress, advance
from reap_ray.runs.folder import RunFolder
from reap_ray.runtime import cluster
from reap_ray.runtime.tune.tuner import run_tune

_ANY_EPOCH = 10**9
_ORPHAN_SECONDS = 10


def run_round(trials: Round, executor_of: Callable[[Job], StageExecutor], at_once: int) -> None:
    job = trials.sweep.job
    run_tune(
        _TrialStep(trials, executor_of),
        {"cpu": 0, "memory": 1},
        {} if trials.proposals else {"group": tune.grid_search(range(len(trials.groups)))},
        tune.TuneConfig(
            search_alg=_optuna(trials.sweep) if trials.proposals else None,
            scheduler=_asha(job) if job.sweep.asha and not trials.only_score else None,
            num_samples=trials.proposals or 1,
            max_concurrent_trials=at_once,
            reuse_actors=True,
        ),
        job.scaling.max_restarts,
        callbacks=[_Bookkeeper(trials)],
    )


def _group_of(trials: Round, config: dict[str, Any]) -> TrialGroup:
    if trials.proposals:
        return trials.sweep.proposed_group(config)
    return trials.groups[config["group"]]


@dataclass(frozen=True)
class _TrialStep:
    trials: Round
    executor_of: Callable[[Job], StageExecutor]

    def __call__(self, config: dict[str, Any], step: int) -> dict[str, Any]:
        try:
            group = _group_of(self.trials, config)
        except InputError as error:  # Optuna proposed keys that do not go together
            log.warning(str(error))
            return StepReport(0, math.nan, done=True)._asdict()
        return advance(self.trials, group, step, self.executor_of)._asdict()


def _asha(job: Job) -> ASHAScheduler:
    return ASHAScheduler(
        "epoch",
        "objective",
        "max",
        max_t=_ANY_EPOCH,
        grace_period=job.sweep.grace_epochs,
        reduction_factor=job.sweep.reduction_factor,
    )


def _optuna(sweep: Sweep) -> Any:
    """A resumed search first replays its earlier proposals, which teaches Optuna their scores."""
    from ray.tune.search.optuna import OptunaSearch

    job, earlier = sweep.job, sweep.proposals
    space = {key: _domain(distribution) for key, distribution in job.sweep.space.items()}
    return OptunaSearch(
        space, "objective", "max", points_to_evaluate=earlier, seed=job.seed + len(earlier)
    )


def _domain(space: Distribution) -> Any:
    from optuna import distributions

    if space.integers:
        return distributions.IntDistribution(*space.integers)
    if bounds := space.uniform or space.loguniform:
        return distributions.FloatDistribution(*bounds, log=space.loguniform is not None)
    return distributions.CategoricalDistribution(space.choice or [])


class _Bookkeeper(tune.Callback):
    """On the driver, since an actor that is stopped or lost cannot write its own ending."""

    def __init__(self, trials: Round) -> None:
        self._round, self._sweep = trials, trials.sweep
        self._swept = time.monotonic()
        self._progress = TrialProgress(trials.sweep)

    def __getstate__(self) -> dict:
        return {}  # Tune pickles callbacks to disk, and the sweep may hold credentials

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        if time.monotonic() - self._swept > _ORPHAN_SECONDS:
            cluster.release_orphaned_resources()
            self._swept = time.monotonic()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        if self._round.proposals and len(trials) > len(self._sweep.proposals):
            keys = self._sweep.job.sweep.space
            proposals = [{key: each.config[key] for key in keys} for each in trials]
            self._sweep.run.write("proposals", {"proposals": proposals})

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        for run in self._still_running(trial):
            if epoch := trial.last_result["epoch"]:
                log.info(f"ASHA stopped {run.location.name} at its rung after epoch {epoch}")
                run.update_status(pruned=True)
            else:  # another seed of its point failed, and a rerun takes them on together
                run.set_state("stopped")
        self._progress.ended(job.name for job in self._jobs(trial))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        for run in self._still_running(trial):
            run.set_state("failed", "Its actor kept dying.")
        self._progress.ended(job.name for job in self._jobs(trial))

    def _jobs(self, trial: Trial) -> list[Job]:
        try:
            return _group_of(self._round, trial.config).jobs
        except InputError:
            return []

    def _still_running(self, trial: Trial) -> list[RunFolder]:
        return [run for run in map(self._sweep.folder, self._jobs(trial)) if run.state == "running"]
