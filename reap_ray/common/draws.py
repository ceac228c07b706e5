"""Random numbers that are a pure function of a key.

A torch generator is a stream, so a sample's noise would depend on its batch and its worker.
Here each row has its own key and a whole batch is drawn at once, on any device, with SplitMix64
(Steele, Lea and Flood, 2014).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from reap_ray.common.keys import derive_seed

# SplitMix64's constants as signed integers, since torch has no unsigned 64-bit arithmetic.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


def _xor_shift_(state: Tensor, bits: int) -> Tensor:
    return state.bitwise_xor_((state >> bits).bitwise_and_(2 ** (64 - bits) - 1))


def _mix_(state: Tensor) -> Tensor:
    _xor_shift_(state, 30).mul_(_MULTIPLIERS[0])
    _xor_shift_(state, 27).mul_(_MULTIPLIERS[1])
    return _xor_shift_(state, 31)


def _stream_seed(stream: str) -> int:
    return derive_seed(stream)


# What `torch.compiler.assume_constant_result` does, less two seconds of importing the compiler.
_stream_seed._dynamo_marked_constant = True  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Draws:
    """One key per row. The same `stream` name gives the same numbers; another is independent."""

    keys: Tensor  # int64 [rows]

    @classmethod
    def for_rows(cls, rows: Tensor, *context: object) -> "Draws":
        return cls(_mix_(rows.long() * _INCREMENT + derive_seed(*context)))

    def __getitem__(self, rows: slice) -> "Draws":
        return Draws(self.keys[rows])

    def to(self, device: torch.device) -> "Draws":
        return Draws(self.keys.to(device, non_blocking=True))

    def integers(self, stream: str, *shape: int) -> Tensor:
        """[rows, *shape], uniform over the non-negative int64 values."""
        starts = _mix_(self.keys ^ _stream_seed(stream))
        counters = torch.arange(1, math.prod(shape) + 1, device=self.keys.device) * _INCREMENT
        bits = _mix_(starts[:, None] + counters).bitwise_and_(2**63 - 1)
        return bits.view(len(self.keys), *shape)

    def uniform(self, stream: str, *shape: int) -> Tensor:
        """[rows, *shape], strictly between 0 and 1."""
        return self.integers(stream, *shape).bitwise_right_shift_(40).float().add_(0.5).mul_(2**-23)

    def normal(self, stream: str, *shape: int) -> Tensor:
        """[rows, *shape] from N(0, 1)."""
        return self.uniform(stream, *shape).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))
