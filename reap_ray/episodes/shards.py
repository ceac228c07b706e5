"""Pieces of work that any process can do, and what runs them.

A shard writes what it computes to storage, so an executor returns nothing, and doing a shard
twice does no harm.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.encoder import Encoder
from reap_ray.common.keys import content_key
from reap_ray.common.progress import Progress, log
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.config.target_stage import EvalConfig
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.sampling import EpisodeSpec, sample_episodes
from reap_ray.episodes.tuned import predict_tuned
from reap_ray.features.cache import Stores
from reap_ray.features.featurize import store_features
from reap_ray.features.featurizer import Featurizer
from reap_ray.features.row_store import RowStore
from reap_ray.finetune.tuner import FineTuner


@dataclass
class Worker:
    """A process that runs shards. It keeps its featurizers from one to the next."""

    device: str
    decode_threads: int = 1
    _featurizers: dict[str, Featurizer] = field(default_factory=dict)

    def featurizer(self, backbone: Backbone, config: EvalConfig) -> Featurizer:
        if (key := content_key(backbone.fingerprint, config.model_dump())) not in self._featurizers:
            self._featurizers[key] = Featurizer(Encoder(backbone).to(self.device).eval(), config)
        return self._featurizers[key]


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
    stores: Stores

    @property
    def unit(self) -> str:
        return f"{self.job.name}: features"

    def __len__(self) -> int:
        return len(self.rows)

    def run(self, worker: Worker) -> None:
        featurizer = worker.featurizer(self.backbone, self.job.eval)
        store_features(self.images, self.rows, featurizer, self.stores, worker.decode_threads)


@dataclass(frozen=True, kw_only=True)
class EpisodeShard:
    """Fine-tuned episodes. One round of tuning serves every setting in `stores`."""

    job: Job
    backbone: Backbone
    images: ImageSet
    rows: range
    spec: EpisodeSpec
    stores: dict[Setting, RowStore]
    names: Tensor | None = None

    @property
    def unit(self) -> str:
        return f"{self.job.name}: fine-tuned episodes"

    def __len__(self) -> int:
        return len(self.rows)

    def run(self, worker: Worker) -> None:
        job, size = self.job, self.job.finetune.episodes_per_batch
        encoder = worker.featurizer(self.backbone, job.eval).encoder
        tuner = FineTuner(encoder, self.images, job, worker.decode_threads)
        batches = (range(start, start + size) for start in self.rows[::size])
        parts = [
            predict_tuned(
                tuner, sample_episodes(self.images, self.spec, batch), self.stores, self.names
            )
            for batch in batches
        ]
        for setting, store in self.stores.items():
            store.write(self.rows, torch.cat([part[setting] for part in parts]).short())


def passes_of(shards: Sequence[Shard]) -> float:
    """How many images go through the backbone. Work of any other kind counts as endless."""
    return sum(
        len(shard) * len(shard.stores) if isinstance(shard, FeatureShard) else math.inf
        for shard in shards
    )
