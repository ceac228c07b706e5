"""Everything that training changes. The step alone fixes the data position and random state."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.draws import Draws
from reap_ray.config.schema import Job
from reap_ray.methods.reap.perturbation import PerturbedEncoder, with_learnable_registers


class SourceModel(nn.Module):
    def __init__(self, backbone: Backbone, job: Job, classes: int) -> None:
        super().__init__()
        encoder = Encoder(with_learnable_registers(backbone, job.method, job.seed))
        self.perturbed = PerturbedEncoder(encoder, job.method)
        width = backbone.architecture.width
        self.classifier = nn.Linear(width, classes)
        # torch's own initial range, from the job's seed.
        start = Draws.for_rows(torch.arange(classes), job.seed, "classifier").uniform("", width)
        self.classifier.weight.data = (2 * start - 1) * width**-0.5
        nn.init.zeros_(self.classifier.bias)

    @property
    def encoder(self) -> Encoder:
        return self.perturbed.encoder

    def forward(self, images: Tensor, draws: Draws, kept: int, progress: float) -> Tensor:
        return self.classifier(self.perturbed(images, draws, kept, progress)).float()


@dataclass
class TrainState:
    model: SourceModel
    optimizer: torch.optim.Optimizer
    window: Tensor
    """Sums of loss, accuracy, replaced share and steps since the last point of the curves."""
    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def fresh(
        cls, backbone: Backbone, job: Job, classes: int, device: torch.device
    ) -> "TrainState":
        model, train = SourceModel(backbone, job, classes).to(device), job.train
        slow: list[Tensor] = []
        fast: list[Tensor] = []
        for name, parameter in model.named_parameters():
            is_new = name.startswith("classifier") or name.endswith("learned_registers")
            (fast if is_new else slow).append(parameter)
        optimizer = (torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam)(
            [{"params": slow, "lr": train.backbone_lr}, {"params": fast, "lr": train.head_lr}],
            weight_decay=train.weight_decay,
            fused=True,
        )
        return cls(model, optimizer, torch.zeros(4, device=device))

    def is_finite(self) -> bool:
        checks = [values.isfinite().all() for values in (self.window, *self.model.parameters())]
        return bool(torch.stack(checks).all())

    def snapshot(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {"window": self.window}
        tensors |= {f"model/{name}": value for name, value in self.model.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best_weights.items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        return tensors, {"step": self.step, "history": self.history, "best": self.best}

    def restore(self, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in under("optimizer/").items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value.clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.model.load_state_dict(under("model/"))
        self.window.copy_(tensors["window"])
        self.best_weights = under("best/")
        self.step, self.history, self.best = header["step"], header["history"], header["best"]
