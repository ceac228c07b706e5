"""The nearest class mean: the paper's Eq. 2, and the centred form that its code runs."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from pydantic import PrivateAttr
from torch import Tensor
from torch.nn import functional as F

from reap_ray.config.fields import Auto
from reap_ray.heads.geometry import class_means, class_shares, lengths, unit
from reap_ray.heads.interface import LOGIT_SCALE, FittedHead, Head

_REFINE_SCALE = 40.0
_REFINE_THRESHOLD = 0.225
_ROUNDING = 1e-7  # below this, a squared distance between unit vectors is float32 noise


@dataclass(frozen=True)
class Prototypes(FittedHead):
    """Class means, in a space where features have about unit length."""

    centred: bool
    centre: Tensor  # [E, 1, width]
    radius: Tensor  # [E, 1, 1]
    means: Tensor  # [E, ways, width]

    def project(self, features: Tensor) -> Tensor:
        if self.centred:
            return F.normalize(F.normalize(features, dim=-1) - self.centre, dim=-1)
        return (features - self.centre) / self.radius

    def logits(self, query: Tensor) -> Tensor:
        """The negative squared distance, scaled, up to a constant per row."""
        products = self._products(query) if self.centred else self.project(query) @ self.means.mT
        return LOGIT_SCALE * (2 * products - self.means.square().sum(dim=-1)[:, None])

    def _products(self, features: Tensor) -> Tensor:
        """`project(features) @ means.mT`, multiplied out so that it never copies the features."""
        axes = torch.cat([self.means, self.centre], dim=1)
        of_unit, of_centre = (axes @ features.mT).mT / lengths(features), self.centre @ axes.mT
        squared = 1 - 2 * of_unit[..., -1:] + of_centre[..., -1:]
        return (of_unit - of_centre)[..., :-1] * squared.clamp(min=_ROUNDING).rsqrt()

    def of_episodes(self, episodes: Tensor) -> "Prototypes":
        parts = (self.centre, self.radius, self.means)
        return Prototypes(self.centred, *(part.index_select(0, episodes) for part in parts))


class NearestMean(Head):
    """With unlabelled images it centres on them, and confident ones may join the means."""

    geometric = True
    name_scale = 1.5
    centred: ClassVar[bool]
    _refine_rounds: int | Auto = PrivateAttr(0)

    def refining(self, rounds: int | Auto) -> "NearestMean":
        head = self.model_copy()
        head._refine_rounds = rounds
        return head

    def fit(
        self, support: Tensor, labels: Tensor, ways: int, unlabelled: Tensor | None = None
    ) -> Prototypes:
        fitted = self._means(support, labels, ways, unlabelled)
        return fitted if unlabelled is None else self._refined(fitted, labels, unlabelled)

    def restore(self, tensors: dict[str, Tensor]) -> Prototypes:
        return Prototypes(self.centred, **tensors)

    def refit(
        self, tuned: Prototypes, support: Tensor, labels: Tensor, unlabelled: Tensor | None
    ) -> Prototypes:
        """As `fit`, but keeping what fine-tuning taught `tuned` beyond the class means."""
        if unlabelled is None:
            return tuned
        ways = tuned.means.shape[1]
        learned = tuned.means - class_means(tuned.project(support), labels, ways)
        fitted = self._means(support, labels, ways, unlabelled)
        return self._refined(replace(fitted, means=fitted.means + learned), labels, unlabelled)

    def _means(
        self, support: Tensor, labels: Tensor, ways: int, around: Tensor | None
    ) -> Prototypes:
        """Centred on the mean of `around`, by default the support."""
        if self.centred:
            support = unit(support)
            around = None if around is None else unit(around)
        centre = (support if around is None else around).mean(dim=1, keepdim=True)
        offsets = support - centre
        scales = lengths(offsets)
        radius = torch.ones_like(centre[..., :1])
        if not self.centred:  # one factor for all, which changes no prediction
            scales = radius = scales.mean(dim=1, keepdim=True)
        means = (class_shares(labels, ways, offsets) / scales.mT) @ offsets
        return Prototypes(self.centred, centre, radius, means)

    def _refined(self, fitted: Prototypes, labels: Tensor, unlabelled: Tensor) -> Prototypes:
        shots, rounds = labels.bincount()[:, None], self._refine_rounds
        if rounds == "auto":
            rounds = 6 if shots.max() == 1 else 1
        start, points = fitted.means, fitted.project(unlabelled)
        for _ in range(rounds):
            cosines = F.normalize(points, dim=-1) @ F.normalize(fitted.means, dim=-1).mT
            joins = ((_REFINE_SCALE * cosines).softmax(dim=-1) > _REFINE_THRESHOLD).to(points).mT
            means = (shots * start + joins @ points) / (shots + joins.sum(dim=-1, keepdim=True))
            fitted = replace(fitted, means=means)
        return fitted


class Centred(NearestMean):
    centred = True


class Euclidean(NearestMean):
    centred = False
