"""From a folder of a few labelled images to a Classifier."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.sources import load_backbone
from reap_ray.classifier.classifier import Classifier
from reap_ray.common.devices import local_device
from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError
from reap_ray.common.progress import Progress
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.opening import open_images
from reap_ray.evaluation.finetune import FineTuner, Tuned
from reap_ray.evaluation.frozen import extract_features
from reap_ray.heads.registry import HEADS, load_head

_MOST_LEFT_OUT_SINGLY = 1000


def adapt(
    support: str | os.PathLike[str],
    weights: str | os.PathLike[str],
    *,
    finetune: bool = False,
    folds: int = 3,
    settings: Mapping[str, Any] | None = None,
) -> Classifier:
    """Build a classifier from the labelled images at `support`.

    `settings` takes job keys, such as `{"backbone.image_size": 112}`. A frozen classifier's
    accuracy is estimated by leaving one image out, and a fine-tuned one's over `folds` folds.
    """
    chosen = {"eval.settings": ["finetune"]} if finetune else {}
    job = with_values(Job(), {**(settings or {}), **chosen, "backbone.weights": os.fspath(weights)})
    images = open_support(support, job)
    return build_classifier(images, load_backbone(job.backbone), job, folds)


def open_support(path: str | os.PathLike[str], job: Job) -> ImageSet:
    if job.eval.settings not in (["frozen"], ["finetune"]):
        raise InputError(
            "A classifier labels each image alone. Set eval.settings to frozen or to finetune."
        )
    if job.eval.head not in HEADS:
        raise InputError("A saved classifier holds no code. Set eval.head to centred or euclidean.")
    images = open_images(path, bad_images=job.data.bad_images)
    if len(images.counts) < 2:
        raise InputError(f"{path} has one class, '{images.classes[0]}'. Add a second class folder.")
    return images


def build_classifier(images: ImageSet, backbone: Backbone, job: Job, folds: int) -> Classifier:
    encoder = Encoder(backbone).to(local_device(job.scaling.device)).eval()
    labels = torch.from_numpy(images.labels)
    finetune = job.eval.settings == ["finetune"]
    singly = not finetune and len(images) <= _MOST_LEFT_OUT_SINGLY
    held_out = _held_out_parts(labels, None if singly else folds)
    fitter = (_FineTuned if finetune else _Frozen)(encoder, images, job, 1 + len(held_out))

    everything = torch.arange(len(images))
    tuned = fitter.fit(everything)
    correct = []
    for part in held_out:
        rest = fitter.fit(everything[~torch.isin(everything, part)])
        predictions = rest.head.logits(fitter.features(rest, part))[0].argmax(dim=-1).cpu()
        correct += (predictions == labels[part]).tolist()
    details = {
        "weights": backbone.origin.weights,
        "weights_fingerprint": backbone.fingerprint,
        "setting": job.eval.settings[0],
        "head": job.eval.head,
        "finetune": job.finetune.model_dump() if finetune else None,
        "images": images.counts,
        "held_out": None,
    }
    if correct:
        details["held_out"] = {
            "method": "leave-one-out" if singly else f"{len(held_out)}-fold",
            "images": len(correct),
            "accuracy": 100 * sum(correct) / len(correct),
        }
    return Classifier(images.classes, details, tuned.encoder, tuned.registers, tuned.head)


def _held_out_parts(labels: Tensor, folds: int | None) -> list[Tensor]:
    """A class's only image is never held out, and no fold takes all of a class."""
    eligible = torch.nonzero(labels.bincount()[labels] > 1).flatten()
    if folds is None:
        return list(eligible[:, None])
    return [eligible[fold::folds] for fold in range(min(folds, len(eligible))) if folds > 1]


class _Frozen:
    def __init__(self, encoder: Encoder, images: ImageSet, job: Job, fits: int) -> None:
        self._encoder, self._images, self._head = encoder, images, load_head(job.eval)
        progress, parts = Progress("Extracting features", len(images)), []
        for chunk in torch.arange(len(images)).split(4 * job.eval.batch_size):
            parts.append(extract_features(encoder, images, chunk.tolist(), job.eval.batch_size))
            progress.advance(len(chunk))
        self._features = torch.cat(parts).to(encoder.device)[None]

    def fit(self, indices: Tensor) -> Tuned:
        labels = torch.from_numpy(self._images.labels)[indices]
        ways = len(self._images.counts)
        head = self._head.fit(self._features[:, indices], labels, ways)
        return Tuned(self._encoder, self._features[:, :0], head)

    def features(self, tuned: Tuned, indices: Tensor) -> Tensor:
        return self._features[:, indices]


class _FineTuned:
    def __init__(self, encoder: Encoder, images: ImageSet, job: Job, fits: int) -> None:
        self._tuner, self._images = FineTuner(encoder, images, job), images
        self._draws = Draws.for_rows(torch.zeros(1), job.seed)
        self._progress = Progress(
            "Fine-tuning and cross-validating: step", fits * job.finetune.steps
        )

    def fit(self, indices: Tensor) -> Tuned:
        labels = torch.from_numpy(self._images.labels)[indices]
        ways = len(self._images.counts)
        return self._tuner.tune(indices[None], labels, ways, self._draws, self._progress)

    def features(self, tuned: Tuned, indices: Tensor) -> Tensor:
        return self._tuner.features(tuned.encoder, tuned.registers, indices[None])
