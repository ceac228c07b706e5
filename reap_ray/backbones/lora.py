"""Low-rank adapters (LoRA, Hu et al. 2021) on the attention of a ViT's blocks."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError

_DOWN, _UP = "lora_down", "lora_up"


class LoraLinear(nn.Module):
    """A linear layer whose weight acts as `weight + lora_up @ lora_down`.

    It holds the layer's own tensors under their own names, and starts equal to it.
    """

    def __init__(self, layer: nn.Linear, down: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.lora_down = nn.Parameter(down.to(layer.weight.device))
        self.lora_up = nn.Parameter(self.lora_down.new_zeros(layer.out_features, len(down)))

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        outputs = F.linear(rows, self.weight, self.bias)
        outputs.addmm_(F.linear(rows, self.lora_down), self.lora_up.T.to(outputs.dtype))
        return outputs.unflatten(0, inputs.shape[:-1])


def add_lora(blocks: Iterable[nn.Module], rank: int, *, seed: int) -> None:
    """Adapts every linear layer of each block's attention, in place. It freezes nothing."""
    for place, block in enumerate(blocks):
        attention = getattr(block, "attn", nn.Identity())
        layers = {name: m for name, m in attention.named_children() if isinstance(m, nn.Linear)}
        if not layers:
            raise InputError(
                f"LoRA adapts the linear layers of a block's `attn`, and {type(block).__name__} "
                "has none. Train this backbone without LoRA."
            )
        draws = Draws.for_rows(torch.arange(rank), seed, "lora", place)
        for name, layer in layers.items():
            down = (2 * draws.uniform(name, layer.in_features) - 1) * layer.in_features**-0.5
            setattr(attention, name, LoraLinear(layer, down))


def lora_parameters(module: nn.Module) -> list[nn.Parameter]:
    return [each for name, each in module.named_parameters() if name.endswith((_DOWN, _UP))]


@torch.no_grad()
def fold_lora(module: nn.Module) -> None:
    """Turns each adapted layer into a plain, frozen one, which has a weight of its own."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, LoraLinear):
            weight = layer.weight + layer.lora_up @ layer.lora_down
            plain = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
            plain.weight, plain.bias = nn.Parameter(weight, requires_grad=False), layer.bias
            module.set_submodule(name, plain)


def merge_lora(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A state dict with each adapter added into its weight, as stock timm names and loads it."""
    merged = dict(tensors)
    for layer in [name.removesuffix(_UP) for name in tensors if name.endswith(_UP)]:
        up, down = merged.pop(layer + _UP), merged.pop(layer + _DOWN)
        merged[layer + "weight"] = tensors[layer + "weight"] + up @ down
    return merged
