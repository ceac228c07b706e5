"""The evaluation crop and the training augmentation. Both give uint8; the encoder normalises.

torchvision's random transforms draw from the global generator. These take their own, so that a
sample's augmentation does not depend on which thread or worker loads it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch import Tensor

from reap_ray.config.benchmark import RESIZE_FACTOR

_ASPECTS = (3 / 4, 4 / 3)
_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


def centre_crop(image: Image.Image, size: int) -> Image.Image:
    side = int(RESIZE_FACTOR * size)
    margin = round((side - size) / 2)
    resized = image.resize((side, side), Image.Resampling.BILINEAR)
    return resized.crop((margin, margin, margin + size, margin + size))


class Strength(NamedTuple):
    """By default that of the paper's source training."""

    least_crop: float = 0.08
    jitter: float = 0.4
    mirror: bool = True


class Augmentation(NamedTuple):
    """Random resized crop; brightness, contrast and colour jitter; horizontal flip."""

    box: tuple[int, int, int, int]
    jitter: tuple[float, ...]
    flips: bool

    @classmethod
    def draw(
        cls, width: int, height: int, rng: np.random.Generator, strength: Strength
    ) -> "Augmentation":
        box = _random_box(width, height, rng, strength.least_crop)
        jitter = tuple(rng.uniform(1 - strength.jitter, 1 + strength.jitter) for _ in _ENHANCERS)
        return cls(box, jitter, rng.random() < 0.5 and strength.mirror)

    @property
    def crop_size(self) -> tuple[int, int]:
        left, top, right, bottom = self.box
        return right - left, bottom - top

    def apply(self, image: Image.Image, size: int) -> Image.Image:
        image = image.crop(self.box).resize((size, size), Image.Resampling.BILINEAR)
        for enhancer, factor in zip(_ENHANCERS, self.jitter, strict=True):
            image = enhancer(image).enhance(factor)
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.flips else image


def augment(
    image: Image.Image, size: int, rng: np.random.Generator, strength: Strength
) -> Image.Image:
    return Augmentation.draw(image.width, image.height, rng, strength).apply(image, size)


def _random_box(
    width: int, height: int, rng: np.random.Generator, min_area: float
) -> tuple[int, int, int, int]:
    for _ in range(10):
        area = width * height * rng.uniform(min_area, 1)
        aspect = math.exp(rng.uniform(math.log(_ASPECTS[0]), math.log(_ASPECTS[1])))
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
            return left, top, left + across, top + down
    across, down = min(width, round(height * _ASPECTS[1])), min(height, round(width / _ASPECTS[0]))
    left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


def stack(images: Sequence[Image.Image]) -> Tensor:
    """uint8 [images, 3, height, width]."""
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2)
