"""How the learning rates change over training, as a pure function of the step."""

import math

from reap_ray.config.source_stage import TrainConfig


def rate_share(config: TrainConfig, step: int, steps_per_epoch: int) -> float:
    """The share of each full rate that this step takes."""
    warmup = round(config.warmup_epochs * steps_per_epoch)
    if step < warmup:
        return (step + 1) / warmup
    if config.schedule == "constant":
        return 1.0
    fallen = min(1.0, (step - warmup) / max(1, config.horizon * steps_per_epoch - warmup))
    return (
        config.final_lr_share + (1 - config.final_lr_share) * (1 + math.cos(math.pi * fallen)) / 2
    )
