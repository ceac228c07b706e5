"""The ViT of DINO, iBOT, CLIP and DINOv2, whose weights come in many layouts besides timm's."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from reap_ray.backbones.architecture import VitArchitecture
from reap_ray.backbones.token_encoder import TokenEncoder

ACTIVATIONS = {"gelu": "gelu", "quick_gelu": "quick_gelu", "quickgelu": "quick_gelu"}
_BLOCK_TENSOR = re.compile(r"(norm[12]|attn\.qkv|attn\.proj|mlp\.fc[12]|ls[12])\.\w+")


@dataclass(frozen=True, kw_only=True)
class PlainVit(VitArchitecture):
    family = "vit"
    uses_every_parameter = True

    heads: int
    mlp_width: int
    qkv_bias: bool
    layer_scale: bool
    pre_norm: bool
    own_registers: int
    activation: Literal["gelu", "quick_gelu"]
    norm_eps: float
    antialias: bool
    """How the model's own code resizes position embeddings."""

    @classmethod
    def accepts(cls, model: Any) -> bool:
        import timm

        stock, layers = timm.models.vision_transformer, timm.layers
        is_stock = type(model) is stock.VisionTransformer
        if not is_stock or type(block := model.blocks[0]) is not stock.Block:
            return False
        parts = type(model.patch_embed), type(block.attn), type(block.mlp)
        return (
            parts == (layers.PatchEmbed, layers.Attention, layers.Mlp)
            and {"cls_token", "pos_embed", "norm.bias", "blocks.0.attn.proj.bias"}
            <= model.state_dict().keys()
            and all(map(_BLOCK_TENSOR.fullmatch, block.state_dict()))
            and type(block.mlp.act).__name__.lower() in ACTIVATIONS
        )

    def encoder_class(self) -> type[TokenEncoder]:
        return TokenEncoder

    def timm_arguments(self) -> dict[str, Any]:
        return {
            "img_size": self.image_size,
            "patch_size": self.patch_size,
            "embed_dim": self.width,
            "depth": self.depth,
            "num_heads": self.heads,
            "mlp_ratio": (self.mlp_width + 0.5) / self.width,  # timm rounds the product down
            "qkv_bias": self.qkv_bias,
            "init_values": 1.0 if self.layer_scale else None,
            "pre_norm": self.pre_norm,
            "reg_tokens": self.own_registers,
            "no_embed_class": self.own_registers > 0,
            "act_layer": self.activation,
            "num_classes": 0,
        }

    def timm_call(self) -> tuple[str, dict[str, Any]]:
        # The CLIP variant differs from the plain one in what JSON cannot say: its norm's epsilon.
        name = "vit_base_patch16_clip_224" if self.pre_norm else "vit_base_patch16_224"
        return name, self.timm_arguments()

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the tensors of `empty_model`, in its order."""
        width, patch, registers = self.width, self.patch_size, self.own_registers

        def layer(name: str, *shape: int, bias: bool = True) -> dict[str, tuple[int, ...]]:
            return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {})

        def scale(name: str) -> dict[str, tuple[int, ...]]:
            return {f"{name}.gamma": (width,)} if self.layer_scale else {}

        block = {
            **layer("norm1", width),
            **layer("attn.qkv", 3 * width, width, bias=self.qkv_bias),
            **layer("attn.proj", width, width),
            **scale("ls1"),
            **layer("norm2", width),
            **layer("mlp.fc1", self.mlp_width, width),
            **layer("mlp.fc2", width, self.mlp_width),
            **scale("ls2"),
        }
        return {
            "cls_token": (1, 1, width),
            **({"reg_token": (1, registers, width)} if registers else {}),
            "pos_embed": (1, self.grid**2 + (0 if registers else 1), width),
            **layer("patch_embed.proj", width, 3, patch, patch, bias=not self.pre_norm),
            **(layer("norm_pre", width) if self.pre_norm else {}),
            **{f"blocks.{i}.{name}": block[name] for i in range(self.depth) for name in block},
            **layer("norm", width),
        }

    def empty_model(self) -> nn.Module:
        """On the meta device: shapes without memory."""
        import timm

        norm: Any = partial(nn.LayerNorm, eps=self.norm_eps)
        with torch.device("meta"):
            return timm.models.VisionTransformer(
                **self.timm_arguments(), norm_layer=norm, weight_init="skip"
            )

    def resized(self, tensors: dict[str, Tensor], size: int) -> tuple[Self, dict[str, Tensor]]:
        self.check_size(size)
        after, embedding = replace(self, image_size=size), tensors["pos_embed"]
        prefix, patches = embedding[:, : -(self.grid**2)], embedding[:, -(self.grid**2) :]
        square = patches.unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2)
        square = nn.functional.interpolate(
            square, size=(after.grid, after.grid), mode="bicubic", antialias=self.antialias
        )
        embedding = torch.cat([prefix, square.flatten(2).transpose(1, 2)], dim=1)
        return after, {**tensors, "pos_embed": embedding}
