"""The `sweep` kind: choose trials, run them on Tune, and name the winner."""

import time
from collections import defaultdict
from dataclasses import replace
from statistics import fmean
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler

from reap_ray.common.errors import ReapError
from reap_ray.common.keys import content_key
from reap_ray.common.progress import Progress, log
from reap_ray.config.identity import training_recipe
from reap_ray.config.loading import with_values
from reap_ray.config.recipe import job_text
from reap_ray.config.schema import Distribution, Job
from reap_ray.config.trials import fixed_points, trial_jobs
from reap_ray.report.writing import write_report
from reap_ray.runs.folder import RunFolder
from reap_ray.runtime import cluster
from reap_ray.runtime.inputs import Library
from reap_ray.runtime.resources import plan_resources, slots
from reap_ray.runtime.sharing import Shared
from reap_ray.runtime.trial import SweepContext, TrialActor, Unit
from reap_ray.runtime.tuning import run_tune

_ANY_EPOCH = 10**9
_ORPHAN_SECONDS = 10


def run_sweep(job: Job, run: RunFolder, library: Library) -> None:
    sweep = job.sweep
    points = [(point, trial_jobs(job, point)) for point in fixed_points(job)]
    context = SweepContext(
        job=job,
        run=run,
        library=library,
        capacity=cluster.capacity(),
        trial_count=sum(len(trials) for _, trials in points),
        units=points,
    )
    if isinstance(sweep.max_concurrent, int):
        context = replace(context, trial_count=min(context.trial_count, sweep.max_concurrent))
    for trial in run.trials():
        if trial.state == "running":  # left by a driver that was killed
            trial.set_state("stopped")

    if sweep.search == "optuna":
        points = _search_with_optuna(context)
    else:
        # ASHA judges a point by the mean of its seeds; otherwise seeds run side by side.
        units = points if sweep.asha else [(p, [job]) for p, trials in points for job in trials]
        for wave in _trainers_then_followers(units):
            _run_units(context, wave)
    pruned = [(p, [t]) for p, trials in points for t in trials if _is_pruned(context.folder(t))]
    _run_units(context, pruned, only_score=True)
    _conclude(context, points)


def _is_pruned(run: RunFolder) -> bool:
    return bool(run.read("status").get("pruned"))


def _trainers_then_followers(units: list[Unit]) -> tuple[list[Unit], list[Unit]]:
    seen = set()
    first: list[Unit] = []
    second: list[Unit] = []
    for unit in units:
        trial = unit[1][0]
        key = content_key(training_recipe(trial))
        (second if trial.trains and key in seen else first).append(unit)
        seen.add(key)
    return first, second


def _run_units(context: SweepContext, units: list[Unit], only_score: bool = False) -> None:
    if only_score or not context.job.sweep.asha:  # ASHA needs the finished ones to compare with
        units = [unit for unit in units if not all(map(context.is_complete, unit[1]))]
    if units:
        space = {"unit": tune.grid_search(range(len(units)))}
        _tune(replace(context, units=units), space, len(units), only_score=only_score)


def _search_with_optuna(context: SweepContext) -> list[Unit]:
    """A resumed search first replays its earlier proposals, which teaches Optuna their scores."""
    from ray.tune.search.optuna import OptunaSearch

    job, sweep = context.job, context.job.sweep
    space = {key: _domain(distribution) for key, distribution in sweep.space.items()}

    def proposals() -> list[dict[str, Any]]:
        return list(context.run.read("proposals").get("proposals", []))

    # If every trial shares one training, the first must finish it before the others start.
    recipes = {content_key(training_recipe(trials[0])) for _, trials in context.units}
    shares_training = len(recipes) == 1 and context.units[0][1][0].trains and not proposals()
    for count in dict.fromkeys([1, sweep.samples] if shares_training else [sweep.samples]):
        earlier = proposals()
        searcher = OptunaSearch(
            space, "objective", "max", points_to_evaluate=earlier, seed=job.seed + len(earlier)
        )
        _tune(context, {}, count, searcher=searcher)
    units = (context.unit(values) for values in proposals())
    return list({point.label: (point, trials) for point, trials in units}.values())


def _domain(space: Distribution) -> Any:
    from optuna import distributions

    if space.integers:
        return distributions.IntDistribution(*space.integers)
    if bounds := space.uniform or space.loguniform:
        return distributions.FloatDistribution(*bounds, log=space.loguniform is not None)
    return distributions.CategoricalDistribution(space.choice or [])


