"""Loading a job's plugins, and trying them before any real work."""

from collections.abc import Iterable
from pathlib import Path

from reap_ray.common.keys import content_key
from reap_ray.config.plugins import plugin_sources
from reap_ray.config.schema import Job
from reap_ray.episodes.checks import check_head, try_head
from reap_ray.jobs.inputs import Inputs
from reap_ray.methods import check_method
from reap_ray.training.rehearsal import try_step


def check_plugins(job: Job) -> list[Path]:
    """Validate the job's plugins and return the files or packages that workers need for them."""
    check_method(job)
    check_head(job)
    return plugin_sources(job)


def try_plugins(trials: Iterable[tuple[Job, Inputs]]) -> list[str]:
    """Each once with each of its sets of arguments, on a small batch. Returns their names."""
    tried: dict[str, list[str]] = {}
    for job, inputs in trials:
        method = job.method
        names = _own(method.name, method.selection, method.fill)
        key = content_key(names, method.args, method.selection_args, method.fill_args)
        if names and job.trains and key not in tried:
            try_step(job, inputs.backbone, inputs.sets[job.training_set])
            tried[key] = names
        names, key = _own(job.eval.head), content_key(job.eval.head, job.eval.head_args)
        if names and job.scores_episodes and key not in tried:
            try_head(job, inputs.backbone)
            tried[key] = names
    return list(dict.fromkeys(name for names in tried.values() for name in names))


def _own(*names: str) -> list[str]:
    return [name for name in names if ":" in name]
