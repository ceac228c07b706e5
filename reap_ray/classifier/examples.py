"""The support images that lie behind an answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from reap_ray.classifier.model import BATCH_SIZE, Model
from reap_ray.classifier.originals import Originals
from reap_ray.classifier.support import Support
from reap_ray.common.errors import InputError
from reap_ray.features.featurize import in_batches
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
from reap_ray.heads.geometry import centre_of, directions
from reap_ray.runs.data_summary import PixelMapping


class Example(NamedTuple):
    name: str
    label: str
    picture: Callable[[], Image.Image | None]
    """Read when a page needs it."""


def features_of_originals(
    keys: list[tuple[str, str]], originals: Originals, pixels: PixelMapping, featurizer: Featurizer
) -> tuple[list[tuple[str, str]], Tensor]:
    """The keys of the support images that can be found, and their features."""

    def decode(some: list[tuple[str, str]]) -> list[Image.Image | InputError]:
        return [originals.picture(digest, pixels) or InputError("not found") for _, digest in some]

    found, values = [], [torch.empty(0)]
    for batch in in_batches(keys, decode, featurizer, BATCH_SIZE):
        found += [key for place, key in enumerate(batch.items) if place not in batch.faults]
        values += [Features.mean(batch.by_view).values.cpu()] if batch.by_view else []
    return found, torch.cat(values)


@dataclass(frozen=True)
class Examples:
    model: Model
    support: Support
    pixels: PixelMapping

    @cached_property
    def _known(self) -> tuple[list[tuple[str, str]], Tensor]:
        """Keys and features. A trained classifier keeps none, so it reads what it can find."""
        if self.support.features:
            return self.support.keys, self.support.features.values
        keys, originals = self.support.keys, self.support.originals
        return features_of_originals(keys, originals, self.pixels, self.model.featurizer)

    @property
    def features(self) -> Tensor:
        return self._known[1]

    @cached_property
    def _geometry(self) -> tuple[Tensor, Tensor]:
        """The centre, and each image's direction from it, as the head sees them."""
        points = self.model.embeddings(self.features.to(self.model.featurizer.encoder.device)).cpu()
        centre = centre_of(points[None])[0]
        return centre, directions(points, centre)

    @property
    def directions(self) -> Tensor:
        return self._geometry[1]

    def _example(self, key: tuple[str, str]) -> Example:
        (label, digest), originals = key, self.support.originals
        return Example(
            originals.name(digest), label, partial(originals.picture, digest, self.pixels)
        )

    def _cosines(self, embedding: Tensor) -> Tensor:
        centre, points = self._geometry
        return points @ directions(embedding, centre[0])

    def nearest(self, embedding: Tensor) -> Example | None:
        keys = self._known[0]
        return self._example(keys[int(self._cosines(embedding).argmax())]) if keys else None

    def weighted(self, embeddings: Tensor, penalty: float) -> list[list[tuple[Example, float]]]:
        """For each of some images, every example with the weight of its label, heaviest first.

        Ridge regression answers with the sum of the support's labels under these weights.
        """
        if not (examples := list(map(self._example, self._known[0]))):
            return [[] for _ in embeddings]
        centre, points = self._geometry
        mean = points.mean(dim=0)
        points, asked = points - mean, directions(embeddings, centre) - mean
        kernel = points @ points.T + penalty * torch.eye(len(points))
        weights = torch.linalg.solve(kernel, points @ asked.T).T + 1 / len(points)
        return [
            sorted(zip(examples, row, strict=True), key=lambda pair: -pair[1])
            for row in weights.tolist()
        ]
