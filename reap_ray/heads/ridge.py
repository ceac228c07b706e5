"""Ridge regression on one-hot labels, smoothed over a graph when there are unlabelled images."""

import math
from collections.abc import Callable

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, PrivateAttr
from torch import Tensor
from torch.nn import functional as F

from reap_ray.heads.geometry import centre_of, directions, neighbour_links
from reap_ray.heads.interface import LOGIT_SCALE
from reap_ray.heads.linear import Linear, LinearHead

_HALF_SCORE_SHOTS = 6
_GUESS_SHARPNESS = 5.0
_POOL_WORTH = 6  # unlabelled images a class


class Ridge(LinearHead):
    name_scale = 1.0

    penalty: PositiveFloat = 0.1
    neighbours: PositiveInt = 4
    """Of each image in the graph."""
    smoothing: NonNegativeFloat = 8.0
    """How strongly neighbours are made to score alike, at one shot. It falls as 1 / shots."""
    rounds: NonNegativeInt = 3
    """Refits with guessed labels for the unlabelled images, at most shots - 1."""
    _most_unlabelled: float = PrivateAttr(math.inf)

    def for_pools(self) -> "Ridge":
        """However large a pool is, it weighs as a few images a class.

        At full weight, a large pool's common classes take over its rare ones.
        """
        head = self.model_copy()
        head._most_unlabelled = _POOL_WORTH
        return head

    def fit(
        self,
        support: Tensor,
        labels: Tensor,
        ways: int,
        unlabelled: Tensor | None = None,
        given: Tensor | None = None,
    ) -> Linear:
        """`given` [E, n + m, ways] are logits that join its own later, so it fits the rest."""
        features = support if unlabelled is None else torch.cat([support, unlabelled], dim=1)
        targets = ridge_targets(labels, ways).to(support).expand(len(support), -1, -1)
        given = features.new_zeros(*features.shape[:2], ways) if given is None else given
        if unlabelled is not None:
            return self._transductive(features, targets, given / LOGIT_SCALE)
        centre = centre_of(support)
        solve = self._solver(directions(support, centre), support.new_ones(len(labels)))
        return _classifier(centre, *solve(targets - given / LOGIT_SCALE))

    def regress(self, features: Tensor, targets: Tensor, trust: Tensor) -> Linear:
        """Onto any `targets` [n, ways], of which each counts as much as its `trust` [n]."""
        centre = centre_of(features)
        return _classifier(
            centre, *self._solver(directions(features, centre), trust)(targets[None])
        )

    def _transductive(self, features: Tensor, targets: Tensor, given: Tensor) -> Linear:
        (known, ways), size = targets.shape[1:], features.shape[1]
        centre, shots = centre_of(features), known / ways
        points = directions(features, centre)
        weight = min(1.0, self._most_unlabelled * ways / max(1, size - known))
        laplacian = weight * self.smoothing / shots * self._laplacian(points)
        roughness = laplacian @ points, laplacian @ given
        trust = points.new_zeros(size)
        trust[:known] = 1
        solve = self._solver(points, trust, roughness)
        weights, bias = solve(F.pad(targets, (0, 0, 0, size - known)) - given)
        # Guesses from a single shot are wrong too often to learn from.
        if rounds := min(self.rounds, int(shots) - 1):
            # A guess counts as a label with as much noise as signal.
            solve = self._solver(points, trust.clamp(min=weight * min(self.penalty, 1)), roughness)
        for _ in range(rounds):
            scores = points[:, known:] @ weights + bias + given[:, known:]
            guesses = (_GUESS_SHARPNESS * math.log(ways) * scores).softmax(dim=-1)
            weights, bias = solve(torch.cat([targets, guesses], dim=1) - given)
        return _classifier(centre, weights, bias)

    def _laplacian(self, points: Tensor) -> Tensor:
        cosines = points @ points.mT
        links = neighbour_links(cosines, self.neighbours) * cosines.clamp(min=0)
        links = (links + links.mT) / (2 * self.neighbours)
        return torch.diag_embed(links.sum(dim=-1)) - links

    def _solver(
        self,
        points: Tensor,
        trust: Tensor,
        roughness: tuple[Tensor | float, Tensor | float] = (0, 0),
    ) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """From targets to the weights w and the bias that minimise the squared errors, each times
        its `trust` [n], plus penalty * (w'w + the roughness of points @ w + given).

        `roughness` is the graph's Laplacian times the points, and times the given scores.
        """
        shares, (size, width) = trust[None] / trust.sum(), points.shape[1:]
        mean = shares @ points
        weighted = trust[:, None] * (points - mean) + self.penalty * roughness[0]
        in_dual = size <= width
        system = weighted @ points.mT if in_dual else points.mT @ weighted
        system.diagonal(dim1=1, dim2=2).add_(self.penalty)
        factors = torch.linalg.lu_factor(system)

        def solve(targets: Tensor) -> tuple[Tensor, Tensor]:
            level = shares @ targets
            residuals = trust[:, None] * (targets - level) - self.penalty * roughness[1]
            if in_dual:
                weights = points.mT @ torch.linalg.lu_solve(*factors, residuals)
            else:
                weights = torch.linalg.lu_solve(*factors, points.mT @ residuals)
            return weights, level - mean @ weights

        return solve


def ridge_targets(labels: Tensor, ways: int) -> Tensor:
    """One-hot, and higher for a small class.

    A new image scores about shots / (shots + 6) of its class's target, so that with equal
    targets the large classes would take the small ones' images.
    """
    reach = labels.bincount() / (labels.bincount() + _HALF_SCORE_SHOTS)
    return F.one_hot(labels, ways) * (reach.mean() / reach)


def _classifier(centre: Tensor, weights: Tensor, bias: Tensor) -> Linear:
    return Linear(centre, LOGIT_SCALE * weights, LOGIT_SCALE * bias)
