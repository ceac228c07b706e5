"""LaplacianShot (Ziko et al. 2020): neighbouring queries pull each other towards one label."""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from reap_ray.heads.geometry import class_means, directions, neighbour_links, unit
from reap_ray.heads.interface import LOGIT_SCALE, FittedHead
from reap_ray.heads.linear import Linear, LinearHead


class LaplacianShot(LinearHead):
    """Without unlabelled images it is the nearest class mean."""

    needs_unlabelled = True
    name_scale = 0.25

    neighbours: PositiveInt = 2
    """Of each query, not counting itself."""
    strength: NonNegativeFloat = 0.7
    steps: NonNegativeInt = 20

    def fit(
        self, support: Tensor, labels: Tensor, ways: int, unlabelled: Tensor | None = None
    ) -> FittedHead:
        centre = class_means(unit(support), labels, ways).mean(dim=1, keepdim=True)
        points = directions(support, centre)
        means = class_means(points, labels, ways)
        if unlabelled is not None:
            means = _rectified(means, points, labels, directions(unlabelled, centre))
        bias = -means.square().sum(dim=-1)[:, None]
        nearest = Linear(centre, 2 * LOGIT_SCALE * means.mT, LOGIT_SCALE * bias)
        return nearest if unlabelled is None else _Propagating(nearest, self)


def _rectified(means: Tensor, support: Tensor, labels: Tensor, unlabelled: Tensor) -> Tensor:
    """Each unlabelled image joins its nearest mean, weighted by its cosine (Liu et al. 2020)."""
    shift = means.mean(dim=1, keepdim=True) - unlabelled.mean(dim=1, keepdim=True)
    points = torch.cat([support, unlabelled + shift], dim=1)
    cosines = unit(points) @ unit(means).mT
    classes = cosines.argmax(dim=-1)
    classes[:, : len(labels)] = labels
    weights = F.one_hot(classes, means.shape[1]) * cosines.exp()
    return (weights / weights.sum(dim=1, keepdim=True)).mT @ points


@dataclass(frozen=True)
class _Propagating(FittedHead):
    nearest: Linear
    head: LaplacianShot

    def logits(self, query: Tensor) -> Tensor:
        points = directions(query, self.nearest.centre)
        links = self.head.strength * neighbour_links(points @ points.mT, self.head.neighbours)
        logits = alone = self.nearest.logits(query) / LOGIT_SCALE
        for _ in range(self.head.steps):
            logits = alone + links @ logits.softmax(dim=-1)
        return logits
