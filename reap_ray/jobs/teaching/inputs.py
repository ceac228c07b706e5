"""What a `distil` job reads: a saved classifier, unlabelled images, and any labelled ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reap_ray.classifier.as_before import address_as_before, open_unlabelled
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.judging.scorecard import Exam
from reap_ray.classifier.support import keys_of
from reap_ray.common.errors import InputError
from reap_ray.common.location import Location
from reap_ray.common.progress import log
from reap_ray.common.text import redact
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.data.opening import Opener, is_stored
from reap_ray.data.store.shard_cache import ShardCache
from reap_ray.episodes.cache_entries import cache_of
from reap_ray.jobs.predict.inputs import fingerprint_of, refuse_own_output

_HELD_OUT_SHARE, _LEAST_HELD_OUT, _MOST_HELD_OUT = 0.1, 10, 1000
_MOST_PROBABILITIES = 200_000_000  # each worker holds them all
_MOST_VAL_IMAGES = 100_000  # the driver holds their features


@dataclass(frozen=True, kw_only=True)
class Teaching:
    teacher: Location
    fingerprint: str
    classes: list[str]
    tells_unknown: bool
    lessons: ImageSet
    """The unlabelled images that the student learns from."""
    held_out: ImageSet
    exams: dict[str, Exam]
    """By the paths of `data.val`."""

    @classmethod
    def open(cls, job: Job) -> "Teaching":
        if not job.distil.teacher or not job.distil.images:
            raise InputError(
                "Set distil.teacher to a folder that `reap adapt` made, and distil.images to a "
                "folder of unlabelled images."
            )
        location = Location.of(job.distil.teacher)
        teacher = Classifier.load(location, precision="float32")
        labelled = teacher._support.digests if teacher._support else None
        options = job.data.root, job.data.bad_images, cache_of(job), teacher._pixels
        opener = Opener(*options, known_classes=teacher.classes)
        exams = {
            path: Exam.of(
                opener.open(address_as_before(path, teacher._pixels)), teacher.classes, labelled
            )
            for path in job.data.val_paths
        }
        for exam in exams.values():
            exam.warn()
        address = address_as_before(job.distil.images, teacher._pixels)
        if is_stored(address):
            refuse_own_output(address.locate(job.data.root), Location.of(job.storage))
        pool = open_unlabelled(address, opener).without_labels()
        if job.data.cache_gb:
            pool = pool.cached_in(ShardCache(job.data.cache_dir, job.data.cache_gb))
        _check_sizes(pool, exams, len(teacher.classes))
        lessons, held_out = _divided(_unseen(pool, exams, labelled or set()), job)
        return cls(
            teacher=location,
            fingerprint=fingerprint_of(location),
            classes=teacher.classes,
            tells_unknown=teacher._model.boundary is not None,
            lessons=lessons,
            held_out=held_out,
            exams=exams,
        )

    def sets(self, job: Job) -> dict[str, ImageSet]:
        """All that the teacher labels, in that order."""
        return {
            job.training_set: self.lessons,
            f"{job.distil.images} (images held out)": self.held_out,
            **{path: exam.images for path, exam in self.exams.items()},
        }

    @cached_property
    def untaught(self) -> ImageSet:
        """The lessons with even probabilities, for trial steps before the teacher has run."""
        ways = len(self.classes)
        return self.lessons.taught(np.full((len(self.lessons), ways), 1 / ways, np.float32))


def _check_sizes(pool: ImageSet, exams: dict[str, Exam], classes: int) -> None:
    if len(pool) * classes > _MOST_PROBABILITIES:
        raise InputError(
            f"With {classes:,} classes, distil.images may hold {_MOST_PROBABILITIES // classes:,} "
            f"images, and it has {len(pool):,}. Give a part of them."
        )
    if (count := sum(len(exam.images) for exam in exams.values())) > _MOST_VAL_IMAGES:
        raise InputError(
            f"data.val has {count:,} images, over the limit of {_MOST_VAL_IMAGES:,}. Give a part "
            "of them, and use `reap score` for the rest."
        )


def _unseen(pool: ImageSet, exams: dict[str, Exam], labelled: set[str]) -> ImageSet:
    """Each image once, and none that would flatter the agreement or the accuracy."""
    pool = pool.without_copies()
    digests = np.array([digest for _, digest in keys_of(pool)])
    examined = {digest for exam in exams.values() for _, digest in keys_of(exam.images)}
    is_examined = np.isin(digests, list(examined))
    if count := int(is_examined.sum()):
        log.info(f"The student does not train on {count} image(s) that are also in data.val.")
    return pool.only_rows(~is_examined & ~np.isin(digests, list(labelled)))


def _divided(pool: ImageSet, job: Job) -> tuple[ImageSet, ImageSet]:
    """A set is ordered by the digests of its pixels, so its first images are a fair sample."""
    held = int(np.clip(_HELD_OUT_SHARE * len(pool), _LEAST_HELD_OUT, _MOST_HELD_OUT))
    if len(pool) < 2 * _LEAST_HELD_OUT:
        raise InputError(
            f"{redact(job.distil.images)} has {len(pool)} different image(s) besides those of the "
            f"teacher and of data.val. Give at least {2 * _LEAST_HELD_OUT}, and better hundreds."
        )
    return pool.taken(range(held, len(pool))), pool.taken(range(held))
