"""Where the CLS token looks in the last block."""

from typing import NamedTuple

import torch
from torch import Tensor

from reap_ray.backbones.blocks import attention_weights, fused_attention
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.common.errors import InputError


class Attention(NamedTuple):
    """Means over the heads. With what CLS gives itself, each image's shares sum to 1."""

    patches: Tensor
    """[images, grid, grid]"""
    register_share: Tensor
    """[images]: of the backbone's own registers, learned ones and `registers`."""


@torch.no_grad()
def cls_attention(encoder: Encoder, images: Tensor, registers: Tensor | None = None) -> Attention:
    """Where CLS looks in the last block.

    `images` are [n, 3, size, size]. `registers` [n, count, width] are appended if given.
    """
    encoder = as_vit(encoder, "An attention map needs")
    if not encoder.has_cls:
        raise InputError("An attention map needs a CLS token, and this backbone has none.")
    last: list[Tensor] = []

    def record(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        last[:] = [attention_weights(query[:, :, :1], key)]
        return fused_attention(query, key, value, bias)

    tokens = encoder.embed(images)
    if registers is not None:
        tokens = torch.cat([tokens, registers.to(tokens)], dim=1)
    encoder.features(tokens, attend=record)
    weights, grid = last[0][:, :, 0].mean(dim=1).cpu(), encoder.architecture.grid
    first, end = encoder.prefix_length, encoder.prefix_length + grid**2
    share = weights[:, 1:first].sum(dim=1) + weights[:, end:].sum(dim=1)
    return Attention(weights[:, first:end].unflatten(1, (grid, grid)), share)
