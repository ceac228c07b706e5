"""Function plugins as the first release's users wrote them."""

import torch

from reap_ray import Patches, Task


def flattest(patches: Patches, jitter: float = 0.0) -> torch.Tensor:
    noise = patches.draws.normal("jitter", patches.pixels.shape[1])
    return jitter * noise - patches.pixels.std(dim=-1)


def placed_noise(patches: Patches, std: float = 1.0) -> torch.Tensor:
    positions = patches.encoder.vit.pos_embed[:, 1:].expand(len(patches.tokens), -1, -1)
    pixels = std * patches.draws.normal("pixels", *patches.take(patches.pixels).shape[1:])
    return patches.embed(pixels) + patches.noise_std * patches.take(positions)


def nearest_image(task: Task) -> torch.Tensor:
    distances = torch.cdist(task.query, task.support)
    by_class = [distances[..., task.support_labels == way] for way in range(task.ways)]
    return -torch.stack([each.amin(dim=-1) for each in by_class], dim=-1)
