"""Plain fine-tuning on the source: a linear classifier over its classes, on any backbone."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reap_ray.common.draws import Draws
from reap_ray.methods.base import Batch, Context, Method, Setup, StepOutput

_NEAR_CHANCE, _ABOVE_CHANCE = 0.97, 1.1


def linear_classifier(width: int, setup: Setup) -> nn.Linear:
    classifier = nn.Linear(width, setup.classes)
    # torch's own initial range, from numbers that no release of torch changes.
    draws = Draws.for_rows(torch.arange(setup.classes), setup.job.seed, "classifier")
    classifier.weight.data = (2 * draws.uniform("", width) - 1) * width**-0.5
    nn.init.zeros_(classifier.bias)
    return classifier


class Supervised(Method):
    class Config(Method.Config):
        train_mode: bool = False
        """Let BatchNorm use and track the statistics of each micro-batch."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.encoder_in_train_mode = self.config.train_mode
        self.uses_every_parameter = self.encoder.architecture.uses_every_parameter
        self.classifier = linear_classifier(self.encoder.feature_width, setup)

    def forward(self, batch: Batch, context: Context) -> StepOutput:
        return self.classify(self.encoder(batch.images), batch.labels)

    def classify(self, features: Tensor, labels: Tensor, **metrics: float) -> StepOutput:
        logits, smoothing = self.classifier(features).float(), self.job.train.label_smoothing
        loss = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        return StepOutput(loss, {"accuracy": 100.0 * (logits.argmax(dim=1) == labels), **metrics})

    def loss_warning(self, loss: float) -> str | None:
        chance = math.log(self.classifier.out_features)
        if loss <= _NEAR_CHANCE * chance:
            return None
        if loss > _ABOVE_CHANCE * chance:
            return (
                f"The training loss, {loss:.2f}, is worse than guessing ({chance:.2f}). If it does "
                "not fall with more epochs, lower train.head_lr and train.backbone_lr."
            )
        return (
            f"The training loss, {loss:.2f}, is still at chance ({chance:.2f}). If it stays there, "
            f"{self.advice_at_chance()}"
        )

    def advice_at_chance(self) -> str:
        return "try higher rates or more epochs."
