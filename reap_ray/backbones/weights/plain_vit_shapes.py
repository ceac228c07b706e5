"""The plain ViT that a set of tensors implies."""

import math
import re
from typing import Any

import torch
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.families.plain_vit import PlainVit
from reap_ray.common.errors import InputError, name_some
from reap_ray.runs.origin import Origin

_IMAGENET_PIXELS = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
CLIP_PIXELS = {
    "mean": [0.48145466, 0.4578275, 0.40821073],
    "std": [0.26862954, 0.26130258, 0.27577711],
}
_HEADS_BY_WIDTH = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16}
_ESSENTIAL = ("cls_token", "pos_embed", "patch_embed.proj.weight")
_OTHER_MODELS = (
    "For another kind of model, use timm's copy of the weights, or give a file in timm's naming "
    "and set backbone.architecture to the model's timm name."
)


def build_backbone(tensors: dict[str, Tensor], known: dict[str, Any], name: str) -> Backbone:
    """`known` holds the PlainVit fields that a config or the user supplied."""
    if missing := [key for key in _ESSENTIAL if key not in tensors]:
        raise InputError(
            f"{name} lacks {name_some(missing)}, so it is not a whole ViT with a CLS token. "
            f"It holds {name_some(tensors, 5) or 'no tensors'}. {_OTHER_MODELS}"
        )
    tensors, grid = _standard_positions(tensors, name)
    architecture = _infer(tensors, grid, known, name)
    shapes = architecture.shapes()
    if missing := [key for key in shapes if key not in tensors]:
        raise InputError(
            f"{name} lacks the backbone tensors {name_some(missing, 40)}. Give a whole "
            "checkpoint of a plain ViT, DINO, iBOT, CLIP or DINOv2 (up to size L). " + _OTHER_MODELS
        )
    foreign = [key for key in tensors if key.startswith("blocks.") and key not in shapes]
    if wrong := foreign + [key for key, shape in shapes.items() if tensors[key].shape != shape]:
        raise InputError(
            f"{name} is not a plain ViT: {name_some(wrong)} do not fit one. {_OTHER_MODELS}"
        )
    kept = {key: tensors[key].clone() for key in shapes}
    check_finite(kept, name)
    return Backbone(architecture, kept, Origin(weights=name))


def check_finite(tensors: dict[str, Tensor], name: str) -> None:
    if broken := [key for key, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise InputError(f"{name} has NaN or infinity in {name_some(broken)}. Use other weights.")


def attention_heads(width: int, known: dict[str, Any], name: str) -> int:
    heads = known.get("heads") or _HEADS_BY_WIDTH.get(width)
    if heads is None or width % heads:
        raise InputError(
            f"The shapes in {name} do not settle its number of attention heads. "
            f"Set backbone.heads to a divisor of its width, {width}."
        )
    return int(heads)


def _standard_positions(tensors: dict[str, Tensor], name: str) -> tuple[dict[str, Tensor], int]:
    """As timm has it: CLS has a position row, unless the model has registers of its own."""
    tensors = dict(tensors)
    embedding = tensors["pos_embed"]
    registers = tensors["reg_token"].shape[1] if "reg_token" in tensors else 0
    for prefix in (1, 0, 1 + registers):
        grid = math.isqrt(max(0, embedding.shape[1] - prefix))
        if grid and grid**2 + prefix == embedding.shape[1]:
            break
    else:
        raise InputError(f"{name} has {embedding.shape[1]} positions, which is no square grid.")
    if registers and prefix:
        tensors["cls_token"] = tensors["cls_token"] + embedding[:, :1]
        if prefix > 1:
            tensors["reg_token"] = tensors["reg_token"] + embedding[:, 1:prefix]
        tensors["pos_embed"] = embedding[:, prefix:]
    elif not registers and not prefix:
        tensors["pos_embed"] = torch.cat([torch.zeros_like(embedding[:, :1]), embedding], dim=1)
    return tensors, grid


def _infer(tensors: dict[str, Tensor], grid: int, known: dict[str, Any], name: str) -> PlainVit:
    def first_ending(suffix: str) -> Tensor | None:
        return next((tensor for key, tensor in tensors.items() if key.endswith(suffix)), None)

    width, patch_size = (tensors["patch_embed.proj.weight"].shape[axis] for axis in (0, -1))
    blocks = [int(found[1]) for key in tensors if (found := re.match(r"blocks\.(\d{1,3})\.", key))]
    hidden = first_ending("mlp.fc1.weight")
    is_clip = any(key.startswith("norm_pre.") for key in tensors)
    layer_scale = first_ending(".gamma") is not None
    own_registers = tensors["reg_token"].shape[1] if "reg_token" in tensors else 0
    guessed: dict[str, Any] = {
        "depth": max(blocks, default=0) + 1,
        "activation": "quick_gelu" if is_clip else "gelu",
        "norm_eps": 1e-5 if is_clip else 1e-6,
        **(CLIP_PIXELS if is_clip else _IMAGENET_PIXELS),
    }
    guessed |= known | {"heads": attention_heads(width, known, name)}
    return PlainVit(
        **guessed,
        image_size=grid * patch_size,
        patch_size=patch_size,
        width=width,
        mlp_width=4 * width if hidden is None else len(hidden),
        qkv_bias=first_ending("qkv.bias") is not None,
        layer_scale=layer_scale,
        pre_norm=is_clip,
        own_registers=own_registers,
        # Of these families, only DINOv2 with registers antialiases in its own code.
        antialias=layer_scale and own_registers > 0,
    )
