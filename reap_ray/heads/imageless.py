"""Classes that have a name and no images, beside any that have both."""

from dataclasses import dataclass

import torch
from torch import Tensor

from reap_ray.features.parts import Features
from reap_ray.heads.geometry import class_means
from reap_ray.heads.trust import NameLogits

_MARGIN = 1.0  # logits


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
        # No support image belongs to a class without images, so their names must lose there:
        # clearly on the whole, and at least narrowly in each class.
        best = (means - level)[..., has_images].amax(dim=-1, keepdim=True)
        leads = means - level - best
        excess = torch.maximum(leads.mean(dim=1) + _MARGIN, leads.amax(dim=1)).clamp(min=0)[:, None]
        return cls(NameLogits(own.start, own.weights, -level - excess * ~has_images), has_images)

    def joined(self, features: Tensor, of_others: Tensor) -> Tensor:
        """Logits [E, n, ways], from a head's for the classes that have images."""
        own = self.names(features)
        best = own.masked_fill(~self.has_images, -torch.inf).amax(dim=-1, keepdim=True)
        lowered = of_others - of_others.amax(dim=-1, keepdim=True) + best
        places = (self.has_images.long().cumsum(0) - 1).clamp(min=0)
        return torch.where(self.has_images, lowered.index_select(-1, places), own)

    def tensors(self) -> dict[str, Tensor]:
        return self.names.tensors() | {"has_images": self.has_images}

    @classmethod
    def restore(cls, tensors: dict[str, Tensor]) -> "Imageless":
        return cls(NameLogits.restore(tensors), tensors["has_images"])
