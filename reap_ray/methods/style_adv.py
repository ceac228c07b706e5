"""StyleAdv (Fu et al., CVPR 2023): PMF's episodes, also seen in the style that does most harm."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from reap_ray.backbones.encoder import evenly_spaced
from reap_ray.backbones.token_encoder import TokenEncoder, as_vit
from reap_ray.methods.base import Batch, Context, Setup, StepOutput
from reap_ray.methods.pmf import Pmf
from reap_ray.methods.supervised import linear_classifier

_STAGES = 4
_FIRST_NUDGE = 16 / 255


class Style(NamedTuple):
    """Of each channel over an image's patch tokens, [batch, 1, width]."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, patches: Tensor) -> "Style":
        variance, mean = torch.var_mean(patches.float(), dim=1, keepdim=True)
        return cls(mean, (variance + 1e-5).sqrt())


class StyleAdv(Pmf):
    class Config(Pmf.Config):
        step_sizes: list[NonNegativeFloat] = Field([0.8, 0.08, 0.008], min_length=1)
        """Each stage's attack draws its size from these."""
        apply_share: float = Field(0.6, ge=0, le=1)
        """The chance that a stage's attacked style is used."""

    needs_tokens = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.classifier = linear_classifier(self.encoder.feature_width, setup)
        last_blocks = evenly_spaced(self._vit.architecture.depth, _STAGES)
        self._stages = [range(a + 1, b + 1) for a, b in pairwise([-1, *last_blocks])]

    @property
    def _vit(self) -> TokenEncoder:
        return as_vit(self.encoder, "StyleAdv needs")

    def forward(self, batch: Batch, context: Context) -> StepOutput:
        tokens = self._vit.run_blocks(self._vit.embed(batch.images), self._stages[0])
        styles = self.attack(tokens.detach(), batch.labels, context)
        chances = context.step_draws.uniform("applied styles", len(styles))[0].tolist()
        applied = [
            style if chance < self.config.apply_share else None
            for style, chance in zip(styles, chances, strict=True)
        ]
        features = self.features(tokens, 0, [])
        clean, attacked = map(self.episode_logits, (features, self.features(tokens, 0, applied)))
        divergence = F.kl_div(
            attacked.log_softmax(1), clean.log_softmax(1), reduction="batchmean", log_target=True
        )
        (loss, metrics), attacked_loss = self.judge(clean), self.judge(attacked).loss
        return StepOutput(
            loss + attacked_loss + divergence + self.source_loss(features, batch.labels),
            {**metrics, "clean_loss": loss, "attacked_loss": attacked_loss},
        )

    def attack(self, tokens: Tensor, labels: Tensor, context: Context) -> list[Style]:
        """A style for the output of each stage but the last. `tokens` are the first's output."""
        sizes, styles = self.config.step_sizes, list[Style]()
        picks = context.step_draws.integers("attack sizes", len(self._stages) - 1)[0].tolist()
        for stage, pick in enumerate(picks):
            if stage:
                restyled = self._restyled(tokens, styles[-1])
                tokens = self._vit.run_blocks(restyled, self._stages[stage]).detach()
            own = Style.of(tokens[:, self._vit.prefix_length :])
            style = Style(*((part + _FIRST_NUDGE).requires_grad_() for part in own))
            loss = self.source_loss(self.features(tokens, stage, [style]), labels)
            steps = (sizes[pick % len(sizes)] * g.sign() for g in torch.autograd.grad(loss, style))
            styles.append(Style(*(p.detach() + step for p, step in zip(style, steps, strict=True))))
        return styles

    def features(self, tokens: Tensor, stage: int, styles: Sequence[Style | None]) -> Tensor:
        """From the output of `stage`. It and the following ones take `styles` in turn."""
        left = iter(styles)
        for blocks in self._stages[stage + 1 :]:
            tokens = self._vit.run_blocks(self._restyled(tokens, next(left, None)), blocks)
        return self._vit.pool(tokens)

    def source_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        smoothing = self.job.train.label_smoothing
        return F.cross_entropy(self.classifier(features).float(), labels, label_smoothing=smoothing)

    def _restyled(self, tokens: Tensor, style: Style | None) -> Tensor:
        if style is None:
            return tokens
        prefix, patches = tokens.tensor_split([self._vit.prefix_length], dim=1)
        own = Style.of(patches)
        return torch.cat([prefix, (patches - own.mean) / own.std * style.std + style.mean], dim=1)
