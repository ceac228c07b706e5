"""timm's Eva class (DINOv3, EVA02, Perception Encoder), which rotates queries and keys."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.families.timm_vit import TimmVit
from reap_ray.backbones.token_encoder import TokenEncoder
from reap_ray.common.errors import InputError


class _FixedRotations(nn.Module):
    """timm would compute them on the CPU at each use, and wait while they are copied."""

    table: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.register_buffer("table", table, persistent=False)

    def get_embed(self, shape: object = None) -> Tensor:
        return self.table


class RopeEncoder(TokenEncoder):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        rope, grid = self.vit.rope, self.architecture.grid
        if rope is not None and not rope.state_dict():  # or else they train
            self.vit.rope = _FixedRotations(rope.get_embed(shape=(grid, grid)))

    def embed_patches(self, images: Tensor) -> Tensor:
        return self.vit._pos_embed(self.vit.patch_embed(images))[0]

    def block_arguments(self, index: int, length: int, patches: Tensor | None) -> dict[str, Any]:
        """Each patch keeps the rotation of its place. Other tokens, like CLS, are not rotated."""
        if self.vit.rope is None:
            return {}
        grid = self.architecture.grid
        if patches is None:
            patches = torch.arange(grid**2, device=self.device)[None]
        after = length - self.prefix_length - patches.shape[1]
        if after < 0:
            raise InputError("Some patches are missing. Pass patches= to say which are left.")
        # [heads or 1, patches, sines and cosines], then a last row that turns nothing.
        table = self.vit.rope.get_embed(shape=(grid, grid))
        table = table[index] if self.vit.rope_mixed else table[None]
        still = torch.ones_like(table[:, :1])
        still[..., : table.shape[-1] // 2] = 0
        learned = self.prefix_length - self.vit.num_prefix_tokens
        rows = F.pad(patches, (learned, after), value=grid**2)
        return {"rope": torch.cat([table, still], dim=1)[:, rows].transpose(0, 1)}


@dataclass(frozen=True, kw_only=True)
class RopeVit(TimmVit):
    family = "rope-vit"

    @classmethod
    def accepts(cls, model: Any) -> bool:
        import timm

        return type(model) is timm.models.Eva

    def encoder_class(self) -> type[RopeEncoder]:
        return RopeEncoder
