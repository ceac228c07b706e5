"""Whether a method's noise suits a backbone."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.common.draws import Draws
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.methods.reap.perturbation import PerturbedEncoder

# Between DINOv2, which the paper's noise erases, and a supervised ViT-B/16, which it does not.
_ERASED = 0.25
_ERASED_BY_REGISTERS = 0.5


@dataclass(frozen=True, kw_only=True)
class Effect:
    token_rms: float
    noise_std: float
    cosine: float
    """Of the perturbed CLS feature to the clean one."""
    registers_cosine: float
    """The same with the registers alone."""

    def __str__(self) -> str:
        return (
            f"patch tokens have RMS {self.token_rms:.2f} against τ = {self.noise_std:g}; features "
            f"keep a cosine of {self.cosine:.2f} ({self.registers_cosine:.2f} with registers alone)"
        )

    @property
    def warning(self) -> str | None:
        if self.cosine >= _ERASED and self.registers_cosine >= _ERASED_BY_REGISTERS:
            return None
        return (
            f"This perturbation erases the backbone's features (cosine {self.cosine:.2f}), so "
            "accuracy falls for some hundreds of steps before it recovers. A lower τ seldom helps. "
            "Train for over 1,000 steps. On DINOv2, also set backbone.average=0.5, as the "
            "`recommended` job does. For a shorter run, start from the `dinov2` job, which has "
            "method.fill=drop."
        )


@torch.no_grad()
def measure_perturbation(encoder: Encoder, images: Tensor, **method: Any) -> Effect:
    """On `images` [n, 3, size, size]. `method` takes the keys of a job's method section."""
    encoder = as_vit(encoder, "The perturbation check needs")
    config = with_values(Job(), {"method": method}).method
    draws = Draws.for_rows(torch.arange(len(images)), "perturbation check").to(encoder.device)
    clean = encoder(images)

    def cosine(**changes: Any) -> float:
        perturbed = PerturbedEncoder(encoder, config.model_copy(update=changes))
        return float(F.cosine_similarity(perturbed(images, draws), clean).mean())

    return Effect(
        token_rms=float(encoder.embed(images)[:, encoder.prefix_length :].square().mean().sqrt()),
        noise_std=config.noise_std,
        cosine=cosine(),
        registers_cosine=cosine(replace_ratio=0.0),
    )
