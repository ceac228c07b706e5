"""The source stage, in plain PyTorch."""

from reap_ray.training.rehearsal import try_step

__all__ = ["try_step"]
