"""Scoring weights on data sets: find what the cache lacks, compute it, write the results."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from reap_ray.backbones.backbone import Backbone
from reap_ray.common.devices import torch_threads
from reap_ray.common.figures import png_bytes
from reap_ray.common.keys import content_key
from reap_ray.common.progress import Progress, log
from reap_ray.common.text import redact, slug
from reap_ray.config.plugins import plugin_hash
from reap_ray.config.schema import Job
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation import cache
from reap_ray.evaluation.cache import RowStore
from reap_ray.evaluation.episode_files import class_summary, episode_table
from reap_ray.evaluation.episodes import sample_episodes
from reap_ray.evaluation.frozen import predict_frozen
from reap_ray.heads.prototypes import Head
from reap_ray.report.plots import confusion_figure
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.statistics import Row, episode_accuracies, estimate, paired_difference
from reap_ray.runtime.inputs import cache_of, spec_of
from reap_ray.runtime.resources import Plan
from reap_ray.runtime.shards import Shard, run_shards

_IMAGES_PER_SHARD = 256
_FROZEN_EPISODES_PER_SHARD = 4000
_SPEED_ONLY = {"episodes", "micro_batch_size", "shard_size"}


@dataclass(frozen=True, kw_only=True)
class Subject:
    """Weights on a data set, and the section of results.json that their rows go to."""

    section: str
    backbone: Backbone
    target: str
    images: ImageSet


def evaluate(job: Job, subjects: list[Subject], run: RunFolder, plan: Plan) -> dict[str, list[Row]]:
    scorers = [_Scorer(job, subject, plan.device) for subject in subjects]
    wanted = [shard for scorer in scorers for shard in scorer.missing_shards()]
    # Subjects can coincide, as a target listed under two names does.
    unique = {(tuple(shard.stores.values()), shard.rows): shard for shard in wanted}
    if subjects and not wanted:
        log.info("Every feature and fine-tuned episode is already in the cache.")
    run_shards(job, plan, sorted(unique.values(), key=lambda shard: shard.spec is not None))

    labels = _labels({subject.target for subject in subjects})
    sections: dict[str, list[Row]] = {"results": []}
    progress = Progress("Scoring data sets", len(subjects))
    for subject, scorer in zip(subjects, scorers, strict=True):
        sections.setdefault(subject.section, []).extend(scorer.rows(run, labels[subject.target]))
        progress.advance()
    for row, before in zip(sections["results"], sections.get("initial", []), strict=False):
        gain = paired_difference(episode_accuracies(run, row), episode_accuracies(run, before))
        row |= {"gain": gain.mean, "gain_ci95": gain.ci95}
    return sections


def _labels(targets: set[str]) -> dict[str, str]:
    """A short, distinct name for each target, fit for files and metric keys."""
    short = {t: slug(redact(t).split("::")[0].rstrip("/").rsplit("/", 1)[-1], 40) for t in targets}
    names = list(short.values())
    return {
        target: name if names.count(name) == 1 else f"{name}-{content_key(redact(target))[:6]}"
        for target, name in short.items()
    }


class _Scorer:
    def __init__(self, job: Job, subject: Subject, device: str) -> None:
        self._job, self._subject, self._images = job, subject, subject.images
        self._key = (cache.VERSION, subject.backbone.fingerprint, self._images.fingerprint, device)
        self._features = RowStore(cache_of(job) / "features" / content_key(self._key))

    def _predictions(self, shots: int, setting: str) -> RowStore:
        job = self._job
        deciding: list[Any] = [spec_of(job, shots).key(self._images), setting]
        deciding += [job.eval.head, job.eval.head_args, plugin_hash(job.eval.head)]
        if setting.endswith("transductive"):
            deciding.append(job.eval.refine_rounds)
        if setting.startswith("finetune"):
            deciding += [
                job.finetune.model_dump(exclude=_SPEED_ONLY),
                job.seed,
                job.method.noise_std,
            ]
        return RowStore(cache_of(job) / "episodes" / content_key(self._key, deciding))

    def missing_shards(self) -> Iterator[Shard]:
        job = self._job
        shard = Shard(
            backbone=self._subject.backbone, images=self._images, rows=range(0), stores={}
        )
        if any(setting.startswith("frozen") for setting in job.eval.settings):
            for rows in self._features.missing(len(self._images), _IMAGES_PER_SHARD):
                yield replace(shard, rows=rows, stores={"features": self._features})
        # Whole batches only, so that an episode always has the same companions.
        batch = job.finetune.episodes_per_batch
        count, size = (
            batch * math.ceil(n / batch) for n in (job.finetune.episodes, job.finetune.shard_size)
        )
        for shots in job.eval.shots:
            by_rows: dict[range, dict[str, RowStore]] = {}
            for setting in job.eval.settings:
                predictions = self._predictions(shots, setting)
                for rows in predictions.missing(count, size) if "finetune" in setting else []:
                    by_rows.setdefault(rows, {})[setting] = predictions
            for rows, stores in by_rows.items():
                yield replace(shard, rows=rows, stores=stores, spec=spec_of(job, shots))

    def rows(self, run: RunFolder, label: str) -> Iterator[Row]:
        self._score_frozen()
        for shots in self._job.eval.shots:
            for setting in self._job.eval.settings:
                yield self._row(run, label, shots, setting)

    def _score_frozen(self) -> None:
        """Here on the driver: thousands of episodes take less time than starting an actor."""
        job, features = self._job, None
        for shots in job.eval.shots:
            for setting in (name for name in job.eval.settings if name.startswith("frozen")):
                predictions = self._predictions(shots, setting)
                for rows in predictions.missing(job.eval.episodes, _FROZEN_EPISODES_PER_SHARD):
                    features = (
                        self._features.read(len(self._images)) if features is None else features
                    )
                    episodes = sample_episodes(self._images, spec_of(job, shots), rows)
                    with torch_threads(1):
                        ways = predict_frozen(
                            features, episodes, Head(job.eval), setting != "frozen"
                        )
                    predictions.write(rows, ways.short())

    def _row(self, run: RunFolder, label: str, shots: int, setting: str) -> Row:
        job, subject, images = self._job, self._subject, self._images
        count, spec = job.episode_count(setting), spec_of(job, shots)
        episodes = sample_episodes(images, spec, range(count))
        predictions = self._predictions(shots, setting).read(count).long()
        is_main = subject.section == "results"
        stem = f"{'' if is_main else f'{subject.section}-'}{label}-{shots}shot-{setting}"
        file = f"episodes/{stem}.parquet"
        (run / file).write_table(episode_table(images, episodes, predictions))
        if is_main:
            summary = class_summary(images, episodes, predictions)
            (run / f"episodes/{stem}-classes.json").write_json(summary)
            figure = confusion_figure(summary, f"{label}, {shots}-shot, {setting}")
            (run / f"episodes/{stem}-confusion.png").write_bytes(png_bytes(figure))
        accuracy = estimate(episodes.accuracies(predictions).numpy())
        return {
            "target": redact(subject.target),
            "label": label,
            "shots": shots,
            "setting": setting,
            "ways": job.eval.ways,
            "queries": job.eval.queries,
            "head": job.eval.head,
            "weights": subject.backbone.origin.weights,
            "weights_fingerprint": subject.backbone.fingerprint,
            "episodes": count,
            "accuracy": accuracy.mean,
            "ci95": accuracy.ci95,
            "episodes_key": spec.key(images),
            "episodes_file": file,
        }
