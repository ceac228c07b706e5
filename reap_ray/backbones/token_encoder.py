"""A ViT run block by block, so that tokens can be added, dropped or changed on the way."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reap_ray.backbones.architecture import VitArchitecture
from reap_ray.backbones.backbone import LEARNED_REGISTERS, Backbone
from reap_ray.backbones.blocks import Attend, compile_run_block, fused_attention, run_block
from reap_ray.backbones.encoder import Encoder, Stage, evenly_spaced


class TokenEncoder(Encoder):
    """A timm ViT, with any registers that were learned on the source.

    Tokens are ordered CLS, the backbone's own registers, learned registers, patches, extras.
    A caller that drops or reorders patches passes `patches` [batch, k]: the indices of those that
    follow the prefix. The tokens after them have no position, and are never pooled.
    """

    architecture: VitArchitecture

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        tensors = dict(backbone.tensors)
        learned = tensors.pop(LEARNED_REGISTERS, None)
        self.learned_registers = None if learned is None else nn.Parameter(learned.clone())
        self.vit: Any = self.build(tensors)
        self.reads_cls = self.vit.global_pool == "token" and not hasattr(self.vit, "dist_token")
        self._run_block: Callable[..., Tensor] = run_block
        self.eval()

    @property
    def has_cls(self) -> bool:
        return self.vit.cls_token is not None

    @property
    def prefix_length(self) -> int:
        learned = 0 if self.learned_registers is None else self.learned_registers.shape[1]
        return self.vit.num_prefix_tokens + learned

    def compile_blocks(self) -> None:
        """Blocks share one graph, so this compiles in a fraction of a whole model's time."""
        self._run_block = compile_run_block()

    def forward(self, images: Tensor, extra: Tensor | None = None) -> Tensor:
        return self.features(_joined(self.embed(images), extra))

    def stages(self, images: Tensor, count: int, extra: Tensor | None = None) -> list[Stage]:
        return self.stages_after(0, _joined(self.embed(images), extra), count)

    def stages_after(self, done: int, tokens: Tensor, count: int) -> list[Stage]:
        """Those of the `count` stages that lie beyond the `done` blocks that made `tokens`."""
        stages = []
        for index in evenly_spaced(self.architecture.depth, count):
            if index >= done:
                tokens = self.run_blocks(tokens, range(done, index + 1), whole=True)
                done = index + 1
                stages.append(self.stage(tokens, done))
        by_attention = getattr(self.vit, "attn_pool", None) is not None
        last = stages[-1]._replace(summary=self.pool(tokens), by_attention=by_attention)
        return [*stages[:-1], last]

    def stage(self, tokens: Tensor, done: int) -> Stage:
        # A model that normalises only after pooling has no final norm to use.
        is_final = done == self.architecture.depth and not isinstance(self.vit.norm, nn.Identity)
        normed = self.vit.norm(tokens) if is_final else F.layer_norm(tokens, tokens.shape[-1:])
        patches = normed[:, self.prefix_length : self.prefix_length + self.architecture.grid**2]
        summary = normed[:, 0] if self.has_cls else patches.mean(dim=1)
        return Stage(summary.float(), patches.float(), f"block {done}")

    def embed(self, images: Tensor) -> Tensor:
        """The first block's input, [batch, prefix + patches, width]."""
        tokens = self.embed_patches(self.normalise(images))
        if self.learned_registers is not None:
            own = self.vit.num_prefix_tokens
            learned = self.learned_registers[0].expand(tokens.shape[0], -1, -1)
            tokens = torch.cat([tokens[:, :own], learned, tokens[:, own:]], dim=1)
        return self.vit.norm_pre(tokens)

    def embed_patches(self, images: Tensor) -> Tensor:
        """The model's own prefix and the patches, with any added positions."""
        return self.vit._pos_embed(self.vit.patch_embed(images))

    def block_arguments(self, index: int, length: int, patches: Tensor | None) -> dict[str, Any]:
        """What a block takes beside its `length` tokens."""
        return {}

    def run_blocks(
        self,
        tokens: Tensor,
        blocks: range,
        *,
        key_bias: Tensor | None = None,
        attend: Attend = fused_attention,
        before_block: Callable[[int, Tensor], Tensor] | None = None,
        patches: Tensor | None = None,
        whole: bool = False,
    ) -> Tensor:
        """Unless `whole`, the last block returns just the CLS row if nothing reads the others."""
        for index in blocks:
            if index and self.learned_registers is not None and len(self.learned_registers) > 1:
                fresh = self.learned_registers[index].expand(tokens.shape[0], -1, -1)
                own = self.vit.num_prefix_tokens
                tokens = torch.cat([tokens[:, :own], fresh, tokens[:, self.prefix_length :]], dim=1)
            if before_block:
                tokens = before_block(index, tokens)
            cls_only = self.reads_cls and not whole and index == self.architecture.depth - 1
            arguments = self.block_arguments(index, tokens.shape[1], patches)
            block = self.vit.blocks[index]
            tokens = self._run_block(block, tokens, cls_only, key_bias, attend, **arguments)
        return tokens

    def features(self, tokens: Tensor, first_block: int = 0, **options: Any) -> Tensor:
        """The remaining blocks, then `pool`. `options` go to `run_blocks`."""
        tokens = self.run_blocks(tokens, range(first_block, self.architecture.depth), **options)
        return self.pool(tokens, options.get("patches"))

    def pool(self, tokens: Tensor, patches: Tensor | None = None) -> Tensor:
        """The last block's output to the feature, as the model itself does it, in float32."""
        if self.reads_cls:
            tokens = tokens[:, :1]
        else:
            count = self.architecture.grid**2 if patches is None else patches.shape[1]
            own, first = tokens[:, : self.vit.num_prefix_tokens], self.prefix_length
            tokens = torch.cat([own, tokens[:, first : first + count]], dim=1)
        return self.vit.forward_head(self.vit.norm(tokens), pre_logits=True).float()


def _joined(tokens: Tensor, extra: Tensor | None) -> Tensor:
    return tokens if extra is None else torch.cat([tokens, extra], dim=1)


def as_vit(encoder: Encoder, what_needs: str) -> TokenEncoder:
    if not isinstance(encoder, TokenEncoder):
        raise encoder.not_a_vit(what_needs)
    return encoder