class _Bookkeeper(tune.Callback):
    """On the driver, since an actor that is stopped or lost cannot write its own ending."""

    def __init__(self, context: SweepContext, count: int) -> None:
        self._context = context
        self._swept = time.monotonic()
        self._progress = Progress("Trials", count, every_seconds=0)

    def __getstate__(self) -> dict:
        return {}  # Tune pickles callbacks to disk, and the context may hold credentials

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        if time.monotonic() - self._swept > _ORPHAN_SECONDS:
            cluster.release_orphaned_resources()
            self._swept = time.monotonic()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        run, keys = self._context.run, self._context.job.sweep.space
        if "unit" not in trial.config and len(trials) > len(
            run.read("proposals").get("proposals", [])
        ):
            run.write("proposals", {"proposals": [{k: t.config[k] for k in keys} for t in trials]})

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        for job, run in self._still_running(trial):
            log.info(
                f"ASHA stopped {job.name} at its rung after epoch {trial.last_result['epoch']}"
            )
            run.update_status(pruned=True)
        self._progress.advance()

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        for _job, run in self._still_running(trial):
            run.set_state("failed", "Its actor kept dying.")
        self._progress.advance()

    def _still_running(self, trial: Trial) -> list[tuple[Job, RunFolder]]:
        try:
            jobs = self._context.unit(trial.config)[1]
        except ReapError:
            return []
        folders = [(job, self._context.folder(job)) for job in jobs]
        return [(job, run) for job, run in folders if run.state == "running"]


def _tune(
    context: SweepContext,
    space: dict[str, Any],
    count: int,
    *,
    searcher: Any = None,
    only_score: bool = False,
) -> None:
    job, sweep = context.job, context.job.sweep
    scheduler = None
    if sweep.asha and not only_score:
        scheduler = ASHAScheduler(
            "epoch",
            "objective",
            "max",
            max_t=_ANY_EPOCH,
            grace_period=sweep.grace_epochs,
            reduction_factor=sweep.reduction_factor,
        )
    run_tune(
        tune.with_resources(TrialActor, {"cpu": 0, "memory": 1}),
        space | {"sweep": Shared(context), "only_score": only_score},
        tune.TuneConfig(
            search_alg=searcher,
            scheduler=scheduler,
            num_samples=count if searcher else 1,
            max_concurrent_trials=_concurrency(context),
            reuse_actors=True,
        ),
        job.scaling.max_restarts,
        callbacks=[_Bookkeeper(context, count)],
    )


def _concurrency(context: SweepContext) -> int:
    if isinstance(chosen := context.job.sweep.max_concurrent, int):
        return chosen
    fitting = []
    for _, (trial, *_seeds) in context.units:
        plan = plan_resources(trial, context.capacity, context.trial_count)
        bundle, count = (plan.worker, plan.workers) if trial.trains else (plan.actor, plan.actors)
        fitting.append(slots(context.capacity.nodes, bundle) // count)
    return max(1, min(fitting))


def _conclude(context: SweepContext, points: list[Unit]) -> None:
    job, run = context.job, context.run
    summary: list[dict[str, Any]] = []
    objectives: dict[str, list[tuple[Any, Job]]] = defaultdict(list)
    for point, trials in points:
        for trial in trials:
            folder = context.folder(trial)
            state, objective = folder.state, folder.read("results").get("objective")
            summary.append(
                {"name": trial.name, "point": point.label, "state": state, "objective": objective}
            )
            if state == "finished":
                objectives[point.label].append((objective, trial))
    if failed := [
        entry["name"] for entry in summary if entry["state"] not in ("finished", "pruned")
    ]:
        log.warning(f"{len(failed)} trial(s) failed: {', '.join(failed)}. Run again to retry them.")
    if not objectives:
        raise ReapError(f"No trial finished. Each one's status.json in {run}/trials says why.")

    def merit(label: str) -> tuple[int, float]:
        return len(objectives[label]), fmean(objective for objective, _ in objectives[label])

    label = max(objectives, key=merit)
    winner = objectives[label][0][1]
    results = context.folder(winner).read("results")
    for row in (*results["results"], *results.get("validation", [])):
        row["episodes_file"] = f"trials/{winner.name}/{row['episodes_file']}"
    best = with_values(winner, {"name": f"{job.name}-best"})
    (run / "best.yaml").write_bytes(job_text(best).encode(), executable=True)
    run.write("results", results | {"objective": merit(label)[1], "best": label, "trials": summary})
    write_report([run], run / "report")
    log.info(f"The winner is {label}. Its job is {run / 'best.yaml'}")
