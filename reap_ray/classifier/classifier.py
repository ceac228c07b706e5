"""A classifier for your own classes, saved as one folder that needs nothing else."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from reap_ray.classifier.as_before import open_as_before, open_for_pictures
from reap_ray.classifier.description import FILE, Description
from reap_ray.classifier.details import Details
from reap_ray.classifier.examples import Examples
from reap_ray.classifier.exporting.onnx_classifier import Answer, Metadata
from reap_ray.classifier.exporting.onnx_export import write_onnx
from reap_ray.classifier.judging.scorecard import Exam, Scorecard
from reap_ray.classifier.model import BATCH_SIZE, Model
from reap_ray.classifier.originals import Originals
from reap_ray.classifier.support import FILE as SUPPORT_FILE
from reap_ray.classifier.support import Support
from reap_ray.common.errors import DamagedFileError, InputError, first_line
from reap_ray.common.guard import OutputFile, OutputFolder
from reap_ray.common.location import Location
from reap_ray.common.precision import has_fast_bfloat16, resolve_precision, warn_of_slow_bfloat16
from reap_ray.common.progress import Progress
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.memory.items import Images, Values, each_image, name_of
from reap_ray.data.memory.sources import ImageSource, read_image
from reap_ray.data.pixels.raster import BadImageError
from reap_ray.features.featurize import Item, in_batches
from reap_ray.features.parts import Features
from reap_ray.runs.data_summary import PixelMapping
from reap_ray.runs.folder import RunFolder

FILES = (FILE, "weights.safetensors", "head.safetensors")
"""All that predicting needs."""


class Prediction(NamedTuple):
    label: str
    confidence: float
    """The probability of that class, calibrated if the classifier's `details` say so."""


class Reading(NamedTuple):
    """All that a classifier makes of one image, on the CPU."""

    probabilities: Tensor
    is_unknown: bool
    embedding: Tensor
    """Its feature, as the head sees it."""


