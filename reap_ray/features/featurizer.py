"""Pixels to features: a backbone with its views, readout and precision."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from reap_ray.backbones.encoder import Encoder, Readable
from reap_ray.backbones.rounding import at_precision
from reap_ray.backbones.split import Split
from reap_ray.config.target_stage import EvalConfig
from reap_ray.features.parts import Features
from reap_ray.features.readouts import READOUTS
from reap_ray.features.views import VIEWS
from reap_ray.runs.origin import Origin


class Featurizer(nn.Module):
    """Its weights must not change once it has been used, since it rounds them only once."""

    def __init__(
        self, encoder: Encoder, config: EvalConfig, registers: Tensor | None = None
    ) -> None:
        """`encoder` stays in float32. `registers` [E, count, width] come from fine-tuning."""
        super().__init__()
        self.encoder, self.config, self.views = encoder, config, VIEWS[config.views]
        self.registers = torch.empty(1, 0, 0) if registers is None else registers

    @cached_property
    def rounded(self) -> Encoder:
        return at_precision(self.encoder, self.config.precision)

    @cached_property
    def identity(self) -> tuple[str, EvalConfig, str]:
        """What decides its features, if it has no registers: weights, keys and kind of device."""
        weights = self.encoder.to_backbone(Origin(weights="")).fingerprint
        config = self.config.model_copy(update={"precision": self.rounded.precision})
        return weights, config, self.encoder.device.type

    def forward(
        self, pixels: Sequence[Tensor], episodes: Tensor | None = None, trunk_blocks: int = 0
    ) -> Features:
        """The mean over the views, each uint8 [batch, 3, size, size].

        With the registers of several episodes, `episodes` [batch] says whose each image is. With
        `trunk_blocks`, the views come as the tokens that `Split.trunk` made of them.
        """
        return Features.mean([self.read(view, episodes, trunk_blocks) for view in pixels])

    @torch.no_grad()
    def read(self, view: Tensor, episodes: Tensor | None = None, trunk_blocks: int = 0) -> Features:
        reader: Readable = self.rounded
        if trunk_blocks:
            reader = Split(self.rounded, trunk_blocks, self.rounded.precision)
        registers = None
        if self.registers.numel():
            own = self.registers if episodes is None else self.registers[episodes]
            registers = own.expand(view.shape[0], -1, -1)  # `len` would fix ONNX's batch size
        return READOUTS[self.config.readout](reader, view, registers)
