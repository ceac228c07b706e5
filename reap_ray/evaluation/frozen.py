"""Frozen evaluation: features once, then episodes in batches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.common.devices import explain_out_of_memory
from reap_ray.data.batches import crop_batches
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.episodes import Episodes
from reap_ray.heads.interface import Head, Task

# Few enough for a batch of episodes to stay in the processor's cache.
_FEATURES_PER_BATCH = 4000


@torch.no_grad()
def extract_features(
    encoder: Encoder, images: ImageSet, indices: Sequence[int], batch_size: int, threads: int = 1
) -> Tensor:
    """[images, width] on the CPU. Always float32, so that devices agree."""
    batches = crop_batches(images, indices, encoder.architecture.image_size, batch_size, threads)
    with explain_out_of_memory(f"eval.batch_size (now {batch_size})"):
        features = [encoder(batch).cpu() for batch in batches]
    return torch.cat(features) if features else torch.empty(0, encoder.architecture.width)


@torch.no_grad()
def predict_frozen(features: Tensor, episodes: Episodes, head: Head, transductive: bool) -> Tensor:
    """The predicted way of each query, [E, queries]."""
    supports, images = episodes.support.shape[1], torch.cat([episodes.support, episodes.query], 1)
    batches = images.split(max(1, _FEATURES_PER_BATCH // images.shape[1]))
    # One buffer for all batches: fresh memory costs more in page faults than the head does.
    buffer = features.new_empty(batches[0].numel(), features.shape[1])
    predictions = []
    for batch in batches:
        gathered = torch.index_select(features, 0, batch.flatten(), out=buffer[: batch.numel()])
        gathered = gathered.unflatten(0, batch.shape)
        task = Task(
            support=gathered[:, :supports],
            support_labels=episodes.support_labels,
            query=gathered[:, supports:],
            ways=episodes.classes.shape[1],
            transductive=transductive,
        )
        predictions.append(head.scores(task).max(dim=-1).indices)
    return torch.cat(predictions)
