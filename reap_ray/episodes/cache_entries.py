"""Where the cache keeps what a job computes from some weights and one data set."""

from typing import Any

from reap_ray.backbones.backbone import Backbone
from reap_ray.common.keys import content_key
from reap_ray.common.location import Location
from reap_ray.config.identity import section_recipe
from reap_ray.config.plugins import plugin_hash
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.sampling import spec_of
from reap_ray.features.cache import FeatureStore
from reap_ray.features.row_store import VERSION, RowStore
from reap_ray.features.views import View


def cache_of(job: Job) -> Location:
    return Location.of(job.storage) / ".cache"


def _unless_default(readout: str, views: str) -> list[str]:
    """The first release's keys had neither."""
    return [] if (readout, views) == ("cls", "centre") else [readout, views]


class CacheEntries:
    def __init__(self, job: Job, backbone: Backbone, images: ImageSet, device: str) -> None:
        """`job` has no `auto` precision left."""
        self._job, self._images, self._device = job, images, device
        self._key = [VERSION, backbone.fingerprint, images.fingerprint, device]
        if job.eval.precision != "float32":  # the only one that earlier releases had
            self._key.append(job.eval.precision)

    def features(self, view: View) -> FeatureStore:
        reading = _unless_default(self._job.eval.readout, view.name)
        return FeatureStore(cache_of(self._job) / "features" / content_key(self._key, *reading))

    def part_weights(self, shots: int) -> Location:
        job = self._job
        deciding = (spec_of(job, shots).key(self._images), job.eval.readout, job.eval.views)
        return cache_of(job) / "episodes" / content_key(self._key, deciding) / "weights.parquet"

    def predictions(self, shots: int, setting: Setting) -> RowStore:
        job = self._job
        deciding: list[Any] = [spec_of(job, shots).key(self._images), setting]
        deciding += [job.eval.head, job.eval.head_args, plugin_hash(job.eval.head)]
        deciding += _unless_default(job.eval.readout, job.eval.views)
        if setting.transductive:
            deciding.append(job.eval.refine_rounds)

        def store(*more: object) -> RowStore:
            return RowStore(cache_of(job) / "episodes" / content_key(self._key, [*deciding, *more]))

        if not setting.tunes:
            return store()
        tuning = section_recipe(job, "finetune")
        # Earlier releases put `auto` itself in the key.
        earlier = store(tuning | {"precision": "auto"}, job.seed, job.method.noise_std)
        meant = "bfloat16" if self._device == "cuda" else "float32"
        if job.finetune.precision == meant and earlier.folder.children():
            return earlier
        return store(tuning, job.seed, job.method.noise_std)
