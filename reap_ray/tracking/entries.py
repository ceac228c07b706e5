"""A run folder's content as MLflow params, tags, metrics and artifacts."""

import json
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from reap_ray.common.location import Location
from reap_ray.common.text import slug
from reap_ray.config.recipe import flatten, is_among
from reap_ray.config.schema import Job
from reap_ray.config.trials import swept_keys
from reap_ray.runs.auto_precision import AutoPrecision
from reap_ray.runs.description import Description
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.results import Distillation, ResultRow

_LONGEST_VALUE = 5000
_FILES = ("job.yaml", "run.json", "results.json", "analysis.json", "best.yaml", "unreadable.csv")
_FOLDERS = ("figures", "episodes", "report")


def as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:_LONGEST_VALUE]


def params(job: Job) -> dict[str, str]:
    """All but the name, which the run has already, and which would be an axis of every plot.

    A sweep leaves out what it varies: its metrics are its winner's, and a param cannot change when
    more trials bring another winner.
    """
    left_out = ["name", *swept_keys(job)]
    return {
        key: as_text(value) for key, value in flatten(job).items() if not is_among(key, left_out)
    }


def winner_tags(run: RunFolder) -> dict[str, str]:
    """The point that won a sweep, and its value for each key that the sweep varies."""
    if not (results := run.results).trials:
        return {}
    tags, swept = {"winner": results.best or "none"}, swept_keys(run.read_job())
    for trial in run.winning_trials()[:1]:
        values = flatten(trial.read_job()).items()
        tags |= {f"winner.{key}": as_text(value) for key, value in values if is_among(key, swept)}
    return tags


def tags(job: Job, described: Description) -> dict[str, str]:
    found = {
        "reap.kind": job.kind,
        "reap.code_hash": described.code.hash,
        "reap.code_changed": described.code_changed,
        "reap.selected_on_target": described.selected_on_target,
        "mlflow.source.git.commit": described.code.commit,
        "mlflow.source.name": "reap",
    }
    found |= {f"version.{name}": version for name, version in described.versions.items()}
    found |= {f"weights.{slug(name)}": key for name, key in described.weights.items()}
    for name, summary in described.data.items():
        found |= {f"data.{slug(name)}.{key}": value for key, value in summary.stored().items()}
    return {key: as_text(value) for key, value in found.items() if value is not None}


def precision_tags(described: Description) -> dict[str, str]:
    """What `auto` stands for in the params."""
    auto = described.auto_precision
    meanings = auto.stored() if isinstance(auto, AutoPrecision) else {}
    return {f"reap.auto_precision.{work}": precision for work, precision in meanings.items()}


def result_tags(run: RunFolder) -> dict[str, str]:
    """`eval.names=auto` does not say whether there was a text tower to read them."""
    rows = run.results.results
    return {"reap.names_used": as_text(any(row.names for row in rows))} if rows else {}


def final_metrics(run: RunFolder) -> dict[str, float]:
    results = run.results
    objective = ("objective", "objective_ci95", "objective_gain", "objective_gain_ci95")
    metrics = {key: value for key in objective if (value := getattr(results, key)) is not None}
    means = defaultdict(list)
    for row in results.results:
        metrics[_key("accuracy", row)], metrics[_key("ci95", row)] = row.accuracy, row.ci95
        means[f"mean_accuracy/{row.shots}shot/{row.setting}"].append(row.accuracy)
        if row.gain is not None:
            metrics[_key("gain", row)] = row.gain
    metrics |= {_key("initial", row): row.accuracy for row in results.initial}
    metrics |= {_key("val", row): row.accuracy for row in results.validation}
    metrics |= {key: fmean(values) for key, values in means.items()}
    if counts := results.predictions:
        metrics |= {"images/labelled": counts.labelled, "images/unreadable": counts.unreadable}
    if results.distillation:
        metrics |= _of_distillation(results.distillation)
    for name, model in run.read("analysis").get("models", {}).items():
        metrics[f"sharpness/{slug(name)}"] = model["sharpness"][-1]["rise"]
        for domain, share in model["register_share"].items():
            metrics[f"register_share/{slug(name)}/{slug(domain)}"] = share
        for domain, cka in model["cka"].items():
            metrics[f"cka/{slug(name)}/{slug(domain)}"] = cka["value"]
    return metrics


def _of_distillation(made: Distillation) -> dict[str, float]:
    """`student` is whichever of the frozen and the trained one was kept."""
    speeds, students = made.images_per_second, {name: name for name in made.agreement}
    students["student"] = made.kept
    metrics = {
        "images_per_second/teacher": speeds.teacher,
        "images_per_second/student": speeds.student,
    }
    for name, model in students.items():
        metrics[f"agreement/{name}"] = made.agreement[model].percent
        metrics[f"divergence/{name}"] = made.divergence[model]
    for name, model in (students | {"teacher": "teacher"}).items():
        if (accuracy := made.mean_accuracy(model)) is not None:
            metrics[f"accuracy/{name}"] = accuracy
    return metrics


def _key(prefix: str, row: ResultRow) -> str:
    return f"{prefix}/{row.label}/{row.shots}shot/{row.setting}"


def artifacts(run: RunFolder) -> Iterator[tuple[Location, str | None]]:
    """Each file, with its folder among the artifacts."""
    yield from ((run / name, None) for name in _FILES if (run / name).exists())
    for folder in _FOLDERS:
        yield from ((file, folder) for file in (run / folder).children())
