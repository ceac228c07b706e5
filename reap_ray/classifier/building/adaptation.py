"""From a few labelled images to a Classifier."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.weights.sources import load_backbone
from reap_ray.classifier.as_before import open_as_before
from reap_ray.classifier.building.adding import (
    job_of,
    load_earlier,
    report_known_images,
    require_news,
    start_of,
)
from reap_ray.classifier.building.candidates import best_of
from reap_ray.classifier.building.doubts import most_doubtful
from reap_ray.classifier.building.extracting import FeaturesOf, with_features
from reap_ray.classifier.building.fitting import Built, Start, build
from reap_ray.classifier.building.gathering import gather, with_classes
from reap_ray.classifier.building.pool import find_pool, open_pool
from reap_ray.classifier.building.recipe import adaptation_job, featurizer_of
from reap_ray.classifier.building.wording import read_names, split_classes, text_tower_of, words_of
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.description import FILE
from reap_ray.classifier.judging.folds import Folds
from reap_ray.classifier.support import Support
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.guard import OutputFolder
from reap_ray.common.location import user_cache
from reap_ray.common.progress import log
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.memory.items import Images, Values
from reap_ray.data.opening import Opener
from reap_ray.features.featurize import featurize
from reap_ray.runs.cleaning import trim_features
from reap_ray.runs.data_summary import NEW_MAPPING

Place = str | os.PathLike[str]


def adapt(
    support: Place | Images = None,
    weights: Place | Sequence[Place] = (),
    *,
    labels: Values = None,
    groups: Values = None,
    finetune: bool = False,
    folds: int = 3,
    settings: Mapping[str, Any] | None = None,
    unlabelled: Place | Sequence[Place] | Images = (),
    add_to: Place | Classifier | None = None,
    classes: Sequence[str] | None = None,
    about: str | None = None,
    describe: Place | Mapping[str, str] | None = None,
) -> Classifier:
    """Build a classifier from the labelled images of `support`, the names of `classes`, or both.

    Images in memory come with `labels`, and any `groups`: one for each, or a column's title.

    With no `weights` it downloads the most accurate ones, which also read the class names. `about`
    is a phrase with `{}` for a name, and `describe` gives classes other words than their names.

    `settings` takes job keys, such as `{"backbone.image_size": 112}`. Of several `weights`, the
    best on held-out images is kept. `add_to` takes the place of `weights`, and gives a new
    classifier with its images and these. A small frozen classifier's accuracy is estimated by
    leaving one image of each class out, and any other's over `folds` folds. With `finetune`, those
    also decide whether the frozen classifier is kept instead.
    """
    built = Adaptation(
        support=support,
        labels=labels,
        groups=groups,
        weights=names_of_weights(weights),
        finetune=finetune,
        folds=folds,
        settings=list((settings or {}).items()),
        unlabelled=unlabelled,
        add_to=os.fspath(add_to) if isinstance(add_to, os.PathLike) else add_to,
        classes=split_classes(classes)
        if isinstance(classes, str)
        else list(map(str, () if classes is None else classes)),
        about=about,
        describe=os.fspath(describe) if isinstance(describe, os.PathLike) else describe,
    ).run()
    if line := most_doubtful(built):
        log.info(line)
    return built.classifier


def names_of_weights(places: Place | Sequence[Place] | None) -> list[str]:
    listed = [places] if isinstance(places, str | os.PathLike) else () if places is None else places
    try:
        return [os.fspath(place) for place in listed]
    except TypeError:
        raise InputError("The weights are a path or a name. Give any labels as labels=.") from None


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """What `adapt` and `reap adapt` were asked for."""

    support: Place | Images
    labels: Values = None
    groups: Values = None
    weights: Sequence[str]
    finetune: bool = False
    folds: int = 3
    settings: list[tuple[str, Any]]
    unlabelled: Sequence[Place] | Images = ()
    add_to: str | Classifier | None = None
    classes: Sequence[str] = ()
    about: str | None = None
    describe: str | Mapping[str, str] | None = None
    read_backbone: Callable[[Job], Backbone] = lambda job: load_backbone(job.backbone)
    announce: Callable[[ImageSet], None] = lambda images: None
    """Is given the labelled images before any work on them."""
    features_of: FeaturesOf | None = None
    """In place of the backbone behind the user's cache."""

    def run(self, out: str | None = None) -> Built:
        """From the images to a classifier, saved in `out` if that is given."""
        if out is not None:
            OutputFolder.claim(out, last=FILE)
        earlier, job = self._earlier_and_job()
        known = earlier._support if earlier else None
        unlabelled = find_pool(self.unlabelled, job)
        images, support = self._gather(earlier, job)
        _check_imageless(support, job, has_pool=bool(unlabelled))
        before = earlier.details["names"] if earlier else None
        words = words_of(list(support.counts), before, job.eval.about, self.describe)
        starts = {"": start_of(earlier, job)} if earlier else self._starts(images, support, job)
        self._check_text_towers(list(starts.values()), support, job)

        if known:
            is_reworded = before != (words if job.eval.names == "auto" else None)
            require_news(support, known, has_other_news=bool(unlabelled) or is_reworded)

        earlier_pixels = earlier._pixels if earlier else NEW_MAPPING
        pixels = images.pixels if images else earlier_pixels
        pool, built = open_pool(unlabelled, pixels), {}
        cache = user_cache() if job.eval.cache_gb else None
        extract = self.features_of or partial(featurize, cache=cache)
        for name, start in starts.items():
            names = None
            if start.text_tower and job.eval.names == "auto":
                details = words | {"text_tower": start.text_tower}
                read = known.names if known else {}
                names = read_names(list(support.counts), details, read, cache)
            support = with_features(support, known, images, pool, start.featurizer, extract)
            built[name] = build(start, images, support, job, self.folds, names, pixels)
        best = best_of(built)
        if out is not None:
            best.classifier.save(out)
        if cache:
            trim_features(cache, job.eval.cache_gb)
        return best

    @property
    def _all_settings(self) -> list[tuple[str, Any]]:
        return self.settings if self.about is None else [*self.settings, ("eval.about", self.about)]

    def _earlier_and_job(self) -> tuple[Classifier | None, Job]:
        settings = self._all_settings
        if self.add_to is None:
            if self.support is None and not self.classes:
                raise InputError(
                    "Give a folder of labelled images, or names as in --classes cat,dog."
                )
            return None, adaptation_job(settings, next(iter(self.weights), None), self.finetune)
        if self.weights or self.finetune:
            raise InputError(
                "--add-to keeps the classifier's weights. Leave out --weights and --finetune."
            )
        earlier = load_earlier(self.add_to, settings)
        return earlier, job_of(earlier, settings)

    def _gather(self, earlier: Classifier | None, job: Job) -> tuple[ImageSet | None, Support]:
        known, bad_images = earlier._support if earlier else None, job.data.bad_images
        named = [*(known.imageless if known else ()), *self.classes]
        given = self.labels, self.groups
        if self.support is None:
            return None, with_classes(known or Support([]), named)
        if earlier and known and known.keys:
            images = open_as_before(
                self.support, earlier._pixels, earlier.classes, bad_images, *given
            )
        else:  # the first images decide how pixels are read
            images = Opener(bad_images=bad_images, known_classes=named).open(self.support, *given)
        self.announce(images)
        images, support = gather(images, known)
        if known:
            report_known_images(images, known)
        return images, with_classes(support, named)

    def _starts(self, images: ImageSet | None, support: Support, job: Job) -> dict[str, Start]:
        """All are read before any is used, so that a mistyped name costs no work."""
        if len(set(self.weights)) > 1 and (
            support.imageless or not Folds.plan(support, job, self.folds)
        ):
            raise InputError(
                "Comparing weights needs classes with two images of different things, none without "
                "images, and two folds or more. Add images, or give one --weights."
            )
        starts = {}
        for name in dict.fromkeys(self.weights or [job.backbone.weights]):
            backbone = self.read_backbone(with_values(job, {"backbone.weights": name}))
            featurizer = featurizer_of(backbone, job)
            tower = text_tower_of(backbone, images) if job.eval.names == "auto" else None
            starts[name] = Start(featurizer, backbone.origin.weights, backbone.fingerprint, tower)
        return starts

    def _check_text_towers(self, starts: list[Start], support: Support, job: Job) -> None:
        """Words that nothing reads are refused. Of several weights, one must read them."""
        if job.eval.names == "auto" and any(start.text_tower for start in starts):
            return
        if support.imageless:
            need = f"Classes without images ({name_some(support.imageless)})"
        elif self.describe is not None or "eval.about" in dict(self._all_settings):
            need = "--about and --describe"
        else:
            return
        if dict(self.settings).get("eval.names") == "off":
            raise InputError(f"{need} need the class names. Leave out eval.names=off.")
        if self.add_to is not None:
            raise InputError(
                f"{need} need a classifier that reads class names, and this one does not. Run "
                "`reap adapt` on all the images together, with no --weights."
            )
        raise InputError(
            f"{need} need weights with a text tower that suits them, and {starts[0].weights} has "
            "none. Leave out --weights, or give a SigLIP or CLIP with its tokenizer."
        )


def _check_imageless(support: Support, job: Job, has_pool: bool) -> None:
    if support.imageless and job.tunes:
        raise InputError(
            f"Fine-tuning needs images of every class, and there are none of "
            f"{name_some(support.imageless)}. Add some, or leave out --finetune."
        )
    if has_pool and len(support.counts) - len(support.imageless) < 2:
        raise InputError(
            "Unlabelled images help only once two classes have labelled ones. Add those, or leave "
            "out --unlabelled."
        )
