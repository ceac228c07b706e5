"""Trained weights, mixed with those that their training started from (Wortsman et al. 2022)."""

from reap_ray.backbones.backbone import Backbone


def averaged(trained: Backbone, start: Backbone, share: float) -> Backbone:
    """`share` of the result is `start`, even if `trained` is such a mix already."""
    if share == 1:  # to the bit, and without the registers that training added
        return Backbone(start.architecture, start.tensors, trained.origin.updated(start_share=1.0))
    present = trained.origin.start_share or 0.0
    towards_start = (share - present) / (1 - present)
    tensors = {
        name: tensor.lerp(start.tensors[name], towards_start)
        if name in start.tensors and tensor.is_floating_point()
        else tensor  # learned registers have no start, and counters no mean
        for name, tensor in trained.tensors.items()
    }
    return Backbone(trained.architecture, tensors, trained.origin.updated(start_share=share))
