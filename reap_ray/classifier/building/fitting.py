"""From a support set to a calibrated Classifier, frozen or after fine-tuning."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from reap_ray.classifier.boundary import Boundary
from reap_ray.classifier.building.wording import ReadNames
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.details import Details
from reap_ray.classifier.judging.folds import Folds, groups_per_class
from reap_ray.classifier.judging.held_out import HeldOutScores, Learn
from reap_ray.classifier.model import Model
from reap_ray.classifier.support import Support
from reap_ray.common.draws import Draws
from reap_ray.common.errors import name_some
from reap_ray.common.progress import Progress, log
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.data.image_set import ImageSet
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
from reap_ray.finetune.tuner import FineTuner
from reap_ray.heads.fit import Evidence, fit
from reap_ray.heads.interface import Head
from reap_ray.heads.registry import load_head
from reap_ray.heads.ridge import Ridge
from reap_ray.runs.data_summary import NEW_MAPPING, PixelMapping

_GREEDY = 0.1


class Start(NamedTuple):
    """The weights that a classifier is built on."""

    featurizer: Featurizer
    weights: str
    fingerprint: str
    text_tower: str | None = None


class Built(NamedTuple):
    classifier: Classifier
    held_out: HeldOutScores | None


def build(
    start: Start,
    images: ImageSet | None,
    support: Support,
    job: Job,
    asked_folds: int,
    names: ReadNames | None = None,
    pixels: PixelMapping = NEW_MAPPING,
) -> Built:
    """Only fine-tuning needs the `images`. It is given up if held-out ones do better without."""
    folds, config, setting = Folds.plan(support, job, asked_folds), job.eval, job.eval.settings[0]
    embeddings = names.embeddings[None].to(start.featurizer.encoder.device) if names else None
    learners = {Setting.FROZEN: frozen(start.featurizer, support, load_head(config), embeddings)}
    if images is not None and setting.tunes:
        fits = 1 + (folds.count if folds else 0)
        learners[setting] = tuning(start.featurizer, images, job, fits, embeddings)
    tried = {name: HeldOutScores.run(learn, folds) for name, learn in learners.items() if folds}
    setting = max(tried, key=lambda name: tried[name].merit(), default=setting)
    model, _ = learners[setting](torch.arange(len(support.keys)))
    scores = tried.get(setting)
    model = scores.calibrated(model) if scores else model
    if not scores or support.imageless:  # whose images would all be called unknown
        model = replace(model, boundary=None)
    if scores and support.imageless:
        _warn_of_greedy_names(scores, list(support.counts), support.imageless)
    groups = groups_per_class(support.labels, support.groups, len(support.counts)).tolist()
    trust = None if model.fitted.trust is None else float(model.fitted.trust)
    details = Details(
        weights=start.weights,
        weights_fingerprint=start.fingerprint,
        setting=setting.value,
        head=config.head,
        head_args=load_head(config).model_dump(),
        readout=config.readout,
        views=config.views,
        precision=config.precision,
        part_weights=model.fitted.part_weights(),
        names=names.details | {"trust": trust} if names else None,
        finetune=job.finetune.model_dump() if setting.tunes else None,
        images=support.counts,
        groups=dict(zip(support.counts, groups, strict=True)),
        unlabelled=len(support.pool.digests) if support.pool else 0,
        held_out=scores.estimate() if scores else None,
        calibrated=scores is not None and not support.imageless,
    )
    if len(tried) > 1:
        details["tried"] = {name.value: each.estimate()["accuracy"] for name, each in tried.items()}
    kept = dict(zip(names.prompts, names.embeddings, strict=True)) if names else {}
    support = replace(support, names=kept, features=None if setting.tunes else support.features)
    return Built(Classifier(list(support.counts), details, model, pixels, support), scores)


def _warn_of_greedy_names(scores: HeldOutScores, classes: list[str], imageless: list[str]) -> None:
    given = scores.logits.argmax(dim=-1).flatten()
    shares = dict(
        zip(classes, (given.bincount(minlength=len(classes)) / len(given)).tolist(), strict=True)
    )
    if greedy := [f"{name} ({shares[name]:.0%})" for name in imageless if shares[name] > _GREEDY]:
        log.warning(
            f"Held-out images of other classes went to {name_some(greedy)}. Give such a class "
            "images, or clearer words with --describe."
        )


def frozen(
    featurizer: Featurizer, support: Support, head: Head, names: Tensor | None = None
) -> Learn:
    assert support.features
    device, parts = featurizer.encoder.device, support.features.parts
    values, labels, pool = support.features.values.to(device), support.labels.to(device), None
    if support.pool and isinstance(head, Ridge):
        head, pool = head.for_pools(), support.pool.values[None].to(device)

    def learn(rows: Tensor) -> tuple[Model, Callable[[Tensor], Tensor]]:
        features, ways = Features(values[rows][None], parts), len(support.counts)
        evidence = Evidence(
            support=features, labels=labels[rows], ways=ways, unlabelled=pool, names=names
        )
        return _model(featurizer, evidence, head), lambda others: values[others]

    return learn


def tuning(start: Featurizer, images: ImageSet, job: Job, fits: int, names: Tensor | None) -> Learn:
    tuner, labels = FineTuner(start.encoder, images, job), torch.from_numpy(images.labels)
    if not tuner.can_learn_from(labels):
        log.warning(
            "Nothing is fine-tuned, since that needs a class with two images. Add images, or "
            "leave out --finetune."
        )
    draws, ways = Draws.for_rows(torch.zeros(1), job.seed), len(images.counts)
    progress = Progress("Fine-tuning and cross-validating: step", fits * job.finetune.steps)

    def learn(rows: Tensor) -> tuple[Model, Callable[[Tensor], Tensor]]:
        featurizer, evidence = tuner.tune(rows[None], labels[rows], ways, draws, progress)
        model = _model(featurizer, replace(evidence, names=names), load_head(job.eval))
        return model, lambda others: tuner.features(featurizer, others[None]).values[0]

    return learn


def _model(featurizer: Featurizer, evidence: Evidence, head: Head) -> Model:
    fitted = fit(evidence, head)
    points = fitted.embeddings(evidence.support.values)[0]
    known, labels = evidence.labels.unique(return_inverse=True)
    return Model(
        featurizer, fitted, Boundary.fit(points, labels, len(known)) if fitted.head else None
    )
