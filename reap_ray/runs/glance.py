"""What `reap list` and `reap status` say of a run. It reads a few small files, and changes none."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import fmean

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.common.progress import Activity
from reap_ray.common.record import Record
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.locking import is_live
from reap_ray.runs.results import Results
from reap_ray.runs.status import WITH_RESULTS

_RUNS_AT_ONCE = 16


class Glance(Record):
    name: str
    folder: str
    kind: str | None = None
    state: str = "damaged"
    """That of status.json, but `killed` if it says `running` and no driver is alive."""
    driver_alive: bool
    moved_aside: bool = False
    progress: str | None = None
    eta_seconds: float | None = None
    checkpoint_step: int | None = None
    age_seconds: float | None = None
    """Since it last wrote its status or its progress."""
    accuracy: float | None = None
    """The mean over the targets, at the most shots and in the first setting."""
    accuracy_of: str | None = None
    gain: float | None = None
    """Over the starting weights: of that accuracy, or else of a sweep's best objective."""
    bytes: int
    error: str | None = None


def runs_in(storage: Location) -> list[RunFolder]:
    if not storage.is_folder():
        raise InputError(f"There is no storage at {storage}. Run a job, or give storage=DIR.")
    folders = list(map(RunFolder, storage.subfolders()))
    with ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
        begun = pool.map(lambda run: run.was_begun, folders)
        return [run for run, is_run in zip(folders, begun, strict=True) if is_run]


def is_moved_aside(run: RunFolder) -> bool:
    """By `--fresh`, which adds the time to the folder's name but not to the job's."""
    stamped = re.fullmatch(r"(.+)\.\d{8}-\d{6}", run.location.name)
    with suppress(InputError):
        return stamped is not None and run.read_job().name == stamped[1]
    return False


def glance_at_all(storage: Location) -> list[Glance]:
    """The latest first."""
    with ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
        found = list(pool.map(glance_at, runs_in(storage)))
    return sorted(found, key=lambda each: each.age_seconds or 0)


def glance_at(run: RunFolder) -> Glance:
    sweep = RunFolder(run.location.parent.parent)
    is_trial = run.location.parent.name == "trials" and sweep.was_begun
    glance = Glance(
        name=run.location.name,
        folder=str(run),
        driver_alive=is_live(sweep if is_trial else run),
        bytes=sum(run.location.file_sizes().values()),
    )
    try:
        return _with_records(glance, run)
    except InputError as error:
        return glance.updated(error=str(error))


def _with_records(glance: Glance, run: RunFolder) -> Glance:
    status, activity = run.status, run.activity
    if status.state is None:
        raise InputError(f"{run / 'status.json'} is missing. Run its job again to rebuild it.")
    is_killed = status.state == "running" and not glance.driver_alive
    glance = glance.updated(
        kind=run.description.recipe.get("kind") or run.read_job().kind,
        state="killed" if is_killed else status.state,
        moved_aside=is_moved_aside(run),
        checkpoint_step=status.checkpoint_step,
        age_seconds=time.time() - max(status.updated, activity.time if activity else 0),
        error=status.error,
    )
    if status.state in WITH_RESULTS:
        return _with_results(glance, run.results, status.epochs_trained)
    return _with_activity(glance, activity) if activity else glance


def _with_activity(glance: Glance, activity: Activity) -> Glance:
    glance = glance.updated(progress=f"{activity.label} {activity.done}/{activity.total}")
    if glance.state != "running" or activity.eta_seconds is None:
        return glance
    return glance.updated(eta_seconds=max(0, activity.time + activity.eta_seconds - time.time()))


def _with_results(glance: Glance, results: Results, epochs: int) -> Glance:
    if results.trials:
        done = sum(trial.state in WITH_RESULTS for trial in results.trials)
        progress = f"Trials {done}/{len(results.trials)}" + ", no winner" * (not results.best)
        glance = glance.updated(progress=progress, gain=results.objective_gain)
    elif results.predictions:
        glance = glance.updated(progress=str(results.predictions))
    elif epochs:
        glance = glance.updated(progress=f"{epochs} epoch(s)")
    if (made := results.distillation) and made.accuracy:
        glance = glance.updated(accuracy=made.mean_accuracy(made.kept), accuracy_of="data.val")
    if not results.results:
        return glance
    shots, setting = max(row.shots for row in results.results), results.results[0].setting
    rows = [row for row in results.results if (row.shots, row.setting) == (shots, setting)]
    accuracy = fmean(row.accuracy for row in rows)
    if gains := [row.gain for row in rows if row.gain is not None]:
        glance = glance.updated(gain=fmean(gains))
    return glance.updated(accuracy=accuracy, accuracy_of=f"{shots}-shot {setting}")
