"""Loading a job's plugins, and trying them before any real work."""

from pathlib import Path

from reap_ray.config.plugins import load_plugin, plugin_sources
from reap_ray.config.schema import Job
from reap_ray.heads.prototypes import Head
from reap_ray.methods.reap.perturbation import FILLS
from reap_ray.methods.reap.selection import RULES


def check_plugins(job: Job) -> list[Path]:
    """Validate the job's plugins and return the files or packages that workers need for them."""
    load_plugin("method.selection", job.method.selection, job.method.selection_args, RULES)
    load_plugin("method.fill", job.method.fill, job.method.fill_args, FILLS)
    Head(job.eval)
    return plugin_sources(job)
