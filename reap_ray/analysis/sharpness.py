"""How much the loss rises under noise on the attention maps (the paper's Eq. 4)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.backbones.blocks import attention_weights
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.token_encoder import as_vit
from reap_ray.common.errors import InputError

_BATCH_SIZE = 32
_LOGIT_SCALE = 10.0


@torch.no_grad()
def sharpness(
    encoder: Encoder,
    images: Tensor,
    labels: Tensor,
    levels: Sequence[float],
    *,
    draws: int = 3,
    seed: int = 0,
) -> list[float]:
    """For each level, the largest rise in prototype loss over `draws` draws.

    Noise is added after the softmax, in every block and head. Each level scales the same draws.
    """
    vit = as_vit(encoder, "Sharpness needs")

    def loss(level: float, draw: int) -> float:
        generator = torch.Generator(encoder.device).manual_seed(seed * 1000 + draw)

        def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
            weights = attention_weights(query, key)
            if level:
                weights += level * torch.empty_like(weights).normal_(generator=generator)
            return weights @ value

        batches = images.split(_BATCH_SIZE)
        features = [vit.features(vit.embed(batch), attend=attend) for batch in batches]
        return prototype_loss(torch.cat(features).cpu(), labels)

    clean = loss(0, 0)
    return [
        max(loss(level, draw) for draw in range(draws if level else 1)) - clean for level in levels
    ]


def prototype_loss(features: Tensor, labels: Tensor) -> float:
    """Cross-entropy over cosines to the class means, each image left out of its own class's."""
    labels = labels.unique(return_inverse=True)[1]
    scored = labels.bincount()[labels] > 1
    if not scored.any():
        raise InputError("Sharpness needs two images of one class. Give it more images.")
    unit, members = F.normalize(features, dim=-1), F.one_hot(labels).float()
    sums = members.T @ unit
    own = F.cosine_similarity(unit, sums[labels] - unit)
    cosines = (unit @ F.normalize(sums, dim=-1).T).scatter(1, labels[:, None], own[:, None])
    return float(F.cross_entropy(_LOGIT_SCALE * cosines[scored], labels[scored]))
