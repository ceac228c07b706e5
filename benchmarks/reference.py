"""The baseline: the paper in plain eager PyTorch on stock timm, with a loop over episodes."""

from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PlainReap(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.vit: Any = timm.create_model("vit_small_patch16_224", num_classes=classes)
        self.tau = nn.Parameter(torch.tensor(0.1))

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.vit._pos_embed(self.vit.patch_embed(images))
        pixels = F.unfold(images, 16, stride=16).mT
        unit = F.normalize(pixels - pixels.mean(dim=-1, keepdim=True), dim=-1)
        similarity = unit @ unit.mT - 4 * torch.eye(196, device=images.device)
        anchors = torch.rand(len(images), 1, 196, device=images.device).argsort(dim=-1) < 137
        replaced = similarity.masked_fill(~anchors, -2).amax(dim=-1).topk(138).indices + 1
        mask = torch.zeros_like(tokens[..., 0], dtype=torch.bool).scatter(1, replaced, True)
        tokens = torch.where(mask[..., None], torch.randn_like(tokens) * self.tau.abs(), tokens)
        registers = torch.randn_like(tokens[:, :16]) * self.tau.abs()
        tokens = self.vit.blocks(torch.cat([tokens, registers], dim=1))
        return self.vit.head(self.vit.norm(tokens)[:, 0])


def episode_loop(features: Tensor, labels: np.ndarray, episodes: int) -> float:
    """5-way, 5-shot, 15 queries, with the centred head."""
    rng = np.random.default_rng(0)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    truth, accuracies = torch.arange(5).repeat_interleave(15), []
    for _ in range(episodes):
        classes = rng.choice(len(members), 5, replace=False)
        chosen = np.stack([rng.choice(members[label], 20, replace=False) for label in classes])
        unit = F.normalize(features[torch.from_numpy(chosen)], dim=-1)
        unit = F.normalize(unit - unit[:, :5].mean(dim=(0, 1)), dim=-1)
        distances = torch.cdist(unit[:, 5:].flatten(0, 1), unit[:, :5].mean(dim=1))
        accuracies.append((distances.argmin(dim=1) == truth).float().mean().item())
    return float(np.mean(accuracies))
