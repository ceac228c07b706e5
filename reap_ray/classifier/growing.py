"""A frozen classifier with more images or classes, from the features that it stored."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from reap_ray.classifier.assembly import Assembly
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.embedding import find_pool, support_features, with_unlabelled
from reap_ray.classifier.labelled import lookalikes, open_as_before
from reap_ray.classifier.support import FILE, Support
from reap_ray.common.devices import local_device
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet

_FREE = {"data": {"bad_images"}, "scaling": {"device"}, "eval": {"batch_size"}}
_START_AGAIN = "Run `reap adapt` on all the images together."


def grow(
    earlier: str | Classifier,
    more: str,
    *,
    settings: Sequence[tuple[str, Any]],
    unlabelled: Sequence[str],
    folds: int,
    announce: Callable[[ImageSet], None],
) -> Classifier:
    if isinstance(earlier, str):
        device = local_device(with_values(Job(), settings).scaling.device)
        earlier = Classifier.load(earlier, device=device.type)
    details, encoder, known = earlier.details, earlier._model.encoder, earlier._support
    if details["setting"] != "frozen":
        raise InputError(f"Nothing can be added to a fine-tuned classifier. {_START_AGAIN}")
    if known is None:
        raise InputError(
            f"This classifier has no {FILE}, which holds the features of its images: an earlier "
            f"release made it, or the file was removed. {_START_AGAIN}"
        )
    job = _job_of(earlier, settings)
    pool = find_pool(unlabelled, job)
    images = open_as_before(more, earlier._pixels, job.data.bad_images)
    announce(images)
    images, support = _new_images(images, known), known
    if len(images):
        features = support_features(encoder, images, job.eval)
        support = known.joined(replace(Support.of(images), features=features))
    elif not pool:
        raise InputError(f"The classifier already has every image in {more}. Give new ones.")
    if pool:
        support = with_unlabelled(support, pool, encoder, earlier._pixels, job.eval)
    assembly = Assembly(
        encoder=encoder,
        weights=details["weights"],
        fingerprint=details["weights_fingerprint"],
        job=job,
        pixels=earlier._pixels,
        folds=folds,
    )
    return assembly.frozen(support).classifier


def _job_of(classifier: Classifier, settings: Sequence[tuple[str, Any]]) -> Job:
    details: dict[str, Any] = dict(classifier.details)
    names = ("readout", "views", "head", "head_args", "precision")
    size = classifier._model.encoder.image_size
    stored = with_values(
        Job(), {"eval": {name: details[name] for name in names}, "backbone.image_size": size}
    )
    for key, value in settings:
        changed = with_values(stored, {key: value})
        if changed.model_dump(exclude=_FREE) != stored.model_dump(exclude=_FREE):
            raise InputError(
                f"--add-to keeps the classifier's settings, so leave out {key}. "
                "To change them, run `reap adapt` on all the images together."
            )
    return with_values(stored, settings)


def _new_images(images: ImageSet, known: Support) -> ImageSet:
    keys, earlier = Support.of(images).keys, set(known.keys)
    is_new = [key not in earlier for key in keys]
    if repeated := is_new.count(False):
        log.info(f"Passing over {repeated} image(s) that the classifier already has")
    names = zip(images.table["name"].to_pylist(), keys, strict=True)
    if moved := [name for name, key in names if key not in earlier and key[1] in known.digests]:
        log.warning(
            f"The classifier has {name_some(moved, 5)} under another class, and keeps both labels. "
            "To correct a label, run `reap adapt` on all the images together."
        )
    new_classes = [name for name in images.classes if name not in known.counts]
    if alike := lookalikes(new_classes, list(known.counts)):
        pairs = name_some(f"'{name}' beside '{like}'" for name, like in alike.items())
        log.warning(f"Adding the class {pairs}. If they are one class, spell them alike.")
    return replace(images, table=images.table.filter(is_new))
