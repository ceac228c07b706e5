"""The `distil` kind: a small backbone learns a classifier's answers on unlabelled images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.weights.sources import read_backbone
from reap_ray.classifier.building.student import (
    Taught,
    as_classifier,
    divergence,
    fit_student,
    rows_to_fit,
)
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.judging.intervals import wilson
from reap_ray.classifier.model import Model
from reap_ray.common.progress import log
from reap_ray.common.text import redact
from reap_ray.config.schema import Job
from reap_ray.episodes.feature_shards import features_on_workers
from reap_ray.features.featurizer import Featurizer
from reap_ray.jobs.assignment import StageExecutor
from reap_ray.jobs.inputs import Inputs
from reap_ray.jobs.source import SourceRun
from reap_ray.jobs.teaching.answers import Answers
from reap_ray.jobs.teaching.inputs import Teaching
from reap_ray.jobs.teaching.timing import time_both
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.results import Distillation, Results, Share


@dataclass(frozen=True)
class _Student:
    backbone: Backbone
    model: Model
    divergence: float
    labels: list[np.ndarray]
    """Of the held-out images, and then of each set of `data.val`."""


@dataclass(frozen=True)
class DistilRun:
    job: Job
    inputs: Inputs
    run: RunFolder
    executor: StageExecutor
    answers: list[Answers]
    """The teacher's: for the lessons, the held-out images, and then each set of `data.val`."""

    @property
    def _teaching(self) -> Teaching:
        assert self.inputs.teaching
        return self.inputs.teaching

    @cached_property
    def _teacher(self) -> Classifier:
        return Classifier.load(self._teaching.teacher, precision="float32")

    def train(self, until_epoch: int) -> None:
        lessons = self._teaching.lessons.taught(self.answers[0].probabilities)
        inputs = Inputs(self.inputs.backbones, {self.job.training_set: lessons})
        SourceRun(self.job, inputs, self.run, self.executor).train(until_epoch)

    def score(self, scores_val: bool = True) -> Results:
        """Saves the student that is closer to the teacher. Any `data.val` is always scored."""
        job, teaching, backbones = self.job, self._teaching, {"frozen": self.inputs.backbone}
        if job.trains:
            backbones["trained"] = read_backbone(self.run.weights)
        students = {name: self._student(backbone) for name, backbone in backbones.items()}
        kept = min(students, key=lambda name: students[name].divergence)
        if kept == "frozen" and job.trains:
            log.info("Training brought the student no closer to the teacher, so it stays frozen.")
        model, backbone = students[kept].model, students[kept].backbone
        weights = self.inputs.backbone.origin.weights
        as_classifier(
            model, self._teacher, weights, backbone.fingerprint, len(teaching.lessons)
        )._save_over(self.run.classifier)

        marks = self._marks(students)
        self._write_marks(marks, kept)
        agreement, *accuracies = (
            {name: _share(right) for name, right in by_model.items()} for by_model in marks
        )
        return Results(
            results=(),
            distillation=Distillation(
                kept=kept,
                lessons=len(teaching.lessons),
                divergence={name: each.divergence for name, each in students.items()},
                agreement={name: agreement[name] for name in students},
                accuracy=dict(zip(map(redact, teaching.exams), accuracies, strict=True)),
                images_per_second=time_both(
                    teaching.teacher,
                    self.run.classifier,
                    teaching.held_out,
                    job.eval.precision,
                    self.executor,
                ),
            ),
        )

    def _student(self, backbone: Backbone) -> _Student:
        rows = rows_to_fit(self.answers[0].probabilities)
        lessons, *others = self._teaching.sets(self.job).values()
        sets = [lessons.taken(rows.tolist()), *others]
        features = features_on_workers(self.job, backbone, sets, self.executor)
        answers = Answers(*(each[rows] for each in self.answers[0])), self.answers[1]
        taught, held_out = (
            Taught(seen, *map(torch.from_numpy, given))
            for seen, given in zip(features, answers, strict=False)
        )
        featurizer = Featurizer(Encoder(backbone).eval(), self.job.eval)
        model = fit_student(featurizer, self._teacher, taught, held_out)
        labels = [model.logits(each.values).argmax(dim=1).numpy() for each in features[1:]]
        return _Student(backbone, model, divergence(model, held_out), labels)

    def _marks(self, students: dict[str, _Student]) -> list[dict[str, np.ndarray]]:
        """Whether each model is right on each image. On the held-out ones, the teacher judges."""
        teachers = [each.probabilities.argmax(axis=1) for each in self.answers[1:]]
        truths = [teachers[0], *(exam.labels for exam in self._teaching.exams.values())]
        given = {"teacher": teachers} | {name: each.labels for name, each in students.items()}
        return [
            {name: labels[place] == truth for name, labels in given.items()}
            for place, truth in enumerate(truths)
        ]

    def _write_marks(self, marks: list[dict[str, np.ndarray]], kept: str) -> None:
        _, *sets = self._teaching.sets(self.job).items()
        tables = (
            pa.table(
                {"set": [redact(path)] * len(images), "image": images.table["name"]}
                | by_model
                | {"student": by_model[kept]}
            )
            for (path, images), by_model in zip(sets, marks, strict=True)
        )
        self.run.marks.write_table(pa.concat_tables(tables))


def _share(right: np.ndarray) -> Share:
    share = float(right.mean())
    return Share(percent=100 * share, interval=wilson(share, len(right)), images=len(right))
