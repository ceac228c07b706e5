"""Frozen evaluation: features once, then episodes in batches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reap_ray.common.devices import explain_out_of_memory
from reap_ray.data.batches import crop_batches
from reap_ray.data.image_set import ImageSet
from reap_ray.fewshot.episodes import Episodes
from reap_ray.fewshot.heads import Head, Task
from reap_ray.model.encoder import Encoder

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

    def gather(indices: Tensor) -> Tensor:
        return features.index_select(0, indices.flatten()).unflatten(0, indices.shape)

    batch_size = max(
        1, _FEATURES_PER_BATCH // (episodes.support.shape[1] + episodes.query.shape[1])
    )
    predictions = []
    for support, query in zip(
        episodes.support.split(batch_size), episodes.query.split(batch_size), strict=True
    ):
        task = Task(
            support=gather(support),
            support_labels=episodes.support_labels,
            query=gather(query),
            ways=episodes.classes.shape[1],
            transductive=transductive,
        )
        predictions.append(head.scores(task).argmax(dim=-1))
    return torch.cat(predictions)
