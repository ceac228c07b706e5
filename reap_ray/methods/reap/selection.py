"""Which patches are replaced. Every rule scores them, and the highest go."""

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.common.draws import Draws
from reap_ray.config.source_stage import MethodConfig

RULES = ("cluster", "threshold", "random")
_THRESHOLD_MOST_KEPT = 0.7
_BELOW_ANY_COSINE = -2.0


def share_of(count: int, ratio: float) -> int:
    return int(count * ratio + 1e-9)  # 100 * (1 - 0.9) must give 10, not 9


def draw_anchors(draws: Draws, count: int, ratio: float) -> Tensor:
    """A mask [B, count] with the same number of anchors in each image."""
    ranks = draws.integers("anchors", count).argsort(dim=1)
    return ranks < max(1, share_of(count, ratio))


def anchor_similarity(pixels: Tensor, anchors: Tensor, descriptor: str) -> Tensor:
    """[B, L]: each patch's highest cosine to an anchor other than itself."""
    with torch.autocast(pixels.device.type, enabled=False):
        if descriptor == "mean":
            descriptors = pixels.unflatten(-1, (3, -1)).mean(dim=-1)
        else:
            descriptors = pixels - pixels.mean(dim=-1, keepdim=True)
        unit = F.normalize(descriptors.float(), dim=-1)
        itself = torch.eye(pixels.shape[1], dtype=torch.bool, device=pixels.device)
        ignored = itself | ~anchors[:, None, :]
        return (unit @ unit.mT).masked_fill_(ignored, _BELOW_ANY_COSINE).amax(dim=-1)


def built_in_scores(pixels: Tensor, draws: Draws, method: MethodConfig) -> Tensor:
    if method.selection == "random":
        return pixels.new_zeros(pixels.shape[:2])
    anchors = draw_anchors(draws, pixels.shape[1], method.anchor_ratio)
    similarity = anchor_similarity(pixels, anchors, method.descriptor)
    if method.selection == "threshold":
        return (anchors | (similarity > method.threshold)).float()
    return similarity


def threshold_kept(pixels: Tensor, draws: Draws, method: MethodConfig) -> Tensor:
    """The released rule keeps as many patches as the least clustered image has left over."""
    unclustered = (built_in_scores(pixels, draws, method) == 0).sum(dim=1).max()
    return unclustered.clamp(max=share_of(pixels.shape[1], _THRESHOLD_MOST_KEPT))


def rank_patches(scores: Tensor, draws: Draws) -> Tensor:
    """Indices [B, L] from the highest score to the lowest, with ties in random order."""
    shuffle = draws.integers("ties", scores.shape[1]).argsort(dim=1)
    return shuffle.gather(1, scores.gather(1, shuffle).argsort(dim=1, descending=True, stable=True))
