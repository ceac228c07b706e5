"""A ViT cut in two, so that tuning its last blocks need not repeat the first ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder, Stage, evenly_spaced
from reap_ray.backbones.token_encoder import TokenEncoder, as_vit
from reap_ray.common.arithmetic import autocast, without_tf32


@dataclass(frozen=True)
class Split:
    """Read like an encoder, but from what `trunk` made of the images.

    With no blocks in the trunk, that is the images themselves, and any encoder will do.
    """

    encoder: Encoder
    trunk_blocks: int
    precision: str

    def arithmetic(self) -> torch.autocast:
        return autocast(self.encoder.device, self.precision)

    @torch.no_grad()
    def trunk(self, images: Tensor, stages: int) -> Tensor:
        """[batch, depths, tokens, width]: the tokens at each stage in the trunk, and at its end."""
        kept, done = [], 0
        with self.arithmetic(), without_tf32(self.encoder.device):
            tokens = self._vit.embed(images)
            for depth in sorted({*self._early_depths(stages), self.trunk_blocks}):
                tokens, done = self._vit.run_blocks(tokens, range(done, depth), whole=True), depth
                kept.append(tokens)
        return torch.stack(kept, dim=1)

    def __call__(self, inputs: Tensor, extra: Tensor | None = None) -> Tensor:
        if not self.trunk_blocks:
            return self.encoder(inputs, extra)
        assert extra is None, "The trunk would have attended to them."
        return self._vit.features(inputs[:, -1], self.trunk_blocks)

    def stages(self, inputs: Tensor, count: int, extra: Tensor | None = None) -> list[Stage]:
        if not self.trunk_blocks:
            return self.encoder.stages(inputs, count, extra)
        assert extra is None, "The trunk would have attended to them."
        depths = self._early_depths(count)
        early = [self._vit.stage(inputs[:, place], depth) for place, depth in enumerate(depths)]
        return early + self._vit.stages_after(self.trunk_blocks, inputs[:, -1], count)

    @property
    def _vit(self) -> TokenEncoder:
        return as_vit(self.encoder, "A split needs")

    def _early_depths(self, stages: int) -> list[int]:
        indices = evenly_spaced(self._vit.architecture.depth, stages)
        return [index + 1 for index in indices if index < self.trunk_blocks]
