"""Images to CLS features. Nothing here is random."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from reap_ray.backbones.backbone import LEARNED_REGISTERS, Backbone
from reap_ray.backbones.blocks import Attend, fused_attention, run_block
from reap_ray.backbones.sources import load_backbone
from reap_ray.config.source_stage import BackboneConfig
from reap_ray.runs.origin import Origin


class Stage(NamedTuple):
    """What one depth of the model makes of a batch, in float32."""

    summary: Tensor
    """[batch, width]: the CLS token or, without one, the pooled feature."""
    patches: Tensor
    """[batch, n, width]: the patch tokens, or the cells of a feature map."""
    name: str


def evenly_spaced(total: int, count: int) -> list[int]:
    """Up to `count` of the indices below `total`, ending with the last: 2, 5, 8, 11 of 12."""
    count = min(count, total)
    return [total * (part + 1) // count - 1 for part in range(count)]


class Encoder(nn.Module):
    """A timm ViT, with any registers that were learned on the source.

    Tokens are ordered CLS, the backbone's own registers, learned registers, patches, extras.
    """

    uses_every_parameter = True
    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.architecture = backbone.architecture
        tensors = {name: tensor.clone() for name, tensor in backbone.tensors.items()}
        learned = tensors.pop(LEARNED_REGISTERS, None)
        self.learned_registers = None if learned is None else nn.Parameter(learned)
        self.vit: Any = self.architecture.empty_vit()
        self.vit.load_state_dict(tensors, assign=True)
        for name in ("mean", "std"):
            values = torch.tensor(getattr(self.architecture, name)).view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)
        self._run_block = run_block

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def image_size(self) -> int:
        return self.architecture.image_size

    @property
    def feature_width(self) -> int:
        return self.architecture.width

    @property
    def takes_registers(self) -> bool:
        return True

    @property
    def prefix_length(self) -> int:
        """Tokens before the patches."""
        learned = 0 if self.learned_registers is None else self.learned_registers.shape[1]
        return 1 + self.architecture.own_registers + learned

    def compile_blocks(self) -> None:
        """Blocks share one graph, so this compiles in a fraction of a whole model's time."""
        self._run_block = torch.compile(run_block)

    def forward(self, images: Tensor, extra: Tensor | None = None) -> Tensor:
        """[batch, 3, size, size] to [batch, width]. `extra` [batch, n, width] joins the tokens.

        uint8 images are normalised here; float ones are taken as normalised.
        """
        tokens = self.embed(images)
        return self.features(tokens if extra is None else torch.cat([tokens, extra], dim=1))

    def stages(self, images: Tensor, count: int, extra: Tensor | None = None) -> list[Stage]:
        """`count` evenly spaced blocks, from one pass. The last one's summary is the feature."""
        depth, tokens, stages, done = self.architecture.depth, self.embed(images), [], 0
        patches = slice(self.prefix_length, tokens.shape[1])
        tokens = tokens if extra is None else torch.cat([tokens, extra], dim=1)
        for index in evenly_spaced(depth, count):
            tokens = self.run_blocks(tokens, range(done, index + 1), whole=True)
            done = index + 1
            normed = (
                self.vit.norm(tokens)
                if done == depth
                else nn.functional.layer_norm(tokens, tokens.shape[-1:])
            ).float()
            stages.append(Stage(normed[:, 0], normed[:, patches], f"block {done}"))
        return stages

    def normalise(self, images: Tensor) -> Tensor:
        images = images.to(self.device, non_blocking=True)
        return (images / 255 - self.mean) / self.std if images.dtype == torch.uint8 else images

    def embed(self, images: Tensor) -> Tensor:
        """The first block's input, [batch, prefix + patches, width]."""
        tokens = self.vit._pos_embed(self.vit.patch_embed(self.normalise(images)))
        if self.learned_registers is not None:
            own = 1 + self.architecture.own_registers
            learned = self.learned_registers[0].expand(len(tokens), -1, -1)
            tokens = torch.cat([tokens[:, :own], learned, tokens[:, own:]], dim=1)
        return self.vit.norm_pre(tokens)

    def run_blocks(
        self,
        tokens: Tensor,
        blocks: range,
        *,
        key_bias: Tensor | None = None,
        attend: Attend = fused_attention,
        before_block: Callable[[int, Tensor], Tensor] | None = None,
        whole: bool = False,
    ) -> Tensor:
        """Unless `whole`, the last block returns just the CLS row."""
        for index in blocks:
            if index and self.learned_registers is not None and len(self.learned_registers) > 1:
                fresh = self.learned_registers[index].expand(len(tokens), -1, -1)
                own = 1 + self.architecture.own_registers
                tokens = torch.cat([tokens[:, :own], fresh, tokens[:, self.prefix_length :]], dim=1)
            if before_block:
                tokens = before_block(index, tokens)
            is_last = not whole and index == self.architecture.depth - 1
            tokens = self._run_block(self.vit.blocks[index], tokens, is_last, key_bias, attend)
        return tokens

    def features(self, tokens: Tensor, first_block: int = 0, **options: Any) -> Tensor:
        """CLS after the final norm, in float32. `options` go to `run_blocks`."""
        tokens = self.run_blocks(tokens, range(first_block, self.architecture.depth), **options)
        return self.vit.norm(tokens[:, 0]).float()

    def to_backbone(self, origin: Origin) -> Backbone:
        tensors = {
            name.removeprefix("vit."): tensor.detach().to("cpu", copy=True)
            for name, tensor in self.state_dict().items()
        }
        return Backbone(self.architecture, tensors, origin)


def load_encoder(
    weights: str | os.PathLike[str], *, image_size: int | None = None, heads: int | None = None
) -> Encoder:
    """A timm name, a Hugging Face id, a file or a run's folder, as a module in eval mode."""
    config = BackboneConfig(weights=os.fspath(weights), image_size=image_size, heads=heads)
    return Encoder(load_backbone(config)).eval()
