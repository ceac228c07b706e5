"""The features of a support set and its pool, computing only those that are new."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from reap_ray.classifier.support import Pool, Support, keys_of
from reap_ray.common.progress import log
from reap_ray.data.image_set import ImageSet
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features

FeaturesOf = Callable[[ImageSet, Featurizer], Features]


def with_features(
    support: Support,
    known: Support | None,
    images: ImageSet | None,
    pool: list[ImageSet],
    featurizer: Featurizer,
    features_of: FeaturesOf,
) -> Support:
    """`known` has the features of its own images, and of its pool unless there is a new one."""
    if not support.keys:  # only a pass tells the parts
        size = featurizer.encoder.image_size
        blank = featurizer.read(torch.zeros(1, 3, size, size, dtype=torch.uint8))
        return replace(support, features=replace(blank, values=blank.values[:0].cpu()))
    sources = [known] if known else []
    if images:
        new = images.only_rows([not known or d not in known.digests for _, d in keys_of(images)])
        sources += [Support(keys_of(new), features_of(new, featurizer))] if new else []
    support = support.with_features_from(*sources)
    if not pool:
        return support.with_pool(known.pool if known else None)
    rows: dict[str, Tensor] = {}
    for each in pool:
        values = features_of(each, featurizer).values
        rows |= zip((digest for _, digest in keys_of(each)), values, strict=True)
    support = support.with_pool(Pool(sorted(rows), torch.stack([rows[d] for d in sorted(rows)])))
    if not support.pool:
        log.info("Every unlabelled image is also a labelled one, so they add nothing.")
    return support
