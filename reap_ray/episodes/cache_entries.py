"""Where the cache keeps what a job computes from some weights and one data set."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.config.cache_keys import episode_keys, feature_keys
from reap_ray.config.plugins import plugin_hash
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.sampling import spec_of
from reap_ray.features.cache import Stores, stores_of
from reap_ray.features.row_store import VERSION, RowStore


def cache_of(job: Job) -> Location:
    return Location.of(job.storage) / ".cache"


@dataclass(frozen=True)
class CacheEntries:
    job: Job
    """With no `auto` precision left."""
    weights: str
    """Their fingerprint."""
    images: ImageSet
    device: str
    names: Tensor | None = None

    @cached_property
    def key(self) -> str:
        names = b"" if self.names is None else self.names.numpy().tobytes()
        return content_key(self.weights, self.images.fingerprint, hashlib.sha256(names).hexdigest())

    def features(self) -> Stores:
        cache, config = cache_of(self.job), self.job.eval
        return stores_of(cache, self.images, self.weights, config, self.device, compact=True)

    def part_weights(self, shots: int) -> Location:
        return self._folder(shots, feature_keys(self.job.eval)) / "weights.parquet"

    def predictions(self, shots: int, setting: Setting) -> RowStore:
        keys, head = episode_keys(self.job, setting.tunes), plugin_hash(self.job.eval.head)
        return RowStore(self._folder(shots, setting, keys, head))

    def _folder(self, shots: int, *deciding: object) -> Location:
        episodes = spec_of(self.job, shots).key(self.images)
        key = content_key(VERSION, self.key, self.device, episodes, deciding)
        return cache_of(self.job) / "episodes" / key
