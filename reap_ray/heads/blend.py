"""Joins the parts of a layered feature into one, with weights that the support set chooses."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.features.parts import Part, final_part
from reap_ray.heads.geometry import balancing_weights

_STEPS, _RATE = 6, 0.3
_PULL_TO_PRIOR = 0.1
_PENALTY = 0.1
_ONE_SHOT_POWER = 1.5
_TELLING_SPREAD = 2.0  # logits
_MOST_IMAGES = 256
_MOST_CLASSES = 32
_LEAST_VARIANCE = 1e-8


@dataclass(frozen=True)
class Blend:
    centre: Tensor  # [E, 1, width]
    scale: Tensor  # [E, 1, width]
    weights: Tensor  # [E, parts]: each part's share of the support's variance

    @classmethod
    def fit(
        cls, support: Tensor, labels: Tensor, parts: Sequence[Part], spread: Tensor | None = None
    ) -> "Blend":
        centre, chosen = support.mean(dim=1, keepdim=True), deciding_images(labels)
        products = part_products(support[:, chosen] - centre, parts)
        weights, variances = weigh_parts(products, labels[chosen], parts, spread)
        widths = torch.tensor([part.width for part in parts], device=support.device)
        scale = (weights / variances).sqrt().repeat_interleave(widths, dim=1)
        return cls(centre, scale[:, None], weights)

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.centre) * self.scale


def part_products(features: Tensor, parts: Sequence[Part]) -> Tensor:
    """[E, n, width] to each part's inner products, [E, n, n, parts]."""
    pieces = features.split([part.width for part in parts], dim=-1)
    return torch.stack([piece @ piece.mT for piece in pieces], dim=-1)


def deciding_images(labels: Tensor) -> Tensor:
    """The positions of the images that choose the weights: a few hundred settle them."""
    if len(labels) <= _MOST_IMAGES:
        return torch.arange(len(labels), device=labels.device)
    largest = labels.bincount().argsort(descending=True, stable=True)
    members = [torch.nonzero(labels == way)[:, 0] for way in largest[:_MOST_CLASSES]]
    share = _MOST_IMAGES // len(members)
    # From across each class, since neighbouring files are often alike.
    return torch.cat([each[:: -(-len(each) // share)] for each in members])


def weigh_parts(
    products: Tensor, labels: Tensor, parts: Sequence[Part], spread: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each part's weight and variance, both [E, parts], from the support's `part_products`.

    `spread` [E] is how far the class names, if there are any, tell the support apart.
    """
    rows = products.mean(dim=2, keepdim=True)
    centred = products - rows - rows.transpose(1, 2) + rows.mean(dim=1, keepdim=True)
    variances = centred.diagonal(dim1=1, dim2=2).mean(dim=-1).clamp(min=_LEAST_VARIANCE)
    # A part in which the images hardly differ says little.
    logits = (products.new_tensor([part.prior for part in parts]) * variances.sqrt()).log()
    if labels.bincount().max() > 1:
        logits = logits + _leave_one_out_shift(centred / variances[:, None, None], labels, logits)
    else:  # nothing can be held out
        logits = logits + _ONE_SHOT_POWER * variances.log()
        if spread is not None:  # images that words tell apart differ in what they show
            logits[:, final_part(parts)] += (spread / _TELLING_SPREAD).pow(4).log1p()
    return logits.softmax(dim=-1), variances


@torch.enable_grad()
def _leave_one_out_shift(kernels: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
    """The change to `logits` under which ridge best predicts each image from the others."""
    classes, labels, counts = labels.unique(return_inverse=True, return_counts=True)
    targets = F.one_hot(labels).to(kernels) - 1 / len(classes)
    # Nothing can predict a class's only image.
    counted = balancing_weights(labels, len(classes), kernels) * (counts[labels] > 1)
    bias_and_penalty = 1 + _PENALTY * torch.eye(len(labels)).to(kernels)
    shift = torch.zeros_like(logits, requires_grad=True)
    optimizer = torch.optim.Adam([shift], lr=_RATE)
    for _ in range(_STEPS):
        kernel = torch.einsum("eijp,ep->eij", kernels, (logits + shift).softmax(dim=-1))
        inverse = torch.linalg.inv(kernel + bias_and_penalty)
        errors = inverse @ targets / inverse.diagonal(dim1=1, dim2=2)[..., None]
        loss = (counted[:, None] * errors.square()).sum() + _PULL_TO_PRIOR * shift.square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return shift.detach()
