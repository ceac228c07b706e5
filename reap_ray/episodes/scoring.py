"""Scoring weights on data sets: find what the cache lacks, compute it, and read it back."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.common.devices import torch_threads
from reap_ray.common.errors import ReapError
from reap_ray.common.keys import content_key
from reap_ray.common.progress import Progress, log
from reap_ray.common.text import redact, slug
from reap_ray.config.schema import Job
from reap_ray.config.settings import Setting
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.cache_entries import CacheEntries
from reap_ray.episodes.frozen import mean_part_weights, predict_frozen
from reap_ray.episodes.sampling import Episodes, sample_episodes, spec_of
from reap_ray.episodes.shards import EpisodeShard, Executor, FeatureShard, Shard
from reap_ray.features.cache import FeatureStore, read_features
from reap_ray.features.row_store import (
    DamagedEntryError,
    RowStore,
    discarding_if_damaged,
    read_note,
    write_note,
)
from reap_ray.features.views import VIEWS, View
from reap_ray.heads.registry import load_head
from reap_ray.runs.auto_precision import settled_here
from reap_ray.runs.results import ResultRow
from reap_ray.runs.statistics import estimate

_IMAGES_PER_SHARD = 256
_FROZEN_EPISODES_PER_SHARD = 4000
_EPISODES_FOR_PART_WEIGHTS = 50


@dataclass(frozen=True, kw_only=True)
class WeightsOnSet:
    backbone: Backbone
    path: str
    """Of the data set, as the job gives it."""
    images: ImageSet


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A row of results, with the episodes behind it."""

    row: ResultRow
    images: ImageSet
    episodes: Episodes
    predictions: Tensor

    @property
    def accuracies(self) -> np.ndarray:
        return self.episodes.accuracies(self.predictions).numpy()


def score(job: Job, wanted: Sequence[WeightsOnSet], executor: Executor) -> list[list[Outcome]]:
    """For each of `wanted`, an outcome per shot count and setting."""
    job = settled_here(job, executor.device)
    labels, damage = _labels({each.path for each in wanted}), set()
    while True:
        try:
            _fill_cache(job, wanted, executor)
            scorers = (_Scorer(job, each, executor.device) for each in wanted)
            return [list(scorer.outcomes(labels)) for scorer in scorers]
        except DamagedEntryError as error:
            if str(error) in damage:
                raise ReapError(f"{error} It was damaged twice, so check the disk.") from None
            damage.add(str(error))
            log.info(str(error))


def missing_shards(job: Job, wanted: Sequence[WeightsOnSet], device: str) -> list[Shard]:
    """What `score` would hand to its executor."""
    scorers = _distinct_scorers(job, wanted, device)
    shards = [shard for scorer in scorers for shard in scorer.missing_features()]
    return shards + [shard for scorer in scorers for shard in scorer.missing_episodes()]


def _distinct_scorers(job: Job, wanted: Sequence[WeightsOnSet], device: str) -> list["_Scorer"]:
    # Two entries can coincide, as a target listed under two names does.
    distinct = {(each.backbone.fingerprint, each.images.fingerprint): each for each in wanted}
    return [_Scorer(job, each, device) for each in distinct.values()]


def _fill_cache(job: Job, wanted: Sequence[WeightsOnSet], executor: Executor) -> None:
    scorers = _distinct_scorers(job, wanted, executor.device)
    if shards := missing_shards(job, wanted, executor.device):
        executor.run(shards)
    elif wanted:
        log.info("Every feature and fine-tuned episode is already in the cache.")
    progress = Progress("Scoring data sets", len(scorers))
    for scorer in scorers:
        scorer.score_frozen()
        progress.advance()


def _labels(targets: set[str]) -> dict[str, str]:
    """A short, distinct name for each target, fit for files and metric keys."""
    short = {t: slug(redact(t).split("::")[0].rstrip("/").rsplit("/", 1)[-1], 40) for t in targets}
    names = list(short.values())
    return {
        target: name if names.count(name) == 1 else f"{name}-{content_key(redact(target))[:6]}"
        for target, name in short.items()
    }


