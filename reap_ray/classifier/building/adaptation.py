"""From a folder of a few labelled images to a Classifier."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.weights.sources import load_backbone
from reap_ray.classifier.building.assembly import Assembly, Built, plan_folds
from reap_ray.classifier.building.candidates import best_of
from reap_ray.classifier.building.embedding import find_pool, support_features, with_unlabelled
from reap_ray.classifier.building.gathering import gather
from reap_ray.classifier.building.growing import grow
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.support import Support
from reap_ray.common.devices import local_device
from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.config.loading import load_job, with_values
from reap_ray.config.schema import Job
from reap_ray.config.unused_keys import warn_of_unused_keys
from reap_ray.data.image_set import ImageSet
from reap_ray.data.opening import Opener
from reap_ray.heads.prototypes import NearestMean
from reap_ray.heads.registry import HEADS, load_head
from reap_ray.runs.auto_precision import settled_here

Place = str | os.PathLike[str]
ACCURATE = {"eval.readout": "layers", "eval.views": "whole", "eval.head": "ridge"}
"""As in jobs/accurate.yaml."""
_PAPERS_TUNING = {"registers", "register_kind", "register_init", "register_lr"}
_PAPERS_TUNING |= {"head_lr", "backbone_lr", "views"}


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

    def run(
        self,
        read_backbone: Callable[[Job], Backbone] = lambda job: load_backbone(job.backbone),
        announce: Callable[[ImageSet], None] = lambda images: None,
    ) -> Classifier:
        if self.add_to is not None:
            if self.weights or self.finetune:
                raise InputError(
                    "--add-to keeps the classifier's weights. Leave out --weights and --finetune."
                )
            return grow(
                self.add_to,
                self.support,
                settings=self.settings,
                unlabelled=self.unlabelled,
                folds=self.folds,
                announce=announce,
            )
        if not self.weights:
            raise InputError("Give --weights to start a classifier, or --add-to to add to one.")
        job = adaptation_job(self.settings, self.weights[0], self.finetune)
        pool = find_pool(self.unlabelled, job)
        images = Opener(bad_images=job.data.bad_images).open(self.support)
        announce(images)
        images, support = gather(images)
        if len(set(self.weights)) > 1 and not plan_folds(support, job, self.folds):
            raise InputError(
                "Comparing weights needs classes with two images of different things, and two "
                "folds or more. Add images, or give one --weights."
            )
        # All are read first, so that a mistyped name costs no work.
        backbones = {
            name: read_backbone(with_values(job, {"backbone.weights": name}))
            for name in dict.fromkeys(self.weights)
        }
        return best_of(
            {
                name: self._build(images, support, pool, each, job)
                for name, each in backbones.items()
            }
        )

    def _build(
        self, images: ImageSet, support: Support, pool: list[Location], backbone: Backbone, job: Job
    ) -> Built:
        device = local_device(job.scaling.device)
        encoder, job = Encoder(backbone).to(device).eval(), settled_here(job, device.type)
        assembly = Assembly(
            encoder=encoder,
            weights=backbone.origin.weights,
            fingerprint=backbone.fingerprint,
            job=job,
            pixels=images.pixels,
            folds=self.folds,
        )
        if job.eval.settings[0].tunes:
            return assembly.tuned(images, support)
        support = replace(support, features=support_features(encoder, images, job.eval))
        if pool:
            support = with_unlabelled(support, pool, encoder, images.pixels, job.eval)
        return assembly.frozen(support)


def adaptation_job(settings: Iterable[tuple[str, Any]], weights: str, finetune: bool) -> Job:
    """The most accurate settings, unless the user names the paper's head or fine-tuning."""
    own = list(settings)
    chosen = [("finetune.mirror", False), *own, ("backbone.weights", weights)]
    if finetune:
        chosen.append(("eval.settings", "finetune"))
    job = with_values(Job(), [*ACCURATE.items(), *_tuning_under(own), *chosen])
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


def _tuning_under(own: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """The `accurate` job's, unless `own` adjusts the paper's and names no key that selects it."""
    best = load_job("accurate").finetune.model_dump(exclude_defaults=True)
    named = {key.removeprefix("finetune.") for key, _ in own if key.startswith("finetune.")}
    named |= {name for key, names in own if key == "finetune" for name in names or ()}
    selects = named & (best.keys() - {"steps", "registers", "mirror"})
    return [] if named & _PAPERS_TUNING and not selects else [("finetune", best)]
