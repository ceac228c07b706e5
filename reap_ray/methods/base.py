"""What a source method is, and what the training loop hands it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from reap_ray.backbones.backbone import LEARNED_REGISTERS, Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.lora import add_lora, lora_parameters
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError
from reap_ray.config.fields import Section
from reap_ray.config.plugins import validate_arguments
from reap_ray.config.schema import Job
from reap_ray.methods.samplers import Sampler, Shuffled
from reap_ray.runs.origin import Origin


class Setup(NamedTuple):
    backbone: Backbone
    job: Job
    classes: int
    """Of the source."""


class Batch(NamedTuple):
    images: Tensor
    """uint8 [n, 3, size, size]."""
    labels: Tensor
    """[n] classes of the source, or a teacher's [n, classes] probabilities."""
    keys: Tensor
    """[n], behind `draws`."""

    @property
    def draws(self) -> Draws:
        """Random numbers keyed by image: `draws.normal("name", 5)` is [n, 5]."""
        return Draws(self.keys)


@dataclass(frozen=True, kw_only=True)
class Context:
    step: int
    epoch: int
    progress: float
    """The share of training that is done, from 0 to 1."""
    seed: int
    largest: Callable[[int], int]
    """The largest of a number over the workers, all of which must ask in `before_step`."""

    @property
    def step_draws(self) -> Draws:
        """One row on the CPU, which all workers and micro-batches of this step share."""
        return Draws.for_rows(torch.tensor([self.step]), self.seed, "step")

    @property
    def epoch_draws(self) -> Draws:
        """The same, for the whole epoch."""
        return Draws.for_rows(torch.tensor([self.epoch]), self.seed, "epoch")


class StepOutput(NamedTuple):
    """What a method's `forward` returns: its loss, and any metrics to log."""

    loss: Tensor
    """The mean over the batch, or the values to take the mean of."""
    metrics: Mapping[str, Tensor | float] = {}
    """Averaged likewise, and logged as `train/<name>`. Every step gives the same names."""


def regrouped(
    groups: dict[str, list[nn.Parameter]], name: str, *moved: nn.Parameter
) -> dict[str, list[nn.Parameter]]:
    """`groups`, with these parameters at the front of the one that is named."""
    leaving = set(moved)
    rest = {key: [each for each in group if each not in leaving] for key, group in groups.items()}
    return rest | {name: [*moved, *rest.get(name, [])]}


class Method(nn.Module):
    """A way to train `self.encoder` on the source. Only `forward` must be written.

    Parameters and buffers are trained and checkpointed; other attributes are not. torch's
    generator is seeded from the job before `__init__` and before each step.
    """

    class Config(Section):
        """The keys of `method.args`. Subclass it to add some."""

    needs_tokens: ClassVar[bool] = False
    """Whether it calls `embed`, `run_blocks` or `features`, which only a ViT has."""
    has_teacher: ClassVar[bool] = False
    """Whether it is for the `distil` job, whose labels are [n, classes] probabilities."""
    reads_reap_keys: ClassVar[bool] = False
    encoder_in_train_mode = False
    """False keeps BatchNorm's stored statistics, so that splitting a batch changes nothing."""
    uses_every_parameter = False
    """True spares several workers the search for parameters that got no gradient."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.job, self.config = setup.job, self.read_config(setup.job)
        self.encoder = Encoder(setup.backbone)
        if rank := self.job.train.lora_rank:
            timm_model = as_vit(self.encoder, "train.lora_rank needs").vit.requires_grad_(False)
            add_lora(timm_model.blocks, rank, seed=self.job.seed)

    def forward(self, batch: Batch, context: Context) -> StepOutput:
        """The loss of a micro-batch. Those of one step are weighted by their sizes."""
        raise InputError(f"{self.job.method.name} must define forward(self, batch, context).")

    def before_step(self, batch: Batch, context: Context) -> None:
        """Sees this worker's whole share of the batch, before it is cut into micro-batches."""

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """Each parameter that trains, under the name of its rate."""
        groups: dict[str, list[nn.Parameter]] = {"backbone": [], "head": []}
        for name, parameter in self.named_parameters():
            pretrained = name.startswith("encoder.") and not name.endswith(LEARNED_REGISTERS)
            groups["backbone" if pretrained else "head"].append(parameter)
        adapters = lora_parameters(self.encoder) if self.job.train.lora_rank else []
        return regrouped(groups, "lora", *adapters) if adapters else groups

    def learning_rates(self) -> dict[str, float]:
        train = self.job.train
        return {"backbone": train.backbone_lr, "head": train.head_lr, "lora": train.lora_lr}

    def readings(self) -> dict[str, float]:
        """Logged like metrics, but read at each point of the curves instead of averaged."""
        return {}

    def loss_warning(self, loss: float) -> str | None:
        """What to tell the user about the recent loss, after epochs 2 and 10 and the last."""
        return None

    def to_backbone(self, origin: Origin) -> Backbone:
        """The weights to keep. A method that adds to the encoder merges its additions here."""
        return self.encoder.to_backbone(origin)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and self.encoder_in_train_mode)
        return self

    @classmethod
    def sampler(cls, labels: np.ndarray, job: Job) -> Sampler:
        """`labels` holds the class of each source image."""
        return Shuffled(len(labels), job.train.batch_size, job.seed)

    @classmethod
    def parts_of_a_step(cls, job: Job) -> int:
        """The images or episodes that `sampler` gives at once: the most workers that can share."""
        return job.train.batch_size

    @classmethod
    def read_config(cls, job: Job) -> Any:
        return validate_arguments(cls.Config, job.method.args, "method.args", job.method.name)

    @classmethod
    def check(cls, job: Job) -> None:
        """Raise InputError for settings that cannot work, before any weights are loaded."""
        cls.read_config(job)

    @classmethod
    def check_backbone(cls, job: Job, backbone: Backbone) -> None:
        """Raise InputError for a backbone that this method cannot train."""
        if cls.needs_tokens and not backbone.architecture.has_tokens:
            raise InputError(
                f"method.name={job.method.name} works on a ViT's tokens, and cannot apply to "
                f"{backbone.origin.weights}. Set method.name=supervised, or choose a ViT."
            )
        if job.train.lora_rank and not backbone.architecture.has_tokens:
            raise InputError(
                f"train.lora_rank adapts a ViT's attention, and cannot apply to "
                f"{backbone.origin.weights}. Set train.lora_rank=null, or choose a ViT."
            )
