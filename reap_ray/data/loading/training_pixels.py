"""The pixels of one training step, from the rows of the index that it needs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from reap_ray.config.benchmark import RESIZE_FACTOR
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.device_augmentation import Crops, augment_crops, cut_out, gather_crops
from reap_ray.data.loading.transforms import Augmentation, Strength, centre_crop, stack
from reap_ray.data.pixels.decoding import jpeg_reduction


class Order(NamedTuple):
    """It brings its own rows, so that a decoding process needs no index."""

    rows: pa.Table
    indices: np.ndarray
    """Of those rows in the whole set. With the seed, they key the augmentation."""
    seed: int


@dataclass(frozen=True, kw_only=True)
class TrainingPixels:
    source: ImageSet
    """Says where the images lie and how they are read. It needs no rows."""
    size: int
    augmentation: Strength | None
    augments_on_device: bool
    reduces: bool

    def load(self, order: Order) -> Tensor | Crops:
        """The part that a decoding process does."""
        images = replace(self.source, table=order.rows)
        rows = range(len(images))
        widths, heights = (order.rows[side].to_pylist() for side in ("width", "height"))
        sizes = list(zip(widths, heights, strict=True))
        if self.augmentation is None:
            side = int(RESIZE_FACTOR * self.size)
            reductions = [self._reduction(*size, side) for size in sizes]
            return stack([centre_crop(each, self.size) for each in images.images(rows, reductions)])

        augmentations = [
            Augmentation.draw(*size, np.random.default_rng([order.seed, index]), self.augmentation)
            for size, index in zip(sizes, order.indices, strict=True)
        ]
        reductions = [self._reduction(*each.crop_size, self.size) for each in augmentations]
        decoded = images.images(rows, reductions)
        pairs = (
            (image, _fitted(augmentation, size, image))
            for image, augmentation, size in zip(decoded, augmentations, sizes, strict=True)
        )
        if self.augments_on_device:
            return gather_crops([cut_out(*pair, self.size) for pair in pairs], augmentations)
        return stack([augmentation.apply(image, self.size) for image, augmentation in pairs])

    def finish(self, loaded: Tensor | Crops, device: torch.device) -> Tensor:
        """The part that the training worker does. It gives uint8 [n, 3, size, size]."""
        return augment_crops(loaded, self.size, device) if isinstance(loaded, Crops) else loaded

    def _reduction(self, width: int, height: int, needed: int) -> int:
        return jpeg_reduction(min(width, height), needed) if self.reduces else 1


def _fitted(augmentation: Augmentation, whole: tuple[int, int], image: Image.Image) -> Augmentation:
    """The same crop of an image that was decoded at a reduced size."""
    if image.size == whole:
        return augmentation
    across, down = image.width / whole[0], image.height / whole[1]
    left, top, right, bottom = augmentation.box
    box = round(left * across), round(top * down), round(right * across), round(bottom * down)
    return augmentation._replace(box=box)
