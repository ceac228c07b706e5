"""Benchmark results in this process, for notebooks and scripts."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from reap_ray.common.devices import local_device
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.data.file_types import has_image_extension
from reap_ray.data.image_set import ImageSet
from reap_ray.data.memory.columns import is_table
from reap_ray.data.memory.items import Images, Values
from reap_ray.data.memory.sources import is_path
from reap_ray.data.opening import Opener
from reap_ray.episodes.checks import check_head
from reap_ray.episodes.scoring import score
from reap_ray.episodes.shards import InProcess
from reap_ray.jobs.inputs import InputLoader
from reap_ray.runs.cleaning import trim_storage

PathLike = str | os.PathLike[str]
_FIRST_COLUMNS = ["target", "shots", "setting", "accuracy", "ci95"]
_OF_RUNS_ONLY = {"episodes_file", "gain", "gain_ci95"}


def evaluate(
    weights: PathLike,
    targets: PathLike | Iterable[PathLike] | Images,
    *,
    labels: Values = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Score `weights` on few-shot episodes: a row per target, shot count and setting.

    A target is a path, or images in memory with their `labels`. A mapping names several of those.

    `settings` takes job keys, such as `{"eval.shots": [5], "backbone.image_size": 112}`. The
    results and their cache under `storage` are those of an `evaluate` job with the same keys, but
    relative targets start from the working directory unless `data.root` is set.
    """
    named = _by_name(targets, labels)
    given = {"backbone.weights": os.fspath(weights), "eval.targets": [name for name, _ in named]}
    defaults = {"kind": "evaluate", "name": "evaluate", "data.root": "."}
    job = with_values(Job(), [*defaults.items(), *(settings or {}).items(), *given.items()])
    check_head(job)
    opener = Opener(job.data.root, job.data.bad_images)
    loader = InputLoader(in_memory={n: opener.open(t, labels) for n, t in named if t is not None})
    executor, inputs = InProcess(local_device(job.scaling.device).type), loader.load(job)
    backbone = inputs.averaged(inputs.backbone, job, executor)
    wanted = [inputs.on_set(backbone, path) for path in job.eval.targets]
    marked = job.selected_on_target or inputs.backbone.origin.selected_on_target
    rows = [
        outcome.row.updated(selected_on_target=marked).model_dump(
            mode="json", exclude=_OF_RUNS_ONLY
        )
        for outcomes in score(job, wanted, executor)
        for outcome in outcomes
    ]
    trim_storage(job, holds_lock=False)
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *(key for row in rows for key in row)]))
    return pd.DataFrame(rows, columns=columns)


def _by_name(targets: Any, labels: Values) -> list[tuple[str, Images | None]]:
    """With None for a path that the job opens by itself."""
    if isinstance(targets, Mapping):
        return [(str(name), target) for name, target in targets.items()]
    if is_table(targets) or not (isinstance(targets, Iterable) or is_path(targets)):
        return [("images", targets)]
    listed = [targets] if is_path(targets) else list(targets)
    if listed and all(is_table(each) or isinstance(each, ImageSet) for each in listed):
        return [(f"images {number}", target) for number, target in enumerate(listed, 1)]
    if labels is None and all(is_path(t) and not has_image_extension(str(t)) for t in listed):
        return [(os.fspath(target), None) for target in listed]
    return [("images", listed if isinstance(targets, Iterator) else targets)]
