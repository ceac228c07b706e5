"""Clean and augmented views of a data set's images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from reap_ray.common.keys import derive_seed
from reap_ray.data.batches import load_crops
from reap_ray.data.image_set import ImageSet
from reap_ray.data.transforms import augment, stack

CLEAN = None
"""The view that is the evaluation crop. Augmented views are numbered."""
# Milder than the source's crops, since each class has only a few images to lose.
_MIN_AREA = 0.5


class Augmentations:
    """A view depends on the seed, the image and its number, whatever the episode."""

    def __init__(self, images: ImageSet, size: int, seed: int) -> None:
        self._images, self._size = images, size
        self._seed = derive_seed(seed, images.fingerprint, "views")
        self._decoded: dict[int, Image.Image] = {}

    def forget_decoded(self) -> None:
        self._decoded.clear()

    def pixels(self, indices: Sequence[int], view: int | None) -> Tensor:
        if view is CLEAN:
            return load_crops(self._images, indices, self._size)
        fresh = [index for index in indices if index not in self._decoded]
        for index, image in zip(fresh, self._images.images(fresh), strict=True):
            self._decoded[index] = image.reduce(max(1, min(image.size) // (2 * self._size)))
        rngs = (np.random.default_rng([self._seed, index, view]) for index in indices)
        pairs = zip(indices, rngs, strict=True)
        return stack([augment(self._decoded[i], self._size, rng, _MIN_AREA) for i, rng in pairs])
