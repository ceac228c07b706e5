"""A head that uses autograd, and the same idea as a function."""

from dataclasses import dataclass

import torch
from torch.nn.functional import cross_entropy

from reap_ray import FittedHead, Head


@dataclass(frozen=True)
class Weights(FittedHead):
    weights: torch.Tensor  # [episodes, width, ways]

    def logits(self, query):
        return query @ self.weights


class Descended(Head):
    steps: int = 50

    def fit(self, support, labels, ways, unlabelled=None):
        weights = support.new_zeros(len(support), support.shape[-1], ways, requires_grad=True)
        optimizer = torch.optim.Adam([weights], lr=0.01)
        for _ in range(self.steps):
            optimizer.zero_grad()
            logits = (support @ weights).mT
            cross_entropy(logits, labels.expand(len(support), -1), reduction="sum").backward()
            optimizer.step()
        return Weights(weights.detach())


def descended(task, steps: int):
    fitted = Descended(steps=steps).fit(task.support, task.support_labels, task.ways)
    return fitted.logits(task.query)
