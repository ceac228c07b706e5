"""A classifier for your own classes, saved as one folder that needs nothing else."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from reap_ray.backbones.backbone import Backbone, pack_tensors, unpack_tensors
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.errors import InputError, check_format
from reap_ray.common.location import Location, require_unused
from reap_ray.data.batches import prefetched
from reap_ray.data.decoding import BadImageError, decode, upright_rgb
from reap_ray.data.transforms import centre_crop, stack
from reap_ray.heads.prototypes import Prototypes
from reap_ray.runs.origin import Origin

FORMAT = 1
_BATCH_SIZE = 32
ImageSource = str | os.PathLike[str] | bytes | Image.Image


class Prediction(NamedTuple):
    label: str
    confidence: float
    """A softmax over the classes. It ranks predictions, but is not a calibrated probability."""


@dataclass(frozen=True)
class Classifier:
    """Make one with `adapt` or `Classifier.load`."""

    classes: list[str]
    details: dict[str, Any]
    """How it was made: `weights`, `setting`, `images` per class and the `held_out` accuracy."""
    _encoder: Encoder = field(repr=False)
    _registers: Tensor = field(repr=False)
    _head: Prototypes = field(repr=False)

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
        for loaded in prefetched(lambda batch: [(s, self._crop(s)) for s in batch], batches):
            good = [crop for _, crop in loaded if isinstance(crop, Image.Image)]
            predictions = iter(self._classify(stack(good)) if good else [])
            for source, crop in loaded:
                yield source, next(predictions) if isinstance(crop, Image.Image) else crop

    def _crop(self, source: ImageSource) -> Image.Image | InputError:
        try:
            if isinstance(source, Image.Image):
                image = upright_rgb(source)
            else:
                is_encoded = isinstance(source, bytes)
                image = decode(source if is_encoded else Location.of(source).read_bytes())  # type: ignore[arg-type]
        except (BadImageError, OSError) as error:
            return BadImageError(getattr(error, "strerror", None) or str(error))
        return centre_crop(image, self._encoder.architecture.image_size)

    @torch.no_grad()
    def _classify(self, pixels: Tensor) -> list[Prediction]:
        registers = self._registers.expand(len(pixels), -1, -1)
        features = self._encoder(pixels, registers)
        confidences, labels = self._head.logits(features[None])[0].softmax(dim=-1).max(dim=-1)
        pairs = zip(labels.tolist(), confidences.tolist(), strict=True)
        return [Prediction(self.classes[label], confidence) for label, confidence in pairs]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Into a new or empty folder."""
        location, head = Location.of(folder), self._head
        require_unused(location)
        origin = Origin(weights=self.details["weights"], keeps_image_size=True)
        tensors = {"centre": head.centre, "radius": head.radius, "means": head.means}
        description = {"format": FORMAT, "classes": self.classes, "details": self.details}
        with location.built_whole() as building:
            (building / "weights.safetensors").write_bytes(
                self._encoder.to_backbone(origin).to_bytes()
            )
            (building / "head.safetensors").write_bytes(
                pack_tensors(tensors | {"registers": self._registers}, {"centred": head.centred})
            )
            (building / "classifier.json").write_json(description)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str = "cpu") -> "Classifier":
        location = Location.of(folder)
        for name in ("classifier.json", "weights.safetensors", "head.safetensors"):
            if not (location / name).exists():
                raise InputError(f"{location} has no {name}. Give a folder that `reap adapt` made.")
        description = (location / "classifier.json").read_json()
        check_format(description.get("format"), FORMAT, location)
        encoder = Encoder(Backbone.read(location / "weights.safetensors")).to(device).eval()
        file = location / "head.safetensors"
        stored, header = unpack_tensors(file.read_bytes(), file)
        tensors = {name: tensor.to(device) for name, tensor in stored.items()}
        registers = tensors.pop("registers")
        head = Prototypes(header["centred"], **tensors)
        return cls(description["classes"], description["details"], encoder, registers, head)
