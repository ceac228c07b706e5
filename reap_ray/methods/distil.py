"""A student learns a teacher's probabilities, which a `distil` job gives as the batch's labels."""

from torch import Tensor, nn
from torch.nn import functional as F

from reap_ray.methods.base import Setup, StepOutput
from reap_ray.methods.supervised import Supervised


class Distil(Supervised):
    has_teacher = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        nn.init.zeros_(self.classifier.weight)  # or its noise would be the backbone's first lesson

    def classify(self, features: Tensor, labels: Tensor, **metrics: float) -> StepOutput:
        logits = self.classifier(features).float()
        loss = F.kl_div(logits.log_softmax(dim=1), labels, reduction="none").sum(dim=1)
        agrees = logits.argmax(dim=1) == labels.argmax(dim=1)
        return StepOutput(loss, {"agreement": 100.0 * agrees, **metrics})

    def loss_warning(self, loss: float) -> None:
        """The job itself finds out whether training helped."""
