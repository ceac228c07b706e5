"""A fill of our own, through the extension point."""

from typing import Annotated

import torch
from pydantic import Field

from reap_ray import Patches


def pixel_noise(
    patches: Patches, std: float = 1.0, ramp: Annotated[float, Field(ge=0, le=1)] = 0.0
) -> torch.Tensor:
    """Embedded Gaussian pixels, in place. The share grows from 0 over `ramp` of the training."""
    count = patches.replaced.shape[1]
    noise = patches.embed(std * patches.draws.normal("pixels", count, patches.pixels.shape[2]))
    active = round(count * min(1, patches.progress / ramp)) if ramp else count
    return torch.cat([noise[:, :active], patches.take(patches.tokens)[:, active:]], dim=1)
