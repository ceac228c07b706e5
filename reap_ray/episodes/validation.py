"""The accuracy on a validation set after each epoch, shared out among the training workers."""

from collections.abc import Callable

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.frozen import predict_frozen
from reap_ray.episodes.sampling import sample_episodes, spec_of
from reap_ray.features.featurize import features_by_view
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
from reap_ray.heads.registry import load_head


def validation_accuracy(
    encoder: Encoder,
    images: ImageSet,
    job: Job,
    share: slice,
    sum_over_workers: Callable[[Tensor], Tensor],
    decode_threads: int,
) -> float:
    """This worker extracts the features of its `share` of the images."""
    rows, featurizer = range(len(images))[share], Featurizer(encoder, job.eval)
    # A worker with no share reads one image all the same, since only that tells the width.
    own = Features.mean(features_by_view(images, rows or [0], featurizer, threads=decode_threads))
    values = torch.zeros(len(images), own.values.shape[1])
    values[share] = own.values[: len(rows)]
    features = Features(sum_over_workers(values.to(encoder.device)).cpu(), own.parts)
    episodes = sample_episodes(images, spec_of(job, job.val_shots), range(job.train.val_episodes))
    predictions = predict_frozen(features, episodes, load_head(job.eval), transductive=False)
    return float(episodes.accuracies(predictions).mean())
