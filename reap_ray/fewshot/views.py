"""Clean and augmented views of a data set's images, through an encoder with extra tokens."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from reap_ray.common.keys import derive_seed
from reap_ray.config.schema import FinetuneConfig
from reap_ray.data.batches import load_crops
from reap_ray.data.image_set import ImageSet
from reap_ray.data.transforms import augment, stack
from reap_ray.model import read_only
from reap_ray.model.encoder import Encoder

CLEAN = None
"""The view that is the evaluation crop. Augmented views are numbered."""
# Milder than the source's crops, since each class has only a few images to lose.
_MIN_AREA = 0.5


class Views:
    """A view depends on the seed, the image and its number, so episodes can share it."""

    def __init__(self, images: ImageSet, size: int, config: FinetuneConfig, seed: int) -> None:
        self._images, self._size, self._config = images, size, config
        self._seed = derive_seed(seed, images.fingerprint, "views")
        self._decoded: dict[int, Image.Image] = {}
        self._memories: OrderedDict[tuple[int, int | None], read_only.Memory] = OrderedDict()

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

    def features(
        self, encoder: Encoder, indices: Sequence[int], view: int | None, extra: Tensor
    ) -> Tensor:
        if not self._config.read_only:
            return encoder(self.pixels(indices, view), extra)
        return read_only.read(encoder, [self._memory(encoder, i, view) for i in indices], extra)

    def _memory(self, encoder: Encoder, index: int, view: int | None) -> read_only.Memory:
        """One image per pass, so that its bits do not depend on what was cached before."""
        key = (index, view)
        if key not in self._memories:
            (self._memories[key],) = read_only.remember(encoder, self.pixels([index], view))
        self._memories.move_to_end(key)
        memory = self._memories[key]
        while len(self._memories) * read_only.memory_bytes(memory) > self._config.cache_gb * 1e9:
            self._memories.popitem(last=False)
        return memory
