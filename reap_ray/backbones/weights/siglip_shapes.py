"""The SigLIP that transformers' tensors imply, as timm builds it."""

import math
import re
from typing import Any

from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.weights.plain_vit_shapes import attention_heads
from reap_ray.backbones.weights.timm_loading import Template
from reap_ray.common.errors import InputError, name_some

_ESSENTIAL = ("pos_embed", "patch_embed.proj.weight", "blocks.0.mlp.fc1.weight")
_TIMM_NAME, _NORM_EPS = "vit_base_patch16_siglip_224", 1e-6


def is_siglip(tensors: dict[str, Tensor]) -> bool:
    """`tensors` are of `to_timm_names`. Only transformers stores this pooling head fused."""
    return "attn_pool.qkv.weight" in tensors


def build_siglip(tensors: dict[str, Tensor], known: dict[str, Any], name: str) -> Backbone:
    """`known` holds what a config or the user supplied, as for a plain ViT."""
    if missing := [key for key in _ESSENTIAL if key not in tensors]:
        raise InputError(f"{name} lacks {name_some(missing)}. Give a whole checkpoint of SigLIP.")
    patches = tensors["patch_embed.proj.weight"]
    if patches.ndim != 4 or known.get("norm_eps", _NORM_EPS) != _NORM_EPS:
        raise InputError(
            f"{name} is a SigLIP of variable resolution, or with unusual norms. Use one of a fixed "
            "size, such as google/siglip2-base-patch16-224."
        )
    width, patch_size = len(patches), patches.shape[-1]
    blocks = {found[1] for key in tensors if (found := re.match(r"blocks\.(\d+)\.", key))}
    arguments = {
        "img_size": math.isqrt(tensors["pos_embed"].shape[1]) * patch_size,
        "patch_size": patch_size,
        "embed_dim": width,
        "depth": known.get("depth", len(blocks)),
        "num_heads": attention_heads(width, known, name),
        "mlp_ratio": (len(tensors["blocks.0.mlp.fc1.weight"]) + 0.5) / width,  # timm rounds down
        "act_layer": known.get("activation", "gelu_tanh"),
    }
    tensors = dict(tensors)
    for kind in ("weight", "bias"):
        if (fused := tensors.pop(f"attn_pool.qkv.{kind}", None)) is not None:
            tensors |= {f"attn_pool.q.{kind}": fused[:width], f"attn_pool.kv.{kind}": fused[width:]}
    pixels = {key: known.get(key, [0.5] * 3) for key in ("mean", "std")}
    return Template.named(_TIMM_NAME, arguments, **pixels).filled(tensors, {}, name)
