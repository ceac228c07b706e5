"""Supervised training of the perturbed encoder."""

from torch import nn

from reap_ray.backbones.backbone import Backbone
from reap_ray.config.schema import Job
from reap_ray.methods.base import Batch, Context, Setup, StepOutput, regrouped
from reap_ray.methods.reap.perturbation import (
    PerturbedEncoder,
    check_fit,
    load_rules,
    with_learnable_registers,
)
from reap_ray.methods.supervised import Supervised
from reap_ray.runs.origin import Origin


class Reap(Supervised):
    needs_tokens = True
    reads_reap_keys = True

    def __init__(self, setup: Setup) -> None:
        job = setup.job
        backbone = with_learnable_registers(setup.backbone, job.method, job.seed)
        super().__init__(setup._replace(backbone=backbone))
        self.perturbed = PerturbedEncoder(self.encoder, job.method)

    def before_step(self, batch: Batch, context: Context) -> None:
        kept = self.perturbed.kept_count(batch.images, batch.draws)
        self._kept = context.largest(kept) if self.perturbed.counts_per_batch else kept

    def forward(self, batch: Batch, context: Context) -> StepOutput:
        fade_steps = self.job.method.fade_in_steps
        faded_in = min(1.0, context.step / fade_steps) if fade_steps else 1.0
        features = self.perturbed(batch.images, batch.draws, self._kept, context.progress, faded_in)
        replaced = 1 - self._kept / self.perturbed.patch_count
        return self.classify(features, batch.labels, replaced_share=replaced)

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return regrouped(super().parameter_groups(), "backbone", self.perturbed.tau)

    def advice_at_chance(self) -> str:
        config = self.job.method
        gentler = {
            "a lower method.replace_ratio": config.replace_ratio > 0,
            "method.fill=drop": config.replace_ratio > 0 and config.fill != "drop",
            "method.registers=0": config.registers > 0,
        }
        if not (changes := [change for change, applies in gentler.items() if applies]):
            return super().advice_at_chance()
        return (
            "train for more epochs, since REAP's noise can hold the loss there for some "
            f"hundreds of steps. Or perturb less, with {' or '.join(changes)}."
        )

    def readings(self) -> dict[str, float]:
        return {"tau": abs(self.perturbed.tau.item())}

    def to_backbone(self, origin: Origin) -> Backbone:
        return super().to_backbone(origin.updated(noise_std=self.readings()["tau"]))

    @classmethod
    def check(cls, job: Job) -> None:
        super().check(job)
        load_rules(job.method)

    @classmethod
    def check_backbone(cls, job: Job, backbone: Backbone) -> None:
        super().check_backbone(job, backbone)
        check_fit(backbone, job.method)
