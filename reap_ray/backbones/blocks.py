"""One transformer block, over the parameters of timm's."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional as F

Attend = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]
"""(query, key, value, key bias) to the attended values, each [batch, heads, tokens, channels]."""


def fused_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    mask = None if bias is None else bias.to(query.dtype)
    return F.scaled_dot_product_attention(query, key, value, attn_mask=mask)


def attention_weights(query: Tensor, key: Tensor) -> Tensor:
    return (query @ key.mT * query.shape[-1] ** -0.5).softmax(dim=-1)


def run_block(
    block: Any,
    tokens: Tensor,
    cls_only: bool = False,
    key_bias: Tensor | None = None,
    attend: Attend = fused_attention,
) -> Tensor:
    """[batch, tokens, width] to the same, or to [batch, 1, width] if `cls_only`.

    `key_bias` [1, 1, 1, tokens] is added to every attention logit.
    """
    attention, normed = block.attn, block.norm1(tokens)
    if cls_only:
        width = tokens.shape[-1]
        weight, bias = attention.qkv.weight, attention.qkv.bias
        query_bias, other_bias = (None, None) if bias is None else (bias[:width], bias[width:])
        query = F.linear(normed[:, :1], weight[:width], query_bias)
        key, value = F.linear(normed, weight[width:], other_bias).chunk(2, dim=-1)
        tokens = tokens[:, :1]
    else:
        query, key, value = attention.qkv(normed).chunk(3, dim=-1)
    query, key, value = (
        part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for part in (query, key, value)
    )
    attended = attend(query, key, value, key_bias).transpose(1, 2).flatten(2)
    tokens = tokens + block.ls1(attention.proj(attended))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))
