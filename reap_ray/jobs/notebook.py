"""Benchmark results in this process, for notebooks and scripts."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from reap_ray.common.devices import local_device
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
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
    targets: PathLike | Iterable[PathLike],
    *,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Score `weights` on few-shot episodes: a row per target, shot count and setting.

    `settings` takes job keys, such as `{"eval.shots": [5], "backbone.image_size": 112}`. The
    results and their cache under `storage` are those of an `evaluate` job with the same keys, but
    relative targets start from the working directory unless `data.root` is set.
    """
    listed = [targets] if isinstance(targets, str | os.PathLike) else targets
    given = {"backbone.weights": os.fspath(weights), "eval.targets": [os.fspath(t) for t in listed]}
    defaults = {"kind": "evaluate", "name": "evaluate", "data.root": "."}
    job = with_values(Job(), [*defaults.items(), *(settings or {}).items(), *given.items()])
    check_head(job)
    executor, inputs = InProcess(local_device(job.scaling.device).type), InputLoader().load(job)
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
