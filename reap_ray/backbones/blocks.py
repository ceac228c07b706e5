"""One transformer block: by a short cut if it is timm's plain one, else by its own forward."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from reap_ray.common.errors import InputError

Attend = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]
"""(query, key, value, key bias) to the attended values, each [batch, heads, tokens, channels]."""


def fused_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    mask = None if bias is None else bias.to(query.dtype)
    if query.requires_grad and query.is_cpu and query.dtype == torch.bfloat16:
        # The CPU's fused kernel has a slow backward pass in bfloat16.
        logits = (query * query.shape[-1] ** -0.5) @ key.mT
        return (logits if mask is None else logits + mask).softmax(dim=-1) @ value
    return F.scaled_dot_product_attention(query, key, value, attn_mask=mask)


def attention_weights(query: Tensor, key: Tensor) -> Tensor:
    return (query @ key.mT * query.shape[-1] ** -0.5).softmax(dim=-1)


def run_block(
    block: Any,
    tokens: Tensor,
    cls_only: bool = False,
    key_bias: Tensor | None = None,
    attend: Attend = fused_attention,
    **arguments: Any,
) -> Tensor:
    """[batch, tokens, width] to the same, or to [batch, 1, width] if `cls_only`.

    `key_bias` [1, 1, 1, tokens] is added to every attention logit. `arguments` go to the block.
    """
    if not arguments and _is_plain(block):
        return _run_plain(block, tokens, cls_only, key_bias, attend)
    if key_bias is not None:
        arguments["attn_mask"] = key_bias
    if attend is fused_attention:
        tokens = block(tokens, **arguments)
    else:
        with _Attending(attend) as replaced:
            tokens = block(tokens, **arguments)
        if not replaced.calls:
            raise InputError(
                f"The attention of {type(block).__name__} cannot be read or replaced, since it "
                "does not call scaled_dot_product_attention. Unset TIMM_FUSED_ATTN, if it is set."
            )
    return tokens[:, :1] if cls_only else tokens


def compile_run_block() -> Callable[..., Tensor]:
    """Blocks share one graph, which would drop the hooks of any block but the first one traced."""
    compiled = torch.compile(run_block)

    def run(block: nn.Module, *inputs: Any, **arguments: Any) -> Tensor:
        is_hooked = not all(_is_bare(module, type(module)) for module in block.modules())
        return (run_block if is_hooked else compiled)(block, *inputs, **arguments)

    return run


def _is_bare(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether nothing wraps, patches or hooks it, so that its forward may be skipped."""
    return type(module) is kind and not (
        "forward" in module.__dict__
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def _is_plain(block: Any) -> bool:
    import timm

    is_stock = _is_bare(block, timm.models.vision_transformer.Block)
    if not (is_stock and _is_bare(attention := block.attn, timm.layers.Attention)):
        return False
    idle = (block.drop_path1, block.drop_path2, attention.q_norm, attention.k_norm, attention.norm)
    dropouts = (attention.attn_drop, attention.proj_drop)
    return (
        getattr(attention, "gate", None) is None
        and all(_is_bare(module, nn.Identity) for module in idle)
        and all(_is_bare(module, nn.Dropout) and module.p == 0 for module in dropouts)
    )


def _run_plain(
    block: Any, tokens: Tensor, cls_only: bool, key_bias: Tensor | None, attend: Attend
) -> Tensor:
    attention, normed = block.attn, block.norm1(tokens)
    if cls_only and _is_bare(attention.qkv, nn.Linear):
        width = attention.qkv.out_features // 3
        weight, bias = attention.qkv.weight, attention.qkv.bias
        query_bias, other_bias = (None, None) if bias is None else (bias[:width], bias[width:])
        query = F.linear(normed[:, :1], weight[:width], query_bias)
        key, value = F.linear(normed, weight[width:], other_bias).chunk(2, dim=-1)
    else:
        query, key, value = attention.qkv(normed).chunk(3, dim=-1)
    if cls_only:
        tokens, query = tokens[:, :1], query[:, :1]
    query, key, value = (
        part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for part in (query, key, value)
    )
    attended = attend(query, key, value, key_bias).transpose(1, 2).flatten(2)
    tokens = tokens + block.ls1(attention.proj(attended))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))


class _Attending(TorchFunctionMode):
    """Sends torch's fused attention to `attend`, whichever module calls it."""

    def __init__(self, attend: Attend) -> None:
        super().__init__()
        self._attend, self.calls = attend, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not F.scaled_dot_product_attention:
            return func(*args, **kwargs)
        self.calls += 1
        query, key, value = args[:3]
        if scale := kwargs.get("scale"):
            query = query * (scale * query.shape[-1] ** 0.5)
        return self._attend(query, key, value, kwargs.get("attn_mask"))
