"""Multinomial logistic regression with an L2 penalty, in which every class weighs the same."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from reap_ray.heads.geometry import balancing_weights, centre_of, directions
from reap_ray.heads.linear import Linear, LinearHead


class Logistic(LinearHead):
    """Unlabelled images only move its centre."""

    name_scale = 0.35

    penalty: PositiveFloat = 0.03
    """1 / C in scikit-learn's terms."""
    steps: PositiveInt = 200

    def fit(
        self, support: Tensor, labels: Tensor, ways: int, unlabelled: Tensor | None = None
    ) -> Linear:
        centre = centre_of(support if unlabelled is None else torch.cat([support, unlabelled], 1))
        points, balance = directions(support, centre), balancing_weights(labels, ways, support)
        mean = balance[None] @ points / len(labels)
        # Along these axes, and the bias, the loss's curvature is at most `bound` (Böhning 1992).
        _, spreads, axes = torch.linalg.svd(
            balance.sqrt()[:, None] * (points - mean), full_matrices=False
        )
        inputs = F.pad((points - mean) @ axes.mT, (0, 1), value=1.0)
        penalties = F.pad(torch.full_like(spreads, self.penalty), (0, 1))[:, None]
        bound = F.pad(spreads.square(), (0, 1), value=len(labels))[:, None] / 2 + penalties

        targets = F.one_hot(labels, ways).T.to(points)
        solution = ahead = points.new_zeros(len(points), ways, inputs.shape[-1])
        for step in range(self.steps):  # Nesterov's method
            errors = balance * ((ahead @ inputs.mT).softmax(dim=1) - targets)
            before, solution = solution, ahead - (errors @ inputs + penalties * ahead) / bound
            ahead = solution + step / (step + 3) * (solution - before)
        weights = axes.mT @ solution[..., :-1].mT
        return Linear(centre, weights, solution[..., -1:].mT - mean @ weights)
