"""A classifier for your own classes, saved as one folder that needs nothing else."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from reap_ray.classifier.details import Details
from reap_ray.classifier.image_sources import ImageSource, read_image
from reap_ray.classifier.model import Model
from reap_ray.classifier.onnx_export import write_onnx
from reap_ray.common.errors import InputError, check_format
from reap_ray.common.location import Location, require_unused
from reap_ray.data.batches import prefetched
from reap_ray.data.pixels.raster import BadImageError
from reap_ray.evaluation.views import VIEWS, squares_of, stack_views
from reap_ray.runs.data_summary import PixelMapping

FORMAT = 2
_BATCH_SIZE = 32


class Prediction(NamedTuple):
    label: str
    confidence: float
    """A softmax over the classes. It ranks predictions, but is not a calibrated probability."""


@dataclass(frozen=True)
class Classifier:
    """Make one with `adapt` or `Classifier.load`."""

    classes: list[str]
    details: Details
    """How it was made: `weights`, `setting`, `images` per class and the `held_out` accuracy."""
    _model: Model = field(repr=False)
    _pixels: PixelMapping = field(repr=False)

    def predict(self, images: Iterable[ImageSource] | ImageSource) -> list[Prediction]:
        """One prediction for each path, encoded file or PIL image."""
        single = isinstance(images, str | os.PathLike | bytes | Image.Image)
        predictions = []
        for source, outcome in self.stream([images] if single else images):  # type: ignore[list-item, arg-type]
            if isinstance(outcome, InputError):
                name = source if isinstance(source, str | os.PathLike) else "an image"
                raise InputError(f"Cannot read {name}: {outcome}.")
            predictions.append(outcome)
        return predictions

    def stream(
        self, images: Iterable[ImageSource]
    ) -> Iterator[tuple[ImageSource, Prediction | InputError]]:
        """Each image with its prediction, or the reason that it has none, in bounded memory."""
        remaining = iter(images)
        batches = iter(lambda: list(islice(remaining, _BATCH_SIZE)), [])
        for loaded in prefetched(lambda batch: [(s, self._squares(s)) for s in batch], batches):
            good = [squares for _, squares in loaded if isinstance(squares, list)]
            predictions = iter(self._classify(stack_views(good)) if good else [])
            for source, squares in loaded:
                yield source, next(predictions) if isinstance(squares, list) else squares

    def _squares(self, source: ImageSource) -> list[Image.Image] | InputError:
        try:
            image = read_image(source, self._pixels)
        except BadImageError as error:
            return error
        return squares_of(image, VIEWS[self._model.views], self._model.encoder.image_size)

    def _classify(self, pixels: list[Tensor]) -> list[Prediction]:
        confidences, labels = self._model.probabilities(self._model.features(pixels)).max(dim=-1)
        pairs = zip(labels.tolist(), confidences.tolist(), strict=True)
        return [Prediction(self.classes[label], confidence) for label, confidence in pairs]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Into a new or empty folder."""
        location = Location.of(folder)
        require_unused(location)
        description = {
            "format": FORMAT,
            "classes": self.classes,
            "details": self.details,
            "pixels": self._pixels.stored(),
        }
        with location.built_whole() as building:
            self._model.write(building, self.details)
            (building / "classifier.json").write_json(description)

    def export_onnx(self, file: str | os.PathLike[str]) -> None:
        """Resizing, backbone, readout and head, in one new file that onnxruntime runs."""
        write_onnx(self._model, self.classes, self._pixels, Location.of(file))

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str = "cpu") -> "Classifier":
        location = Location.of(folder)
        for name in ("classifier.json", "weights.safetensors", "head.safetensors"):
            if not (location / name).exists():
                raise InputError(f"{location} has no {name}. Give a folder that `reap adapt` made.")
        description = (location / "classifier.json").read_json()
        check_format(description.get("format"), FORMAT, location)
        details = description["details"]
        pixels = PixelMapping.from_stored(description.get("pixels"))
        return cls(description["classes"], details, Model.read(location, details, device), pixels)
