"""This process's place among the training workers. Alone, it needs no process group."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Group:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls, device: torch.device) -> "Group":
        if not distributed.is_initialized():
            return cls(device)
        return cls(device, distributed.get_rank(), distributed.get_world_size())

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum_(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, src=0)

    def max(self, value: int) -> int:
        values = torch.tensor(value, device=self.device)
        if self.size > 1:
            distributed.all_reduce(values, distributed.ReduceOp.MAX)
        return int(values)
