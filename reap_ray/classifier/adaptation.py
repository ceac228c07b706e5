"""From a folder of a few labelled images to a Classifier."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.sources import load_backbone
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.details import Details, HeldOut
from reap_ray.classifier.fitting import Fitter, FrozenFitter, TuningFitter
from reap_ray.common.devices import local_device
from reap_ray.common.errors import InputError
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.config.unused_keys import warn_of_unused_keys
from reap_ray.data.image_set import ImageSet
from reap_ray.data.opening import open_images
from reap_ray.heads.prototypes import NearestMean
from reap_ray.heads.registry import HEADS, load_head

ACCURATE = {"eval.readout": "layers", "eval.views": "wide", "eval.head": "ridge"}
"""As in jobs/accurate.yaml."""
# Each image left out costs a fit, and class means of one feature are by far the cheapest.
_MOST_IMAGES_FOR_SINGLES = 1000
_MOST_COSTLY_SINGLES = 200


def adapt(
    support: str | os.PathLike[str],
    weights: str | os.PathLike[str],
    *,
    finetune: bool = False,
    folds: int = 3,
    settings: Mapping[str, Any] | None = None,
) -> Classifier:
    """Build a classifier from the labelled images at `support`.

    `settings` takes job keys, such as `{"backbone.image_size": 112}`. A small frozen classifier's
    accuracy is estimated by leaving one image out, and any other's over `folds` folds.
    """
    job = adaptation_job((settings or {}).items(), os.fspath(weights), finetune)
    images = open_support(support, job)
    return build_classifier(images, load_backbone(job.backbone), job, folds)


def adaptation_job(settings: Iterable[tuple[str, Any]], weights: str, finetune: bool) -> Job:
    """The most accurate settings, unless the user names one of the paper's heads."""
    own = list(settings)
    chosen = [*own, ("backbone.weights", weights)]
    if finetune:
        chosen.append(("eval.settings", "finetune"))
    job = with_values(Job(), [*ACCURATE.items(), *chosen])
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
    return job


def open_support(path: str | os.PathLike[str], job: Job) -> ImageSet:
    images = open_images(path, bad_images=job.data.bad_images)
    if len(images.counts) < 2:
        raise InputError(f"{path} has one class, '{images.classes[0]}'. Add a second class folder.")
    return images


def build_classifier(images: ImageSet, backbone: Backbone, job: Job, folds: int) -> Classifier:
    encoder = Encoder(backbone).to(local_device(job.scaling.device)).eval()
    labels = torch.from_numpy(images.labels)
    # A class's only image is never held out, and no fold takes all of a class.
    eligible = torch.nonzero(labels.bincount()[labels] > 1).flatten()
    finetune = job.eval.settings[0].tunes
    singly = not finetune and _can_leave_out_singly(len(images), len(eligible), job)
    count = len(eligible) if singly else min(folds if folds > 1 else 0, len(eligible))
    held_out = [eligible[fold::count] for fold in range(count)]
    fitter = (
        TuningFitter(encoder, images, job, 1 + count)
        if finetune
        else FrozenFitter(encoder, images, job)
    )
    model = fitter.fit(torch.arange(len(images)))
    names = [part.name for part in fitter.parts]
    details = Details(
        weights=backbone.origin.weights,
        weights_fingerprint=backbone.fingerprint,
        setting=job.eval.settings[0].value,
        head=job.eval.head,
        head_args=load_head(job.eval).model_dump(),
        readout=job.eval.readout,
        views=job.eval.views,
        part_weights=(
            dict(zip(names, model.blend.weights[0].tolist(), strict=True)) if model.blend else None
        ),
        finetune=job.finetune.model_dump() if finetune else None,
        images=images.counts,
        held_out=_estimate(
            fitter, labels, held_out, "leave-one-out" if singly else f"{count}-fold"
        ),
    )
    return Classifier(images.classes, details, model, images.pixels)


def _can_leave_out_singly(images: int, eligible: int, job: Job) -> bool:
    cheap = job.eval.readout == "cls" and isinstance(load_head(job.eval), NearestMean)
    return images <= _MOST_IMAGES_FOR_SINGLES and (cheap or eligible <= _MOST_COSTLY_SINGLES)


def _estimate(
    fitter: Fitter, labels: Tensor, held_out: list[Tensor], method: str
) -> HeldOut | None:
    everything, correct = torch.arange(len(labels)), []
    for fold in held_out:
        rest = fitter.fit(everything[~torch.isin(everything, fold)])
        predictions = rest.logits(fitter.features(rest, fold).values).argmax(dim=-1).cpu()
        correct += (predictions == labels[fold]).tolist()
    if not correct:
        return None
    return HeldOut(method=method, images=len(correct), accuracy=100 * sum(correct) / len(correct))
