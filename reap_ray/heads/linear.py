"""The linear classifier that several heads fit."""

from dataclasses import dataclass

from torch import Tensor

from reap_ray.heads.geometry import directions
from reap_ray.heads.interface import FittedHead, Head


@dataclass(frozen=True)
class Linear(FittedHead):
    """Linear in a feature's direction from the centre."""

    centre: Tensor  # [E, 1, width]
    weights: Tensor  # [E, width, ways]
    bias: Tensor  # [E, 1, ways]

    def logits(self, query: Tensor) -> Tensor:
        return directions(query, self.centre) @ self.weights + self.bias


class LinearHead(Head):
    geometric = True

    def restore(self, tensors: dict[str, Tensor]) -> Linear:
        return Linear(**tensors)
