"""The job keys under which a new classifier is built."""

from collections.abc import Iterable
from typing import Any

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.devices import local_device
from reap_ray.common.errors import InputError
from reap_ray.config.loading import load_job, with_values
from reap_ray.config.schema import Job
from reap_ray.config.unused_keys import warn_of_unused_keys
from reap_ray.features.featurizer import Featurizer
from reap_ray.heads.prototypes import NearestMean
from reap_ray.heads.registry import HEADS, load_head
from reap_ray.runs.auto_precision import settled_here

ACCURATE = {"eval.readout": "layers", "eval.views": "whole", "eval.head": "ridge"}
"""As in jobs/accurate.yaml."""


def adaptation_job(settings: Iterable[tuple[str, Any]], weights: str | None, finetune: bool) -> Job:
    """The most accurate settings, unless the user names one of the paper's heads."""
    own, accurate = list(settings), load_job("accurate")
    chosen = [("finetune.mirror", False), ("backbone.weights", accurate.backbone.weights), *own]
    if weights is not None:
        chosen.append(("backbone.weights", weights))
    if finetune:
        chosen.append(("eval.settings", "finetune"))
    tuning = accurate.finetune.model_dump(exclude_defaults=True)
    job = with_values(Job(), [*ACCURATE.items(), ("finetune", tuning), *chosen])
    if job.eval.settings not in (["frozen"], ["finetune"]):
        raise InputError(
            "A classifier labels each image alone. Set eval.settings to frozen or to finetune."
        )
    if ":" in job.eval.head:
        usable = ", ".join(name for name, head in HEADS.items() if not head.needs_unlabelled)
        raise InputError(f"A saved classifier holds no code. Set eval.head to one of {usable}.")
    head = load_head(job.eval)
    if head.needs_unlabelled:
        raise InputError(
            f"eval.head={job.eval.head} labels a batch of queries together, and a classifier "
            "labels each image alone. Set eval.head=ridge."
        )
    if isinstance(head, NearestMean):
        job = with_values(Job(), chosen)
    warn_of_unused_keys([key for key, _ in own], job, "adapt")
    return settled_here(job, local_device(job.scaling.device).type)


def featurizer_of(backbone: Backbone, job: Job) -> Featurizer:
    return Featurizer(Encoder(backbone).to(local_device(job.scaling.device)).eval(), job.eval)
