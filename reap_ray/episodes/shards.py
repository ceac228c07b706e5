"""Pieces of work that any process can do, and what runs them.

A shard writes what it computes to storage, so an executor returns nothing, and doing a shard
twice does no harm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.backbones.rounding import at_precision
from reap_ray.common.progress import Progress, log
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.features.cache import FeatureStore
from reap_ray.features.featurizer import extract_views
from reap_ray.features.row_store import RowStore
from reap_ray.features.views import View
from reap_ray.finetune.tuner import FineTuner


@dataclass
class Worker:
    """A process that runs shards. It keeps its encoders from one to the next."""

    device: str
    decode_threads: int = 1
    _encoders: dict[tuple[str, str], Encoder] = field(default_factory=dict)

    def encoder(self, backbone: Backbone, precision: str = "float32") -> Encoder:
        if (key := (backbone.fingerprint, precision)) not in self._encoders:
            self._encoders[key] = at_precision(Encoder(backbone).to(self.device).eval(), precision)
        return self._encoders[key]


class Shard(Protocol):
    @property
    def unit(self) -> str:
        """What `len` counts, for the progress lines."""

    def __len__(self) -> int: ...

    def run(self, worker: Worker) -> None: ...


class Executor(Protocol):
    @property
    def device(self) -> str: ...

    def run(self, shards: Sequence[Shard]) -> None: ...


class ShardProgress:
    """A progress line for each unit of work."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards = shards
        self._lines: dict[str, Progress] = {}

    def finished(self, shard: Shard) -> None:
        if shard.unit in self._lines:
            self._lines[shard.unit].advance(len(shard))
            return
        # The clock starts at the first result, since starting workers would distort the ETA.
        total = sum(len(each) for each in self._shards if each.unit == shard.unit)
        self._lines[shard.unit] = Progress(shard.unit, total, done=len(shard))
        log.info(f"{shard.unit} {len(shard)}/{total}")


@dataclass(frozen=True)
class InProcess:
    device: str = "cpu"

    def run(self, shards: Sequence[Shard]) -> None:
        worker, progress = Worker(self.device), ShardProgress(shards)
        for shard in shards:
            shard.run(worker)
            progress.finished(shard)


@dataclass(frozen=True, kw_only=True)
class FeatureShard:
    job: Job
    backbone: Backbone
    images: ImageSet
    rows: range
    stores: dict[View, FeatureStore]

    @property
    def unit(self) -> str:
        return f"{self.job.name}: features"

    def __len__(self) -> int:
        return len(self.rows)

    def run(self, worker: Worker) -> None:
        encoder = worker.encoder(self.backbone, self.job.eval.precision)
        by_view = extract_views(
            encoder, self.images, self.rows, list(self.stores), self.job.eval, worker.decode_threads
        )
        for store, features in zip(self.stores.values(), by_view, strict=True):
            store.write_features(self.rows, features)


@dataclass(frozen=True, kw_only=True)
class EpisodeShard:
    """Fine-tuned episodes. One round of tuning serves every setting in `stores`."""

    job: Job
    backbone: Backbone
    images: ImageSet
    rows: range
    spec: EpisodeSpec
    stores: dict[Setting, RowStore]

    @property
    def unit(self) -> str:
        return f"{self.job.name}: fine-tuned episodes"

    def __len__(self) -> int:
        return len(self.rows)

    def run(self, worker: Worker) -> None:
        tuner = FineTuner(
            worker.encoder(self.backbone), self.images, self.job, worker.decode_threads
        )
        size = self.job.finetune.episodes_per_batch
        batches = (range(start, start + size) for start in self.rows[::size])
        parts = [
            tuner.predict(sample_episodes(self.images, self.spec, batch), list(self.stores))
            for batch in batches
        ]
        for setting, store in self.stores.items():
            store.write(self.rows, torch.cat([part[setting] for part in parts]).short())
