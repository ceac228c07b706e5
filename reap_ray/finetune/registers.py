"""The registers that fine-tuning adds to an episode's images."""

from collections.abc import Iterable

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.common.draws import Draws
from reap_ray.config.schema import Job

_JITTER = 0.003  # of the starting token's scale: enough to tell the registers apart


def random_registers(encoder: Encoder, job: Job, draws: Draws, stream: str) -> Tensor:
    return draws.normal(stream, job.finetune.registers, encoder.token_width) * job.method.noise_std


@torch.no_grad()
def start_registers(encoder: Encoder, job: Job, draws: Draws, pixels: Iterable[Tensor]) -> Tensor:
    """[E, count, width], with none unless they learn. `pixels` are the supports, in batches."""
    config, episodes = job.finetune, len(draws.keys)
    if config.register_kind == "random" or not config.registers:
        return torch.empty(episodes, 0, encoder.token_width, device=encoder.device)
    if config.register_init == "noise":
        return random_registers(encoder, job, draws, "registers")
    colours = torch.cat([encoder.normalise(images).mean(dim=(2, 3)) for images in pixels])
    colour, size = colours.unflatten(0, (episodes, -1)).mean(dim=1), encoder.image_size
    flat = colour[:, :, None, None].expand(-1, -1, size, size)
    tokens = encoder.embed(flat)[:, encoder.prefix_length :]
    # An averaged position is one that the backbone never saw, and it disturbs the features.
    start = tokens[:, :1] if config.register_init == "corner" else tokens.mean(1, keepdim=True)
    noise = draws.normal("registers", config.registers, encoder.token_width)
    return start + _JITTER * start.std(dim=-1, keepdim=True) * noise
