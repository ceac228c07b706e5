"""What fine-tuning minimises, for E episodes at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from reap_ray.common.draws import Draws
from reap_ray.heads.blend import Blend
from reap_ray.heads.geometry import balancing_weights, centre_of, directions, unit
from reap_ray.heads.prototypes import Prototypes
from reap_ray.heads.ridge import ridge_targets

_LOGIT_SCALE = 5.0
_PENALTY = 0.1
_MOST_COMPANIONS = 512


class MicroBatch(NamedTuple):
    read: Callable[[], Tensor]
    """Gives [images, width], with a gradient."""
    episodes: Tensor
    positions: Tensor
    """Each image's place in its episode's support."""
    is_last: bool


@dataclass(frozen=True)
class ClassifierLoss:
    """The cross-entropy of class means that train too."""

    head: Prototypes
    labels: Tensor

    def backward(self, positions: Tensor, batches: Iterable[MicroBatch]) -> None:
        for batch in batches:
            logits = self.head.of_episodes(batch.episodes).logits(batch.read()[:, None])[:, 0]
            total = F.cross_entropy(logits, self.labels[batch.positions], reduction="sum")
            (total / len(positions)).backward()


def prototype_logits(points: Tensor, targets: Tensor) -> Tensor:
    """Each point's cosine to each class's mean."""
    return points @ unit(targets.T @ points).mT


def leave_one_out_logits(points: Tensor, targets: Tensor) -> Tensor:
    """Each point's scores under ridge regression on the others, in closed form."""
    penalty = _PENALTY * torch.eye(len(targets), device=points.device)
    inverse = torch.linalg.inv_ex(points @ points.mT + 1 + penalty).inverse  # `inv` awaits a GPU
    return targets - inverse @ targets / inverse.diagonal(dim1=1, dim2=2)[..., None]


SUPPORT_LOSSES = {"prototypes": prototype_logits, "leave-one-out": leave_one_out_logits}


class SupportLoss:
    """The support classifies itself, in the space that the head will see.

    Images outside the batch take part with the features that they last had.
    """

    def __init__(
        self, name: str, features: Tensor, labels: Tensor, ways: int, blend: Blend | None, seed: int
    ) -> None:
        self._logits, self._features, self._blend = SUPPORT_LOSSES[name], features, blend
        self._labels, self._targets = labels, ridge_targets(labels, ways)
        # Nothing can predict a class's only image.
        self._weights = balancing_weights(labels, ways, features) * (labels.bincount()[labels] > 1)
        self._draws = Draws.for_rows(torch.zeros(1), seed, "companions").to(labels.device)
        self._calls = 0

    def backward(self, positions: Tensor, batches: Iterable[MicroBatch]) -> None:
        # The loss needs the whole batch at once, so earlier micro-batches are computed twice.
        fresh = torch.cat(
            [b.read() if b.is_last else checkpoint(b.read, use_reentrant=False) for b in batches]
        ).unflatten(0, (len(self._features), -1))
        self._features[:, positions] = fresh.detach()
        companions = self._companions(positions)
        points = torch.cat([fresh, self._features[:, companions]], dim=1)
        if self._blend:
            points = replace(self._blend, centre=points.mean(dim=1, keepdim=True))(points)
        rows = torch.cat([positions, companions])
        logits = self._logits(directions(points, centre_of(points)), self._targets[rows])
        labels, weights = self._labels[rows].expand(len(logits), -1), self._weights[rows]
        losses = F.cross_entropy(_LOGIT_SCALE * logits.mT, labels, reduction="none")
        (losses * weights).mean(dim=1).sum().backward()

    def _companions(self, positions: Tensor) -> Tensor:
        """The other images or, of a large support, a sample that favours the batch's classes."""
        self._calls += 1
        labels = self._labels
        in_batch = torch.zeros_like(labels).index_fill(0, labels[positions], 1)[labels]
        ranks = in_batch + self._draws.uniform(str(self._calls), len(labels))[0]
        count = min(_MOST_COMPANIONS, len(labels) - len(positions))
        return ranks.index_fill(0, positions, -1).topk(count).indices
