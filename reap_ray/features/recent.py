"""The features of the images that this process met last, by image and not by set.

The folds of a cross-validation are new sets of the same images.
"""

from threading import Lock

import torch
from cachetools import LRUCache

from reap_ray.common.keys import content_key
from reap_ray.config.cache_keys import feature_keys
from reap_ray.data.image_set import ImageSet
from reap_ray.features.featurize import featurize
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.parts import Features

_MOST_BYTES = 2 * 10**9
_recent = LRUCache[tuple[str, bytes], Features](_MOST_BYTES, lambda row: row.values.nbytes)
_lock = Lock()


def featurize_once(images: ImageSet, featurizer: Featurizer) -> Features:
    if featurizer.registers.numel():
        return featurize(images, featurizer)
    weights, config, device = featurizer.identity
    reader = content_key(weights, feature_keys(config), config.views, device)
    keys = [(reader, digest) for digest in images.table["digest"].to_pylist()]
    with _lock:
        rows = {key: _recent[key] for key in keys if key in _recent}
        if new := {key: row for row, key in enumerate(keys) if key not in rows}:
            found = featurize(images.taken(list(new.values())), featurizer)
            for key, values in zip(new, found.values, strict=True):
                rows[key] = _recent[key] = Features(values.clone(), found.parts)
    return Features(torch.stack([rows[key].values for key in keys]), rows[keys[0]].parts)
