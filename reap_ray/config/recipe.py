"""A job as flat keys and as text."""

from collections.abc import Iterable, Mapping
from typing import Any

from reap_ray.common.text import redact
from reap_ray.config.loading import SECTIONS
from reap_ray.config.schema import Job
from reap_ray.config.yaml_text import dump_yaml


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
            if name.endswith("args"):
                flat |= {f"{key}.{name}.{argument}": given for argument, given in inner.items()}
            else:
                flat[f"{key}.{name}"] = inner
    return flat


def is_among(key: str, names: Iterable[str]) -> bool:
    """Whether it is one of them, or lies in a section or mapping that is."""
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def job_text(job: Job) -> str:
    """A job file that runs as it is, without credentials."""
    return "#!/usr/bin/env -S reap run\n" + dump_yaml(redacted(job.model_dump(mode="json")))
