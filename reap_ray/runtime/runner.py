"""`reap run` and `reap check`, on Ray."""

from collections.abc import Iterator

from reap_ray.common.errors import InputError
from reap_ray.config.schema import Job
from reap_ray.jobs.checks.dry_run import plan_lines
from reap_ray.jobs.checks.preflight import preflight
from reap_ray.jobs.lifecycle import run_on
from reap_ray.jobs.precision_choice import (
    choose_auto_precision,
    describe_precisions,
    precisions_used,
)
from reap_ray.runs.folder import RunFolder
from reap_ray.runtime.on_ray import OnRay
from reap_ray.runtime.train.timing import time_steps
from reap_ray.tracking.courier import Courier


def run_job(job: Job, *, fresh: bool = False, courier: Courier | None = None) -> RunFolder:
    with OnRay() as platform:
        return run_on(platform, job, fresh=fresh, courier=courier)


def check_job(job: Job, trial_steps: int = 0) -> Iterator[tuple[str, str]]:
    """Headings and their text."""
    with OnRay() as platform:
        prepared = preflight(job, platform)
        yield from plan_lines(prepared)
        first, inputs = prepared.trials[0]
        if prepared.resources and job.extracts_features:
            resumed = prepared.run if prepared.run.exists else None
            trials = [trial for trial, _ in prepared.trials]
            first = choose_auto_precision(resumed, trials, platform).settle(first)
            yield "Precision", describe_precisions(precisions_used(first))
        if trial_steps and not first.trains:
            raise InputError("--steps times source training, and this job has none.")
        if trial_steps and prepared.resources:
            platform.connect()
            yield "Trial steps", time_steps(first, inputs, platform.first_plan, trial_steps)
