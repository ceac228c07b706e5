"""How alike two domains look to a model: linear CKA, with channels as the paired samples."""

from typing import NamedTuple

import torch
from torch import Tensor


class Similarity(NamedTuple):
    value: float
    ci95: float


def linear_cka(first: Tensor, second: Tensor) -> float:
    """Of features [n, width] and [m, width]."""
    first, second = (x.double() - x.double().mean(dim=1, keepdim=True) for x in (first, second))
    across = (first @ second.T).square().sum()
    within = (first @ first.T).norm() * (second @ second.T).norm()
    return float(across / within.clamp_min(1e-300))


def domain_cka(first: Tensor, second: Tensor, *, bootstrap: int = 200, seed: int = 0) -> Similarity:
    """How alike two domains' features are.

    The interval is 1.96 standard deviations over resamples of each domain's images.

    Resamples repeat images, which lowers CKA, so their percentiles would miss the value itself.
    """
    generator = torch.Generator().manual_seed(seed)

    def resampled(features: Tensor) -> Tensor:
        return features[torch.randint(len(features), (len(features),), generator=generator)]

    values = [linear_cka(resampled(first), resampled(second)) for _ in range(bootstrap)]
    spread = float(torch.tensor(values).std(correction=0))
    return Similarity(linear_cka(first, second), 1.96 * spread)
