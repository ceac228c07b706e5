"""timm's other ViTs with added positions: SigLIP, distilled DeiT, DINOv2 giant and so on."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from reap_ray.backbones.architecture import DEFAULT_IMAGE_SIZE, VitArchitecture
from reap_ray.backbones.families.timm_model import TimmModel
from reap_ray.backbones.token_encoder import TokenEncoder


@dataclass(frozen=True, kw_only=True)
class TimmVit(VitArchitecture, TimmModel):
    family = "timm-vit"

    @classmethod
    def accepts(cls, model: Any) -> bool:
        import timm

        # A subclass may have a forward pass of its own.
        return type(model) in (
            timm.models.VisionTransformer,
            timm.models.VisionTransformerDistilled,
        )

    @classmethod
    def shape_of(cls, model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        size = model.patch_embed.img_size[-1]
        return {
            "image_size": size,
            "patch_size": model.patch_embed.feat_ratio(),
            "width": model.embed_dim,
            "depth": len(model.blocks),
            "arguments": arguments | {"img_size": size},
        }

    @property
    def usual_image_size(self) -> int:
        return self.image_size if DEFAULT_IMAGE_SIZE % self.patch_size else DEFAULT_IMAGE_SIZE

    def encoder_class(self) -> type[TokenEncoder]:
        return TokenEncoder

    def resized(self, tensors: dict[str, Tensor], size: int) -> tuple[Self, dict[str, Tensor]]:
        self.check_size(size)
        return super().resized(tensors, size)
