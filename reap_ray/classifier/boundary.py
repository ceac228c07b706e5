"""How far from every class an image may lie before it is called unknown."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from reap_ray.heads.geometry import class_means

_KNOWN_SHARE_KEPT = 0.95
_LEAST_RADIUS = 1e-3


@dataclass(frozen=True)
class Boundary:
    """A ball around each class's mean, in the space that the head sees."""

    means: Tensor  # [classes, width]
    radii: Tensor  # [classes]

    @classmethod
    def fit(cls, points: Tensor, labels: Tensor, ways: int) -> "Boundary":
        """With radii in the right proportions, to be `enclosing` held-out images."""
        # The mean of n images is itself off, by 1 / n of their variance.
        return cls(class_means(points, labels, ways), (1 + 1 / labels.bincount()).sqrt().to(points))

    def distances(self, points: Tensor) -> Tensor:
        """[images]: to the nearest class, in its radii."""
        lengths = points.square().sum(dim=1, keepdim=True) + self.means.square().sum(dim=1)
        return ((lengths - 2 * points @ self.means.T).clamp(min=0).sqrt() / self.radii).amin(dim=1)

    def enclosing(self, distances: np.ndarray) -> "Boundary":
        """Scaled to hold most new images, given the `distances` of held-out ones."""
        reach = float(np.quantile(distances, _KNOWN_SHARE_KEPT, method="weibull"))
        return Boundary(self.means, self.radii * max(reach, _LEAST_RADIUS))
