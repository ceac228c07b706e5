"""Methods and fills as researchers would write them, and some with a fault each."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrize import register_parametrization

from reap_ray.backbones.blocks import fused_attention
from reap_ray.methods.base import Method, StepOutput
from reap_ray.methods.supervised import Supervised

WAYS, PER_WAY = 2, 3


class Episodes:
    steps_per_epoch = 3

    def __init__(self, labels, count):
        self.labels, self.count = labels, count

    def indices(self, step):
        rng = np.random.default_rng(step)
        classes = [rng.permutation(self.labels.max() + 1)[:WAYS] for _ in range(self.count)]
        members = [np.flatnonzero(self.labels == label) for label in np.concatenate(classes)]
        return np.reshape([rng.permutation(each)[:PER_WAY] for each in members], (self.count, -1))


class Episodic(Method):
    """Has its own batches, a rate of its own, an idle parameter and a draw for each epoch."""

    class Config(Method.Config):
        episodes: int = 3

    needs_tokens = True

    def __init__(self, setup):
        super().__init__(setup)
        self.scale, self.idle = nn.Parameter(torch.tensor(10.0)), nn.Parameter(torch.ones(1))

    def forward(self, batch, context):
        labels = batch.labels.view(-1, WAYS, PER_WAY)
        assert (labels == labels[..., :1]).all()
        temperature = float(context.epoch_draws.uniform("temperature", 1))

        def attend(query, key, value, bias):
            return fused_attention(temperature * query, key, value, bias)

        features = self.encoder.features(self.encoder.embed(batch.images), attend=attend)
        unit = F.normalize(features).view(*labels.shape, -1)
        logits = self.scale * torch.einsum("ewd,evqd->ewvq", unit[:, :, 0], unit[:, :, 1:])
        ways = torch.arange(WAYS)[:, None].expand(len(logits), -1, PER_WAY - 1)
        return StepOutput(F.cross_entropy(logits, ways), {"temperature": temperature})

    def parameter_groups(self):
        return super().parameter_groups() | {"head": [self.idle], "scale": [self.scale]}

    def learning_rates(self):
        return super().learning_rates() | {"scale": 0.5}

    def readings(self):
        return {"scale": self.scale.item()}

    @classmethod
    def sampler(cls, labels, job):
        return Episodes(labels, cls.read_config(job).episodes)


class Faulty(Supervised):
    class Config(Supervised.Config):
        fault: str

    def __init__(self, setup):
        super().__init__(setup)
        if self.config.fault == "grown":
            self.extra = nn.Parameter(torch.ones(1))
        if self.config.fault == "unmerged":
            register_parametrization(self.encoder.vit.blocks[0].attn.qkv, "weight", nn.Identity())

    def parameter_groups(self):
        groups = super().parameter_groups()
        return groups | {
            "ungrouped": {"head": []},
            "unrated": {"other": []},
            "stray": {"head": [*groups["head"], nn.Parameter(torch.ones(1))]},
        }.get(self.config.fault, {})

    def forward(self, batch, context):
        output = super().forward(batch, context)
        if self.config.fault == "raises":
            raise ZeroDivisionError("the method's own")
        return {
            "bare": output.loss,
            "detached": StepOutput(output.loss.detach()),
            "reserved": StepOutput(output.loss, {"epoch": 1}),
            "changing": StepOutput(output.loss, {f"step{context.step}": 1}),
            "undefined": StepOutput(output.loss, {"ratio": torch.nan}),
        }.get(self.config.fault, output)


_MASK = nn.Parameter(torch.zeros(32))
_OFFSET = torch.zeros(32, requires_grad=True)
_FIXED = nn.Linear(32, 32).requires_grad_(False)


def learned_mask(patches):
    return _MASK.expand(*patches.replaced.shape, -1)


def learned_scores(patches):
    return patches.tokens @ _OFFSET


def innocent_fill(patches):
    """Uses a frozen layer, the encoder's parameters, τ and a passing leaf."""
    passing = patches.take(patches.tokens).detach().requires_grad_()
    return _FIXED(passing) + patches.encoder.vit.cls_token * patches.noise_std
