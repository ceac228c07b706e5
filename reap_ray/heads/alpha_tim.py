"""Alpha-TIM (Veilleux et al. 2021): confident predictions, spread only loosely over the classes."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from reap_ray.config.fields import Auto
from reap_ray.heads.geometry import balancing_weights, centre_of, class_means, directions
from reap_ray.heads.linear import Linear, LinearHead

_TEMPERATURE = 15.0


class AlphaTim(LinearHead):
    """Without unlabelled images it is the nearest class mean."""

    needs_unlabelled = True
    name_scale = 2.0

    alpha: Annotated[float, Field(gt=1)] | Auto = "auto"
    """Higher tolerates more uneven classes. Auto: 2 at one shot, else 7."""
    steps: NonNegativeInt = 50
    rate: PositiveFloat = 0.02

    def fit(
        self, support: Tensor, labels: Tensor, ways: int, unlabelled: Tensor | None = None
    ) -> Linear:
        features = support if unlabelled is None else torch.cat([support, unlabelled], dim=1)
        centre = centre_of(features)
        points = directions(features, centre)
        means = class_means(points[:, : len(labels)], labels, ways)
        if unlabelled is not None:
            means = self._optimised(means, points, labels)
        return Linear(centre, _TEMPERATURE * means.mT, _bias(means).mT)

    @torch.enable_grad()
    def _optimised(self, start: Tensor, points: Tensor, labels: Tensor) -> Tensor:
        known, ways = len(labels), start.shape[1]
        alpha = (2.0 if known == ways else 7.0) if self.alpha == "auto" else self.alpha
        targets = F.one_hot(labels, ways).T * balancing_weights(labels, ways, points) / known

        def entropy(shares: Tensor) -> Tensor:
            return (1 - shares.pow(alpha).sum(dim=1)) / (alpha - 1)

        means = start.detach().clone().requires_grad_()
        # The authors use Adam, whose steps would depend on the features' axes and number.
        # Each class has 1 / ways of the loss, so the rate makes up for that.
        optimizer = torch.optim.SGD([means], lr=self.rate * ways / 5, momentum=0.9)
        for _ in range(self.steps):
            logs = (_TEMPERATURE * (means @ points.mT) + _bias(means)).log_softmax(dim=1)
            shares = logs[..., known:].exp()
            information = entropy(shares.mean(dim=-1)) - entropy(shares).mean(dim=-1)
            optimizer.zero_grad()
            (-(targets * logs[..., :known]).sum() - information.sum()).backward()
            optimizer.step()
        return means.detach()


def _bias(means: Tensor) -> Tensor:
    return -_TEMPERATURE / 2 * means.square().sum(dim=-1, keepdim=True)
