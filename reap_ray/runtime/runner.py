"""Runs a job of any kind, and leaves a true status however it ends."""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from types import FrameType

import psutil

from reap_ray.common.errors import ReapError, first_line
from reap_ray.common.progress import log
from reap_ray.config.schema import Job
from reap_ray.runs import resuming
from reap_ray.runs.folder import RunFolder, State
from reap_ray.runs.locking import exclusive
from reap_ray.runtime import cluster
from reap_ray.runtime.analyze import run_analysis
from reap_ray.runtime.preflight import Checked, preflight, require_visible, require_writable
from reap_ray.runtime.resources import Plan, plan_resources
from reap_ray.runtime.source import SourceRun
from reap_ray.runtime.sweep import run_sweep
from reap_ray.tracking.mirror import Mirror


def run_job(job: Job, *, fresh: bool = False) -> RunFolder:
    run = RunFolder.of(job)
    require_writable(run.location.parent)
    with exclusive(run), cluster.disconnecting():
        checked = preflight(job, fresh)
        mirror = Mirror(checked.store, run)
        if checked.plan is None:
            log.info(f"{run} has already finished; nothing to do.")
            mirror.close()
            return run
        log.info(f"Running {job.name} on {checked.plan.describe(job.trains)}")
        cluster.connect(checked.plugins)
        if fresh:
            resuming.move_aside(run)
        marks = [
            job.selected_on_target,
            job.sweep.select_on_target if job.kind == "sweep" else None,
        ]
        marks += [inputs.backbone.origin.selected_on_target for _, inputs in checked.units]
        marked = next(filter(None, marks), None)
        resuming.begin(job, run, checked.identity(), checked.plugins, selected_on_target=marked)
        mirror.start()
        try:
            _until_signalled(partial(_execute, checked), partial(_stop, run, mirror))
        except Exception as error:
            with suppress(OSError):
                _end_all(run, "failed", str(error) if isinstance(error, ReapError) else repr(error))
            if isinstance(error, OSError):
                raise ReapError(
                    f"{first_line(error)}. Fix that, and run again to resume."
                ) from None
            raise
        else:
            run.set_state("finished")
        finally:
            mirror.close()
        log.info(f"Results are in {run}. MLflow run {mirror.run_id} is in {checked.store}")
    return run


def _execute(checked: Checked) -> None:
    job, run, (first, inputs) = checked.job, checked.run, checked.units[0]
    plan = checked.plan
    assert plan is not None
    needed = plan.worker_bundles if first.trains else [plan.actor]
    if not cluster.capacity().holds(needed):
        cluster.wait_for(needed, job.scaling.wait_minutes)
        require_visible(checked)
    if job.kind == "sweep":
        run_sweep(job, run, checked.library)
    elif job.kind == "analyze":
        run_analysis(job, inputs, run, plan)
    else:
        source = SourceRun(job, inputs, run, partial(replan, job, plan))
        source.train(job.train.epochs)
        run.write("results", source.score())


def replan(job: Job, first: Plan) -> Plan:
    """For the nodes that exist now. If they are too few, the first plan waits for more."""
    on_same_device = job.scaling.model_copy(update={"device": first.device, "autoscaling": False})
    try:
        return plan_resources(
            job.model_copy(update={"scaling": on_same_device}), cluster.capacity()
        )
    except ReapError:
        return first


def _until_signalled(work: Callable[[], None], stop: Callable[[], None]) -> None:
    """Work runs off the main thread, where Train and Tune would install handlers of their own."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    def handle(number: int, frame: FrameType | None) -> None:
        stop()

    numbers = (signal.SIGINT, signal.SIGTERM)
    earlier = [signal.signal(number, handle) for number in numbers]
    threading.Thread(target=run, daemon=True).start()
    try:
        while not outcome.done():
            wait([outcome], timeout=0.2)  # a signal may arrive on any thread
        outcome.result()
    finally:
        for number, handler in zip(numbers, earlier, strict=True):
            signal.signal(number, handler)


def _stop(run: RunFolder, mirror: Mirror) -> None:
    """`ray job stop` allows 3 s. Workers end with the driver that owns them."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    log.info("Stopped. Run the same command to resume.")
    _end_all(run, "stopped")
    mirror.mark_stopped()
    # An embedded Ray's processes, some of which would wait a minute for their head to return.
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os._exit(1)


def _end_all(run: RunFolder, state: State, error: str | None = None) -> None:
    run.set_state(state, error)
    for trial in run.trials():
        if trial.state == "running":
            trial.set_state("stopped")
