"""The encoder as source training sees it: patches replaced, random registers appended."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from reap_ray.backbones.architecture import VitArchitecture
from reap_ray.backbones.backbone import LEARNED_REGISTERS, Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError
from reap_ray.config.plugins import load_plugin
from reap_ray.config.source_stage import MethodConfig
from reap_ray.methods.reap.own_rules import OwnRule
from reap_ray.methods.reap.patches import Patches, patchify, take_rows
from reap_ray.methods.reap.selection import (
    RULES,
    built_in_scores,
    rank_patches,
    share_of,
    threshold_kept,
)

FILLS = ("noise", "drop")
_FADED_OUT = -8.0  # on the attention logits: 150 noise tokens then weigh a twentieth of one


def load_rules(method: MethodConfig) -> tuple[OwnRule | None, OwnRule | None]:
    """The selection rule and the fill, each None if it is built in."""
    select = load_plugin("method.selection", method.selection, method.selection_args, RULES)
    fill = load_plugin("method.fill", method.fill, method.fill_args, FILLS)
    return (
        OwnRule(method.selection, select) if select else None,
        OwnRule(method.fill, fill) if fill else None,
    )


def _depth(backbone: Backbone) -> int:
    assert isinstance(backbone.architecture, VitArchitecture)
    return backbone.architecture.depth


def _learnable_shape(backbone: Backbone, method: MethodConfig) -> tuple[int, int] | None:
    if method.register_kind != "learnable" or not method.registers:
        return None
    return _depth(backbone) if method.register_depth == "deep" else 1, method.registers


def check_fit(backbone: Backbone, method: MethodConfig) -> None:
    if method.block >= _depth(backbone):
        raise InputError(
            f"method.block={method.block}, but the backbone's blocks are numbered "
            f"0 to {_depth(backbone) - 1}."
        )
    present, wanted = backbone.tensors.get(LEARNED_REGISTERS), _learnable_shape(backbone, method)
    if present is not None and wanted and present.shape[:2] != wanted:
        raise InputError(
            f"The weights already have {present.shape[1]} learned registers in {len(present)} "
            "layer(s). Make method.registers and method.register_depth match."
        )


def with_learnable_registers(backbone: Backbone, method: MethodConfig, seed: int) -> Backbone:
    """`backbone` with the registers that `method` learns on the source, if it lacks them."""
    if (shape := _learnable_shape(backbone, method)) is None:
        return backbone
    draws = Draws.for_rows(torch.arange(shape[0]), seed, "learnable registers")
    fresh = draws.normal("start", shape[1], backbone.architecture.width) * method.noise_std
    return replace(backbone, tensors={LEARNED_REGISTERS: fresh, **backbone.tensors})


class PerturbedEncoder(nn.Module):
    def __init__(self, encoder: Encoder, method: MethodConfig) -> None:
        super().__init__()
        self.encoder, self.method = as_vit(encoder, "REAP needs"), method
        self.patch_count = self.encoder.architecture.grid**2
        self._least_kept = 0 if self.encoder.reads_cls else 1  # something to pool
        self._select, self._fill = load_rules(method)
        replaces = self.counts_per_batch or self.fixed_kept < self.patch_count
        has_noise = method.random_registers > 0 or (replaces and method.fill != "drop")
        self.tau = nn.Parameter(
            torch.tensor(method.noise_std, device=encoder.device),
            requires_grad=method.learn_noise_std and has_noise,
        )

    @property
    def counts_per_batch(self) -> bool:
        return self.method.selection == "threshold" and self.method.replace_ratio > 0

    @property
    def fixed_kept(self) -> int:
        return max(self._least_kept, share_of(self.patch_count, 1 - self.method.replace_ratio))

    def kept_count(self, images: Tensor, draws: Draws) -> int:
        """Patches that each image keeps. Only the threshold rule looks at the batch for this."""
        if not self.counts_per_batch:
            return self.fixed_kept
        return max(self._least_kept, int(threshold_kept(self._pixels(images), draws, self.method)))

    def forward(
        self,
        images: Tensor,
        draws: Draws,
        kept: int | None = None,
        progress: float = 1.0,
        faded_in: float = 1.0,
    ) -> Tensor:
        """[batch, 3, size, size] to [batch, width]. Pass `kept` if `images` is part of a batch."""
        encoder, method = self.encoder, self.method
        images = encoder.normalise(images)
        kept = self.kept_count(images, draws) if kept is None else kept
        tokens = encoder.run_blocks(encoder.embed(images), range(method.block))
        parts, placed = [tokens], None
        if kept < self.patch_count:
            patches, order = self.rank(images, tokens, draws, progress)
            replaced, remaining = order.split([self.patch_count - kept, kept], dim=1)
            parts = [tokens[:, : encoder.prefix_length], take_rows(patches.tokens, remaining)]
            placed = remaining
            if self._fill:
                parts.append(self._own_fill(replace(patches, replaced=replaced)))
                placed = torch.cat([remaining, replaced], dim=1)

        noise_patches = self.patch_count - kept if method.fill == "noise" else 0
        wanted = method.random_registers + noise_patches
        drawn = min(wanted, method.noise_tokens or wanted)
        if drawn:
            parts.append(self._noise(draws, "noise", drawn))
        tokens = torch.cat(parts, dim=1)

        key_bias = None
        # Each noise token stands for wanted / drawn of them.
        if drawn and (bias := math.log(wanted / drawn) + _FADED_OUT * (1 - faded_in)):
            key_bias = tokens.new_zeros(1, 1, 1, tokens.shape[1])
            key_bias[..., -drawn:] = bias

        def redraw_registers(block: int, tokens: Tensor) -> Tensor:
            if block == method.block:
                return tokens
            fresh = self._noise(draws, f"block {block}", method.registers)
            return torch.cat([tokens[:, : -method.registers], fresh], dim=1)

        is_deep = method.register_depth == "deep" and method.random_registers > 0
        hook = redraw_registers if is_deep else None
        return encoder.features(
            tokens, method.block, key_bias=key_bias, before_block=hook, patches=placed
        )

    def rank(
        self, images: Tensor, tokens: Tensor, draws: Draws, progress: float
    ) -> tuple[Patches, Tensor]:
        """The patches, and their indices [batch, L] with the first to be replaced first."""
        patches = Patches(
            pixels=self._pixels(images),
            tokens=tokens[:, self.encoder.prefix_length :],
            draws=draws,
            noise_std=self.tau.abs(),
            progress=progress,
            replaced=draws.keys.new_empty(len(images), 0),
            encoder=self.encoder,
        )
        if self._select is None:
            return patches, rank_patches(built_in_scores(patches.pixels, draws, self.method), draws)
        return patches, rank_patches(self._select(patches, patches.pixels.shape[:2]), draws)

    def _own_fill(self, patches: Patches) -> Tensor:
        assert self._fill is not None
        filled = self._fill(patches, (*patches.replaced.shape, patches.tokens.shape[-1]))
        # DDP waits for a gradient on τ, whether or not this fill used it.
        return filled + 0 * self.tau

    def _noise(self, draws: Draws, stream: str, count: int) -> Tensor:
        return draws.normal(stream, count, self.encoder.architecture.width) * self.tau.abs()

    def _pixels(self, images: Tensor) -> Tensor:
        return patchify(self.encoder.normalise(images), self.encoder.architecture.patch_size)
