"""Features for a user's own analysis."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from reap_ray.backbones.weights.sources import load_backbone
from reap_ray.classifier.building.recipe import adaptation_job, featurizer_of
from reap_ray.data.image_set import ImageSet
from reap_ray.data.memory.items import Images, each_image, items_of
from reap_ray.data.opening import Opener
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features
from reap_ray.features.recent import featurize_once
from reap_ray.runs.data_summary import NEW_MAPPING, PixelMapping


def embed(
    images: Images,
    weights: str | os.PathLike[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    pixels: PixelMapping | None = None,
) -> np.ndarray:
    """The features that `adapt` would use, as a float32 row for each image, in their order.

    Each part is scaled by its prior weight, so that plain distances between rows make sense.
    `settings={"eval.readout": "cls"}` gives the backbone's own, far shorter feature. A deep image
    is scaled by its own range, unless `pixels` are those of a set from `open_images`.
    """
    named = None if weights is None else os.fspath(weights)
    job = adaptation_job((settings or {}).items(), named, finetune=False)
    # Never by the range of this call's images, or a row would depend on its company.
    pixels = pixels or (images.pixels if isinstance(images, ImageSet) else NEW_MAPPING)
    features = features_in_order(images, featurizer_of(load_backbone(job.backbone), job), pixels)
    priors = torch.tensor([part.prior for part in features.parts])
    widths = torch.tensor([part.width for part in features.parts])
    return features.values.mul_((priors / priors.sum()).sqrt().repeat_interleave(widths)).numpy()


def features_in_order(images: Images, featurizer: Featurizer, pixels: PixelMapping) -> Features:
    items = items_of(list(each_image(images)))
    opened, records = Opener(pixels=pixels, needs_labels=False).open_items(items)
    rows = {file: row for row, file in enumerate(opened.table["file"].to_pylist())}
    return featurize_once(opened.taken([rows[each.location.path] for each in records]), featurizer)
