"""PMF's source stage (Hu et al., CVPR 2022): prototypes, trained on episodes of the source."""

import math

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from reap_ray.config.schema import Job
from reap_ray.methods.base import Batch, Context, Method, Setup, StepOutput, regrouped
from reap_ray.methods.samplers import Episodic, Sampler

_FIRST_SCALE = 10.0


class Pmf(Method):
    class Config(Method.Config):
        ways: int = Field(5, ge=2)
        shots: PositiveInt = 5
        queries: PositiveInt = 15
        episodes_per_epoch: PositiveInt = 2000

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.uses_every_parameter = self.encoder.architecture.uses_every_parameter
        self.scale = nn.Parameter(torch.tensor(_FIRST_SCALE))

    def forward(self, batch: Batch, context: Context) -> StepOutput:
        return self.judge(self.episode_logits(self.encoder(batch.images)))

    def episode_logits(self, features: Tensor) -> Tensor:
        """[images, width] to [queries, ways]: scaled cosines to each episode's class means."""
        ways, shots, queries = self.config.ways, self.config.shots, self.config.queries
        support, query = features.unflatten(0, (-1, ways, shots + queries)).split(
            [shots, queries], dim=2
        )
        with torch.autocast(features.device.type, enabled=False):
            prototypes = F.normalize(support.mean(dim=2), dim=-1)
            cosines = F.normalize(query.flatten(1, 2), dim=-1) @ prototypes.mT
        return self.scale * cosines.flatten(0, 1)

    def judge(self, logits: Tensor) -> StepOutput:
        places = torch.arange(len(logits), device=logits.device)
        ways = places // self.config.queries % self.config.ways
        loss = F.cross_entropy(logits, ways, label_smoothing=self.job.train.label_smoothing)
        return StepOutput(loss, {"accuracy": 100.0 * (logits.argmax(dim=1) == ways)})

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return regrouped(super().parameter_groups(), "backbone", self.scale)

    def readings(self) -> dict[str, float]:
        return {"scale": self.scale.item()}

    @classmethod
    def parts_of_a_step(cls, job: Job) -> int:
        """As many whole episodes as fit in `train.batch_size`, but at least one."""
        config = cls.read_config(job)
        return max(1, job.train.batch_size // (config.ways * (config.shots + config.queries)))

    @classmethod
    def sampler(cls, labels: np.ndarray, job: Job) -> Sampler:
        config, episodes = cls.read_config(job), cls.parts_of_a_step(job)
        return Episodic(
            labels,
            ways=config.ways,
            per_way=config.shots + config.queries,
            episodes=episodes,
            steps_per_epoch=math.ceil(config.episodes_per_epoch / episodes),
            seed=job.seed,
        )
