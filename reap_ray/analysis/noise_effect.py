"""Whether a method's noise suits a backbone."""

import math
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
_STEPS_TO_RECOVER, _STEPS_IF_FADED = 1000, 600  # docs/results.md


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
    def erases_features(self) -> bool:
        return self.cosine < _ERASED or self.registers_cosine < _ERASED_BY_REGISTERS

    def warning_for(self, job: Job, steps_per_epoch: int) -> str | None:
        """Of a job that would end before its accuracy has recovered."""
        needed = _STEPS_IF_FADED if job.method.fade_in_steps else _STEPS_TO_RECOVER
        planned = job.train.epochs * steps_per_epoch
        if not self.erases_features or planned >= needed:
            return None
        outcome = "this job will probably keep its starting weights"
        fixes = [f"Set train.epochs={math.ceil(needed / steps_per_epoch)}"]
        if 1 not in job.backbone.shares:
            outcome = "this job may end below its starting weights"
            fixes.append("backbone.average=auto, which keeps those if they are better")
        fixes.append("start from the `dinov2` job, which perturbs less")
        return (
            f"This perturbation erases the backbone's features (cosine {self.cosine:.2f}), and "
            f"accuracy takes about {needed:,} steps to recover. With {planned:,} planned, "
            f"{outcome}. {', or '.join(fixes)}."
        )


@torch.no_grad()
def measure_perturbation(encoder: Encoder, images: Tensor, **method: Any) -> Effect:
    """How far REAP moves the features of `images` [n, 3, size, size].

    `method` takes the keys of a job's method section.
    """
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
