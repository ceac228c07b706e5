"""`adapt --add-to`: what a frozen classifier hands on to its successor."""

from collections.abc import Sequence
from typing import Any

from reap_ray.classifier.building.fitting import Start
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.support import FILE, Support, keys_of
from reap_ray.common.devices import local_device
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.features.featurizer import Featurizer

_FREE = {
    "data": {"bad_images"},
    "scaling": {"device"},
    "eval": {"batch_size", "cache_gb", "about"},
}
_START_AGAIN = "Run `reap adapt` on all the images together."


def load_earlier(earlier: str | Classifier, settings: Sequence[tuple[str, Any]]) -> Classifier:
    if isinstance(earlier, str):
        device = local_device(with_values(Job(), settings).scaling.device)
        earlier = Classifier.load(earlier, device=device.type)
    if earlier.details["setting"] == "distilled":
        raise InputError("Nothing can be added to a student. Add to its teacher, and distil again.")
    if earlier.details["setting"] != "frozen":
        raise InputError(f"Nothing can be added to a fine-tuned classifier. {_START_AGAIN}")
    if earlier._support is None:
        raise InputError(
            f"This classifier has no {FILE}, which holds the features of its images. {_START_AGAIN}"
        )
    return earlier


def start_of(earlier: Classifier, job: Job) -> Start:
    featurizer, details = Featurizer(earlier._model.featurizer.encoder, job.eval), earlier.details
    text_tower = details["names"]["text_tower"] if details["names"] else None
    return Start(featurizer, details["weights"], details["weights_fingerprint"], text_tower)


def job_of(classifier: Classifier, settings: Sequence[tuple[str, Any]]) -> Job:
    details: dict[str, Any] = dict(classifier.details)
    names = ("readout", "views", "head", "head_args", "precision")
    size = classifier._model.featurizer.encoder.image_size
    stored = with_values(
        Job(), {"eval": {name: details[name] for name in names}, "backbone.image_size": size}
    )
    if details["names"] and dict(settings).get("eval.names") != "off":
        stored = with_values(stored, {"eval.about": details["names"]["about"]})
    else:  # names can be given up, as when their text tower is gone
        stored = with_values(stored, {"eval.names": "off"})
    for key, value in settings:
        changed = with_values(stored, {key: value})
        if changed.model_dump(exclude=_FREE) != stored.model_dump(exclude=_FREE):
            raise InputError(
                f"--add-to keeps the classifier's settings, so leave out {key}. "
                "To change them, run `reap adapt` on all the images together."
            )
    return with_values(stored, settings)


def require_news(support: Support, known: Support, has_other_news: bool) -> None:
    is_same = (support.keys, support.imageless) == (known.keys, known.imageless)
    if is_same and support.groups.equal(known.groups) and not has_other_news:
        raise InputError(
            "The classifier already has every image and class that was given. Give new ones."
        )


def report_known_images(images: ImageSet, known: Support) -> None:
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
