"""Everything that training changes. The step alone fixes the data position and random state."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.common.errors import InputError, name_some
from reap_ray.common.keys import derive_seed
from reap_ray.config.schema import Job
from reap_ray.methods import method_class
from reap_ray.methods.base import Method, Setup
from reap_ray.training.optimizers import build_optimizer, load_moments, named_moments


@dataclass
class TrainState:
    model: Method
    optimizer: torch.optim.Optimizer
    window: Tensor
    """The sum of each of `metrics` since the last point of the curves."""
    metrics: list[str] = field(default_factory=list)
    window_steps: int = 0
    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    """The latest points of the curves. The run folder has them all."""
    best: dict[str, float] | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def fresh(
        cls, backbone: Backbone, job: Job, classes: int, device: torch.device
    ) -> "TrainState":
        kind = method_class(job)
        kind.check_backbone(job, backbone)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(job.seed, "method"))
            model = kind(Setup(backbone, job, classes)).to(device).train()
        return cls(model, build_optimizer(model), torch.zeros(0, device=device))

    def count_step(self, metrics: list[str], values: Tensor) -> None:
        self.window = self.window + values if self.window_steps else values
        self.metrics = metrics
        self.window_steps += 1
        self.step += 1

    def take_means(self) -> dict[str, float]:
        """Of the steps since the last call."""
        steps, self.window_steps = self.window_steps, 0
        sums = zip(self.metrics, self.window.tolist(), strict=True)
        return {name: total / steps for name, total in sums}

    def is_finite(self) -> bool:
        loss = self.window[:1]
        checks = [values.isfinite().all() for values in (loss, *self.model.parameters())]
        return bool(torch.stack(checks).all())

    def snapshot(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        parts = {
            "model": self._model_tensors(),
            "optimizer": named_moments(self.optimizer),
            "best": self.best_weights,
        }
        tensors = {
            f"{part}/{name}": each for part, named in parts.items() for name, each in named.items()
        }
        return tensors | {"window": self.window}, {
            "step": self.step,
            "history": self.history,
            "best": self.best,
            "metrics": self.metrics,
            "window_steps": self.window_steps,
        }

    def restore(self, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        stored, present = (
            {(name, tensor.shape) for name, tensor in named.items()}
            for named in (under("model/"), self._model_tensors())
        )
        if changed := sorted({name for name, _ in stored ^ present}):
            raise InputError(
                f"The checkpoint does not fit {self.model.job.method.name} as it is now: they "
                f"differ in {name_some(changed)}. Undo that edit, or give the job a new name."
            )
        self.model.load_state_dict(under("model/"), strict=False)
        load_moments(self.optimizer, under("optimizer/"))
        self.window = tensors["window"].to(self.window.device, copy=True)
        self.metrics, self.window_steps = header["metrics"], header["window_steps"]
        self.best_weights = under("best/")
        self.step, self.history, self.best = header["step"], header["history"], header["best"]

    def _model_tensors(self) -> dict[str, Tensor]:
        """A tensor that several modules share goes by its first name alone."""
        first: dict[int, tuple[str, Tensor]] = {}
        for name, tensor in self.model.state_dict(keep_vars=True).items():
            first.setdefault(id(tensor), (name, tensor))
        return dict(first.values())
