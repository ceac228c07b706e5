"""A resumed job may ask for any count of epochs, episodes or samples that it has not passed."""

import math

from reap_ray.common.errors import InputError
from reap_ray.config.schema import Job
from reap_ray.jobs.inputs import Inputs
from reap_ray.jobs.sweep.trial import Sweep
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.status import WITH_RESULTS


def require_room_for_done_work(job: Job, inputs: Inputs, run: RunFolder) -> None:
    status = run.status
    epochs = status.epochs_trained
    if status.checkpoint_step:
        steps = inputs.steps_per_epoch(job) if job.trains else math.inf
        epochs = max(epochs, 1, math.ceil(status.checkpoint_step / steps))
    _refuse_fewer(run, "train.epochs", job.train.epochs, epochs)
    for row in run.results.all_rows() if run.has_results else ():
        key = "finetune.episodes" if row.setting.tunes else "eval.episodes"
        _refuse_fewer(run, key, job.episode_count(row.setting), row.episodes)


def require_room_for_done_trials(sweep: Sweep) -> None:
    planned = {trial.name: trial for group in sweep.groups() for trial in group.jobs}
    for run in sweep.run.trials():
        if trial := planned.get(run.location.name):
            require_room_for_done_work(trial, sweep.inputs(trial), run)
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
