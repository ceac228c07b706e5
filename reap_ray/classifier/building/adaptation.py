"""From a folder of a few labelled images to a Classifier."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.weights.sources import load_backbone
from reap_ray.classifier.building.adding import job_of, load_earlier, require_news, start_of
from reap_ray.classifier.building.candidates import best_of
from reap_ray.classifier.building.fitting import Start, build
from reap_ray.classifier.building.gathering import gather
from reap_ray.classifier.building.pool import find_pool, open_pool
from reap_ray.classifier.building.recipe import adaptation_job
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.description import FILE
from reap_ray.classifier.judging.folds import Folds
from reap_ray.classifier.labelled import open_as_before
from reap_ray.classifier.support import Pool, Support, keys_of
from reap_ray.common.devices import local_device
from reap_ray.common.errors import InputError
from reap_ray.common.guard import OutputFolder
from reap_ray.common.location import Location, user_cache
from reap_ray.common.progress import log
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.opening import Opener
from reap_ray.features.featurize import featurize
from reap_ray.features.featurizer import Featurizer
from reap_ray.runs.auto_precision import settled_here
from reap_ray.runs.cleaning import trim_features

Place = str | os.PathLike[str]


def adapt(
    support: Place,
    weights: Place | Sequence[Place] = (),
    *,
    finetune: bool = False,
    folds: int = 3,
    settings: Mapping[str, Any] | None = None,
    unlabelled: Place | Sequence[Place] = (),
    add_to: Place | Classifier | None = None,
) -> Classifier:
    """Build a classifier from the labelled images at `support`.

    `settings` takes job keys, such as `{"backbone.image_size": 112}`. Of several `weights`, the
    best on held-out images is kept. `add_to` takes the place of `weights`, and gives a new
    classifier with its images and these. A small frozen classifier's accuracy is estimated by
    leaving one image of each class out, and any other's over `folds` folds.
    """
    return Adaptation(
        support=os.fspath(support),
        weights=_texts(weights),
        finetune=finetune,
        folds=folds,
        settings=list((settings or {}).items()),
        unlabelled=_texts(unlabelled),
        add_to=os.fspath(add_to) if isinstance(add_to, os.PathLike) else add_to,
    ).run()


def _texts(places: Place | Sequence[Place] | None) -> list[str]:
    listed = [places] if isinstance(places, str | os.PathLike) else places
    return [os.fspath(place) for place in listed or ()]


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """What `adapt` and `reap adapt` were asked for."""

    support: str
    weights: list[str]
    finetune: bool
    folds: int
    settings: list[tuple[str, Any]]
    unlabelled: list[str]
    add_to: str | Classifier | None
    read_backbone: Callable[[Job], Backbone] = lambda job: load_backbone(job.backbone)
    announce: Callable[[ImageSet], None] = lambda images: None

    def run(self, out: str | None = None) -> Classifier:
        """From the images to a classifier, saved in `out` if that is given."""
        if out is not None:
            OutputFolder.claim(out, last=FILE)
        earlier, job = self._earlier_and_job()
        known = earlier._support if earlier else None
        unlabelled = find_pool(self.unlabelled, job)
        images, support = gather(self._open(earlier, job), known)
        if known:
            require_news(images, support, known, has_pool=bool(unlabelled))
        starts = {"": start_of(earlier, job)} if earlier else self._starts(support, job)
        pool, built = open_pool(unlabelled, images.pixels), {}
        cache = user_cache() if job.eval.cache_gb and not job.tunes else None
        for name, start in starts.items():
            if not job.tunes:
                support = _with_features(support, known, images, pool, start.featurizer, cache)
            built[name] = build(start, images, support, job, self.folds)
        classifier = best_of(built)
        if out is not None:
            classifier.save(out)
        if cache:
            trim_features(cache, job.eval.cache_gb)
        return classifier

    def _earlier_and_job(self) -> tuple[Classifier | None, Job]:
        if self.add_to is None:
            if not self.weights:
                raise InputError("Give --weights to start a classifier, or --add-to to add to one.")
            job = adaptation_job(self.settings, self.weights[0], self.finetune)
            return None, settled_here(job, local_device(job.scaling.device).type)
        if self.weights or self.finetune:
            raise InputError(
                "--add-to keeps the classifier's weights. Leave out --weights and --finetune."
            )
        earlier = load_earlier(self.add_to, self.settings)
        return earlier, job_of(earlier, self.settings)

    def _open(self, earlier: Classifier | None, job: Job) -> ImageSet:
        bad_images = job.data.bad_images
        if earlier:
            images = open_as_before(self.support, earlier._pixels, earlier.classes, bad_images)
        else:
            images = Opener(bad_images=bad_images).open(self.support)
        self.announce(images)
        return images

    def _starts(self, support: Support, job: Job) -> dict[str, Start]:
        """All are read before any is used, so that a mistyped name costs no work."""
        if len(set(self.weights)) > 1 and not Folds.plan(support, job, self.folds):
            raise InputError(
                "Comparing weights needs classes with two images of different things, and two "
                "folds or more. Add images, or give one --weights."
            )
        starts, device = {}, local_device(job.scaling.device)
        for name in dict.fromkeys(self.weights):
            backbone = self.read_backbone(with_values(job, {"backbone.weights": name}))
            featurizer = Featurizer(Encoder(backbone).to(device).eval(), job.eval)
            starts[name] = Start(featurizer, backbone.origin.weights, backbone.fingerprint)
        return starts


def _with_features(
    support: Support,
    known: Support | None,
    images: ImageSet,
    pool: list[ImageSet],
    featurizer: Featurizer,
    cache: Location | None,
) -> Support:
    """`known` has the features of its own images, and of its pool unless there is a new one."""
    sources = [known] if known else []
    new = images.only_rows([not known or d not in known.digests for _, d in keys_of(images)])
    if len(new):
        sources.append(Support(keys_of(new), featurize(new, featurizer, cache)))
    support = support.with_features_from(*sources)
    if not pool:
        return support.with_pool(known.pool if known else None)
    rows: dict[str, Tensor] = {}
    for each in pool:
        values = featurize(each, featurizer, cache).values
        rows |= zip((digest for _, digest in keys_of(each)), values, strict=True)
    support = support.with_pool(Pool(sorted(rows), torch.stack([rows[d] for d in sorted(rows)])))
    if not support.pool:
        log.info("Every unlabelled image is also a labelled one, so they add nothing.")
    return support
