"""A ViT's architecture and tensors, in timm's naming, and the one file that stores them."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import safetensors.torch
import torch
from safetensors import SafetensorError
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from reap_ray.common.errors import InputError, check_format
from reap_ray.common.location import Location
from reap_ray.runs.origin import Origin

FORMAT = 1
LEARNED_REGISTERS = "learned_registers"
"""The one tensor that timm lacks: [1, count, width], or [depth, count, width] if deep."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    image_size: int
    patch_size: int
    width: int
    depth: int
    heads: int
    mlp_width: int
    qkv_bias: bool
    layer_scale: bool
    pre_norm: bool
    own_registers: int
    activation: Literal["gelu", "quick_gelu"]
    norm_eps: float
    antialias: bool
    """How the family's own code resizes position embeddings."""
    mean: list[float]
    std: list[float]

    has_tokens: ClassVar[bool] = True

    def describe(self) -> str:
        blocks = f"{self.depth} blocks of width {self.width}"
        return f"{blocks}, {self.grid**2} patches at {self.image_size} px"

    @property
    def grid(self) -> int:
        return self.image_size // self.patch_size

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

    def empty_vit(self) -> VisionTransformer:
        """On the meta device: shapes without memory."""
        norm: Any = partial(nn.LayerNorm, eps=self.norm_eps)
        with torch.device("meta"):
            return VisionTransformer(**self.timm_arguments(), norm_layer=norm, weight_init="skip")


@dataclass(frozen=True)
class Backbone:
    architecture: Architecture
    tensors: dict[str, Tensor]
    origin: Origin

    @cached_property
    def fingerprint(self) -> str:
        hasher = hashlib.sha256(json.dumps(asdict(self.architecture), sort_keys=True).encode())
        for name in sorted(self.tensors):
            hasher.update(name.encode())
            hasher.update(self.tensors[name].contiguous().numpy().data)
        return hasher.hexdigest()[:32]

    def resized(self, image_size: int) -> "Backbone":
        before = self.architecture
        if image_size == before.image_size:
            return self
        if image_size % before.patch_size:
            nearest = max(1, round(image_size / before.patch_size)) * before.patch_size
            raise InputError(
                f"backbone.image_size={image_size} is not a multiple of the patch size, "
                f"{before.patch_size}. Use {nearest}."
            )
        after = replace(before, image_size=image_size)
        embedding = self.tensors["pos_embed"]
        prefix, patches = embedding[:, : -(before.grid**2)], embedding[:, -(before.grid**2) :]
        square = patches.unflatten(1, (before.grid, before.grid)).permute(0, 3, 1, 2)
        square = nn.functional.interpolate(
            square, size=(after.grid, after.grid), mode="bicubic", antialias=before.antialias
        )
        embedding = torch.cat([prefix, square.flatten(2).transpose(1, 2)], dim=1)
        return Backbone(after, {**self.tensors, "pos_embed": embedding}, self.origin)

    def to_bytes(self) -> bytes:
        header = {
            "format": FORMAT,
            "architecture": asdict(self.architecture),
            **self.origin.stored(),
        }
        return pack_tensors(self.tensors, header)

    @classmethod
    def read(cls, file: Location) -> "Backbone":
        tensors, header = unpack_tensors(file.read_bytes(), file)
        if "architecture" not in header:
            raise InputError(f"{file} was not written by reap_ray as a backbone.")
        return cls.from_header(tensors, header, file)

    @classmethod
    def from_header(
        cls, tensors: dict[str, Tensor], header: dict[str, Any], file: Location
    ) -> "Backbone":
        check_format(header.pop("format"), FORMAT, file)
        return cls(Architecture(**header.pop("architecture")), tensors, Origin(**header))


def pack_tensors(tensors: dict[str, Tensor], header: dict[str, Any]) -> bytes:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(on_cpu, metadata={"reap": json.dumps(header)})


def unpack_tensors(data: bytes, file: Location) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        tensors = safetensors.torch.load(data)
    except SafetensorError as error:
        raise InputError(f"{file} is damaged ({error}). Copy or download it again.") from None
    # safetensors reads metadata from paths only, and this file may lie on an object store.
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__")
    return tensors, json.loads((metadata or {}).get("reap", "{}"))
