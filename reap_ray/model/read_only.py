"""Registers that read a frozen backbone's keys and values, and that no patch sees."""

import torch
from torch import Tensor

from reap_ray.model.blocks import fused_attention, run_block
from reap_ray.model.encoder import Encoder

Memory = list[tuple[Tensor, Tensor]]
"""Each block's keys and values of one image, [heads, tokens, channels], without the CLS row."""


@torch.no_grad()
def remember(encoder: Encoder, images: Tensor) -> list[Memory]:
    memories: list[Memory] = [[] for _ in images]

    def record(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        for memory, keys, values in zip(memories, key, value, strict=True):
            memory.append((keys[:, 1:].contiguous(), values[:, 1:].contiguous()))
        return fused_attention(query, key, value, bias)

    encoder.features(encoder.embed(images), attend=record)
    return memories


def memory_bytes(memory: Memory) -> int:
    return sum(keys.nbytes + values.nbytes for keys, values in memory)


def read(encoder: Encoder, memories: list[Memory], registers: Tensor) -> Tensor:
    """Features [batch, width] of a second CLS that runs with `registers` [batch, n, width]."""
    vit = encoder.vit
    start = vit.cls_token if vit.no_embed_class else vit.cls_token + vit.pos_embed[:, :1]
    tokens = torch.cat([vit.norm_pre(start).expand(len(memories), -1, -1), registers], dim=1)
    for index, block in enumerate(vit.blocks):
        keys, values = (
            torch.stack([memory[index][part] for memory in memories]) for part in (0, 1)
        )
        is_last = index == len(vit.blocks) - 1
        tokens = run_block(block, tokens, is_last, attend=_AttendAlsoTo(keys, values))
    return vit.norm(tokens[:, 0]).float()


class _AttendAlsoTo:
    """In two parts, since joining the keys would make backward compute the cache's gradient."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self._keys, self._values = keys, values

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        query = query * query.shape[-1] ** -0.5
        weights = torch.cat([query @ key.mT, query @ self._keys.mT], dim=-1).softmax(dim=-1)
        own, cached = weights.split([key.shape[2], self._keys.shape[2]], dim=-1)
        return own @ value + cached @ self._values
