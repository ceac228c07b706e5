"""Fixed and augmented views of a data set's images, each decoded once while memory allows."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from cachetools import LRUCache
from PIL import Image
from torch import Tensor

from reap_ray.common.keys import derive_seed
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.transforms import Strength, augment, stack
from reap_ray.features.views import View

Sight = tuple[int, View | int]
"""An image's index, and a fixed view of it or the number of an augmented one."""
Value = TypeVar("Value")

# Milder than the source's crops, since each class has only a few images to lose.
_LEAST_CROP = 0.5
_DECODED_BYTES = 256 * 2**20
_BYTES_PER_PIXEL = 4  # as PIL holds RGB


class Recent(Generic[Value]):
    """The values last used, up to a total size, for several threads."""

    def __init__(self, most_bytes: int, size_of: Callable[[Value], int]) -> None:
        self._values: LRUCache[Hashable, Value] = LRUCache(most_bytes, size_of)
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            return self._values.get(key)

    def keep(self, key: Hashable, value: Value) -> Value:
        with self._lock:
            if self._values.getsizeof(value) <= self._values.maxsize:
                self._values[key] = value
        return value


class _Decoded(NamedTuple):
    squares: dict[View, Image.Image]
    reduced: Image.Image | None
    """What augmented views are cut from."""

    def size(self) -> int:
        images = filter(None, [*self.squares.values(), self.reduced])
        return _BYTES_PER_PIXEL * sum(image.width * image.height for image in images)


class Augmentations:
    """A view depends on the seed, the image and its number, whatever the episode."""

    def __init__(
        self,
        images: ImageSet,
        size: int,
        seed: int,
        fixed: Sequence[View],
        augments: bool,
        mirrors: bool,
    ) -> None:
        self._images, self._size, self._fixed, self._augments = images, size, fixed, augments
        self._strength = Strength(least_crop=_LEAST_CROP, mirror=mirrors)
        self._seed = derive_seed(seed, images.fingerprint, "views")
        self._decoded = Recent(_DECODED_BYTES, _Decoded.size)

    def pixels(self, sights: Sequence[Sight]) -> Tensor:
        held = {index: self._decoded.get(index) for index, _ in sights}
        decoded = {index: each for index, each in held.items() if each}
        fresh = [index for index in held if index not in decoded]
        for index, image in zip(fresh, self._images.images(fresh), strict=True):
            decoded[index] = self._decoded.keep(index, self._prepared(image))
        return stack([self._square(decoded[index], index, view) for index, view in sights])

    def _prepared(self, image: Image.Image) -> _Decoded:
        squares = {view: view.of(image, self._size) for view in self._fixed}
        factor = max(1, min(image.size) // (2 * self._size))
        return _Decoded(squares, image.reduce(factor) if self._augments else None)

    def _square(self, decoded: _Decoded, index: int, view: View | int) -> Image.Image:
        if isinstance(view, View):
            return decoded.squares[view]
        assert decoded.reduced
        rng = np.random.default_rng([self._seed, index, view])
        return augment(decoded.reduced, self._size, rng, self._strength)
