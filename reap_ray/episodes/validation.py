"""The accuracy on a validation set after each epoch, shared out among the training workers."""

from collections.abc import Callable

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.rounding import at_precision
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.frozen import predict_frozen
from reap_ray.episodes.sampling import sample_episodes, spec_of
from reap_ray.features.featurizer import extract_features
from reap_ray.features.readouts import Features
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
    encoder = at_precision(encoder, job.eval.precision)
    own = extract_features(encoder, images, range(len(images))[share], job.eval, decode_threads)
    values = torch.zeros(len(images), own.values.shape[1])
    values[share] = own.values
    features = Features(sum_over_workers(values.to(encoder.device)).cpu(), own.parts)
    episodes = sample_episodes(images, spec_of(job, job.val_shots), range(job.train.val_episodes))
    predictions = predict_frozen(features, episodes, load_head(job.eval), transductive=False)
    return float(episodes.accuracies(predictions).mean())
