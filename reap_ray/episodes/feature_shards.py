"""Whole sets' features, computed by a job's workers and read from its cache."""

from collections.abc import Sequence

from reap_ray.backbones.backbone import Backbone
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.cache_entries import cache_of
from reap_ray.episodes.shards import Executor, FeatureShard
from reap_ray.features.cache import missing_features, read_features, stores_of
from reap_ray.features.parts import Features
from reap_ray.features.row_store import despite_damage


def features_on_workers(
    job: Job, backbone: Backbone, sets: Sequence[ImageSet], executor: Executor
) -> list[Features]:
    """Unrounded, as a saved classifier would compute them. `job` has no `auto` precision left."""
    key = backbone.fingerprint, job.eval, executor.device
    stored = [(each, stores_of(cache_of(job), each, *key, compact=False)) for each in sets]

    def compute() -> list[Features]:
        if shards := [
            FeatureShard(job=job, backbone=backbone, images=images, rows=rows, stores=lacking)
            for images, stores in stored
            for rows, lacking in missing_features(stores, len(images)).items()
        ]:
            executor.run(shards)
        return [read_features(stores, len(images)) for images, stores in stored]

    return despite_damage(compute)
