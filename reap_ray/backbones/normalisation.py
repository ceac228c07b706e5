"""Telling normalised images from raw pixels."""

import torch
from torch import Tensor

from reap_ray.common.errors import InputError

_FAR_ABOVE_WHITE = 3
_OVERSHOOT = 0.15  # of bicubic resizing
_ROUNDING = 0.01  # of a level


@torch.no_grad()
def require_normalised(images: Tensor, mean: Tensor, std: Tensor) -> None:
    """Refuses pixels of 0 to 1 or of 0 to 255. A constant, such as a dummy of zeros, passes."""
    if not images.numel() or images.ndim < 3 or images.shape[-3] != len(mean):
        return
    low, high = map(float, images.aminmax())
    if low < -_OVERSHOOT * max(1, high) or low == high:
        return
    if high <= 1 + _OVERSHOOT:
        # A pale picture lies there when normalised too, but then it gives whole levels back.
        levels = 255 * (images.float() * std + mean)
        if not mean.any() or (levels - levels.round()).abs().max() < _ROUNDING:
            return
    elif high < _FAR_ABOVE_WHITE * float(((1 - mean) / std).max()):
        return
    raise InputError(
        f"These images hold values from {low:.3g} to {high:.3g}, so they are not normalised. Give "
        "uint8 pixels, or for pixels of 0 to 1, (images - encoder.mean) / encoder.std."
    )
