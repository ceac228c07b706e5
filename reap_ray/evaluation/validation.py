"""The accuracy on a validation set after each epoch, shared out among the training workers."""

from collections.abc import Callable

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.episodes import sample_episodes, spec_of
from reap_ray.evaluation.frozen import extract_features, predict_frozen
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
    indices = range(len(images))[share]
    features = torch.zeros(len(images), encoder.architecture.width)
    features[share] = extract_features(
        encoder, images, indices, job.eval.batch_size, decode_threads
    )
    features = sum_over_workers(features.to(encoder.device)).cpu()
    episodes = sample_episodes(images, spec_of(job, job.val_shots), range(job.train.val_episodes))
    predictions = predict_frozen(features, episodes, load_head(job.eval), transductive=False)
    return float(episodes.accuracies(predictions).mean())
