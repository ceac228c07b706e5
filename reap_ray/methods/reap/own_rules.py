"""A researcher's selection rule or fill, and the checks on what it returns."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from reap_ray.common.errors import InputError
from reap_ray.methods.reap.patches import Patches


@dataclass(frozen=True)
class OwnRule:
    name: str
    function: Callable[[Patches], Any]

    def __call__(self, patches: Patches, shape: tuple[int, ...]) -> Tensor:
        returned = self.function(patches)
        if not isinstance(returned, Tensor) or returned.shape != shape:
            got = list(returned.shape) if isinstance(returned, Tensor) else type(returned).__name__
            raise InputError(f"{self.name} must return a tensor of shape {list(shape)}, not {got}.")
        self._refuse_own_parameters(returned, patches)
        return returned

    def _refuse_own_parameters(self, returned: Tensor, patches: Patches) -> None:
        trained = {id(parameter) for parameter in patches.encoder.parameters()}
        module = sys.modules[self.name.partition(":")[0]]
        in_module = {id(value) for value in vars(module).values()}
        for leaf in _leaves(returned, stop_at=(patches.tokens, patches.noise_std)):
            # Any other leaf is a passing one, such as the input of a saliency map.
            is_lasting = isinstance(leaf, nn.Parameter) or id(leaf) in in_module
            if is_lasting and id(leaf) not in trained:
                raise InputError(
                    f"{self.name} uses a parameter of its own (shape {list(leaf.shape)}), which "
                    "would never train or be saved. Write a subclass of reap_ray.Method, which "
                    "owns its parameters (docs/extending.md). If it is meant to stay fixed, "
                    "call requires_grad_(False) on it."
                )


def _leaves(tensor: Tensor, stop_at: tuple[Tensor, ...]) -> Iterator[Tensor]:
    """The tensors that a backward pass would give a gradient, other than through `stop_at`."""
    if tensor.is_leaf and tensor.requires_grad:
        yield tensor
    seen: set[Any] = {None, *(each.grad_fn for each in stop_at)}
    waiting: list[Any] = [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if hasattr(node, "variable"):
                yield node.variable
            waiting += [earlier for earlier, _ in node.next_functions]
