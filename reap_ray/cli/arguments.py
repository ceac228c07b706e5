"""Arguments that several commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reap_ray.common.allocator import keep_freed_memory
from reap_ray.common.errors import InputError

if TYPE_CHECKING:
    from reap_ray.backbones.backbone import Backbone
    from reap_ray.classifier.classifier import Classifier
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


def refuse_other_keys(overrides: list[str] | None, who_uses: str, *allowed: str) -> None:
    for override in overrides or []:
        if (key := override.partition("=")[0]) not in ("scaling.device", *allowed):
            raise InputError(f"{who_uses} a classifier as it is. Leave out {key}.")


def load_classifier(
    folder: str, device: str, precision: str | None = None, support: str | None = None
) -> "Classifier":
    from reap_ray.classifier.classifier import Classifier
    from reap_ray.common.devices import local_device

    keep_freed_memory()
    kind = local_device(device).type
    return Classifier.load(folder, device=kind, precision=precision, support=support)
