"""The teacher's answers: made as a `predict` job's are, and read back by each set."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.keys import content_key
from reap_ray.common.progress import log
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.collection import Collection
from reap_ray.data.image_set import ImageSet
from reap_ray.jobs.predict.job import PortionExecutor, label_what_is_missing, portion_size
from reap_ray.jobs.predict.labelling import Labelling
from reap_ray.jobs.teaching.inputs import Teaching
from reap_ray.runs.folder import RunFolder

_FEW_LESSONS = 5


class Answers(NamedTuple):
    probabilities: np.ndarray
    """[images, classes]"""
    is_unknown: np.ndarray


class Teacher:
    """Its answers lie in `run`, which for a sweep's trials is the sweep's own."""

    def __init__(self, job: Job, teaching: Teaching, run: RunFolder) -> None:
        self._teaching, self._sets = teaching, teaching.sets(job)
        asked = {"probabilities": True, "unknown": teaching.tells_unknown}
        fingerprints = [images.fingerprint for images in self._sets.values()]
        self._total = sum(map(len, self._sets.values()))
        self._work = Labelling(
            job=with_values(
                Job(), {"predict": asked, "eval.precision": job.eval.precision}
            ).model_copy(update={"scaling": job.scaling}),
            run=run,
            classifier=teaching.teacher,
            classifier_fingerprint=teaching.fingerprint,
            collections=[Collection.of(*pair) for pair in self._sets.items()],
            key=content_key(job.eval.precision, teaching.fingerprint, fingerprints),
        )

    def label(self, executor: PortionExecutor) -> None:
        size = portion_size(self._total)
        pieces = [_pieces(images, size) for images in self._sets.values()]
        label_what_is_missing(self._work, pieces, executor)
        _review(self._teaching.classes, self.answers()[0])

    def answers(self) -> list[Answers]:
        """For the lessons, the held-out images, and then each set of `data.val`."""
        size, found, first = portion_size(self._total), [], 0
        for images in self._sets.values():
            numbers = range(first, first := first + -(-len(images) // size))
            found.append(self._parsed(pa.concat_tables(map(self._portion, numbers))))
        return found

    def _portion(self, number: int) -> pa.Table:
        stored = self._work.stored(number)
        if stored is None:
            raise InputError(f"{self._work.output(number)} is missing or damaged. Run again.")
        for path, reason, _ in stored.unreadable:
            raise InputError(f"The teacher cannot read {path}: {reason}. Remove it; pass --fresh.")
        return self._work.output(number).read_table()

    def _parsed(self, table: pa.Table) -> Answers:
        columns = [table[f"p_{name}"].to_numpy() for name in self._teaching.classes]
        is_known = pc.is_in(table["label"], pa.array(self._teaching.classes))
        return Answers(np.stack(columns, axis=1), ~is_known.to_numpy())


def _pieces(images: ImageSet, size: int) -> Iterator[pa.Table]:
    for start in range(0, len(images), size):
        rows = range(len(images))[start : start + size]
        yield images.table.slice(start, size).append_column("path", [list(map(images.path, rows))])


def _review(classes: list[str], lessons: Answers) -> None:
    """Before any training, since the pool may not be what the user thought."""
    counts = np.bincount(lessons.probabilities.argmax(axis=1), minlength=len(classes))
    if np.count_nonzero(counts) < 2:
        raise InputError(
            f"The teacher calls every unlabelled image {classes[counts.argmax()]}, so a student "
            "would learn nothing. Give distil.images that show several of its classes."
        )
    if rare := [
        f"{name} ({n})" for name, n in zip(classes, counts, strict=True) if n < _FEW_LESSONS
    ]:
        log.warning(
            f"The teacher finds few unlabelled images of {name_some(rare)}, so the student may do "
            "worse on those. Add such images to distil.images."
        )
    if (share := lessons.is_unknown.mean()) > 0.5:
        log.warning(
            f"{share:.0%} of the unlabelled images are unlike the teacher's own, so its labels may "
            "be poor. Check distil.images, or label some of them and make the teacher again."
        )
