"""A frozen classifier with more images or classes, from the features that it stored."""

from collections.abc import Callable, Sequence
from typing import Any

from reap_ray.classifier.building.assembly import Assembly
from reap_ray.classifier.building.embedding import find_pool, support_features, with_unlabelled
from reap_ray.classifier.building.gathering import gather
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.labelled import open_as_before
from reap_ray.classifier.support import FILE, Support, keys_of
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
    images = open_as_before(more, earlier._pixels, earlier.classes, job.data.bad_images)
    announce(images)
    images, support = gather(images, known)
    new, sources = images.only_rows([d not in known.digests for _, d in keys_of(images)]), [known]
    if len(new):
        sources.append(Support(keys_of(new), support_features(encoder, new, job.eval)))
    elif support.keys == known.keys and support.groups.equal(known.groups) and not pool:
        raise InputError(f"The classifier already has every image in {more}. Give new ones.")
    _say_what_was_known(images, known)
    support = support.with_features_from(*sources).with_pool(known.pool)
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


def _say_what_was_known(images: ImageSet, known: Support) -> None:
    earlier = set(known.keys)
    files, repeated, corrected = images.table["name"].to_pylist(), 0, []
    for file, (name, digest) in zip(files, keys_of(images), strict=True):
        if (name, digest) in earlier:
            repeated += 1
        elif digest in known.digests:
            corrected.append(f"{file} to {name}")
    if repeated:
        log.info(f"Passing over {repeated} image(s) that the classifier already has")
    if corrected:
        log.info(f"Changing the class of {len(corrected)} image(s): {name_some(corrected, 5)}")
