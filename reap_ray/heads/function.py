"""A researcher's function from a `Task` to scores, as a head."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from reap_ray.heads.interface import FittedHead, Head


@dataclass(frozen=True, kw_only=True)
class Task:
    """E episodes as a head sees them. It returns scores [E, queries, ways]; the highest wins."""

    support: Tensor
    """[E, supports, width]"""
    support_labels: Tensor
    """[supports], from 0 to ways - 1, the same in each episode."""
    query: Tensor
    """[E, queries, width], in random order."""
    ways: int
    transductive: bool = False
    """Whether a query's scores may depend on the other queries."""


@dataclass(frozen=True)
class _Deferred(FittedHead):
    function: Callable[[Task], Tensor]
    task: Callable[..., Task]

    def logits(self, query: Tensor) -> Tensor:
        return self.function(self.task(query=query))


class FunctionHead(Head):
    function: Callable[[Task], Tensor]

    def fit(
        self, support: Tensor, labels: Tensor, ways: int, unlabelled: Tensor | None = None
    ) -> FittedHead:
        transductive = unlabelled is not None
        task = partial(
            Task, support=support, support_labels=labels, ways=ways, transductive=transductive
        )
        return _Deferred(self.function, task)
