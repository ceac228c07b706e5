"""Scoring weights on data sets: find what the cache lacks, compute it, and read it back."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from reap_ray.backbones.backbone import Backbone
from reap_ray.common.devices import torch_threads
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
from reap_ray.features.cache import missing_features, read_features
from reap_ray.features.parts import Features
from reap_ray.features.row_store import (
    despite_damage,
    discarding_if_damaged,
    missing_by_rows,
    read_note,
    write_note,
)
from reap_ray.heads.registry import load_head
from reap_ray.runs.auto_precision import settled_here
from reap_ray.runs.results import ResultRow
from reap_ray.runs.statistics import estimate

_FROZEN_EPISODES_PER_SHARD = 4000
_EPISODES_FOR_PART_WEIGHTS = 50


@dataclass(frozen=True, kw_only=True)
class WeightsOnSet:
    backbone: Backbone
    path: str
    """Of the data set, as the job gives it."""
    images: ImageSet
    names: Tensor | None = None
    """[classes, final width], if they are evidence."""
    about: str | None = None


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
    labels = _labels({each.path for each in wanted})

    def outcomes() -> list[list[Outcome]]:
        _fill_cache(job, wanted, executor)
        return [list(_Scorer(job, each, executor.device).outcomes(labels)) for each in wanted]

    return despite_damage(outcomes)


def missing_shards(job: Job, wanted: Sequence[WeightsOnSet], device: str) -> list[Shard]:
    """What `score` would hand to its executor."""
    scorers = _distinct_scorers(job, wanted, device)
    shards = (shard for scorer in scorers for shard in scorer.missing_shards())
    return sorted(shards, key=lambda shard: isinstance(shard, EpisodeShard))


def _distinct_scorers(job: Job, wanted: Sequence[WeightsOnSet], device: str) -> list["_Scorer"]:
    # Two entries can coincide, as a target listed under two names does.
    distinct = {_entries(job, each, device).key: each for each in wanted}
    return [_Scorer(job, each, device) for each in distinct.values()]


def _entries(job: Job, wanted: WeightsOnSet, device: str) -> CacheEntries:
    return CacheEntries(job, wanted.backbone.fingerprint, wanted.images, device, wanted.names)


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
        self._entries = _entries(job, wanted, device)
        self._names, self._about = wanted.names, wanted.about
        self._tuned = [setting for setting in job.eval.settings if setting.tunes]
        self._frozen = [setting for setting in job.eval.settings if not setting.tunes]

    def missing_shards(self) -> Iterator[Shard]:
        job, images, backbone = self._job, self._images, self._backbone
        if self._frozen_work():  # or else the features may have been trimmed, and are not needed
            for rows, views in missing_features(self._entries.features(), len(images)).items():
                yield FeatureShard(
                    job=job, backbone=backbone, images=images, rows=rows, stores=views
                )
        # Whole batches only, so that an episode always has the same companions.
        batch = job.finetune.episodes_per_batch
        count, size = (
            batch * math.ceil(n / batch) for n in (job.finetune.episodes, job.finetune.shard_size)
        )
        for shots in job.eval.shots:
            stores = {setting: self._entries.predictions(shots, setting) for setting in self._tuned}
            for rows, lacking in missing_by_rows(stores, count, size).items():
                yield EpisodeShard(
                    job=job,
                    backbone=backbone,
                    images=images,
                    rows=rows,
                    spec=spec_of(job, shots),
                    stores=lacking,
                    names=self._names,
                )

    def score_frozen(self) -> None:
        """In this process: thousands of episodes take less time than starting a worker."""
        if work := self._frozen_work():
            features = read_features(self._entries.features(), len(self._images))
            with torch_threads(1):
                for piece in work:
                    piece(features)

    def _frozen_work(self) -> list[Callable[[Features], None]]:
        """What the cache lacks and the features would give."""
        job, work = self._job, list[Callable[[Features], None]]()
        for shots in job.eval.shots if self._frozen else []:
            if job.eval.readout == "layers" and not self._entries.part_weights(shots).exists():
                work.append(partial(self._weigh_parts, shots))
            for setting in self._frozen:
                store = self._entries.predictions(shots, setting)
                for rows in store.missing(job.eval.episodes, _FROZEN_EPISODES_PER_SHARD):
                    work.append(partial(self._predict, shots, setting, rows))
        return work

    def _weigh_parts(self, shots: int, features: Features) -> None:
        first = self._episodes(shots, range(_EPISODES_FOR_PART_WEIGHTS))
        weights = mean_part_weights(features, first, self._names)
        write_note(self._entries.part_weights(shots), weights)

    def _predict(self, shots: int, setting: Setting, rows: range, features: Features) -> None:
        episodes, head = self._episodes(shots, rows), load_head(self._job.eval)
        ways = predict_frozen(features, episodes, head, setting.transductive, self._names)
        self._entries.predictions(shots, setting).write(rows, ways.short())

    def _episodes(self, shots: int, rows: range) -> Episodes:
        return sample_episodes(self._images, spec_of(self._job, shots), rows)

    def outcomes(self, labels: dict[str, str]) -> Iterator[Outcome]:
        for shots in self._job.eval.shots:
            for setting in self._job.eval.settings:
                yield self._outcome(labels[self._path], shots, setting)

    def _outcome(self, label: str, shots: int, setting: Setting) -> Outcome:
        job, images = self._job, self._images
        count, spec = job.episode_count(setting), spec_of(job, shots)
        episodes = self._episodes(shots, range(count))
        predictions = self._entries.predictions(shots, setting).read(count).long()
        accuracy = estimate(episodes.accuracies(predictions).numpy())
        shares = None
        if job.eval.readout == "layers" and not setting.tunes:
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
            names=self._names is not None,
            about=self._about,
            part_weights=shares,
            weights=self._backbone.origin.weights,
            weights_fingerprint=self._backbone.fingerprint,
            episodes=count,
            accuracy=accuracy.mean,
            ci95=accuracy.ci95,
            episodes_key=spec.key(images),
        )
        return Outcome(row=row, images=images, episodes=episodes, predictions=predictions)
