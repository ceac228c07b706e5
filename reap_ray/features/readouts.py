"""What is read from a backbone: its final feature, or statistics of several of its stages."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.backbones.encoder import Readable
from reap_ray.common.draws import Draws
from reap_ray.features.parts import Features, Part

# Saved classifiers and caches depend on every constant here. A change needs a new readout name.
STAGES = 4
_COVARIANCE_AXES = 48
_ROOT_STEPS = 8
_CENTRE_SPREAD = 0.25  # of the image's side
# By stage, and by statistic. Under a pooling head, the last block's patches serve only that head.
_PRIORS = (1, 2, 3, 4), {"summary": 1.0, "mean": 2.0, "extremes": 4.0, "covariance": 4.0}
_PRIORS_BY_ATTENTION = (1, 4, 12, 2), _PRIORS[1] | {"extremes": 8.0}
_FINAL_PRIOR = 0.15


def read_cls(encoder: Readable, pixels: Tensor, registers: Tensor | None) -> Features:
    with encoder.arithmetic():
        return Features.whole(encoder(pixels, registers))


def read_layers(encoder: Readable, pixels: Tensor, registers: Tensor | None) -> Features:
    """Four statistics of each stage, each of unit length."""
    pieces, priors = {}, {}
    with encoder.arithmetic():  # the statistics stay in float32
        stages = encoder.stages(pixels, STAGES, registers)
    depths, kinds = _PRIORS_BY_ATTENTION if stages[-1].by_attention else _PRIORS
    for depth, (summary, patches, name, _) in zip(depths, stages, strict=False):
        shares = _centre_weights(patches.shape[1]).to(patches, non_blocking=True)
        mean = shares @ patches
        statistics = {
            "summary": summary,
            "mean": mean,
            "extremes": torch.cat([patches.amax(dim=1), patches.amin(dim=1)], dim=1),
            "covariance": _rooted_covariance((patches - mean[:, None]) * shares.sqrt()[:, None]),
        }
        for kind, values in statistics.items():
            pieces[f"{name} {kind}"] = F.normalize(values, dim=1)
            priors[f"{name} {kind}"] = depth * kinds[kind]
    final = f"{stages[-1].name} summary"
    others = sum(priors.values()) - priors[final]
    priors[final] = others * _FINAL_PRIOR / (1 - _FINAL_PRIOR)
    parts = tuple(Part(name, piece.shape[1], priors[name]) for name, piece in pieces.items())
    return Features(torch.cat(list(pieces.values()), dim=1), parts)


READOUTS: dict[str, Callable[[Readable, Tensor, Tensor | None], Features]] = {
    "cls": read_cls,
    "layers": read_layers,
}


def _centre_weights(count: int) -> Tensor:
    """[count], summing to 1: a bell over the square grid of patches."""
    side = math.isqrt(count)
    offsets = ((torch.arange(side) + 0.5) / side - 0.5) / _CENTRE_SPREAD
    return (-(offsets[:, None] ** 2 + offsets**2) / 2).flatten().softmax(dim=0)


@cache
def _axes(width: int) -> Tensor:
    """[width, axes]: random orthonormal directions that depend on nothing but the width."""
    noise = Draws.for_rows(torch.arange(width), "covariance axes").normal("axes", _COVARIANCE_AXES)
    left, _, right = torch.linalg.svd(noise.double(), full_matrices=False)
    return (left @ right).float()  # unlike either factor, the same from any linear algebra library


def _rooted_covariance(offsets: Tensor) -> Tensor:
    """The upper triangle of its matrix square root, by Newton-Schulz steps."""
    projected = offsets @ _axes(offsets.shape[-1]).to(offsets, non_blocking=True)
    root = F.normalize(projected.mT @ projected, dim=(1, 2))  # type: ignore[arg-type]
    inverse = identity = torch.eye(_COVARIANCE_AXES).to(root, non_blocking=True)
    for _ in range(_ROOT_STEPS):
        step = 1.5 * identity - 0.5 * inverse @ root
        root, inverse = root @ step, step @ inverse
    rows, columns = torch.triu_indices(*identity.shape, device=root.device)
    return root[:, rows, columns] * torch.where(rows == columns, 1.0, math.sqrt(2))
