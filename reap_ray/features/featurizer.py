"""Images to features, under a readout and a set of views."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reap_ray.backbones.encoder import Encoder, Readable
from reap_ray.common.devices import explain_out_of_memory
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.data.loading.batches import prefetched
from reap_ray.features.readouts import READOUTS, Features
from reap_ray.features.views import VIEWS, View, squares_of, stack_views

CPU_IMAGES_PER_THREAD = 8
"""More in one pass are slower: their tensors leave the cache, and each costs page faults."""


def load_views(
    images: ImageSet, indices: Sequence[int], views: Sequence[View], size: int
) -> list[Tensor]:
    """Each view's pixels. An image is decoded once for all of them."""
    return stack_views([squares_of(image, views, size) for image in images.images(indices)])


def averaged(by_view: Sequence[Features]) -> Features:
    total = sum((each.values for each in by_view[1:]), by_view[0].values)
    return Features(total / len(by_view), by_view[0].parts)


def read_views(
    encoder: Readable, pixels: Sequence[Tensor], readout: str, registers: Tensor | None = None
) -> Features:
    """The mean over the views of one batch."""
    return averaged([READOUTS[readout](encoder, view, registers) for view in pixels])


@torch.no_grad()
def extract_views(
    encoder: Encoder,
    images: ImageSet,
    indices: Sequence[int],
    views: Sequence[View],
    config: EvalConfig,
    threads: int = 1,
) -> list[Features]:
    """Each view's features, on the CPU. The encoder decides the precision that they are made in."""
    size, read = config.batch_size, READOUTS[config.readout]
    if encoder.device.type == "cpu":
        size = min(size, CPU_IMAGES_PER_THREAD * torch.get_num_threads())
    batches = (indices[start : start + size] for start in range(0, len(indices), size))
    loaded = prefetched(
        lambda batch: load_views(images, batch, views, encoder.image_size), batches, threads
    )
    values: list[list[Tensor]] = [[] for _ in views]
    with explain_out_of_memory(f"eval.batch_size (now {size})"):
        for batch in loaded:
            for collected, pixels in zip(values, batch, strict=True):
                features = read(encoder, pixels, None)
                collected.append(features.values.cpu())
    return [Features(torch.cat(collected), features.parts) for collected in values]


def extract_features(
    encoder: Encoder, images: ImageSet, indices: Sequence[int], config: EvalConfig, threads: int = 1
) -> Features:
    """The mean over the job's views."""
    if not indices:  # only a forward pass tells the parts
        one = extract_features(encoder, images, [0], config)
        return Features(one.values[:0], one.parts)
    return averaged(extract_views(encoder, images, indices, VIEWS[config.views], config, threads))
