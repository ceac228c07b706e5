"""What a head is. Every tensor's first axis counts episodes, which share nothing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import ClassVar

from torch import Tensor

from reap_ray.config.fields import Section

LOGIT_SCALE = 10.0
"""Turns scores between unit vectors into logits."""


@dataclass(frozen=True)
class FittedHead(ABC):
    """A classifier for each episode, as a dataclass of tensors."""

    @abstractmethod
    def logits(self, query: Tensor) -> Tensor:
        """[E, n, width] to [E, n, ways]."""

    def tensors(self) -> dict[str, Tensor]:
        """What a saved classifier stores, and `Head.restore` is given back."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}


class Head(Section, ABC):
    """A way to fit classifiers. Its fields are the job's `eval.head_args`."""

    geometric: ClassVar[bool] = False
    """Whether only lengths and angles matter, so that wide features may be rotated into fewer."""
    needs_unlabelled: ClassVar[bool] = False
    """Whether its idea lies in unlabelled images, so that it is a plainer head without them."""
    name_scale: ClassVar[float] = 0.0
    """The size of its logits beside ridge's, by which names are added to them. 0: it takes none."""

    @abstractmethod
    def fit(
        self, support: Tensor, labels: Tensor, ways: int, unlabelled: Tensor | None = None
    ) -> FittedHead:
        """`support` is [E, n, width] and `labels` [n]. Only transductive settings give the
        queries, as `unlabelled`."""

    def restore(self, tensors: dict[str, Tensor]) -> FittedHead:
        raise NotImplementedError(f"{type(self).__name__} cannot be saved in a classifier.")
