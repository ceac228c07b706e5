"""What a `predict` job reads: a saved classifier, and the images to label."""

import posixpath
from dataclasses import dataclass

from reap_ray.classifier.classifier import FILES, Classifier
from reap_ray.classifier.columns import Columns
from reap_ray.common.errors import InputError
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location, is_uri
from reap_ray.common.seal import checksum
from reap_ray.common.text import redact
from reap_ray.config.schema import Job
from reap_ray.data.collection import Collection
from reap_ray.data.image_set import Skipped
from reap_ray.data.tree import is_litter
from reap_ray.runs.description import InputIdentity


@dataclass(frozen=True, kw_only=True)
class PredictInputs:
    classifier: Location
    classifier_fingerprint: str
    classes: list[str]
    collections: dict[str, Collection]
    """By the path as the job gives it."""
    unsupported: list[Skipped]
    """Files that may be pictures, but of a type that is not read."""

    @classmethod
    def open(cls, job: Job) -> "PredictInputs":
        if not job.predict.classifier or not job.predict.images:
            raise InputError(
                "Set predict.classifier to a folder that `reap adapt` made, and predict.images to "
                "the folders, packs or buckets to label."
            )
        location = Location.of(job.predict.classifier)
        columns = load_columns(job, location, "cpu")
        columns.check()
        unsupported: list[Skipped] = []
        collections = {}
        for path in job.predict.images:
            name = _from_root(path, job.data.root)
            refuse_own_output(Location.of(name), Location.of(job.storage))
            collections[path] = Collection.open(name, unsupported)
        return cls(
            classifier=location,
            classifier_fingerprint=fingerprint_of(location),
            classes=columns.classifier.classes,
            collections=collections,
            unsupported=unsupported,
        )

    def identity(self) -> InputIdentity:
        return InputIdentity(
            weights={"of the classifier": self.classifier_fingerprint},
            data={redact(path): each.summary() for path, each in self.collections.items()},
        )

    def files(self) -> list[Location]:
        """One of each place that a worker reads."""
        firsts = (each.first_file for each in self.collections.values())
        return [self.classifier / "classifier.json", *firsts]


def load_columns(job: Job, folder: Location, device: str) -> Columns:
    """`auto` is the classifier's own precision here, so that all workers agree."""
    precision = None if job.eval.precision == "auto" else job.eval.precision
    classifier = Classifier.load(folder, device=device, precision=precision)
    asked = job.predict
    return Columns(classifier, asked.top, asked.probabilities, asked.unknown, asked.min_confidence)


def fingerprint_of(classifier: Location) -> str:
    return content_key([checksum(classifier / name) for name in FILES])


def _from_root(path: str, root: str) -> str:
    if is_uri(path) or path.startswith(("/", "~")) or root == ".":
        return path
    place, mark, options = root.partition("?") if is_uri(root) else (root, "", "")
    return posixpath.join(place, path) + mark + options


def refuse_own_output(images: Location, storage: Location) -> None:
    inner = storage.path.removeprefix(f"{images.path}/") if storage != images else ""
    is_inside = images.scheme == storage.scheme and inner != storage.path
    if is_inside and not any(map(is_litter, inner.split("/"))):
        raise InputError(
            f"The storage {storage} lies inside {images}, so the job would label its own files. "
            "Set another storage, or name the folders that hold the images."
        )
