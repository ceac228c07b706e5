"""A researcher's function from a `Task` to scores, as a head."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from reap_ray.heads.interface import FittedHead, Head, Task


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
