"""Published tensor names, as timm's."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

# In order of preference: self-distillation methods are evaluated with their teacher.
_CONTAINERS = ("teacher", "state_dict", "model", "state", "model_state_dict", "student")
_PREFIX = re.compile(
    r"^((module|backbone|feature|model|_orig_mod|vit|dinov2|dinov2_with_registers|"
    r"vision_model|visual|trunk)\.)+"
)
_RENAMES = [
    # transformers: ViT and DINOv2
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.position_embeddings$", "pos_embed"),
    (r"^embeddings\.(cls_token|register_tokens)$", r"\1"),
    (r"^encoder\.layers?\.", "blocks."),
    (r"attention\.attention\.(q|k|v)(uery|ey|alue)", r"attn.\1"),
    (r"attention\.([qkv])_proj", r"attn.\1"),
    (r"attention\.(output\.dense|o_proj)", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^(post_)?layernorm\.", "norm."),
    # transformers: CLIP
    (r"^embeddings\.patch_embedding\.", "patch_embed.proj."),
    (r"^embeddings\.position_embedding\.weight$", "pos_embed"),
    (r"^(embeddings\.)?class_embedding$", "cls_token"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"self_attn\.([qkv])_proj", r"attn.\1"),
    (r"(self_)?attn\.out_proj", "attn.proj"),
    (r"(layer_norm|ln_)(\d)", r"norm\2"),
    # transformers: SigLIP's pooling head
    (r"^head\.probe$", "attn_pool.latent"),
    (r"^head\.attention\.in_proj_", "attn_pool.qkv."),
    (r"^head\.attention\.out_proj", "attn_pool.proj"),
    (r"^head\.layernorm", "attn_pool.norm"),
    (r"^head\.mlp\.fc", "attn_pool.mlp.fc"),
    # OpenAI's CLIP and open_clip
    (r"^conv1\.", "patch_embed.proj."),
    (r"^positional_embedding$", "pos_embed"),
    (r"^transformer\.resblocks\.", "blocks."),
    (r"^ln_pre", "norm_pre"),
    (r"^ln_post", "norm"),
    (r"attn\.in_proj_", "attn.qkv."),
    (r"mlp\.c_fc", "mlp.fc1"),
    (r"mlp\.c_proj", "mlp.fc2"),
    # DINOv2's own code
    (r"^blocks\.\d+\.(\d+)\.", r"blocks.\1."),
    (r"^register_tokens$", "reg_token"),
]


def bare_names(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """One network's tensors, with and without what training scripts put before their names."""
    tensors = _image_tower(_unwrap(checkpoint))
    return {_PREFIX.sub("", name): tensor for name, tensor in tensors.items()} | tensors


def to_timm_names(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in _image_tower(_unwrap(checkpoint)).items():
        name = _PREFIX.sub("", name)
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor.detach().float()
    for query in [name for name in tensors if ".attn.q." in name]:
        parts = [query.replace(".q.", f".{letter}.") for letter in "qkv"]
        if all(part in tensors for part in parts):
            tensors[query.replace(".q.", ".qkv.")] = torch.cat([tensors.pop(p) for p in parts])
    for name in {"cls_token", "pos_embed"} & tensors.keys():
        tensors[name] = tensors[name].reshape(1, -1, tensors[name].shape[-1])
    return tensors


def _unwrap(checkpoint: Mapping[str, Any], depth: int = 0) -> dict[str, Tensor]:
    for key in _CONTAINERS:
        if isinstance(checkpoint.get(key), Mapping) and depth < len(_CONTAINERS):
            return _unwrap(checkpoint[key], depth + 1)
    return {str(name): value for name, value in checkpoint.items() if isinstance(value, Tensor)}


def _image_tower(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """One network out of several: CLIP's text tower and a student reuse the same names."""
    for marker in ("teacher.", "student.", "vision_model.", "visual."):
        if chosen := {name.split(marker, 1)[1]: t for name, t in tensors.items() if marker in name}:
            tensors = chosen
    return tensors
