"""What the classes' names say of an image, and how far the support set trusts them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.features.parts import Features
from reap_ray.heads.blend import deciding_images
from reap_ray.heads.geometry import centre_of, class_means, directions, unit
from reap_ray.heads.interface import LOGIT_SCALE

# benchmarks/study/names.py measures what these constants give. Spreads and margins are in logits.
_HALF_TRUST_SPREAD = 1.5
_PENALTY = 0.1
_MARGIN = 1.0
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


@dataclass(frozen=True)
class Imageless:
    """Gives the classes without images a place. One wins where its name beats all other names."""

    names: NameLogits
    has_images: Tensor  # [ways]

    @classmethod
    def fit(cls, support: Features, labels: Tensor, names: Tensor) -> "Imageless":
        has_images = labels.bincount(minlength=names.shape[1]) > 0
        own = NameLogits.of(support, names)
        if not (known := int(has_images.sum())):
            return cls(own, has_images)
        # Some names score high on every image, which shows once several classes have images.
        means = class_means(own(support.values), has_images.cumsum(0)[labels] - 1, known)
        level = means.mean(dim=1, keepdim=True) * (1 - 1 / known)
        # No support image belongs to a class without images, so their names must lose there.
        best = (means - level)[..., has_images].amax(dim=-1, keepdim=True)
        excess = ((means - level - best).mean(dim=1, keepdim=True) + _MARGIN).clamp(min=0)
        return cls(NameLogits(own.start, own.weights, -level - excess * ~has_images), has_images)

    def logits(self, features: Tensor, of_others: Tensor | None) -> Tensor:
        """[E, n, ways]. A head gives `of_others`, if two classes or more have images."""
        own = self.names(features)
        if of_others is None:
            return own
        best = own.masked_fill(~self.has_images, -torch.inf).amax(dim=-1, keepdim=True)
        lowered = of_others - of_others.amax(dim=-1, keepdim=True) + best
        places = (self.has_images.long().cumsum(0) - 1).clamp(min=0)
        return torch.where(self.has_images, lowered.index_select(-1, places), own)

    def tensors(self) -> dict[str, Tensor]:
        return self.names.tensors() | {"has_images": self.has_images}

    @classmethod
    def restore(cls, tensors: dict[str, Tensor]) -> "Imageless":
        return cls(NameLogits.restore(tensors), tensors["has_images"])
