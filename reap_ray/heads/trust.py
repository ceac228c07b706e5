"""What the classes' names say of an image, and how far the support set trusts them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.features.parts import Features
from reap_ray.heads.blend import deciding_images
from reap_ray.heads.geometry import centre_of, class_means, directions, unit
from reap_ray.heads.interface import LOGIT_SCALE

# benchmarks/study/names.py measures what these constants give. Spreads are in logits.
_HALF_TRUST_SPREAD = 1.5
_PENALTY = 0.1
_TINY = 1e-6


@dataclass(frozen=True)
class NameLogits:
    """Linear in the direction of the final feature."""

    start: int
    """That feature's first channel."""
    weights: Tensor  # [E, final width, ways]
    bias: Tensor  # [E, 1, ways]

    @classmethod
    def of(cls, support: Features, names: Tensor) -> "NameLogits":
        """The backbone's own logits, for `names` [E, ways, final width]."""
        return cls(support.final_span.start, names.mT, torch.zeros_like(names.mT[:, :1]))

    def __call__(self, features: Tensor) -> Tensor:
        final = features[..., self.start : self.start + self.weights.shape[1]]
        return unit(final) @ self.weights + self.bias

    def tensors(self) -> dict[str, Tensor]:
        return {"start": torch.tensor([self.start]), "weights": self.weights, "bias": self.bias}

    @classmethod
    def restore(cls, tensors: dict[str, Tensor]) -> "NameLogits":
        return cls(int(tensors["start"]), tensors["weights"], tensors["bias"])


def spread_of(logits: Tensor) -> Tensor:
    """[E]: how far the names tell some images apart, whether rightly or not."""
    centred = logits - logits.mean(dim=1, keepdim=True)
    return (centred - centred.mean(dim=2, keepdim=True)).square().mean(dim=(1, 2)).sqrt()


def trusted(
    support: Features, points: Tensor, labels: Tensor, names: Tensor, scale: float
) -> tuple[NameLogits, Tensor]:
    """What to add to a head's logits, and the trust [E] behind it, from 0 to about 1.

    `points` are the support as the head sees it. The trust is the slope of the labels on the
    names' scores, with errors that are alike for images that look alike.
    """
    ways, chosen = names.shape[1], deciding_images(labels)
    contrasts = NameLogits.of(support, _contrasted(names))
    scores = contrasts(support.values)
    level = class_means(scores, labels, ways).mean(dim=1, keepdim=True)
    size = spread_of(scores).clamp(min=_TINY)[:, None, None]

    given, wanted = ((scores - level) / size)[:, chosen], F.one_hot(labels[chosen], ways) - 1 / ways
    points = directions(points[:, chosen], centre_of(points))
    kernel = points @ points.mT + 1 + _PENALTY * torch.eye(len(chosen)).to(points)
    decorrelated = torch.linalg.solve(kernel, given)
    agreement, total = ((decorrelated * each).sum(dim=(1, 2)) for each in (wanted, given))
    # Names that hardly tell the images apart agree with a few labels mostly by chance.
    spread = spread_of(NameLogits.of(support, names)(support.values))
    belief = spread / (spread + _HALF_TRUST_SPREAD * (ways / len(labels)) ** 0.5)
    slope = belief * (agreement / total.clamp(min=_TINY)).clamp(min=0)

    factor = scale * LOGIT_SCALE * slope[:, None, None] / size
    added = NameLogits(contrasts.start, factor * contrasts.weights, -factor * level)
    return added, slope * ways / (ways - 1) ** 0.5


def _contrasted(names: Tensor) -> Tensor:
    """Less what they share, so that two names that are alike differ as much as any others."""
    names = names - names.mean(dim=1, keepdim=True)
    products = names @ names.mT
    usual = products.diagonal(dim1=1, dim2=2).mean(dim=1)[:, None, None] + _TINY
    return torch.linalg.solve(products / usual + torch.eye(names.shape[1]).to(names), names)
