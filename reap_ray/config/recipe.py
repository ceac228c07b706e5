"""A job as flat keys and as text, and what may change when it resumes."""

from collections.abc import Mapping
from typing import Any

from reap_ray.common.text import redact
from reap_ray.config.loading import SECTIONS
from reap_ray.config.schema import Job
from reap_ray.config.yaml_text import dump_yaml

# Where and how fast a job runs. Data that moved is compared by content instead.
_RESOURCE_KEYS = (
    "name",
    "storage",
    "scaling.",
    "tracking.",
    "data.root",
    "train.micro_batch_size",
    "train.compile",
    "train.checkpoint_",
    "train.log_steps",
    "eval.batch_size",
    "finetune.micro_batch_size",
    "finetune.shard_size",
    "sweep.max_concurrent",
)
_GROWING_KEYS = ("train.epochs", "eval.episodes", "finetune.episodes", "sweep.samples")
_TRAINING_KEYS = ("seed", "backbone.", "method.", "data.", "train.")
_VALIDATION_KEYS = ("episode_seed", "eval.ways", "eval.queries", "eval.shots", "eval.head")


def redacted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {redacted(key): redacted(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(inner) for inner in value]
    return redact(value) if isinstance(value, str) else value


def flatten(job: Job) -> dict[str, Any]:
    """Dotted keys and their values, without credentials."""
    flat = {}
    for key, value in redacted(job.model_dump(mode="json")).items():
        if key not in SECTIONS:
            flat[key] = value
            continue
        for name, inner in value.items():
            if name.endswith("_args"):
                flat |= {f"{key}.{name}.{argument}": given for argument, given in inner.items()}
            else:
                flat[f"{key}.{name}"] = inner
    return flat


def job_text(job: Job) -> str:
    """A job file that runs as it is, without credentials."""
    return "#!/usr/bin/env -S reap run\n" + dump_yaml(redacted(job.model_dump(mode="json")))


def recipe_of(job: Job) -> dict[str, Any]:
    """The keys that decide a job's results."""
    return {k: value for k, value in flatten(job).items() if not k.startswith(_RESOURCE_KEYS)}


def recipe_differences(stored: Job, wanted: Job) -> list[str]:
    """The changes that forbid resuming `stored` as `wanted`."""
    before, after = recipe_of(stored), recipe_of(wanted)
    return [
        f"{key}: {before.get(key)} -> {after.get(key)}"
        for key in dict.fromkeys([*before, *after])
        if before.get(key) != after.get(key)
        and not (key in _GROWING_KEYS and after[key] > before[key])
    ]


def has_grown(stored: Job, wanted: Job) -> bool:
    before, after = flatten(stored), flatten(wanted)
    return any(after[key] > before[key] for key in _GROWING_KEYS)


def training_recipe(job: Job) -> dict[str, Any]:
    """The keys that decide a job's trained weights."""
    deciding = _TRAINING_KEYS + (_VALIDATION_KEYS if job.train.select == "best" else ())
    return {key: value for key, value in recipe_of(job).items() if key.startswith(deciding)}
