"""Arguments that several commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from reap_ray.backbones.backbone import Backbone
    from reap_ray.config.schema import Job

WEIGHTS_HELP = "A timm name, a Hugging Face id, a file, a run's folder or runs:/ID."
JobName = Annotated[str, typer.Argument(metavar="JOB", help="A job file, or a bundled job's name.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Job keys to override.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Move an earlier run of this name aside.")]


def read_job(name: str, overrides: list[str] | None) -> "Job":
    from reap_ray.config.loading import find_job, load_job

    # Plugins may lie here or beside the job file. Last on the path, they shadow no package.
    sys.path += [str(Path.cwd()), str(find_job(name).parent.resolve())]
    return load_job(name, overrides or [])


def default_job(overrides: list[str] | None) -> "Job":
    from reap_ray.config.loading import parse_overrides, with_values
    from reap_ray.config.schema import Job

    return with_values(Job(), parse_overrides(overrides or []))


def read_backbone(job: "Job") -> "Backbone":
    from reap_ray.tracking.store import load_any_backbone

    return load_any_backbone(job.backbone, job)
