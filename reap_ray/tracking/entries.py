"""A run folder's content as MLflow params, tags, metrics and artifacts."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from reap_ray.common.location import Location
from reap_ray.common.text import slug
from reap_ray.config.recipe import flatten
from reap_ray.config.schema import Job
from reap_ray.runs.folder import RunFolder

_LONGEST_VALUE = 5000
_FILES = ("job.yaml", "run.json", "results.json", "analysis.json", "best.yaml")
_FOLDERS = ("figures", "episodes", "report")


def as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:_LONGEST_VALUE]


def params(job: Job) -> dict[str, str]:
    """All but the name, which the run has already, and which would be an axis of every plot."""
    return {key: as_text(value) for key, value in flatten(job).items() if key != "name"}


def tags(job: Job, record: dict[str, Any]) -> dict[str, str]:
    found = {
        "reap.kind": job.kind,
        "reap.code_hash": record["code"]["hash"],
        "reap.code_changed": record.get("code_changed"),
        "reap.selected_on_target": record.get("selected_on_target"),
        "mlflow.source.git.commit": record["code"]["commit"],
        "mlflow.source.name": "reap",
    }
    found |= {f"version.{name}": version for name, version in record["versions"].items()}
    found |= {f"weights.{slug(name)}": key for name, key in record["weights"].items()}
    for name, summary in record["data"].items():
        found |= {f"data.{slug(name)}.{key}": value for key, value in summary.items()}
    return {key: as_text(value) for key, value in found.items() if value is not None}


def final_metrics(run: RunFolder) -> dict[str, float]:
    stored = run.read("results")
    metrics = {"objective": stored["objective"]} if stored.get("objective") is not None else {}
    means = defaultdict(list)
    for section, prefix in (("results", "accuracy"), ("initial", "initial"), ("validation", "val")):
        for row in stored.get(section, []):
            setting = f"{row['shots']}shot/{row['setting']}"
            metrics[f"{prefix}/{row['label']}/{setting}"] = row["accuracy"]
            if section == "results":
                metrics[f"ci95/{row['label']}/{setting}"] = row["ci95"]
                means[f"mean_accuracy/{setting}"].append(row["accuracy"])
            if "gain" in row:
                metrics[f"gain/{row['label']}/{setting}"] = row["gain"]
    metrics |= {key: sum(values) / len(values) for key, values in means.items()}
    for name, model in run.read("analysis").get("models", {}).items():
        metrics[f"sharpness/{slug(name)}"] = model["sharpness"][-1]["rise"]
        for domain, share in model["register_share"].items():
            metrics[f"register_share/{slug(name)}/{slug(domain)}"] = share
        for domain, cka in model["cka"].items():
            metrics[f"cka/{slug(name)}/{slug(domain)}"] = cka["value"]
    return metrics


def artifacts(run: RunFolder) -> Iterator[tuple[Location, str]]:
    """Each file, with its path among the artifacts."""
    yield from ((run / name, name) for name in _FILES if (run / name).exists())
    for folder in _FOLDERS:
        yield from ((file, f"{folder}/{file.name}") for file in (run / folder).children())
