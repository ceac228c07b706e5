"""A small step before any worker starts, so that a method's faults show at once."""

import torch

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.errors import InputError, name_some
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.training.group import Group
from reap_ray.training.sampling import SourceBatches
from reap_ray.training.state import TrainState
from reap_ray.training.step import Stepper

_IMAGES = 4


def try_step(job: Job, backbone: Backbone, source: ImageSet) -> None:
    """One forward and backward pass on the CPU, over a few images or one episode."""
    group = Group(torch.device("cpu"))
    job = with_values(job, {"train.compile": False, "train.precision": "float32"})
    state = TrainState.fresh(backbone, job, source.ways, group.device)
    share = SourceBatches(source, job, backbone.architecture.image_size, group).first(_IMAGES)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        Stepper(state, job, group).accumulate(share, progress=0.0)
    state.model.readings()
    _check_kept_weights(state.model.to_backbone(backbone.origin), backbone, job)


def _check_kept_weights(kept: Backbone, start: Backbone, job: Job) -> None:
    if kept.tensors.keys() == start.tensors.keys():
        return
    try:
        Encoder(kept)
    except RuntimeError:
        changed = sorted(kept.tensors.keys() ^ start.tensors.keys())
        raise InputError(
            f"{job.method.name} changes the encoder's tensors ({name_some(changed, 4)}), so its "
            "weights could not be loaded again. Merge the changes in the method's to_backbone."
        ) from None
