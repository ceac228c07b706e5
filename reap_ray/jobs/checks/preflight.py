"""Every check that can fail a job before it starts, cheapest first."""

import math
from dataclasses import dataclass
from pathlib import Path

from reap_ray.common.errors import InputError
from reap_ray.common.guard import require_writable
from reap_ray.common.progress import log
from reap_ray.config.identity import has_grown
from reap_ray.config.schema import Job
from reap_ray.config.trials import representative_trials, scores_validation
from reap_ray.data import demo
from reap_ray.data.opening import check_path
from reap_ray.jobs.inputs import InputLoader, Inputs, data_paths
from reap_ray.jobs.platform import Platform, SharedPlaces
from reap_ray.jobs.plugins import check_plugins
from reap_ray.jobs.predict.job import has_unopened_files
from reap_ray.jobs.sweep.trial import Sweep
from reap_ray.runs import resuming
from reap_ray.runs.description import InputIdentity
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.status import WITH_RESULTS
from reap_ray.tracking.store import Store, TrackerDownError


@dataclass(frozen=True, kw_only=True)
class PreparedJob:
    job: Job
    run: RunFolder
    store: Store
    plugins: list[Path]
    loader: InputLoader
    trials: list[tuple[Job, Inputs]]
    """A sweep's trials with their inputs. Any other job is its own single trial."""
    resources: str | None
    """What the job will run on. None if it has nothing left to do."""

    def identity(self) -> InputIdentity:
        found = [inputs.identity() for _, inputs in reversed(self.trials)]
        return InputIdentity(
            weights={name: key for each in found for name, key in each.weights.items()},
            data={path: summary for each in found for path, summary in each.data.items()},
            names={path: key for each in found for path, key in each.names.items()},
        )

    def selected_on_target(self) -> str | None:
        marks = [trial.selected_on_target for trial, _ in self.trials]
        marks += [
            each.backbone.origin.selected_on_target for _, each in self.trials if each.backbones
        ]
        return next(filter(None, marks), None)

    def shared_places(self) -> SharedPlaces:
        folders = {f"the storage {self.store.storage}": self.store.storage}
        if database := self.store.sqlite_file:
            folders[f"the SQLite tracker {database}"] = database.parent
        if prediction := self.trials[0][1].prediction:
            return SharedPlaces(folders, {str(file): file for file in prediction.files()})
        files = (images.file(0) for _, inputs in self.trials for images in inputs.sets.values())
        places = {f"the images at {file}": file for file in files}
        if teaching := self.trials[0][1].teaching:
            places[f"the teacher {teaching.teacher}"] = teaching.teacher / "classifier.json"
        return SharedPlaces(folders, places)


def preflight(job: Job, platform: Platform, fresh: bool = False) -> PreparedJob:
    jobs = representative_trials(job) if job.kind == "sweep" else [job]
    plugins = list(dict.fromkeys(path for each in jobs for path in check_plugins(each)))
    _check_paths(job, jobs)

    run, store = RunFolder.of(job), Store.of(job)
    require_writable(run.location.parent, "the storage")
    run.require_own_or_free()
    resumes = run.exists and not fresh
    if resumes:
        resuming.require_same_recipe(job, run)
    resources = None if resumes and _is_finished(job, run) else platform.plan(job, jobs, plugins)

    loader = InputLoader(run.description.data if resumes else {})
    trials = [(each, loader.load(each, scores_validation(job, each))) for each in jobs]
    if resumes and any(each.backbone.origin.text_tower for _, each in trials if each.backbones):
        resuming.require_same_recipe(job, run, has_text_tower=True)
    if resources is None and any(inputs.are_renamed_since(run) for _, inputs in trials):
        log.info("Classes or images were renamed, so the results are written again.")
        resources = platform.plan(job, jobs, plugins)
    prepared = PreparedJob(
        job=job,
        run=run,
        store=store,
        plugins=plugins,
        loader=loader,
        trials=trials,
        resources=resources,
    )
    if resumes:
        resuming.require_same_inputs(prepared.identity(), run)
        if job.kind == "sweep":
            _require_room_for_done_trials(Sweep(job, run, loader))
        else:
            _require_room_for_done_work(*trials[0], run)
        resuming.warn_of_changed_code(run, plugins)
    try:
        store.check()
    except TrackerDownError:
        if not resumes:  # then the address may simply be wrong
            raise
    if resources:
        platform.require_visible(prepared.shared_places())
    return prepared


def _check_paths(job: Job, trials: list[Job]) -> None:
    if job.kind == "evaluate" and not job.eval.targets:
        raise InputError("There is nothing to evaluate. Set eval.targets.")
    paths = dict.fromkeys(
        (path, trial.data.root)
        for trial in trials
        for path in data_paths(trial, scores_validation(job, trial))
    )
    needs_val = job.kind == "sweep" and (job.sweep.asha or not job.sweep.select_on_target)
    for path, root in paths:
        try:
            check_path(path, root)
        except InputError as error:
            if path in job.data.val_paths and not needs_val:
                raise InputError(f"{error} Or set data.val=null.") from None
            raise
    if any(path.startswith(demo.PREFIX) for path, _ in paths):
        log.info("This is a demo on small built-in data. Its scores say nothing about the method.")


def _is_finished(job: Job, run: RunFolder) -> bool:
    if run.state != "finished" or has_grown(run.read_job(), job) or has_unopened_files(run):
        return False
    trials = (RunFolder(run / "trials" / each.name) for each in run.results.trials)
    return all(trial.exists and trial.state in WITH_RESULTS for trial in trials)


def _require_room_for_done_work(job: Job, inputs: Inputs, run: RunFolder) -> None:
    """A resumed job may ask for any count of epochs or episodes that it has not passed."""
    status = run.status
    epochs = status.epochs_trained
    if status.checkpoint_step:
        steps = inputs.steps_per_epoch(job) if job.trains else math.inf
        epochs = max(epochs, 1, math.ceil(status.checkpoint_step / steps))
    _refuse_fewer(run, "train.epochs", job.train.epochs, epochs)
    for row in run.results.all_rows() if run.has_results else ():
        key = "finetune.episodes" if row.setting.tunes else "eval.episodes"
        _refuse_fewer(run, key, job.episode_count(row.setting), row.episodes)


def _require_room_for_done_trials(sweep: Sweep) -> None:
    planned = {trial.name: trial for group in sweep.groups() for trial in group.jobs}
    for run in sweep.run.trials():
        if trial := planned.get(run.location.name):
            _require_room_for_done_work(trial, sweep.inputs(trial), run)
        elif run.state in WITH_RESULTS:
            raise InputError(
                f"sweep.samples={sweep.job.sweep.samples} leaves out {run}, which has finished. "
                "Raise it, set another name, or pass --fresh to move the sweep aside."
            )


def _refuse_fewer(run: RunFolder, key: str, wanted: int, done: int) -> None:
    if wanted < done:
        raise InputError(
            f"{run} has already got to {key}={done}, and cannot go back to {wanted}. Ask for at "
            "least that, set another name, or pass --fresh to move that run aside and start again."
        )
