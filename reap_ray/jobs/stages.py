"""A job or a trial that trains and then scores."""

from reap_ray.config.schema import Job
from reap_ray.jobs.assignment import StageExecutor
from reap_ray.jobs.distil import DistilRun
from reap_ray.jobs.inputs import Inputs
from reap_ray.jobs.source import SourceRun
from reap_ray.jobs.teaching.answers import Teacher
from reap_ray.runs.folder import RunFolder

Stages = SourceRun | DistilRun


def stages_of(
    job: Job, inputs: Inputs, run: RunFolder, executor: StageExecutor, teacher: Teacher | None
) -> Stages:
    """A `teacher` has labelled its images by now."""
    parts = run.settled(job), inputs, run, executor
    return DistilRun(*parts, teacher.answers()) if teacher else SourceRun(*parts)
