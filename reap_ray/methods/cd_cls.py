"""CD-CLS (Zou et al., NeurIPS 2024): domain tokens absorb what the CLS token would learn."""

import torch
from pydantic import NonNegativeFloat
from torch import nn
from torch.nn import functional as F

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError
from reap_ray.config.schema import Job
from reap_ray.methods.base import Batch, Context, Setup, StepOutput, regrouped
from reap_ray.methods.supervised import Supervised

_CLS_STD = 0.02
_DOMAIN_STD = 0.009


class CdCls(Supervised):
    class Config(Supervised.Config):
        orthogonality: NonNegativeFloat = 100.0
        """Weight of the mean absolute cosine between the CLS token and the domain tokens."""
        token_lr: NonNegativeFloat = 1e-5
        """Rate of the domain tokens."""

    needs_tokens = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        cls_token = as_vit(self.encoder, "CD-CLS needs").vit.cls_token.requires_grad_(False)
        draws = Draws.for_rows(torch.arange(setup.classes), setup.job.seed, "cd-cls")
        cls_token.copy_(_CLS_STD * draws[:1].normal("cls", cls_token.shape[-1]))
        self.domain_tokens = nn.Parameter(_DOMAIN_STD * draws.normal("domain", cls_token.shape[-1]))

    def forward(self, batch: Batch, context: Context) -> StepOutput:
        encoder = as_vit(self.encoder, "CD-CLS needs")
        tokens = encoder.embed(batch.images)
        with_domain = tokens[:, :1] + self.domain_tokens[batch.labels, None]
        features = encoder.features(torch.cat([with_domain, tokens[:, 1:]], dim=1))
        overlap = F.cosine_similarity(self.domain_tokens, encoder.vit.cls_token[0]).abs().mean()
        loss, metrics = self.classify(features, batch.labels)
        penalty = self.config.orthogonality * overlap
        return StepOutput(loss + penalty, {**metrics, "token_cosine": overlap})

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return regrouped(super().parameter_groups(), "tokens", self.domain_tokens)

    def learning_rates(self) -> dict[str, float]:
        return super().learning_rates() | {"tokens": self.config.token_lr}

    @classmethod
    def check_backbone(cls, job: Job, backbone: Backbone) -> None:
        super().check_backbone(job, backbone)
        if "cls_token" not in backbone.tensors:
            raise InputError(
                f"CD-CLS works on the CLS token, and {backbone.origin.weights} has none. "
                "Choose another method or backbone."
            )