class _Scorer:
    def __init__(self, job: Job, wanted: WeightsOnSet, device: str) -> None:
        self._job, self._path = job, wanted.path
        self._backbone, self._images = wanted.backbone, wanted.images
        self._entries = CacheEntries(job, wanted.backbone, wanted.images, device)
        self._stores = {view: self._entries.features(view) for view in VIEWS[job.eval.views]}
        self._tuned = [setting for setting in job.eval.settings if setting.tunes]
        self._is_layered = job.eval.readout == "layers"
        self._frozen = [setting for setting in job.eval.settings if not setting.tunes]

    def missing_features(self) -> Iterator[Shard]:
        images = self._images
        by_rows: dict[range, dict[View, FeatureStore]] = {}
        for view, store in self._stores.items() if self._frozen else []:
            for rows in store.missing(len(images), _IMAGES_PER_SHARD):
                by_rows.setdefault(rows, {})[view] = store
        for rows, stores in by_rows.items():
            yield FeatureShard(
                job=self._job, backbone=self._backbone, images=images, rows=rows, stores=stores
            )

    def missing_episodes(self) -> Iterator[Shard]:
        job = self._job
        # Whole batches only, so that an episode always has the same companions.
        batch = job.finetune.episodes_per_batch
        count, size = (
            batch * math.ceil(n / batch) for n in (job.finetune.episodes, job.finetune.shard_size)
        )
        for shots in job.eval.shots:
            by_rows: dict[range, dict[Setting, RowStore]] = {}
            for setting in self._tuned:
                predictions = self._entries.predictions(shots, setting)
                for rows in predictions.missing(count, size):
                    by_rows.setdefault(rows, {})[setting] = predictions
            for rows, stores in by_rows.items():
                yield EpisodeShard(
                    job=job,
                    backbone=self._backbone,
                    images=self._images,
                    rows=rows,
                    spec=spec_of(job, shots),
                    stores=stores,
                )

    def score_frozen(self) -> None:
        """In this process: thousands of episodes take less time than starting a worker."""
        job, images = self._job, self._images
        # Read only if some episodes are missing, and freed before the next set's are read.
        stores, layered = list(self._stores.values()), self._is_layered
        features = functools.cache(lambda: read_features(stores, len(images), layered))
        with torch_threads(1):
            for shots, setting in product(job.eval.shots, self._frozen):
                spec, predictions = spec_of(job, shots), self._entries.predictions(shots, setting)
                if layered and not (file := self._entries.part_weights(shots)).exists():
                    first = sample_episodes(images, spec, range(_EPISODES_FOR_PART_WEIGHTS))
                    write_note(file, mean_part_weights(features(), first))
                for rows in predictions.missing(job.eval.episodes, _FROZEN_EPISODES_PER_SHARD):
                    episodes, head = sample_episodes(images, spec, rows), load_head(job.eval)
                    ways = predict_frozen(features(), episodes, head, setting.transductive)
                    predictions.write(rows, ways.short())

    def outcomes(self, labels: dict[str, str]) -> Iterator[Outcome]:
        for shots in self._job.eval.shots:
            for setting in self._job.eval.settings:
                yield self._outcome(labels[self._path], shots, setting)

    def _outcome(self, label: str, shots: int, setting: Setting) -> Outcome:
        job, images = self._job, self._images
        count, spec = job.episode_count(setting), spec_of(job, shots)
        episodes = sample_episodes(images, spec, range(count))
        predictions = self._entries.predictions(shots, setting).read(count).long()
        accuracy = estimate(episodes.accuracies(predictions).numpy())
        shares = None
        if self._is_layered and not setting.tunes:
            with discarding_if_damaged(file := self._entries.part_weights(shots)):
                shares = read_note(file)
        row = ResultRow(
            target=redact(self._path),
            label=label,
            shots=shots,
            setting=setting,
            ways=job.eval.ways,
            queries=job.eval.queries,
            head=job.eval.head,
            readout=job.eval.readout,
            views=job.eval.views,
            precision=job.eval.precision,
            imbalance=job.eval.imbalance,
            part_weights=shares,
            weights=self._backbone.origin.weights,
            weights_fingerprint=self._backbone.fingerprint,
            episodes=count,
            accuracy=accuracy.mean,
            ci95=accuracy.ci95,
            episodes_key=spec.key(images),
        )
        return Outcome(row=row, images=images, episodes=episodes, predictions=predictions)
