"""Runs a job of any kind, and leaves a true status however it ends."""

from contextlib import suppress
from functools import partial

from reap_ray.common.errors import ReapError, explained
from reap_ray.common.guard import require_writable
from reap_ray.common.progress import log, progress_to
from reap_ray.config.schema import Job
from reap_ray.jobs.analyze import run_analysis
from reap_ray.jobs.checks.preflight import PreparedJob, preflight
from reap_ray.jobs.healing import heal
from reap_ray.jobs.platform import Platform, WorkLeft
from reap_ray.jobs.precision_choice import choose_auto_precision, record_auto_precision
from reap_ray.jobs.predict.job import run_prediction
from reap_ray.jobs.signals import exit_at_once, until_signalled
from reap_ray.jobs.source import SourceRun
from reap_ray.jobs.stages import stages_of
from reap_ray.jobs.sweep.job import run_sweep
from reap_ray.jobs.sweep.trial import Sweep
from reap_ray.jobs.teaching.answers import Teacher
from reap_ray.runs import resuming
from reap_ray.runs.cleaning import trim_storage
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.locking import exclusive
from reap_ray.runs.status import State
from reap_ray.tracking.backbone_artifact import close_with_backbone
from reap_ray.tracking.courier import Courier
from reap_ray.tracking.mirror import Mirror


def run_on(
    platform: Platform, job: Job, *, fresh: bool = False, courier: Courier | None = None
) -> RunFolder:
    """Without a `courier`, a thread of this process logs to the tracker."""
    run = RunFolder.of(job)
    require_writable(run.location.parent, "the storage")
    with exclusive(run, partial(_give_way, run)):
        run.require_own_or_free()
        if not fresh:
            heal(job, run)
        prepared = preflight(job, platform, fresh)
        mirror = courier.mirroring(prepared.store, run) if courier else Mirror(prepared.store, run)
        if prepared.resources is None:
            log.info(f"{run} has already finished; nothing to do.")
            close_with_backbone(mirror)
        else:
            log.info(f"Running {job.name} on {prepared.resources}")
            platform.connect(partial(_work_left, prepared, platform, fresh))
            if fresh:
                resuming.move_aside(run)
            _run_to_an_end(prepared, platform, mirror)
            if job.extracts_features:
                trim_storage(job)
            log.info(f"Results are in {run}")
        mirror.print_links()
    return run


def _work_left(prepared: PreparedJob, platform: Platform, fresh: bool) -> WorkLeft:
    job, run, (_, inputs) = prepared.job, prepared.run, prepared.trials[0]
    resumed = run if run.exists and not fresh else None
    if job.kind not in ("source", "evaluate"):
        return WorkLeft()
    settled = choose_auto_precision(resumed, [job], platform).settle(job)
    epochs_trained = resumed.status.epochs_trained if resumed else 0
    epochs = max(0, job.train.epochs - epochs_trained) if job.trains else 0
    passes = SourceRun(settled, inputs, run, platform.executor(job)).passes_left(epochs)
    return WorkLeft(passes, trains=epochs > 0)


def _run_to_an_end(prepared: PreparedJob, platform: Platform, mirror: Mirror | Courier) -> None:
    job, run, marked = prepared.job, prepared.run, prepared.selected_on_target()
    resuming.begin(job, run, prepared.identity(), prepared.plugins, selected_on_target=marked)
    mirror.start()
    try:
        until_signalled(partial(_run_kind, prepared, platform), partial(_stop, run, mirror))
    except ReapError as error:
        with suppress(OSError):
            _end_all(run, "failed", str(error))
        raise
    else:
        run.finish()
    finally:
        close_with_backbone(mirror)


def _run_kind(prepared: PreparedJob, platform: Platform) -> None:
    job, run, (_, inputs) = prepared.job, prepared.run, prepared.trials[0]
    with explained(), progress_to(run.note_activity):
        platform.wait_for_workers(prepared.shared_places())
        record_auto_precision(run, [trial for trial, _ in prepared.trials], platform)
        if job.kind == "sweep":
            run_sweep(Sweep(job, run, prepared.loader), platform)
        elif inputs.prediction:
            run_prediction(job, inputs.prediction, run, platform.executor(job))
        elif job.kind == "analyze":
            run_analysis(job, inputs, run, platform.executor(job))
        else:
            executor = platform.executor(job)
            teacher = Teacher(job, inputs.teaching, run) if inputs.teaching else None
            if teacher:
                teacher.label(executor)
            stages = stages_of(job, inputs, run, executor, teacher)
            stages.train(job.train.epochs)
            run.write_results(stages.score())


def _stop(run: RunFolder, mirror: Mirror | Courier) -> None:
    log.info("Stopped. Run the same command to resume.")
    _end_all(run, "stopped")
    mirror.mark_stopped()


def _give_way(run: RunFolder) -> None:
    log.warning(
        f"Another job took over {run} while this one could not reach it, so this one ends. "
        "Follow that one with `reap status`."
    )
    exit_at_once()


def _end_all(run: RunFolder, state: State, error: str | None = None) -> None:
    run.set_state(state, error)
    for trial in run.trials():
        if trial.state == "running":
            trial.set_state("stopped")
