"""The training augmentation in torch, so that a GPU does it and the processor only decodes.

It follows `transforms.augment`. The colours are rounded as Pillow rounds them, and only the
resizing differs, by a level of 255 here and there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from reap_ray.data.loading.transforms import Augmentation

_MOST_PIXELS_SENT = 4  # for each pixel of the result
_IMAGES_AT_ONCE_ON_A_CPU = 2  # so that their floats stay in the core's cache
# Pillow's weights of red, green and blue in grey. Their sums are exact in float32.
_LUMA = (19595 / 65536, 38470 / 65536, 7471 / 65536)


class Crops(NamedTuple):
    """Cut out, but not yet resized, jittered or flipped. One buffer makes one copy to a GPU."""

    pixels: Tensor
    """uint8: each crop's [height, width, 3], one after another."""
    shapes: Tensor
    """[n, 2]: height and width."""
    jitter: Tensor
    """[n, 3]: the factors of brightness, contrast and colour."""
    flips: Tensor
    """[n] of bool."""


def cut_out(image: Image.Image, augmentation: Augmentation, size: int) -> np.ndarray:
    """A crop of a large photograph is resized here, since sending it would cost more."""
    crop = image.crop(augmentation.box)
    if crop.width * crop.height > _MOST_PIXELS_SENT * size**2:
        crop = crop.resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(crop)


def gather_crops(crops: Sequence[np.ndarray], augmentations: Sequence[Augmentation]) -> Crops:
    return Crops(
        pixels=torch.from_numpy(np.concatenate([crop.ravel() for crop in crops])),
        shapes=torch.tensor([crop.shape[:2] for crop in crops]),
        jitter=torch.tensor([each.jitter for each in augmentations], dtype=torch.float32),
        flips=torch.tensor([each.flips for each in augmentations]),
    )


def augment_crops(crops: Crops, size: int, device: torch.device) -> Tensor:
    """uint8 [n, 3, size, size] on the device. Nothing here waits for it."""
    pixels, jitter = (part.to(device, non_blocking=True) for part in (crops.pixels, crops.jitter))
    shapes, flips = crops.shapes.tolist(), crops.flips.tolist()
    on_cpu = device.type == "cpu"
    if not on_cpu:  # only the CPU's kernel resizes bytes
        pixels = pixels.float()
    pieces = pixels.split([height * width * 3 for height, width in shapes])
    result = torch.empty(len(shapes), 3, size, size, dtype=torch.uint8, device=device)
    at_once = _IMAGES_AT_ONCE_ON_A_CPU if on_cpu else len(shapes)
    for start in range(0, len(shapes), at_once):
        some = slice(start, start + at_once)
        values = torch.empty(result[some].shape, device=device)
        for row, piece, shape, flip in zip(
            values, pieces[some], shapes[some], flips[some], strict=True
        ):
            resized = _resize(piece.view(1, *shape, 3).permute(0, 3, 1, 2), size)[0]
            row.copy_(resized.flip(-1) if flip else resized)
        _jitter_(values if on_cpu else values.round_(), jitter[some])
        result[some] = values.short()  # which a CPU does five times as fast as going to bytes
    return result


def _resize(image: Tensor, size: int) -> Tensor:
    return F.interpolate(image, (size, size), mode="bilinear", antialias=True)


def _jitter_(values: Tensor, factors: Tensor) -> None:
    """Each step blends with a duller image: black, the mean grey, and each pixel's own grey.

    The last rounding down is left to the cast that follows.
    """
    brightness, contrast, colour = factors.T[..., None, None, None]
    values.mul_(brightness).clamp_(0, 255).floor_()
    mean = _grey(values).mean(dim=(2, 3), keepdim=True).add_(0.5).floor_()
    _blend_(values, mean, contrast).floor_()
    _blend_(values, _grey(values), colour)


def _blend_(values: Tensor, dull: Tensor, factor: Tensor) -> Tensor:
    return values.sub_(dull).mul_(factor).add_(dull).clamp_(0, 255)


def _grey(values: Tensor) -> Tensor:
    red, green, blue = values.split(1, dim=1)
    grey = red.mul(_LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])
    return grey.add_(0.5).floor_()
