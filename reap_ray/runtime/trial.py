"""A sweep's trial on Ray Tune. The actor holds no CPU, so it never starves its own workers."""

import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from reap_ray.common.devices import torch_threads
from reap_ray.common.errors import InputError, ReapError
from reap_ray.common.keys import content_key
from reap_ray.common.progress import log, log_to_stderr
from reap_ray.common.text import redact
from reap_ray.config.identity import has_grown, training_recipe
from reap_ray.config.recipe import redacted
from reap_ray.config.schema import Job
from reap_ray.config.trials import Point, rounded, trial_jobs
from reap_ray.kinds.plugins import check_plugins
from reap_ray.runs import resuming
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.locking import exclusive
from reap_ray.runtime.inputs import Library
from reap_ray.runtime.resources import Capacity, plan_resources
from reap_ray.runtime.source import SourceRun
from reap_ray.runtime.tuning import ReusedActor

Unit = tuple[Point, list[Job]]
"""What one Tune trial runs: a point, with one or all of its seeds."""


@dataclass(frozen=True, kw_only=True)
class SweepContext:
    job: Job
    run: RunFolder
    library: Library
    capacity: Capacity
    trial_count: int
    units: list[Unit]

    def folder(self, trial: Job) -> RunFolder:
        return RunFolder(self.run / "trials" / trial.name)

    def unit(self, config: dict[str, Any]) -> Unit:
        if "unit" in config:
            return self.units[config["unit"]]
        point = Point(rounded(config, self.job.sweep))
        return point, trial_jobs(self.job, point)

    def is_complete(self, trial: Job) -> bool:
        run = self.folder(trial)
        ended = run.exists and run.state in ("finished", "pruned")
        return ended and not has_grown(run.read_job(), trial)

    def rungs(self, epochs: int) -> list[int]:
        """The epochs after which ASHA compares trials."""
        sweep = self.job.sweep
        rungs = (sweep.grace_epochs * sweep.reduction_factor**k for k in range(32))
        return [rung for rung in rungs if rung < epochs] if sweep.asha else []


class TrialActor(ReusedActor):
    """Each step trains to the next rung and lets its workers go, so ASHA stops nothing live.

    A step first looks at the trial's folder, so a resumed sweep replays finished work at once.
    """

    def setup(self, config: dict[str, Any]) -> None:
        log_to_stderr()
        self._sweep: SweepContext = config["sweep"].get()

    def step(self) -> dict[str, Any]:
        try:
            point, trials = self._sweep.unit(self.config)
        except InputError as error:
            log.warning(str(error))
            return _report(0, [None], done=True)
        rungs = [] if self.config["only_score"] else self._sweep.rungs(trials[0].train.epochs)
        first = self._sweep.folder(trials[0])
        if first.read("status").get("pruned"):
            rungs = [rung for rung in rungs if rung <= first.epochs_trained]
        rung = rungs[self.iteration] if self.iteration < len(rungs) else None
        scores = [self._advance(point, trial, rung) for trial in trials]
        return _report(rung or trials[0].train.epochs, scores, done=rung is None or None in scores)

    def _advance(self, point: Point, trial: Job, rung: int | None) -> float | None:
        """Validation accuracy at the rung, or without one the objective. None on a failure."""
        run = self._sweep.folder(trial)
        try:
            with _waiting_for(run), torch_threads(1):
                if not self._sweep.is_complete(trial):
                    self._run(point, trial, run, rung)
        except Exception as error:  # one trial's failure must not end the sweep
            reason = str(error) if isinstance(error, ReapError) else traceback.format_exc()
            log.warning(f"The trial {trial.name} failed: {reason}")
            run.set_state("failed", reason)
            return None
        if rung is None:
            return float(run.read("results")["objective"])
        history = run.read("metrics")["history"]
        return next(p["val/accuracy"] for p in history if p["train/epoch"] == rung)

    def _run(self, point: Point, trial: Job, run: RunFolder, rung: int | None) -> None:
        sweep = self._sweep
        inputs = sweep.library.inputs(trial, scores_val=True)
        plugins: list[Path] = check_plugins(trial)
        facts = {"point": point.label, "arm": point.arm, "values": redacted(point.values)}
        marked = trial.selected_on_target
        resuming.begin(trial, run, inputs.identity(), plugins, **facts, selected_on_target=marked)
        plan = plan_resources(trial, sweep.capacity, sweep.trial_count)
        source = SourceRun(trial, inputs, run, lambda: plan)
        pruned = run.read("status").get("pruned")
        if not pruned:
            self._train_or_adopt(source, rung or trial.train.epochs)
        if rung is None:
            results = source.score(is_trial=True)
            target = sweep.job.sweep.select_on_target
            rows = results["results" if target else "validation"]
            objective = fmean(
                r["accuracy"] for r in rows if not target or r["target"] == redact(target)
            )
            run.write("results", results | {"objective": objective})
            run.set_state("pruned" if pruned else "finished")

    def _train_or_adopt(self, source: SourceRun, until_epoch: int) -> None:
        """Trials that differ only in their target stage share one training."""
        trial, run = source.job, source.run
        if not trial.trains:
            return
        pointer = self._sweep.run / "trained" / content_key(training_recipe(trial))
        if pointer.exists() and run.epochs_trained < trial.train.epochs:
            donor = RunFolder(self._sweep.run / "trials" / pointer.read_bytes().decode())
            log.info(f"{trial.name} takes its trained weights from {donor.location.name}")
            for name in ("weights.safetensors", "metrics.json", "figures/selection.png"):
                (run / name).write_bytes((donor / name).read_bytes())
            run.update_status(epochs_trained=donor.epochs_trained)
        source.train(until_epoch)
        if run.epochs_trained == trial.train.epochs and not pointer.exists():
            pointer.write_bytes(trial.name.encode())


def _report(epoch: int, scores: list[float | None], done: bool) -> dict[str, Any]:
    objective = fmean(float("nan") if score is None else score for score in scores)
    # Before every rung once it is done, so that ASHA compares only validation accuracies.
    return {"epoch": 0 if done else epoch, "objective": objective, "done": done}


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