@dataclass(frozen=True)
class Classifier:
    """Labels images with your own classes. Make one with `adapt` or `Classifier.load`."""

    classes: list[str]
    details: Details
    """How it was made: `weights`, `setting`, `images` per class and the `held_out` accuracy."""
    _model: Model = field(repr=False)
    _pixels: PixelMapping = field(repr=False)
    _stored_support: Support | InputError | None = field(default=None, repr=False)
    """Or why it cannot be read, which only what needs it is told."""

    @property
    def _support(self) -> Support | None:
        if isinstance(self._stored_support, InputError):
            raise self._stored_support
        return self._stored_support

    @cached_property
    def _examples(self) -> Examples:
        return Examples(self._model, self._support or Support([]), self._pixels)

    def predict(
        self, images: Images, *, unknown: bool = False, min_confidence: float = 0
    ) -> list[Prediction]:
        """One prediction for each path, encoded file, PIL image or array, or a table's images.

        With `unknown`, an image that is far from every class gets `unknown_label`. Below
        `min_confidence`, the label is empty.
        """
        check_min_confidence(min_confidence)
        if unknown:
            self.require_boundary()
        return [self.prediction(each, unknown, min_confidence) for each in self._read_all(images)]

    def top(self, images: Images, count: int) -> list[list[Prediction]]:
        """Each image's `count` likeliest classes, the likeliest first."""
        if count < 1:
            raise InputError(f"Cannot list the top {count} classes. Ask for 1 or more.")
        return [self.ranked(reading, count) for reading in self._read_all(images)]

    def probabilities(self, images: Images) -> np.ndarray:
        """[images, classes], in the order of `classes`."""
        rows = [reading.probabilities.numpy() for reading in self._read_all(images)]
        return np.array(rows).reshape(-1, len(self.classes))

    def score(
        self,
        labelled: Images,
        labels: Values = None,
        *,
        bad_images: Literal["stop", "skip"] = "stop",
    ) -> Scorecard:
        """Measure it on labelled images, at a path or in memory, less its own support images."""
        seen = self._support.digests if self._support else None
        everything = open_as_before(labelled, self._pixels, self.classes, bad_images, labels)
        exam = Exam.of(everything, self.classes, seen)
        progress, predictions, nearest = Progress("Scoring", len(exam.images)), [], []
        for _, reading in self._readings(range(len(exam.images)), exam.images.images):
            assert isinstance(reading, Reading)  # an ImageSet raises its faults
            predictions.append(self.prediction(reading))
            nearest.append(self._examples.nearest(reading.embedding))
            progress.advance()
        return exam.marked(predictions, nearest)

    def stream(
        self, images: Iterable[ImageSource], *, unknown: bool = False
    ) -> Iterator[tuple[ImageSource, Answer | InputError]]:
        """Each image with its answer, or the reason that it has none, in bounded memory."""
        if unknown:
            self.require_boundary()
        for source, read in self.readings(images, lambda image: image):
            if isinstance(read, InputError):
                yield source, read
            else:
                shares = dict(zip(self.classes, read.probabilities.tolist(), strict=True))
                yield source, Answer(*self.prediction(read, unknown), shares)

    def readings(
        self,
        items: Iterable[Item],
        source_of: Callable[[Item], ImageSource | InputError],
        threads: int = 1,
    ) -> Iterator[tuple[Item, Reading | InputError]]:
        """As `stream`, with everything that was computed. `threads` decode the images."""

        def decoded(source: ImageSource | InputError) -> Image.Image | InputError:
            try:
                return (
                    source if isinstance(source, InputError) else read_image(source, self._pixels)
                )
            except BadImageError as error:
                return error

        return self._readings(items, lambda batch: map(decoded, map(source_of, batch)), threads)

    def ranked(self, reading: Reading, count: int) -> list[Prediction]:
        shares, labels = reading.probabilities.sort(descending=True, stable=True)
        pairs = zip(labels[:count].tolist(), shares[:count].tolist(), strict=True)
        return [Prediction(self.classes[label], share) for label, share in pairs]

    def prediction(
        self, reading: Reading, unknown: bool = False, min_confidence: float = 0
    ) -> Prediction:
        best = self.ranked(reading, 1)[0]
        if best.confidence < min_confidence:
            return best._replace(label="")
        return best._replace(label=self.unknown_label) if unknown and reading.is_unknown else best

    @property
    def unknown_label(self) -> str:
        """`unknown`, in brackets if a class has that name."""
        label = "unknown"
        while label in self.classes:
            label = f"({label})"
        return label

    def require_boundary(self) -> None:
        if not self._model.boundary:
            raise InputError(
                "This classifier cannot tell unknown images, since it has not measured how far its "
                "own lie apart. Make it again with `reap adapt`, with images of every class, two "
                "different things or more in one of them, and two folds or more."
            )

    def _read_all(self, images: Images) -> Iterator[Reading]:
        numbered = enumerate(each_image(images))
        for (position, source), outcome in self.readings(numbered, lambda each: each[1]):
            if isinstance(outcome, InputError):
                raise InputError(f"Cannot read {name_of(source, position)}: {outcome}.")
            yield outcome

    def _probabilities_of_decoded(self, images: Iterable[Image.Image]) -> np.ndarray:
        """Their bands and range must not be applied a second time."""
        readings = (reading for _, reading in self._readings(images, lambda batch: batch))
        return np.array(
            [each.probabilities.numpy() for each in readings if isinstance(each, Reading)]
        )

    def _readings(
        self,
        items: Iterable[Item],
        decode: Callable[[list[Item]], Iterable[Image.Image | InputError]],
        threads: int = 1,
    ) -> Iterator[tuple[Item, Reading | InputError]]:
        for batch in in_batches(items, decode, self._model.featurizer, BATCH_SIZE, threads=threads):
            read = iter(self._read(Features.mean(batch.by_view).values) if batch.by_view else [])
            for place, item in enumerate(batch.items):
                yield item, batch.faults.get(place) or next(read)

    def _read(self, features: Tensor) -> list[Reading]:
        model = self._model
        unknown = model.is_unknown(features).tolist() if model.boundary else [False] * len(features)
        columns = (model.probabilities(features).cpu(), unknown, model.embeddings(features).cpu())
        return [Reading(*row) for row in zip(*columns, strict=True)]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Into a new or empty folder."""
        self._fill(OutputFolder.claim(folder, last=FILE))

    def _save_over(self, folder: Location) -> None:
        """In a run's folder, where it takes the place of an earlier one."""
        self._fill(OutputFolder.claim(folder, FILE, earlier=(*FILES, SUPPORT_FILE), shared=True))

    def _fill(self, folder: OutputFolder) -> None:
        with folder.filling() as staged:
            self._model.write(staged, self.details)
            if self._support:
                self._support.write(staged)
            Description(self.classes, self.details, self._pixels).write(staged)

    def export_onnx(self, file: str | os.PathLike[str]) -> None:
        """Resizing, backbone, readout and head, in one new file that onnxruntime runs."""
        described = Metadata(classes=self.classes, unknown=self.unknown_label, pixels=self._pixels)
        write_onnx(self._model, described, OutputFile.claim(file))

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str] | Location,
        *,
        device: str = "cpu",
        precision: str | None = None,
        support: Images = None,
    ) -> "Classifier":
        """It computes in the precision that it was made in, unless `precision` names another.

        Pages show its support images. If those have moved, `support` says where they are now.
        """
        location = Location.of(folder)
        if not (location / FILE).exists() and (RunFolder(location).classifier / FILE).exists():
            raise InputError(f"{location} is a run. Give {RunFolder(location).classifier}.")
        for name in FILES:
            if not (location / name).exists():
                raise InputError(f"{location} has no {name}. Give a folder that `reap adapt` made.")
        classes, details, pixels = Description.read(location)
        model = Model.read(location, details, device, _precision(precision, details, device))
        loaded = cls(classes, details, model, pixels, _support_or_fault(location))
        return loaded if support is None else loaded._with_originals(support)

    def _with_originals(self, where: Images) -> "Classifier":
        found = Originals.of(open_for_pictures(where, self._pixels))
        if not (known := self._support) or known.digests.isdisjoint(found.places):
            raise InputError(
                "This classifier knows none of the images in --support. Give those that it was "
                "made from, or leave that out."
            )
        own = {digest: place for digest, place in found.places.items() if digest in known.digests}
        originals = known.originals | replace(found, places=own)
        return replace(self, _stored_support=replace(known, originals=originals))


def check_min_confidence(value: float) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"A confidence lies from 0 to 1, and {value} does not. For 90%, give 0.9.")


def _support_or_fault(folder: Location) -> Support | InputError | None:
    try:
        return Support.read(folder)
    except (DamagedFileError, OSError) as error:
        reason = error.args[1] if isinstance(error, DamagedFileError) else first_line(error)
        fix = "Scoring and adding images need it. Restore it, or run `reap adapt` again."
        return DamagedFileError(folder / SUPPORT_FILE, reason, fix)


def _precision(choice: str | None, details: Details, device: str) -> str:
    if choice:
        checked = with_values(Job(), {"eval.precision": choice}).eval.precision
        return resolve_precision(checked, device)
    stored = details["precision"]
    if stored == "bfloat16" and not has_fast_bfloat16(torch.device(device).type):
        warn_of_slow_bfloat16("The classifier", "To predict or score, pass --precision float32.")
    return stored
